"""The policy's `allow`, `ask` and `deny`, applied to requests that name a tool, prompt or resource."""

import bisect
import hashlib
import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from mcpguard.guard.catalog import Catalog
from mcpguard.guard.passage import Call, Passage, Refusal
from mcpguard.guard.world import World
from mcpguard.policy.engine import Policy
from mcpguard.policy.model import Effect
from mcpguard.protocol.messages import Code, Keys, member
from mcpguard.protocol.methods import SUBSCRIPTION, TARGETS
from mcpguard.protocol.wire import Json, Malformed, Object

_REFERENCE = Keys(["type", "name", "uri"])
_SUBSCRIPTIONS = Keys(["resourceSubscriptions"])
_MAX_OPEN_ROUNDS = 1000


class _Facts:
    """The world as the policy sees it. Notes every answer for the log, so that a replay needs no world."""

    def __init__(self, world: World) -> None:
        self._world = world
        self.home = world.home
        self.cwd = world.cwd
        self.grants: Sequence[str] = world.grants
        self.noted: Object = {}
        self.charged_at: defaultdict[str, list[float]] = defaultdict(list)
        self.already_charged = 0

    def resolve(self, path: str) -> str | None:
        resolved = self.noted.setdefault("paths", {})[path] = self._world.resolve(path)
        return resolved

    def labels(self) -> frozenset[str]:
        labels = self._world.labels()
        self.noted["labels"] = sorted(labels)
        return labels

    def used(self, budget: str, within: float | None) -> int:
        times = self.charged_at[budget]
        expired = 0 if within is None else bisect.bisect_right(times, self._world.now() - within)
        return len(times) - expired - self.already_charged


class CallRules:
    def __init__(self, catalog: Catalog, world: World) -> None:
        self._catalog = catalog
        self._world = world
        self._facts = _Facts(world)
        self._logged_definitions: dict[str, Object] = {}
        self._open_rounds: dict[bytes, None] = {}

    def is_later_round(self, call: Call) -> bool:
        params = call.params
        is_retry = "requestState" in params or "inputResponses" in params
        return is_retry and _round(call, params.get("requestState")) in self._open_rounds

    def expect_later_round(self, call: Call, state: Json) -> None:
        """The server wants more input. The retry is the same call, so it asks and costs nothing again."""
        self._open_rounds[_round(call, state)] = None
        if len(self._open_rounds) > _MAX_OPEN_ROUNDS:
            del self._open_rounds[next(iter(self._open_rounds))]

    def judge(self, passage: Passage, call: Call, policy: Policy) -> None:
        self._facts.already_charged = passage.continues
        try:
            self._judge(passage, call, call.params, policy)
            if passage.message is not passage.sent:
                # Redaction may neither hide a value from a deny rule nor make one that no rule allows.
                self._judge(passage, call, passage.get("params"), policy)
        finally:
            if self._facts.noted:
                passage.facts, self._facts.noted = self._facts.noted, {}

    def lets_through(self, passage: Passage, uri: str, policy: Policy) -> bool:
        """For a resource that came without being asked for."""
        decision = policy.decide("resource", uri, {}, self._facts)
        if decision.effect is Effect.ASK:
            passage.ask(decision.reason, decision.rules)
        return decision.effect is not Effect.DENY

    def settle(self, passage: Passage, call: Call) -> None:
        """The call is on its way."""
        if passage.continues:
            del self._open_rounds[_round(call, call.params.get("requestState"))]
            return
        for budget in passage.charges:
            self._facts.charged_at[budget].append(self._world.now())

    def _judge(self, passage: Passage, call: Call, params: Object, policy: Policy) -> None:
        kind: Any = TARGETS.get(call.method)
        if kind:
            self._judge_target(passage, call, kind, params.get("uri" if kind == "resource" else "name"), params, policy)
        elif call.method == SUBSCRIPTION:
            uris = _SUBSCRIPTIONS.check(params.get("notifications", {})).get("resourceSubscriptions")
            if not (uris is None or type(uris) is list):
                raise Malformed("its resourceSubscriptions are not a list")
            for uri in uris or ():
                self._judge_target(passage, call, "resource", uri, {}, policy)
        elif call.method == "completion/complete":
            reference = _REFERENCE.check(params.get("ref"))
            kind, key = ("prompt", "name") if reference.get("type") == "ref/prompt" else ("template", "uri")
            if not policy.listable(kind, str(reference.get(key))):
                raise Refusal(f"The policy denies that {kind}, and so its completions.")

    def _judge_target(
        self, passage: Passage, call: Call, kind: Any, name: Json, params: Object, policy: Policy
    ) -> None:
        arguments = params.get("arguments")
        if type(name) is not str or not (arguments is None or type(arguments) is dict):
            if call.modern and call.method == "resources/subscribe":
                raise Refusal("Method not found: this revision has no such method.", code=Code.METHOD_NOT_FOUND)
            raise Malformed(f"it needs the {kind}'s name as a string, and any arguments as an object")
        definition = self._catalog.definition(kind, name, policy)
        if kind != "tool":
            definition = None
        elif definition and self._logged_definitions.get(name) is not definition:
            self._logged_definitions[name] = definition
            self._facts.noted["definition"] = {
                key: member(definition, key) for key in ("inputSchema", "annotations") if key in definition
            }
        decision = policy.decide(kind, name, arguments or {}, self._facts, definition)
        passage.charges = decision.charges
        if kind != "resource":
            passage.obey(decision)
        else:
            passage.obey(decision, Code.INVALID_PARAMS if call.modern else Code.LEGACY_RESOURCE_NOT_FOUND)


def subject(call: Call) -> str:
    """What makes two requests the same call, whatever their ids and rounds."""
    return json.dumps([call.method, call.target, call.params.get("arguments") or {}], sort_keys=True, default=repr)


def _round(call: Call, state: Json) -> bytes:
    return hashlib.sha256(f"{subject(call)}{state!a}".encode()).digest()
