"""Which methods pass, and what each peer is told that the other can do."""

from mcpguard.guard.passage import TO_HOST, TO_SERVER, Call, Direction, Passage, Refusal
from mcpguard.policy.engine import Policy
from mcpguard.policy.model import Decision, Effect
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

    def effect(self, direction: Direction, method: str) -> Effect:
        decision = self._known[direction][method]
        return decision.effect if decision else Effect.ALLOW

    def check(self, passage: Passage, method: str) -> None:
        """`method` is the message's own, or that of a request embedded in it."""
        known = self._known[passage.direction]
        if method in known:
            # A call sent without an id still runs on some servers, and could not be told why it was refused.
            if method == passage.method and methods.is_notification(method) != (passage.kind is NOTIFICATION):
                raise Refusal(f"{method} cannot be sent as a {passage.kind}.", code=Code.INVALID_REQUEST)
            decision = known[method]
        elif methods.resembles_known(method):
            raise Refusal("Method not found: this side of MCP has no such method.", code=Code.METHOD_NOT_FOUND)
        else:
            decision = self._policy.method(method, known=False)
        if decision:
            passage.obey(decision, Code.METHOD_NOT_FOUND)

    def hide_client_capabilities(self, passage: Passage) -> None:
        call = passage.call
        if call and call.modern:
            if not self._hidden[TO_HOST].isdisjoint(call.capabilities):
                self._hide(passage, TO_HOST, ("params", "_meta", revisions.CAPABILITIES))
        elif passage.method == "initialize":
            self._hide(passage, TO_HOST, ("params", "capabilities"))

    def audience(self, call: Call) -> str:
        return revisions.audience(without(call.capabilities, *self._hidden[TO_HOST]))

    def hide_server_capabilities(self, passage: Passage) -> None:
        self._hide(passage, TO_SERVER, ("result", "capabilities"))

    def _hide(self, passage: Passage, invited: Direction, path: tuple[str, ...]) -> None:
        for place in (path, (*path, "tasks", "requests")):
            capabilities = passage.get(*place)
            if hidden := self._hidden[invited].intersection(capabilities):
                passage.put(place, without(capabilities, *hidden))

    def _decide(self, method: str, serves: tuple[str, ...]) -> Decision | None:
        """None where there is nothing to obey or to record."""
        if method in methods.LIFECYCLE:
            return None
        decisions = [self._policy.method(method, feature=feature) for feature in serves or (None,)]
        decision = min(decisions, key=lambda decision: _MOST_OPEN_FIRST.index(decision.effect))
        # The user was asked when the feature was used. Its polls and notices do not ask again.
        follows_consent = (
            serves
            and decision.effect is Effect.ASK
            and decision.rules in (self._policy.method(feature).rules for feature in serves)
        )
        quiet = decision.effect is Effect.ALLOW and not decision.observed
        return None if quiet or follows_consent else decision
