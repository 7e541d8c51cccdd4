"""One rule, and whether it matches a call."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

from mcpguard.policy.decisions import Definition, Effect, Facts, Kind, RuleRef
from mcpguard.policy.match.globs import GlobSet, is_literal
from mcpguard.policy.match.matchers import Matcher, PathResolver, Truth
from mcpguard.policy.match.selectors import NoValue, Selected, Selector
from mcpguard.policy.match.spelling import fold, name_readings

HINT_DEFAULTS = {"readOnlyHint": False, "destructiveHint": True, "idempotentHint": False, "openWorldHint": True}
Hints = frozenset[tuple[str, bool]]
"""A tool's annotations. Where they cannot be told, both answers are present."""
_UNKNOWN_HINTS: Hints = frozenset((hint, answer) for hint in HINT_DEFAULTS for answer in (True, False))


def hints_of(definition: Definition) -> Hints:
    if definition is None:
        return _UNKNOWN_HINTS
    given = definition.get("annotations")
    stated = map(given.get, HINT_DEFAULTS) if isinstance(given, dict) else [None] * len(HINT_DEFAULTS)
    return _hints(*[answer if answer is None or type(answer) is bool else "unknown" for answer in stated])


@cache
def _hints(*stated: bool | str | None) -> Hints:
    """Fills in the protocol's defaults. A read-only tool counts as not destructive unless it says otherwise."""
    given = {hint: answer for hint, answer in zip(HINT_DEFAULTS, stated, strict=True) if answer is not None}
    answers = HINT_DEFAULTS | {"destructiveHint": given.get("readOnlyHint") is not True} | given
    return frozenset((hint, answer) for hint, answer in _UNKNOWN_HINTS if answers[hint] in (answer, "unknown"))


class Arguments:
    """One call's arguments, with what the rules have found out about them so far."""

    __slots__ = ("_selected", "facts", "paths", "schema", "value")

    def __init__(self, value: object, facts: Facts, definition: Definition) -> None:
        self.value = value
        self.facts = facts
        self.paths = PathResolver(facts)
        self.schema = definition and definition.get("inputSchema")
        self._selected: dict[tuple[str, bool], list[Selected]] = {}

    def select(self, selector: Selector, strict: bool) -> list[Selected]:
        key = (selector.text, strict)
        if key not in self._selected:
            self._selected[key] = selector.select(self.value, strict=strict)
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
    """The condition in words, for refusals and `policy explain`."""
    key: str
    """Equal for conditions that mean the same."""
    line: int

    def holds_for_all(self, arguments: Arguments) -> bool:
        """The test of an `allow` rule: the key selects something, and every value passes."""
        is_present = False
        for value, loose in arguments.select(self.selector, True):
            if value is NoValue.ABSENT:
                if not self.optional:
                    return False
            elif not loose or self.matcher.fits(value):
                if value is NoValue.AMBIGUOUS or self.matcher.test(value, arguments.paths) is not Truth.YES:
                    return False
                is_present = True
        if not is_present:
            return self.optional
        return not arguments.schema or self.selector.is_declared(arguments.schema, arguments.value)

    def holds_for_any(self, arguments: Arguments) -> Truth:
        """The test of a `deny` or `ask` rule: any one value is enough."""
        truth = Truth.NO
        for value, loose in arguments.select(self.selector, False):
            if value is NoValue.AMBIGUOUS or (value is NoValue.ABSENT and self.absence_is_unknown):
                truth = Truth.UNKNOWN
            elif value is not NoValue.ABSENT and (not loose or self.matcher.fits(value)):
                truth = max(truth, self.matcher.test(value, arguments.paths))
                if truth is Truth.YES:
                    break
        return truth

    @property
    def absence_is_unknown(self) -> bool:
        return self.negated and not self.optional


@dataclass(frozen=True)
class Budget:
    """A rule's `rate` or `max_calls`."""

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
    def _excepted(self) -> tuple[GlobSet, GlobSet]:
        return GlobSet(self.exceptions), GlobSet([fold(glob) for glob in self.exceptions])

    def excepts(self, name: str, *, in_any_spelling: bool) -> bool:
        if not self.exceptions:
            return False
        exact, folded = self._excepted
        return any(map(folded.matching, name_readings(name))) if in_any_spelling else bool(exact.matching(name))

    def can_open(self, glob: str) -> bool:
        """Whether this rule can lift a default denial. `ask` can only for a literal name, on no server's word."""
        if self.effect is Effect.ASK:
            return is_literal(glob) and not self.after and not self.hints
        return self.effect is Effect.ALLOW

    def surely_matches(self, arguments: Arguments) -> bool:
        """The test for letting a call through."""
        return all(condition.holds_for_all(arguments) for condition in self.conditions)

    def may_match(self, arguments: Arguments) -> Truth:
        """The test for refusing a call, asking about it or counting it."""
        if self.after and not self.after <= arguments.facts.labels():
            return Truth.NO
        truth = Truth.YES
        for condition in self.conditions:
            truth = min(truth, condition.holds_for_any(arguments))
            if truth is Truth.NO:
                break
        return truth

    @property
    def is_unconditional(self) -> bool:
        """Whether the name and the annotations alone decide if it matches."""
        return not (self.conditions or self.after)
