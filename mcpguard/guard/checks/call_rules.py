"""Applies the policy's `allow`, `ask` and `deny` rules to messages that name a tool, prompt or resource."""

from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from mcpguard.detect.scanner import Scanner
from mcpguard.guard import edits
from mcpguard.guard.budgets import SessionBudgets
from mcpguard.guard.checks.definitions import Catalog
from mcpguard.guard.conversations import conversation_of
from mcpguard.guard.message import Call, Message
from mcpguard.guard.ports import Environment
from mcpguard.guard.verdicts import PASS, Verdict, combine, from_decision, refuse
from mcpguard.policy.decisions import Effect
from mcpguard.policy.engine import Policy
from mcpguard.protocol.messages import Code, Keys, member
from mcpguard.protocol.methods import SUBSCRIPTION, TARGETS
from mcpguard.protocol.wire import Json, Malformed, Object

_REFERENCE = Keys(["type", "name", "uri"])
_SUBSCRIPTIONS = Keys(["resourceSubscriptions"])


class _Facts:
    """Answers the policy's questions, and notes each answer so that the log holds all that a replay needs."""

    def __init__(self, environment: Environment) -> None:
        self._environment = environment
        self.home = environment.home
        self.cwd = environment.cwd
        self.grants: Sequence[str] = environment.grants
        self.budgets = environment.budgets or SessionBudgets(environment.now)
        self.noted: Object = {}
        self._already_charged = 0
        self._call: Call | None = None

    def begin(self, message: Message) -> None:
        self.noted = {}
        self._call = message.call
        self._already_charged = message.is_later_round

    def resolve(self, path: str) -> str | None:
        resolved = self.noted.setdefault("paths", {})[path] = self._environment.resolve(path)
        return resolved

    def labels(self) -> frozenset[str]:
        labels = self._environment.labels(conversation_of(self._call))
        self.noted["labels"] = sorted(labels)
        return labels

    def used(self, budget: str, within: float | None) -> int:
        return self.budgets.used(budget, within) - self._already_charged


class CallRules:
    def __init__(self, catalog: Catalog, scanner: Scanner, environment: Environment) -> None:
        self._catalog = catalog
        self._scanner = scanner
        self._facts = _Facts(environment)
        self._logged_definitions: dict[str, Object] = {}

    def check_call(self, policy: Policy, request: Message, earlier: Verdict) -> Verdict:
        call = request.call
        assert call is not None
        self._facts.begin(request)
        verdict = self._judge(policy, request, call, request.get("params"))
        if earlier.edits and not verdict.refusal:
            # A redaction may neither hide a value from a deny rule nor make a value that no rule allows.
            edited = edits.apply(request.value, earlier.edits, self._scanner)
            verdict = verdict.plus(self._judge(policy, request, call, member(edited, "params")))
        if request.restoration:
            self._facts.noted.pop("paths", None)  # they could hold a restored value
        return replace(verdict, facts=self._facts.noted) if self._facts.noted else verdict

    def check_contents(self, policy: Policy, result: Message, _: Verdict) -> Verdict:
        """Judge the resources that come with the one that was read, as the files of a folder do."""
        if result.method != "resources/read" or type(contents := result.get("result").get("contents")) is not list:
            return PASS
        self._facts.begin(result)
        asked_for = result.call and result.call.target
        verdict, removals = PASS, []
        for index, item in enumerate(contents):
            if (uri := str(member(item).get("uri"))) != asked_for:
                decision = policy.decide("resource", uri, {}, self._facts)
                if decision.effect is Effect.DENY:
                    removals.append(edits.Remove(("result", "contents", index)))
                elif decision.effect is Effect.ASK:
                    verdict = verdict.plus(Verdict(questions=(decision.reason,), rules=decision.rules))
        notices = ("Contents that the policy denies were left out.",) if removals else ()
        return verdict.plus(Verdict(edits=tuple(removals), notices=notices, facts=self._facts.noted))

    def check_update(self, policy: Policy, notification: Message, _: Verdict) -> Verdict:
        is_update = notification.method == "notifications/resources/updated"
        if is_update and not policy.listable("resource", str(notification.get("params").get("uri"))):
            return refuse("The policy denies the resource that this is about.")
        return PASS

    def charge(self, policy: Policy, budgets: Sequence[str]) -> None:
        self._facts.budgets.charge(budgets, policy.budgets)

    def _judge(self, policy: Policy, request: Message, call: Call, params: Object) -> Verdict:
        kind: Any = TARGETS.get(call.method)
        if kind:
            name = params.get("uri" if kind == "resource" else "name")
            return self._judge_target(policy, request, call, kind, name, params.get("arguments"))
        if call.method == SUBSCRIPTION:
            return combine(
                self._judge_target(policy, request, call, "resource", uri, {}) for uri in _subscribed(params)
            )
        if call.method == "completion/complete":
            reference = _REFERENCE.check(params.get("ref"))
            kind, key = ("prompt", "name") if reference.get("type") == "ref/prompt" else ("template", "uri")
            if not policy.listable(kind, str(reference.get(key))):
                return refuse(f"The policy denies that {kind}, and so its completions.")
        return PASS

    def _judge_target(
        self, policy: Policy, request: Message, call: Call, kind: Any, name: Json, arguments: Json
    ) -> Verdict:
        if type(name) is not str or not (arguments is None or type(arguments) is dict):
            if call.modern and call.method == "resources/subscribe":
                return refuse("Method not found: this revision has no such method.", code=Code.METHOD_NOT_FOUND)
            raise Malformed(f"it needs the {kind}'s name as a string, and any arguments as an object")
        definition = self._catalog.trusted_definition(kind, name, policy)
        if kind != "tool":
            definition = None
        elif definition and self._logged_definitions.get(name) is not definition:
            self._logged_definitions[name] = definition
            self._facts.noted["definition"] = {
                key: member(definition, key) for key in ("inputSchema", "annotations") if key in definition
            }
        decision = policy.decide(kind, name, arguments or {}, self._facts, definition)
        if kind != "resource":
            return from_decision(decision, request)
        return from_decision(decision, request, Code.INVALID_PARAMS if call.modern else Code.LEGACY_RESOURCE_NOT_FOUND)


def _subscribed(params: Object) -> Iterator[Json]:
    uris = _SUBSCRIPTIONS.check(params.get("notifications", {})).get("resourceSubscriptions")
    if not (uris is None or type(uris) is list):
        raise Malformed("its resourceSubscriptions are not a list")
    return iter(uris or ())
