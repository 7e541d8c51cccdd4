"""Finds instructions aimed at the model, by the signals that stand close together in a passage."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from functools import cache

from mcpguard.content.findings import Category, Hit
from mcpguard.content.folding import SKELETON, fold, tolerant
from mcpguard.content.search import Regex, Span, windows
from mcpguard.content.signals import CUES, RULES

_NEARBY = 240  # about two sentences
_BREAK = re.compile(rb'[\n"]')
_APART = b'"' + b"." * _NEARBY + b'"'

_LETTER = r"[a-z]"
_ODD = r"(?:[\xcc-\xd5\xc9\xca][\x80-\xbf]|\xc2\xad|\xe2\x80[\x8b-\x8f]|\xe2\x81[\xa0-\xa4]|\xef\xbb\xbf|\xed[\xa0-\xbf].|[\x00-\x08])"
_DISGUISES = (
    rf"{_LETTER}{_ODD}+{_LETTER}|[ \"]{_ODD}{_LETTER}{{2}}",
    r"(?:\xef[\xbc\xbd].|\xf0\x9d[\x90-\x9a].|\xe2[\x92\x93].|\xf0\x9f[\x84-\x86].|\xe1\xb4.|\xf3\xa0\x81.){3}",
    r" [a-z] [a-z] [a-z] [a-z] [a-z] |[a-z]\.[a-z]\.[a-z]\.[a-z]\.[a-z]",
)


def _spelled(cue: str) -> str:
    """A cue as it looks in text that went through `SKELETON`."""
    return "".join(" {0,3}" if byte == 32 else f"\\x{byte:02x}" for byte in cue.encode().translate(SKELETON))


ANCHORS = (*map(_spelled, CUES), *_DISGUISES)


@cache
def _regex(signal: str) -> Regex:
    return tolerant(signal)


def compile_signals() -> None:
    for rule in RULES:
        _regex(rule.lead).compiled  # noqa: B018


def near(text: bytes, places: list[int]) -> Iterator[Hit]:
    """In any text, around the cues and disguises that `ANCHORS` found."""
    return _find(text, list(windows(places, _NEARBY, _NEARBY, len(text))), is_definition=False)


def in_definition(text: bytes) -> Iterator[Hit]:
    """In all of it and with every rule: a definition has less reason than a document to speak of such things."""
    return _find(text, [(0, len(text))], is_definition=True)


def _find(text: bytes, passages: list[Span], is_definition: bool) -> Iterator[Hit]:
    folded = fold(_APART.join([text[start:end] for start, end in passages]))
    seen: dict[str, list[Span]] = {}

    def spans(signal: str) -> list[Span]:
        if signal not in seen:
            seen[signal] = [match.span() for match in _regex(signal).compiled.finditer(folded)]
        return seen[signal]

    def is_beside(signal: str, start: int, end: int) -> bool:
        others = spans(signal)
        index = bisect_left(others, start - _NEARBY, key=lambda span: span[1])
        return index < len(others) and others[index][0] <= end + _NEARBY

    found = [
        (rule, start, end)
        for rule in RULES
        if is_definition or rule.anywhere
        for start, end in spans(rule.lead)
        if all(is_beside(signal, start, end) for signal in rule.support)
    ]
    if not found:
        return
    # Folding moves offsets but keeps the breaks, so a finding is the whole of the lines that it touches.
    breaks = [match.start() for match in _BREAK.finditer(folded)]
    lines = list(_lines(text, passages))
    for rule, start, end in found:
        first, last = lines[bisect_right(breaks, start)], lines[bisect_left(breaks, end - 1)]
        yield Hit(Category.INJECTION, rule.kind, first[0], max(first[1], last[1]), rule.strong)


def _lines(text: bytes, passages: list[Span]) -> Iterator[Span]:
    for start, end in passages:
        for match in _BREAK.finditer(text, start, end):
            yield start, match.start()
            start = match.end()
        yield start, end
        yield end, end  # what stands between two passages
