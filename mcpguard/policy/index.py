"""Finds the few rules that a call's arguments could match, however many rules name its tool."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from itertools import chain
from typing import Any

from mcpguard.policy.matchers import AnyOf
from mcpguard.policy.rules import Call, Condition, Rule
from mcpguard.policy.selectors import Gap, Selector
from mcpguard.policy.spelling import fold

_FEW = 2  # rules that are quicker to try than to look up

Clue = tuple[Condition, AnyOf[Any]]


class _Group:
    """Rules that test one key with one family of matcher, joined into a single test."""

    def __init__(self, selector: Selector, members: Sequence[tuple[Rule, AnyOf[Any]]], absence_matches: bool) -> None:
        first = members[0][1]
        self.selector = selector
        self.absence_matches = absence_matches
        self._rules = [rule for rule, _ in members]
        self._owners = [rule for rule, clue in members for _ in clue.options]
        self._joined = type(first)([option for _, clue in members for option in clue.options], first.start)

    def candidates(self, call: Call, strict: bool) -> Iterator[Rule]:
        is_present = False
        for value, loose in call.select(self.selector, strict):
            if loose and not self._joined.fits(value):
                continue
            is_present = True
            if value is Gap.ABSENT and not self.absence_matches:
                continue
            suspects = None if isinstance(value, Gap) else self._joined.suspects(value, call)
            if suspects is None:
                yield from self._rules
                return
            yield from map(self._owners.__getitem__, suspects)
        if self.absence_matches and not is_present:
            yield from self._rules


class RuleIndex:
    """`strict` is for rules that match as `allow` does."""

    def __init__(self, rules: Sequence[Rule], *, strict: bool) -> None:
        self.rules = rules
        self._strict = strict
        self._unindexed: list[Rule] = []
        self._by_label: dict[str, list[Rule]] = {}
        self._by_key: dict[str, list[_Group]] = {}
        self._everywhere: list[_Group] = []
        if len(rules) > _FEW:
            self._build()

    def _build(self) -> None:
        clues = {rule: _clues(rule) for rule in self.rules}
        uses = Counter(_signature(clue) for found in clues.values() for clue in found)
        members: dict[tuple[Selector, bool, Hashable], list[tuple[Rule, AnyOf[Any]]]] = {}
        for rule, found in clues.items():
            if found:
                # Of `owner: acme, repo: site`, the key that fewer rules share tells more.
                condition, matcher = min(found, key=lambda clue: uses[_signature(clue)])
                absence_matches = condition.optional if self._strict else condition.absence_is_unknown
                members.setdefault((condition.selector, absence_matches, matcher.family), []).append((rule, matcher))
            elif rule.after:
                self._by_label.setdefault(min(rule.after), []).append(rule)
            else:
                self._unindexed.append(rule)
        for (selector, absence_matches, _), listed in members.items():
            group = _Group(selector, listed, absence_matches)
            if absence_matches or selector.first_keys is None:
                self._everywhere.append(group)
            else:
                for key in selector.first_keys:
                    self._by_key.setdefault(key, []).append(group)

    def candidates(self, call: Call) -> Iterator[Rule]:
        """Every rule that may match, once."""
        if len(self.rules) <= _FEW or not isinstance(call.arguments, dict):
            yield from self.rules
            return
        yield from self._unindexed
        if self._by_label:
            for label in sorted(call.facts.labels()):
                yield from self._by_label.get(label, ())
        keyed = (group for key in call.arguments for group in self._by_key.get(fold(key), ()))
        seen = set()
        for group in dict.fromkeys(chain(self._everywhere, keyed)):
            for rule in group.candidates(call, self._strict):
                if rule not in seen:
                    seen.add(rule)
                    yield rule


def _clues(rule: Rule) -> list[Clue]:
    # An optional `**` matches when nothing fits the whole matcher, which no part of it can tell.
    telling = [each for each in rule.conditions if not (each.optional and each.selector.is_deep)]
    return [(condition, clue) for condition in telling for clue in condition.matcher.clues()]


def _signature(clue: Clue) -> Hashable:
    condition, matcher = clue
    return (condition.selector, matcher.family, tuple(matcher.options))
