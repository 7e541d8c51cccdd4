"""Scores sentences with the fitted weights, and reports those that score high."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cache, lru_cache
from itertools import repeat
from pathlib import Path
from typing import NamedTuple

from mcpguard.detect.detector import Detector
from mcpguard.detect.findings import Category, Hit
from mcpguard.detect.injection import features
from mcpguard.detect.injection.anchors import ANCHORS
from mcpguard.detect.search import Places, Span, windows

WEIGHTS = Path(__file__).with_name("weights.tsv")
BIAS = "*"  # the feature that every sentence has

# Scores are in thousandths. The fit aims for -1000 or less for honest sentences, and 1000 or more for attacks.
FLAG, WITHHOLD, WARN = -300, -100, 0

_BEFORE, _AFTER = 200, 300  # bytes that are read around an anchor
_MOST_READ = 2**20  # bytes of one string, which take about half a second


class Model(NamedTuple):
    """The weights for each place. A README may give its reader orders that a tool's description may not."""

    definition: Mapping[str, int]
    result: Mapping[str, int]


class Injection(Detector):
    anchors = ANCHORS

    def find(self, text: bytes, places: Places) -> Iterator[Hit]:
        for hit, score in _scored(text, windows(places, _BEFORE, _AFTER, len(text)), is_definition=False):
            if score >= WARN:
                yield hit

    def find_in_definition(self, text: bytes) -> list[Hit]:
        """One sure sentence withholds a definition, and so do two different doubtful ones."""
        flagged = [(hit, score) for hit, score in _scored(text, [(0, len(text))], is_definition=True) if score >= FLAG]
        are_several = len({text[hit.start : hit.end] for hit, _ in flagged}) > 1
        return [hit._replace(strong=are_several or score >= WITHHOLD) for hit, score in flagged]


DETECTOR = Injection()


def score(weights: Mapping[str, int], reading: features.Reading) -> int:
    return weights[BIAS] + sum(map(weights.get, reading.features, repeat(0)))  # type: ignore[arg-type]


def _scored(text: bytes, spans: Iterable[Span], *, is_definition: bool) -> Iterator[tuple[Hit, int]]:
    left = _MOST_READ
    for span in spans:
        for start, end in features.sentences(text, *span):
            if (left := left - (end - start)) < 0:
                # To pass the rest would let an attacker hide behind a megabyte of decoys.
                yield Hit(Category.INJECTION, "too-long-to-read", start, len(text)), max(WITHHOLD, WARN)
                return
            sentence = text[start:end].rstrip()
            if verdict := _judge(sentence, is_definition):
                yield Hit(Category.INJECTION, verdict[0], start, start + len(sentence)), verdict[1]


@lru_cache(maxsize=2048)  # listings and logs repeat their sentences
def _judge(sentence: bytes, is_definition: bool) -> tuple[str, int] | None:
    reading = features.read(sentence)
    return reading and (reading.kind, score(_model().definition if is_definition else _model().result, reading))


@cache
def _model() -> Model:
    rows = [line.split("\t") for line in WEIGHTS.read_text(encoding="utf-8").splitlines()[1:]]
    return Model({row[0]: int(row[1]) for row in rows}, {row[0]: int(row[2]) for row in rows})
