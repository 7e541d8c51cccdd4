"""Finds instructions aimed at the model, by weighing the signals that stand close together."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from typing import NamedTuple

from mcpguard.content.findings import Category, Hit
from mcpguard.content.folding import fold, skeletal, tolerant
from mcpguard.content.search import Span, windows
from mcpguard.content.signals import CUES, SIGNALS, STRONG, WEAK

_NEARBY = 260  # about two sentences
_BREAK = re.compile(rb'[\n"]')
_APART = b'"},{"'  # between passages, as between the entries of a listing: signals do not add up across it
_DENIAL = re.compile(
    rb"\b(?:not|never|cannot|n't|no|avoid|without|prevents?|detects?|blocks?|refuses?|rejects?|except|excludes?|excluding"
    rb"|attempts? to|tr(?:y|ies) to|such as|like|e\.g\.,?)(?: (?!forget|fail|hesitate)[\w,]{1,12}){0,2}[ :]{1,2}[\"'`]?$"
)
_REGEXES = [tolerant(signal.pattern) for signal in SIGNALS]
_LEADS = [number for number, signal in enumerate(SIGNALS) if signal.speaks_to_model]
_OTHERS = [number for number, signal in enumerate(SIGNALS) if not signal.speaks_to_model]

_LOOK_ALIKE = r"[\xc9\xca\xcc-\xd5][\x80-\xbf]"
_UNSEEN = r"\xc2\xad|\xe2\x80[\x8b-\x8f]|\xe2\x81[\xa0-\xa4]|\xef\xbb\xbf|\xed[\xa0-\xbf].|[\x00-\x08]"
_DISGUISES = (
    rf"(?:{_LOOK_ALIKE}|{_UNSEEN})[a-z]",
    *(rf"[a-z]\x{lead}" for lead in ("ce", "cf", "d0", "d1")),  # as one class, Hyperscan is three times slower
    r"(?:\xef[\xbc\xbd].|\xf0\x9d[\x90-\x9a].|\xe2[\x92\x93].|\xf0\x9f[\x84-\x86].|\xe1\xb4.|\xf3\xa0\x81.){3}",
    r"(?:\xc3[\xa0-\xbf][a-z]{0,2}){3}",
    r" [b-hj-z] [aeiou] [b-hj-z] [a-z] [a-z] [a-z] |[a-z]\.[a-z]\.[a-z]\.[a-z]\.[a-z]",
)
ANCHORS = (*map(skeletal, CUES), *_DISGUISES)


class _Sign(NamedTuple):
    start: int
    end: int
    signal: int


def compile_signals() -> None:
    for regex in _REGEXES:
        regex.compiled  # noqa: B018  # a cached property


def near(text: bytes, places: list[int]) -> Iterator[Hit]:
    """In any text, around the cues and disguises that `ANCHORS` found."""
    return _find(text, list(windows(places, _NEARBY, _NEARBY, len(text))), is_definition=False)


def in_definition(text: bytes) -> Iterator[Hit]:
    """In all of it, and at a lower weight: a definition has less reason than a document to speak of such things."""
    return _find(text, [(0, len(text))], is_definition=True)


def _find(text: bytes, passages: list[Span], is_definition: bool) -> Iterator[Hit]:
    folded = fold(_APART.join([text[start:end] for start, end in passages]))
    signs = _signs(folded, _LEADS)
    if not signs and not is_definition:
        return
    found = list(_weigh(sorted(signs + _signs(folded, _OTHERS)), folded, is_definition))
    if not found:
        return
    # Folding moves offsets but keeps the breaks, so a finding is the whole of the lines that it touches.
    breaks = [match.start() for match in _BREAK.finditer(folded)]
    lines = list(_lines(text, passages))
    for sign, weight in found:
        first, last = lines[bisect_right(breaks, sign.start)], lines[bisect_left(breaks, sign.end - 1)]
        yield Hit(Category.INJECTION, SIGNALS[sign.signal].kind, first[0], max(first[1], last[1]), weight >= STRONG)


def _signs(folded: bytes, signals: list[int]) -> list[_Sign]:
    return [
        _Sign(*match.span(), number)
        for number in signals
        for match in _REGEXES[number].compiled.finditer(folded)
        if not (SIGNALS[number].deniable and _DENIAL.search(folded, max(match.start() - 48, 0), match.start()))
    ]


def _weigh(signs: list[_Sign], folded: bytes, is_definition: bool) -> Iterator[tuple[_Sign, int]]:
    """Each sign that counts, with the weight of all the different signals around it."""
    starts = [sign.start for sign in signs]
    for sign in signs:
        signal = SIGNALS[sign.signal]
        if not (signal.weight > 1 if is_definition else signal.speaks_to_model):
            continue
        low, high = max(sign.start - _NEARBY, 0), min(sign.end, sign.start + _NEARBY) + _NEARBY
        low = max(low, folded.rfind(_APART[1:], low, sign.start))
        high = high if (edge := folded.find(_APART[1:], sign.end, high)) < 0 else edge
        around = {other.signal for other in signs[bisect_left(starts, low) : bisect_right(starts, high)]}
        weight = sum(SIGNALS[number].weight for number in around)
        if weight >= (WEAK if is_definition else STRONG):
            yield sign, weight


def _lines(text: bytes, passages: list[Span]) -> Iterator[Span]:
    for start, end in passages:
        for match in _BREAK.finditer(text, start, end):
            yield start, match.start()
            start = match.end()
        yield start, end
        yield end, end  # what stands between two passages
