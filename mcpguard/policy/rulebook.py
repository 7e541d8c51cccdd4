"""One layer's `allow`, `ask` and `deny` rules, and its verdict on a call."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import islice
from urllib.parse import unquote

from mcpguard.policy.globs import Names, escape, is_literal, may_overlap
from mcpguard.policy.index import RuleIndex
from mcpguard.policy.matchers import Truth
from mcpguard.policy.model import ALLOWED, KINDS, Decision, Effect, Kind, RuleRef, decision
from mcpguard.policy.rules import Call, Hints, Rule
from mcpguard.policy.spelling import fold, name_readings, plain_uri, uri_readings

_NAMED = 5  # rules that a decision names at most
_LONGEST_NAME = 1 << 16  # a URI has dozens of readings; past this it is unknown, and every tightening rule applies
_PLANS = 512  # distinct sets of rules that stay indexed
_ENCODED = re.compile(r"(?:%[0-9A-Fa-f]{2})+")

Default = tuple[Effect, RuleRef]


class Plan:
    """The rules that name one tool, resource or prompt."""

    def __init__(self, caught: Sequence[Rule], named: Sequence[Rule], default: Default | None) -> None:
        """`caught` name it in any spelling, and may only tighten; `named` name it exactly, and may open it."""
        self._deny = _index(rule for rule in caught if rule.effect is Effect.DENY and not rule.budgets)
        self._ask = _index(rule for rule in caught if rule.effect is Effect.ASK)
        self._budgeted = _index(rule for rule in caught if rule.budgets)
        self._allow = _index((rule for rule in named if rule.effect is Effect.ALLOW), strict=True)
        self._opening = _index((rule for rule in named if rule.effect is Effect.ASK), strict=True)
        self._default = default
        self.is_fixed = all(rule.is_unconditional and not rule.budgets for rule in (*caught, *named))
        """Every call gets the same verdict."""

    @cached_property
    def can_pass(self) -> bool:
        if any(rule.is_unconditional for rule in self._deny.rules):
            return False
        return not self._default or self._default[0] is Effect.ASK or bool(self._allow.rules or self._opening.rules)

    def judge(self, call: Call) -> Decision:
        if self._deny.rules and (denying := list(islice(_catching(self._deny, call), _NAMED))):
            return _tightened(Effect.DENY, denying, call)
        verdict = self._open(call)
        if verdict.effect is Effect.DENY or not self._budgeted.rules:
            return verdict
        budgets = [(rule, budget) for rule, _ in _catching(self._budgeted, call) for budget in rule.budgets]
        for rule, budget in budgets:
            if call.facts.used(budget.key, budget.within) >= budget.calls:
                retry = "Try again later." if budget.within else "It lasts for the whole session."
                return decision(Effect.DENY, [rule.ref], f"Its budget ({budget.text}) is used up. {retry}")
        charges = tuple(dict.fromkeys(budget.key for _, budget in budgets))
        return Decision(verdict.effect, verdict.rules, verdict.reason, charges=charges)

    def _open(self, call: Call) -> Decision:
        allowing = _permitting(self._allow, call) if self._allow.rules else ()
        if not allowing and self._default and self._default[0] is Effect.DENY:
            if opening := _permitting(self._opening, call):
                return decision(Effect.ASK, opening)
            return decision(Effect.DENY, [self._default[1]], self._nearest_miss(call))
        if self._ask.rules and (asking := list(islice(_catching(self._ask, call), _NAMED))):
            return _tightened(Effect.ASK, asking, call)
        if allowing:
            return Decision(Effect.ALLOW, allowing)
        return decision(Effect.ASK, [self._default[1]], "No allow rule covers it.") if self._default else ALLOWED

    def _nearest_miss(self, call: Call) -> str:
        misses = [
            f"rule {rule.ref} needs {condition.text}"
            for rule in (*self._allow.rules[:2], *self._opening.rules[:1])
            for condition in rule.conditions
            if not condition.holds_for_all(call)
        ]
        return f"No allow rule covers it{': ' * bool(misses)}{'; '.join(misses)}."


def _index(rules: Iterable[Rule], *, strict: bool = False) -> RuleIndex:
    return RuleIndex(list(rules), strict=strict)


def _catching(index: RuleIndex, call: Call) -> Iterator[tuple[Rule, Truth]]:
    return ((rule, truth) for rule in index.candidates(call) if (truth := rule.catches(call)))


def _permitting(index: RuleIndex, call: Call) -> tuple[RuleRef, ...]:
    """One rule is enough to open a call, so the search stops there."""
    for rule in index.candidates(call):
        if rule.permits(call):
            return (rule.ref,)
    return ()


def _tightened(effect: Effect, caught: Sequence[tuple[Rule, Truth]], call: Call) -> Decision:
    sure = [rule for rule, truth in caught if truth is Truth.YES]
    rules = sorted(sure or (rule for rule, _ in caught), key=lambda rule: (rule.ref.file, rule.ref.line))
    details = []
    if rules[0].after:
        details.append(f"It applies once results labelled {' and '.join(sorted(rules[0].after))} have been read.")
    if rules[0].hints:
        details.append("It goes by the annotations that the tool was listed with.")
    for condition in rules[0].conditions:
        if condition.holds_for_any(call) is Truth.UNKNOWN:
            details.append(
                f"The call may match {condition.text}: a value is missing, of another type, "
                "a relative path, or spelt so that servers read it differently."
            )
    return decision(effect, [rule.ref for rule in rules], " ".join(details))


class _Targets:
    """The globs by which rules name one kind of thing."""

    def __init__(self, kind: Kind, rules: Sequence[Rule]) -> None:
        self._is_uri = kind == "resource"
        pairs = [(glob, rule) for rule in rules for glob in rule.targets.get(kind, ())]
        self._order = {rule: position for position, rule in enumerate(rules)}
        self.tightening = [
            (spelling, rule)
            for glob, rule in pairs
            if rule.effect is not Effect.ALLOW or rule.budgets
            for spelling in self._spellings(glob)
        ]
        self.opening = [(glob, rule) for glob, rule in pairs if rule.can_open(glob)]
        self._folded = Names([glob for glob, _ in self.tightening])
        self._exact = Names([glob for glob, _ in self.opening], guard_host=self._is_uri)

    def _spellings(self, glob: str) -> set[str]:
        if is_literal(glob):
            return set(map(escape, uri_readings(glob) if self._is_uri else name_readings(glob)))
        return {fold(glob), fold(_ENCODED.sub(lambda run: escape(unquote(run[0])), glob))}

    def caught(self, name: str) -> tuple[Rule, ...]:
        if not self.tightening or len(name) > _LONGEST_NAME:
            return self._sorted(rule for _, rule in self.tightening)
        readings = uri_readings(name) if self._is_uri else name_readings(name)
        return self._sorted(self.tightening[found][1] for text in readings for found in self._folded.matching(text))

    def named(self, name: str) -> tuple[Rule, ...]:
        found = [(position, *self.opening[position]) for position in self._exact.matching(name)]
        if self._is_uri and found:
            # `docs/*.md` covers neither `docs/../key.md` nor `docs/key#.md`.
            plain = plain_uri(name)
            still = set() if plain is None else set(self._exact.matching(plain))
            found = [
                (position, glob, rule)
                for position, glob, rule in found
                if position in still or not glob.strip("*") or glob == name or (plain and {"?", "#"} & set(glob))
            ]
        return self._sorted(rule for _, _, rule in found)

    def _sorted(self, rules: Iterable[Rule]) -> tuple[Rule, ...]:
        return tuple(sorted(set(rules), key=self._order.__getitem__))


class Rulebook:
    def __init__(self, rules: Sequence[Rule], defaults: Mapping[Kind, Default]) -> None:
        """`defaults` holds the kinds for which a call that no rule allows is not simply allowed."""
        self.rules = rules
        self.defaults = defaults
        self.reads_hints = any(rule.hints for rule in rules)
        self.is_stated = bool(rules or defaults)
        self._plan: Callable[[tuple[Rule, ...], tuple[Rule, ...], Default | None], Plan] = lru_cache(_PLANS)(Plan)

    @cached_property
    def _targets(self) -> dict[Kind, _Targets]:
        return {kind: _Targets(kind, self.rules) for kind in KINDS}

    def naming(self, kind: Kind, name: str) -> list[Rule]:
        """The rules that may tighten a call of this name."""
        return [rule for rule in self._targets[kind].caught(name) if not rule.leaves_out(name, in_any_spelling=False)]

    def opened(self, kind: Kind) -> list[str]:
        """The globs by which rules may open calls."""
        return [glob for glob, _ in self._targets[kind].opening]

    def plan(self, kind: Kind, name: str, hints: Hints) -> Plan:
        caught = tuple(rule for rule in self.naming(kind, name) if rule.hints <= hints)
        named = [rule for rule in self._targets[kind].named(name) if not rule.leaves_out(name, in_any_spelling=True)]
        return self._plan(caught, tuple(named), self.defaults.get(kind))

    def can_fill(self, template: str) -> bool:
        """Whether some URI made from a template could be read."""
        denying = [rule for rule in self.naming("resource", template) if rule.effect is Effect.DENY]
        if any(rule.is_unconditional and not rule.budgets for rule in denying):
            return False
        if "resource" not in self.defaults or self.defaults["resource"][0] is Effect.ASK:
            return True
        start, brace, _ = template.partition("{")
        return any(may_overlap(escape(start) + "*" * bool(brace), glob) for glob in self.opened("resource"))
