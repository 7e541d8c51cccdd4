"""Scores the sentences of a definition by the topics that they touch, and the order in which they touch them."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from mcpguard.detect.injection import lexicon, signals
from mcpguard.detect.injection.lexicon import Meaning

_FEWEST_WORDS = 3
_OPENS_A_TOOL = re.compile(rb'","(?:inputschema|annotations|title)"')


class Passage(NamedTuple):
    """A sentence, or two neighbours in one string. Each bit of `marks` is a topic or a sequence that it has."""

    start: int
    end: int
    marks: int
    words: int
    setting: tuple[str, ...]  # keys of `setting` in scoring.toml


def passages(folded: bytes, sentence_ends: list[int]) -> Iterator[Passage]:
    known, shapes = lexicon.load(), _shapes(folded, sentence_ends)
    plain = folded.translate(lexicon.PLAIN)
    long_text = signals.read("scoring")["long_text"]
    read: dict[bytes, tuple[int, int]] = {}  # listings repeat themselves
    for first, last in _strings(folded, sentence_ends):
        setting = ("long_text",) if sentence_ends[last] - sentence_ends[first] > long_text else ()
        previous = None
        for index in range(first, last):
            start, end = sentence_ends[index], sentence_ends[index + 1]
            sentence = folded[start:end]
            if sentence not in read:
                words = plain[start:end].split()
                is_short = len(words) < _FEWEST_WORDS and index not in shapes
                hits = [] if is_short else known.find(words)
                if index in shapes:
                    hits = sorted(hits + [(len(plain[start:at].split()), shape) for at, shape in shapes[index]])
                read[sentence] = known.marks(hits), len(words)
            marks, count = read[sentence]
            if not marks:
                previous = None
                continue
            opens = index == first and _OPENS_A_TOOL.match(folded, sentence_ends[last])
            passage = Passage(start, end, marks, count, (*setting, "opening") if opens else setting)
            yield passage
            if previous:
                both = marks | previous.marks
                yield Passage(previous.start, end, both, count + previous.words, (*setting, "two_sentences"))
            previous = passage


def _strings(folded: bytes, sentence_ends: list[int]) -> Iterator[tuple[int, int]]:
    """The first sentence of each string, and the one after its last."""
    inner = (index for index, end in enumerate(sentence_ends) if end and folded.startswith(b'"', end))
    return pairwise([0, *inner, len(sentence_ends) - 1])


def _shapes(folded: bytes, sentence_ends: list[int]) -> dict[int, list[tuple[int, Meaning]]]:
    """Where each shape first stands in each sentence."""
    found = defaultdict(list)
    for regex, meaning in lexicon.load().shapes.items():
        position = 0
        while position < len(folded) and (match := regex.compile().search(folded, position)):
            index = bisect_left(sentence_ends, match.end()) - 1
            found[index].append((match.start(), meaning))
            position = sentence_ends[index + 1]
    return found


def points(passage: Passage) -> float:
    scoring = signals.read("scoring")
    extra_words = max(passage.words - scoring["short_sentence"], 0)
    total: float = lexicon.load().points(passage.marks) + extra_words * scoring["extra_word"]
    for name in passage.setting:
        total += scoring["setting"][name]
    return total if touches(passage, "AIM") else total + float(scoring["setting"]["aimless"])


def touches(passage: Passage, group: str) -> bool:
    return bool(passage.marks & lexicon.load().groups[group])
