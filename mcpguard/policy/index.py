"""Finds the few rules that a call's arguments could match, however many rules name its tool."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import chain
from typing import Any

from mcpguard.policy.matchers import AnyOf
from mcpguard.policy.rules import Call, Condition, Rule
from mcpguard.policy.selectors import Gap, Selector
from mcpguard.policy.spelling import fold

_FEW = 2  # rules that are quicker to try than to look up

Clue = tuple[Condition, AnyOf[Any]]
Members = Sequence[tuple[Rule, AnyOf[Any]]]


class _Group(ABC):
    """Rules that test one key with one family of matcher, joined into a single test."""

    _joined: AnyOf[Any]

    def __init__(self, selector: Selector, members: Members, absence_matches: bool) -> None:
        self._selector = selector
        self._absence_matches = absence_matches
        self._rules = [rule for rule, _ in members]
        self._join(members)

    @abstractmethod
    def _join(self, members: Members) -> None: ...

    @abstractmethod
    def candidates(self, call: Call, strict: bool) -> Iterator[Rule]: ...

    def _values(self, call: Call, strict: bool) -> Iterator[object]:
        """Those that may set off a rule. No matcher can judge a Gap, so that sets off all."""
        is_present = False
        for value, loose in call.select(self._selector, strict):
            if not loose or self._joined.fits(value):
                is_present = True
                if self._absence_matches or value is not Gap.ABSENT:
                    yield value
        if strict and self._absence_matches and not is_present:
            yield Gap.ABSENT


class _ByClue(_Group):
    def _join(self, members: Members) -> None:
        self._owners = [rule for rule, clue in members for _ in clue.options]
        self._joined = members[0][1].with_options([option for _, clue in members for option in clue.options])

    def candidates(self, call: Call, strict: bool) -> Iterator[Rule]:
        for value in self._values(call, strict):
            suspects = self._joined.suspects(value, call)
            if suspects is None:
                yield from self._rules
                return
            if suspects:
                yield from map(self._owners.__getitem__, suspects)


class _ByExemption(_Group):
    """A value that passes is exempt from every rule, so rules are bits here and one option clears many at once."""

    def _join(self, members: Members) -> None:
        exempted: dict[Hashable, int] = {}
        for position, (_, exemption) in enumerate(members):
            for option in exemption.options:
                exempted[option] = exempted.get(option, 0) | 1 << position
        self._joined = members[0][1].with_options(list(exempted))
        self._options = [(self._joined.with_options([option]), bits) for option, bits in exempted.items()]

    def candidates(self, call: Call, strict: bool) -> Iterator[Rule]:
        unnamed = (1 << len(self._rules)) - 1
        for value in self._values(call, strict):
            left = unnamed
            for position in self._joined.suspects(value, call) or ():
                option, bits = self._options[position]
                if left & bits and option.is_sure(value, call):
                    left &= ~bits
            unnamed ^= left
            while left:
                yield self._rules[(left & -left).bit_length() - 1]
                left &= left - 1
            if not unnamed:
                return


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
        clues = {
            rule: [(each, clue) for each in self._telling(rule) for clue in each.matcher.clues()] for rule in self.rules
        }
        exemptions = {
            rule: [(each, exemption) for each in self._telling(rule) for exemption in each.matcher.exemptions()]
            for rule in self.rules
            if not clues[rule] and not rule.after
        }
        # Of `owner: acme, repo: site`, the key that fewer rules share tells more.
        self._add_groups(_ByClue, clues, min)
        # The exemption that more rules share clears more.
        self._add_groups(_ByExemption, exemptions, max)
        for rule in self.rules:
            if rule.after and not clues[rule]:
                self._by_label.setdefault(min(rule.after), []).append(rule)
            elif not clues[rule] and not exemptions[rule]:
                self._unindexed.append(rule)

    def _telling(self, rule: Rule) -> list[Condition]:
        # In `allow`, an optional `**` matches when nothing fits the whole matcher, which no part of it can tell.
        return [each for each in rule.conditions if not (self._strict and each.optional and each.selector.is_deep)]

    def _add_groups(self, sort: type[_Group], clues: dict[Rule, list[Clue]], best: Callable[..., Clue]) -> None:
        uses = Counter(_signature(clue) for found in clues.values() for clue in found)
        members: dict[tuple[Selector, bool, Hashable], list[tuple[Rule, AnyOf[Any]]]] = {}
        for rule, found in clues.items():
            if found:
                condition, matcher = best(found, key=lambda clue: uses[_signature(clue)])
                absence_matches = condition.optional if self._strict else condition.absence_is_unknown
                members.setdefault((condition.selector, absence_matches, matcher.family), []).append((rule, matcher))
        for (selector, absence_matches, _), listed in members.items():
            group = sort(selector, listed, absence_matches)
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


def _signature(clue: Clue) -> Hashable:
    condition, matcher = clue
    return (condition.selector, matcher.family, tuple(matcher.options))
