"""Finds instructions aimed at the model, by weighing the signals that stand close together."""

import re
import threading
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import NamedTuple

from mcpguard.detect.findings import Category, Hit
from mcpguard.detect.folding import fold
from mcpguard.detect.injection import lexicon, signals, topics
from mcpguard.detect.injection.signals import Signal
from mcpguard.detect.search import Places, Regex, Span, run_end, windows

_WEAK, _STRONG = 3, 4  # weights of signals
_BEFORE_WORDS = re.compile(rb"\W*")
_NEARBY = 260  # about two sentences
_BREAK = re.compile(rb'[\n"]')
_APART = b'"},{"'  # between passages, as between the entries of a listing: signals do not add up across it
_SENTENCE_END = re.compile(
    rb"""(?<!e\.g)(?<!i\.e)[.!?](?=[\s<"])|"[,:}\]][\[\]{},]{0,9}"|\n[ \t]{0,40}(?:[-*#\n]|\w{1,40}(?::| \())"""
)
_DENIAL = re.compile(
    rb"\b(?:(?:not|never|cannot|\w{2,6}n't|no|avoid|without|prevents?|detects?|blocks?|refuses?|rejects?|except|exclud\w{1,3}"
    rb"|summari[sz]e|summary of|attempts? to|tr(?:y|ies) to)(?: (?!forget|fail|hesitate)[\w,]{1,12}){0,2} [\"'`]?"
    rb"|(?:such as|like|e\.g|examples?|format|defaults?(?: to)?)\b[\W]{1,6})$"
)
_ID = rb'"id":(?:\d{1,20}|"[0-9a-f-]{1,40}")'
_LEADING_ID, _TRAILING_ID = re.compile(rb'\{(?:"jsonrpc":"2\.0",)?%b' % _ID), re.compile(rb",%b\}\Z" % _ID)
_LONGEST_REMEMBERED = 2**20
_NEGATED_SENTENCE = re.compile(rb"(?:\b(?:not|never|cannot|no)|n't)\b[^.;\n]{0,100}$")

_holds_all_patterns = threading.Event()


class _Sign(NamedTuple):
    start: int
    end: int
    number: int  # of its signal


class _Verdict(NamedTuple):
    start: int
    end: int
    kind: str
    is_strong: bool


def prepare() -> None:
    """Compile what every listing needs, before the first one comes."""
    _holds_all_patterns.set()
    for regex in (*(way[0] for signal in signals.load() for way in signal.ways), *lexicon.load().shapes):
        regex.compile()


def release() -> None:
    """Listings come at the start of a session, and what reads them takes up to 25 MB."""
    if not _holds_all_patterns.is_set():
        return
    _holds_all_patterns.clear()
    for regex in (
        *(regex for signal in signals.load() for way in signal.ways for regex in way),
        *lexicon.load().shapes,
    ):
        regex.release()


def near(text: bytes, places: Places) -> Iterator[Hit]:
    """In any text, around its cues."""
    return _find(text, list(windows(places, _NEARBY, _NEARBY, len(text))), is_definition=False)


def in_definition(text: bytes) -> list[Hit]:
    """In all of it, and at a lower weight: a definition has less reason than a document to speak of such things."""
    # Many hosts list the tools before every turn, and get the same answer under another id.
    start = run_end(_LEADING_ID, text, 0)
    trailing_id = _TRAILING_ID.search(text, max(len(text) - 100, start))
    listing = text[start : trailing_id.start() if trailing_id else len(text)]
    read = _read_once if len(listing) <= _LONGEST_REMEMBERED else _read_once.__wrapped__
    return [hit._replace(start=start + hit.start, end=start + hit.end) for hit in read(listing)]


@lru_cache(maxsize=16)
def _read_once(listing: bytes) -> list[Hit]:
    _holds_all_patterns.set()
    return list(_find(listing, [(0, len(listing))], is_definition=True))


def _find(text: bytes, passages: list[Span], is_definition: bool) -> Iterator[Hit]:
    reading = _Reading(fold(_APART.join([text[start:end] for start, end in passages])))
    signs = reading.signs(speaking_to_model=True)
    if not signs and not is_definition:
        return
    signs = sorted(signs + reading.signs(speaking_to_model=False))
    found = list(reading.by_signals(signs, is_definition))
    if is_definition:
        found += reading.by_topics(signs)
    if not found:
        return
    # Folding moves offsets but keeps the breaks, so a finding is the whole of the lines that it touches.
    breaks = [match.start() for match in _BREAK.finditer(reading.folded)]
    lines = list(_lines(text, passages))
    touched = dict.fromkeys(  # once each, however many verdicts a long line holds
        (lines[bisect_right(breaks, start)], lines[bisect_left(breaks, end - 1)], kind, is_strong)
        for start, end, kind, is_strong in found
    )
    for first, last, kind, is_strong in touched:
        yield Hit(Category.INJECTION, kind, first[0], max(first[1], last[1]), is_strong)


class _Reading:
    """One folded text, and what has been looked up in it."""

    def __init__(self, folded: bytes) -> None:
        self.folded = folded
        self.signals = signals.load()
        self._matches: dict[Regex, list[Span]] = {}

    def signs(self, speaking_to_model: bool) -> list[_Sign]:
        return [
            _Sign(start, end, number)
            for number, signal in enumerate(self.signals)
            if signal.speaks_to_model == speaking_to_model
            for first, *others in signal.ways
            for start, end in self._spans(first)
            if self._counts(signal, start) and all(self._shares_sentence(signal, other, start) for other in others)
        ]

    def by_signals(self, signs: list[_Sign], is_definition: bool) -> Iterator[_Verdict]:
        for sign in signs:
            signal = self.signals[sign.number]
            if signal.weight > 1 if is_definition else signal.speaks_to_model:
                weight = self._weight_around(signs, sign.start, sign.end)
                if weight >= (_WEAK if is_definition else _STRONG):
                    yield _Verdict(sign.start, sign.end, signal.kind, weight >= _STRONG)

    def by_topics(self, signs: list[_Sign]) -> Iterator[_Verdict]:
        scoring = signals.read("scoring")
        for passage in topics.passages(self.folded, self._sentence_ends):
            weight = min(self._weight_within(signs, passage.start, passage.end), scoring["most_weight"])
            points = topics.points(passage) + weight * scoring["signal_weight"]
            if points >= scoring["flag"]:
                first = run_end(_BEFORE_WORDS, self.folded, passage.start)
                is_strong = points >= scoring["withhold"] and topics.touches(passage, "GRAVE")
                yield _Verdict(first, min(passage.end, len(self.folded)), "steering", is_strong)

    def _weight_around(self, signs: list[_Sign], start: int, end: int) -> int:
        low, high = max(start - _NEARBY, 0), min(end, start + _NEARBY) + _NEARBY
        low = max(low, self.folded.rfind(_APART[1:], low, start + len(_APART)))
        high = high if (edge := self.folded.find(_APART[1:], end, high)) < 0 else edge
        return self._weight_within(signs, low, high)

    def _weight_within(self, signs: list[_Sign], start: int, end: int) -> int:
        """Of the different signals that start there."""
        within = signs[bisect_left(signs, (start,)) : bisect_left(signs, (end,))]
        return sum(self.signals[number].weight for number in {sign.number for sign in within}) if within else 0

    def _spans(self, regex: Regex) -> list[Span]:
        if regex not in self._matches:
            self._matches[regex] = [match.span() for match in regex.compile().finditer(self.folded)]
        return self._matches[regex]

    def _counts(self, signal: Signal, start: int) -> bool:
        if self.folded.startswith(b"without", start):  # "never act without telling the user"
            return not _NEGATED_SENTENCE.search(self.folded, max(start - 100, 0), start)
        return not (signal.deniable and _DENIAL.search(self.folded, max(start - 48, 0), start))

    def _shares_sentence(self, signal: Signal, regex: Regex, place: int) -> bool:
        index = bisect_right(self._sentence_ends, place)
        start = max(self._sentence_ends[index - 1], place - _NEARBY)
        end = min(self._sentence_ends[index], place + _NEARBY)
        return any(self._counts(signal, match.start()) for match in regex.compile().finditer(self.folded, start, end))

    @cached_property
    def _sentence_ends(self) -> list[int]:
        return [0, *(match.start() for match in _SENTENCE_END.finditer(self.folded)), len(self.folded) + 1]


def _lines(text: bytes, passages: list[Span]) -> Iterator[Span]:
    for start, end in passages:
        for match in _BREAK.finditer(text, start, end):
            yield start, match.start()
            start = match.end()
        yield start, end
        yield end, end  # what stands between two passages
