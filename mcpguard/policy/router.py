"""Takes a call to the rules that name it, in every layer, and remembers the way."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from mcpguard.policy.globs import Names
from mcpguard.policy.layer import Layer
from mcpguard.policy.model import Decision, Facts, Kind, strictest
from mcpguard.policy.rulebook import Plan
from mcpguard.policy.rules import Call, Hints, hints_of
from mcpguard.policy.spelling import fold, name_readings

# Peers choose the names, so what is remembered by name is bounded.
_MOST_ROUTES = 4096
_LONGEST_REMEMBERED = 512
_NO_HINTS: Hints = frozenset()

Definition = Mapping[str, Any] | None


@dataclass(slots=True)
class _Route:
    enforced: list[Plan]
    observed: list[Plan]
    labels: frozenset[str]
    is_fixed: bool
    verdict: Decision | None = None
    """Kept where every call gets the same."""


class Router:
    def __init__(self, layers: Sequence[Layer]) -> None:
        self._enforcing = [layer.rulebook for layer in layers if layer.rulebook.is_stated and not layer.observes]
        self._observing = [layer.rulebook for layer in layers if layer.rulebook.is_stated and layer.observes]
        self._reads_hints = any(layer.rulebook.reads_hints for layer in layers)
        labelled = [pair for layer in layers for pair in layer.labels]
        self._labels = [label for label, _ in labelled]
        self._labelled = Names([fold(glob.value) for _, glob in labelled])
        self._routes: dict[tuple[Kind, str, Hints], _Route] = {}

    def decide(self, kind: Kind, name: str, arguments: object, facts: Facts, definition: Definition) -> Decision:
        route = self._route(kind, name, definition)
        if route.verdict:
            return route.verdict
        call = Call(arguments, facts, definition)
        verdict = strictest(
            [plan.judge(call) for plan in route.enforced], [plan.judge(call) for plan in route.observed]
        )
        if route.is_fixed:
            route.verdict = verdict
        return verdict

    def can_pass(self, kind: Kind, name: str, definition: Definition) -> bool:
        return all(plan.can_pass for plan in self._route(kind, name, definition).enforced)

    def can_fill(self, template: str) -> bool:
        return all(rulebook.can_fill(template) for rulebook in self._enforcing)

    def labels_for(self, tool: str) -> frozenset[str]:
        return self._route("tool", tool, None).labels if self._labels else frozenset()

    def _route(self, kind: Kind, name: str, definition: Definition) -> _Route:
        key = (kind, name, hints_of(definition) if self._reads_hints else _NO_HINTS)
        if route := self._routes.get(key):
            return route
        enforced = [rulebook.plan(*key) for rulebook in self._enforcing]
        observed = [rulebook.plan(*key) for rulebook in self._observing]
        labels = (self._labels[found] for text in name_readings(name) for found in self._labelled.matching(text))
        route = _Route(enforced, observed, frozenset(labels), all(plan.is_fixed for plan in (*enforced, *observed)))
        if len(self._routes) >= _MOST_ROUTES:
            self._routes.clear()
        if len(name) <= _LONGEST_REMEMBERED:
            self._routes[key] = route
        return route
