"""Which methods pass, and which capabilities each peer hears that the other has."""

from mcpguard.guard.checks.content import LISTING_METHODS
from mcpguard.guard.edits import Remove
from mcpguard.guard.message import TO_HOST, TO_SERVER, Call, Direction, Message
from mcpguard.guard.verdicts import PASS, Verdict, from_decision, refuse
from mcpguard.policy.decisions import Decision, Effect
from mcpguard.policy.engine import Policy
from mcpguard.protocol import methods, revisions
from mcpguard.protocol.messages import NOTIFICATION, Code, without

_VOCABULARY = {TO_SERVER: methods.FROM_HOST, TO_HOST: methods.FROM_SERVER}
_MOST_OPEN_FIRST = [Effect.ALLOW, Effect.ASK, Effect.DENY]


class MethodRules:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._known = {
            direction: {method: self._decide(method, serves) for method, serves in vocabulary.methods.items()}
            for direction, vocabulary in _VOCABULARY.items()
        }
        self._hidden = {
            direction: {
                capability
                for capability, invited in vocabulary.capabilities.items()
                if all(self.effect(direction, method) is Effect.DENY for method in invited)
            }
            for direction, vocabulary in _VOCABULARY.items()
        }
        """By direction, the capabilities that would only invite methods that are denied in that direction."""

    def check(self, message: Message, _: Verdict) -> Verdict:
        method = message.value["method"]
        is_notification = message.kind is NOTIFICATION
        # A call sent without an id still runs on some servers, and could not be told why it was refused.
        if method in self._known[message.direction] and methods.is_notification(method) != is_notification:
            return refuse(f"{method} cannot be sent as a {message.kind}.", code=Code.INVALID_REQUEST)
        return self.judge(message, method)

    def judge(self, message: Message, method: str) -> Verdict:
        """`method` is the message's own, or that of a request embedded in it."""
        known = self._known[message.direction]
        if method in known:
            decision = known[method]
        elif methods.resembles_known(method):
            return refuse("Method not found: this side of MCP has no such method.", code=Code.METHOD_NOT_FOUND)
        else:
            decision = self._policy.method(method, known=False)
        return from_decision(decision, message, Code.METHOD_NOT_FOUND) if decision else PASS

    def check_result_type(self, message: Message, _: Verdict) -> Verdict:
        result_type = message.value["result"].get("resultType", "complete")
        # Definitions that came by way of a task would bypass the pins.
        if result_type != "complete" and (
            message.method in LISTING_METHODS or result_type not in revisions.RESULT_TYPES
        ):
            return refuse("The server answered with a result type that mcpguard cannot check.")
        return PASS

    def hide_host_capabilities(self, message: Message, _: Verdict) -> Verdict:
        if message.call and message.call.modern:
            return self._hide(message, TO_HOST, ("params", "_meta", revisions.CAPABILITIES))
        return self._hide(message, TO_HOST, ("params", "capabilities")) if message.method == "initialize" else PASS

    def hide_server_capabilities(self, message: Message, _: Verdict) -> Verdict:
        is_handshake = message.method in methods.HANDSHAKES
        return self._hide(message, TO_SERVER, ("result", "capabilities")) if is_handshake else PASS

    def effect(self, direction: Direction, method: str) -> Effect:
        decision = self._known[direction][method]
        return decision.effect if decision else Effect.ALLOW

    def audience(self, call: Call) -> str:
        """Names the host's capabilities as the server was told them."""
        return revisions.audience(without(call.capabilities, *self._hidden[TO_HOST]))

    def _hide(self, message: Message, invited: Direction, path: tuple[str, ...]) -> Verdict:
        removals = [
            Remove((*place, capability))
            for place in (path, (*path, "tasks", "requests"))
            for capability in self._hidden[invited].intersection(message.get(*place))
        ]
        return Verdict(edits=tuple(removals)) if removals else PASS

    def _decide(self, method: str, serves: tuple[str, ...]) -> Decision | None:
        """The decision on a protocol method, or None if it simply passes. `serves` are the features that use it."""
        if method in methods.LIFECYCLE:
            return None
        decisions = [self._policy.method(method, feature=feature) for feature in serves or (None,)]
        decision = min(decisions, key=lambda decision: _MOST_OPEN_FIRST.index(decision.effect))
        # The user was asked when the feature was used, so its polls and notifications do not ask again.
        follows_consent = (
            serves
            and decision.effect is Effect.ASK
            and decision.rules in (self._policy.method(feature).rules for feature in serves)
        )
        quiet = decision.effect is Effect.ALLOW and not decision.observed
        return None if quiet or follows_consent else decision
