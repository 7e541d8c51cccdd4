"""Scores the sentences of a definition by the topics that they touch."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import NamedTuple

from mcpguard.content.injection import signals
from mcpguard.content.search import Regex

_SHORT = 120  # bytes; a longer stretch touches topics by chance,
_POINTS_A_BYTE = 0.15  # and pays for it,
_POINTS_FOR_TWO = 15  # as do two sentences read as one


class _Model(NamedTuple):
    regexes: list[Regex]  # a set of topics is a number, with one bit for each of these
    points: list[tuple[list[int], int]]  # won by a set that overlaps all the sets in the list


class Scored(NamedTuple):
    start: int
    end: int
    points: float


@cache
def load() -> _Model:
    data = signals.read("topics")
    sets = {name: 1 << number for number, name in enumerate(data["topics"])}
    sets |= {group: sum(sets[name] for name in names.split()) for group, names in data["groups"].items()}
    points = {name: points for name, (points, _) in data["topics"].items()} | data["meetings"]
    return _Model(
        [signals.regex(pattern) for _, pattern in data["topics"].values()],
        [([sets[name] for name in names.split()], worth) for names, worth in points.items()],
    )


def scores(folded: bytes, sentence_ends: list[int]) -> Iterator[Scored]:
    """For each sentence, and each pair of neighbours in one string, that touches a topic."""
    touched: defaultdict[int, int] = defaultdict(int)
    for number, regex in enumerate(load().regexes):
        for match in regex.compile().finditer(folded):
            touched[bisect_right(sentence_ends, match.start())] |= 1 << number
    for index, topics in touched.items():
        start, end = sentence_ends[index - 1], sentence_ends[index]
        yield _scored(start, end, topics, 0)
        if index + 1 in touched and b'"' not in folded[end : end + 2]:
            yield _scored(start, sentence_ends[index + 1], topics | touched[index + 1], _POINTS_FOR_TWO)


def _scored(start: int, end: int, topics: int, cost: int) -> Scored:
    return Scored(start, end, _points(topics) - cost - _POINTS_A_BYTE * max(end - start - _SHORT, 0))


@lru_cache(maxsize=4096)
def _points(topics: int) -> int:
    return sum(worth for wanted, worth in load().points if all(topics & each for each in wanted))
