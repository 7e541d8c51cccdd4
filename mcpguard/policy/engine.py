"""All layers together: the one object that the guard asks."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from mcpguard.errors import GuardError, UsageError
from mcpguard.grants import Grants
from mcpguard.identity import Identity
from mcpguard.policy import settings
from mcpguard.policy.globs import Names
from mcpguard.policy.layer import Layer
from mcpguard.policy.methods import built_in_verdict
from mcpguard.policy.model import ALLOWED, Decision, Effect, Facts, Kind, Limits, Sampling, Source
from mcpguard.policy.rulebook import Plan
from mcpguard.policy.rules import Call, Hints, hints_of
from mcpguard.policy.sources import Stamp, stamp
from mcpguard.policy.spelling import fold, name_readings

# Peers choose the names, so what is remembered by name is bounded.
_MOST_ROUTES = 4096
_LONGEST_REMEMBERED = 512
_NO_HINTS: Hints = frozenset()
_STRICTEST_FIRST = (Effect.DENY, Effect.ASK, Effect.ALLOW)


class _Route(NamedTuple):
    """Each layer's plan for one name."""

    enforced: list[Plan]
    observed: list[Plan]


class Policy:
    def __init__(
        self, layers: Sequence[Layer], flags: Grants, sources: Sequence[Source], stamps: Mapping[str, Stamp]
    ) -> None:
        """Raises UsageError if the grants do not fit a ceiling."""
        self.layers = layers
        self._enforcing = enforcing = [layer for layer in layers if not layer.observes]
        self._observing = observing = [layer for layer in layers if layer.observes]
        self.input = settings.content(enforcing, observing, "input")
        self.output = settings.content(enforcing, observing, "output")
        self.limits = settings.lowest(Limits(), enforcing, "limits", "message_size", "call_timeout")
        self.sampling = settings.lowest(Sampling(), enforcing, "sampling", "max_tokens")
        self.audit = settings.audit(enforcing)
        self.elicitation = settings.Elicitation(enforcing)
        self.pins: bool = any(settings.values(enforcing, "pins") or [True])
        self.grants = settings.grants(layers, flags)
        for breach in self._breaches(enforcing):
            raise UsageError(breach)

        self.sources = sources
        self.digest = hashlib.sha256("".join(source.digest for source in sources).encode()).hexdigest()
        self.files = tuple(path for path in stamps if os.path.isfile(path))
        self._stamps = stamps

        labelled = [
            (key.removeprefix("labels."), fold(glob))
            for layer in layers
            for key, globs in layer.lists.items()
            if key.startswith("labels.")
            for glob, _ in globs
        ]
        self._labels = [label for label, _ in labelled]
        self._labelled = Names([glob for _, glob in labelled])
        self._has_rules = any(layer.rulebook.is_stated for layer in layers)
        self._reads_hints = any(layer.rulebook.reads_hints for layer in layers)
        self._routes: dict[tuple[Kind, str, Hints], _Route] = {}
        self._fixed: dict[tuple[Kind, str, Hints], Decision] = {}

    def decide(
        self, kind: Kind, name: str, arguments: object, facts: Facts, definition: Mapping[str, Any] | None = None
    ) -> Decision:
        """`definition` is the tool as it was pinned, if it is known."""
        if not self._has_rules:
            return ALLOWED
        key = (kind, name, hints_of(definition) if self._reads_hints else _NO_HINTS)
        if verdict := self._fixed.get(key):
            return verdict
        enforced, observed = self._routes.get(key) or self._route(key)
        call = Call(arguments, facts, definition)
        verdict = _combined([plan.judge(call) for plan in enforced], [plan.judge(call) for plan in observed])
        if key in self._routes and all(plan.is_fixed for plan in (*enforced, *observed)):
            self._fixed[key] = verdict
        return verdict

    def decide_by_layer(
        self, kind: Kind, name: str, arguments: object, facts: Facts, definition: Mapping[str, Any] | None = None
    ) -> list[tuple[Layer, Decision]]:
        call, hints = Call(arguments, facts, definition), hints_of(definition)
        return [(layer, layer.rulebook.plan(kind, name, hints).judge(call)) for layer in self.layers]

    def _route(self, key: tuple[Kind, str, Hints]) -> _Route:
        route = _Route(
            [layer.rulebook.plan(*key) for layer in self._enforcing if layer.rulebook.is_stated],
            [layer.rulebook.plan(*key) for layer in self._observing if layer.rulebook.is_stated],
        )
        if len(self._routes) >= _MOST_ROUTES:
            self._routes.clear()
            self._fixed.clear()
        if len(key[1]) <= _LONGEST_REMEMBERED:
            self._routes[key] = route
        return route

    def listable(
        self, kind: Kind | Literal["template"], name: str, definition: Mapping[str, Any] | None = None
    ) -> bool:
        """False for what can never be called."""
        if kind == "template":
            return all(layer.rulebook.can_fill(name) for layer in self._enforcing)
        key = (kind, name, hints_of(definition) if self._reads_hints else _NO_HINTS)
        return all(plan.can_pass for plan in (self._routes.get(key) or self._route(key)).enforced)

    def method(self, method: str, *, known: bool = True, feature: str | None = None) -> Decision:
        """`known`: the protocol has this method. `feature`: the method that it serves, and whose verdict it follows."""
        enforced = [layer.methods for layer in self._enforcing]
        verdicts = [methods.judge(method, feature) for methods in enforced]
        if all(verdict.effect is not Effect.DENY for verdict in verdicts):
            verdicts.append(built_in_verdict(feature or method, known, enforced))
        return _combined(verdicts, [layer.methods.judge(method, feature) for layer in self._observing])

    def labels_for(self, tool: str) -> frozenset[str]:
        if not self._labels:
            return frozenset()
        return frozenset(self._labels[found] for name in name_readings(tool) for found in self._labelled.matching(name))

    def admit(self, identity: Identity, *, sandboxed: bool, log_dir: Path | None) -> list[str]:
        """Raises GuardError unless this server may start in this way. Returns what observing layers would object to."""
        for objection in _objections(self._enforcing, identity, sandboxed, log_dir):
            raise GuardError(objection)
        objections = [*self._breaches(self._observing), *_objections(self._observing, identity, sandboxed, log_dir)]
        return [objection.partition("\n")[0] for objection in objections]

    def _breaches(self, layers: Sequence[Layer]) -> Iterator[str]:
        return (breach for layer in layers for ceiling in layer.ceilings for breach in ceiling.breaches(self.grants))

    def stale(self) -> bool:
        """Whether one of its files, or the organisation's folder, has changed since it was loaded."""
        return any(stamp(path) != seen for path, seen in self._stamps.items())


def _combined(enforced: Sequence[Decision], observed: Sequence[Decision]) -> Decision:
    if len(enforced) == 1 and not observed:
        return enforced[0]
    effects = [verdict.effect for verdict in enforced]
    effect = next((effect for effect in _STRICTEST_FIRST if effect in effects), Effect.ALLOW)
    deciding = [verdict for verdict in enforced if verdict.effect is effect]
    return Decision(
        effect,
        _distinct(verdict.rules for verdict in deciding),
        " ".join(dict.fromkeys(verdict.reason for verdict in deciding)),
        tuple((would.effect, rule) for would in observed if would.effect is not Effect.ALLOW for rule in would.rules),
        _distinct(verdict.charges for verdict in (*enforced, *observed)),
    )


def _distinct(groups: Iterable[tuple[Any, ...]]) -> tuple[Any, ...]:
    return tuple(dict.fromkeys(item for group in groups for item in group))


def _objections(layers: Sequence[Layer], identity: Identity, sandboxed: bool, log_dir: Path | None) -> Iterator[str]:
    for layer in layers:
        if layer.servers and not any(pattern.matches(identity) for pattern in layer.servers.patterns):
            server = " ".join(filter(None, [identity.kind, identity.source.partition("?")[0], identity.version]))
            yield (
                f"{layer.servers.rule.place}: this server ({server}) is not among those that may run\n"
                "Use a listed server and version, or have this one added to `servers`."
            )
        if not sandboxed and identity.kind != "url" and (rule := layer.sandbox_requirement):
            yield f"{rule.place}: --no-sandbox is forbidden by `{rule.id}`\nRun the server in the sandbox."
        required = layer.settings.get("audit.directory")
        if required and log_dir and os.path.realpath(log_dir) != os.path.realpath(required.value):
            yield f"{required.rule.place}: logs must go to {required.value}\nLeave out --log-dir."
