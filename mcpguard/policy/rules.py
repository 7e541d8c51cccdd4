"""One rule, and whether it matches a call."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

from mcpguard.policy.globs import Names, is_literal
from mcpguard.policy.matchers import Matcher, Scene, Truth
from mcpguard.policy.model import Effect, Facts, Kind, RuleRef
from mcpguard.policy.selectors import Gap, Selected, Selector
from mcpguard.policy.spelling import fold, name_readings

HINT_DEFAULTS = {"readOnlyHint": False, "destructiveHint": True, "idempotentHint": False, "openWorldHint": True}
Hints = frozenset[tuple[str, bool]]
"""A tool's annotations. Where they cannot be told, both answers are present."""
_UNKNOWN_HINTS: Hints = frozenset((hint, answer) for hint in HINT_DEFAULTS for answer in (True, False))


def hints_of(definition: Mapping[str, Any] | None) -> Hints:
    if definition is None:
        return _UNKNOWN_HINTS
    given = definition.get("annotations")
    stated = map(given.get, HINT_DEFAULTS) if isinstance(given, dict) else [None] * len(HINT_DEFAULTS)
    return _hints(*[answer if answer is None or type(answer) is bool else "unknown" for answer in stated])


@cache
def _hints(*stated: bool | str | None) -> Hints:
    """The protocol's defaults fill in what is missing, and a read-only tool destroys nothing."""
    given = {hint: answer for hint, answer in zip(HINT_DEFAULTS, stated, strict=True) if answer is not None}
    answers = HINT_DEFAULTS | {"destructiveHint": given.get("readOnlyHint") is not True} | given
    return frozenset((hint, answer) for hint, answer in _UNKNOWN_HINTS if answers[hint] in (answer, "unknown"))


class Call(Scene):
    __slots__ = ("_selected", "arguments", "facts", "schema")

    def __init__(self, arguments: object, facts: Facts, definition: Mapping[str, Any] | None) -> None:
        super().__init__(facts)
        self.facts = facts
        self.arguments = arguments
        self.schema = definition and definition.get("inputSchema")
        self._selected: dict[tuple[str, bool], list[Selected]] = {}

    def select(self, selector: Selector, strict: bool) -> list[Selected]:
        key = (selector.text, strict)
        if key not in self._selected:
            self._selected[key] = selector.select(self.arguments, strict=strict)
        return self._selected[key]


@dataclass(frozen=True, eq=False)
class Condition:
    """One key of a rule's `arguments`."""

    selector: Selector
    matcher: Matcher
    optional: bool
    negated: bool
    """The matcher holds a `not`, so a missing key is unknown."""
    text: str
    """For people."""
    key: str
    """Equal for conditions that mean the same."""
    line: int

    def holds_for_all(self, call: Call) -> bool:
        """As `allow` reads it: something is selected, and every value passes."""
        is_present = False
        for value, loose in call.select(self.selector, True):
            if value is Gap.ABSENT:
                if not self.optional:
                    return False
            elif not loose or self.matcher.fits(value):
                if value is Gap.DOUBTFUL or self.matcher.test(value, call) is not Truth.YES:
                    return False
                is_present = True
        if not is_present:
            return self.optional
        return not call.schema or self.selector.is_declared(call.schema, call.arguments)

    def holds_for_any(self, call: Call) -> Truth:
        """As `deny` reads it."""
        truth = Truth.NO
        for value, loose in call.select(self.selector, False):
            if value is Gap.DOUBTFUL or (value is Gap.ABSENT and self.absence_is_unknown):
                truth = Truth.UNKNOWN
            elif value is not Gap.ABSENT and (not loose or self.matcher.fits(value)):
                truth = max(truth, self.matcher.test(value, call))
                if truth is Truth.YES:
                    break
        return truth

    @property
    def absence_is_unknown(self) -> bool:
        return self.negated and not self.optional


@dataclass(frozen=True)
class Budget:
    key: str
    calls: int
    within: float | None
    """Seconds, or None for the whole session."""
    text: str


@dataclass(frozen=True, eq=False)
class Rule:
    ref: RuleRef
    effect: Effect
    targets: Mapping[Kind, Sequence[str]]
    conditions: Sequence[Condition] = ()
    after: frozenset[str] = frozenset()
    hints: Hints = frozenset()
    budgets: Sequence[Budget] = ()
    exceptions: Sequence[str] = ()

    @cached_property
    def _excepted(self) -> tuple[Names, Names]:
        return Names(self.exceptions), Names([fold(glob) for glob in self.exceptions])

    def leaves_out(self, name: str, *, in_any_spelling: bool) -> bool:
        if not self.exceptions:
            return False
        exact, folded = self._excepted
        return any(map(folded.matching, name_readings(name))) if in_any_spelling else bool(exact.matching(name))

    def can_open(self, glob: str) -> bool:
        """`ask` opens only what it names outright, on terms that no server can bring about."""
        if self.effect is Effect.ASK:
            return is_literal(glob) and not self.after and not self.hints
        return self.effect is Effect.ALLOW

    def permits(self, call: Call) -> bool:
        return all(condition.holds_for_all(call) for condition in self.conditions)

    def catches(self, call: Call) -> Truth:
        if self.after and not self.after <= call.facts.labels():
            return Truth.NO
        truth = Truth.YES
        for condition in self.conditions:
            truth = min(truth, condition.holds_for_any(call))
            if truth is Truth.NO:
                break
        return truth

    @property
    def is_unconditional(self) -> bool:
        """Whether the name and the annotations alone decide if it matches."""
        return not (self.conditions or self.after)
