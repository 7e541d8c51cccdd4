"""JSON that stands inside a string, as most tools return it: parsing it, and finding its strings again in the text."""

import json
import re
from collections.abc import Iterator, Set
from itertools import accumulate
from typing import NamedTuple

import jiter
import msgspec

from mcpguard.detect.findings import Hit, Json
from mcpguard.detect.search import Span, utf8
from mcpguard.regexes import lazy_re

_OPENING = lazy_re(rb'[\[{][\s\[{]{0,200}+"')
_LONGEST_INTRODUCTION = 500
_LONG = 1000  # shorter JSON in the middle of a line is left to the text patterns, which see the name before it

_HEAD = 64

_COLON = lazy_re(rb"\s*+:")
_BACKSLASH = ord("\\")
_BLOCK = 65_536  # bytes at a time, since each small piece is an object
_ESCAPE = lazy_re(rb"\\ud[89ab]..\\ud[c-f]..|\\u....|\\.", re.IGNORECASE)
_NEEDLESS_ESCAPE = lazy_re(rb"\\(?:u00[2-7]|/)")
_PLAIN = lazy_re(r"[\w+/=-][ !#-\[\]-~]*", re.ASCII)
_FEW = 8  # strings that are quicker to search for one by one than to read every string of the text


class Literal(NamedTuple):
    """A string in a JSON text. The offsets are inside its quotes."""

    key: str | None
    string: str
    is_key: bool
    start: int
    end: int


def span(text: bytes) -> tuple[int, int] | None:
    """Where an object or array seems to stand. A sentence or a code fence may surround it."""
    if not (opening := _OPENING.search(text, 0, _LONGEST_INTRODUCTION + 200)):
        return None
    start = opening.start()
    end = text.rfind(b"}" if text[start] == ord("{") else b"]") + 1
    starts_line = not text[text.rfind(b"\n", 0, start) + 1 : start].strip()
    return (start, end) if end > start and (starts_line or end - start > _LONG) else None


def parse(text: bytes) -> Json | None:
    """None unless it is JSON without a duplicate key, of which a parser would show only one value."""
    try:
        return jiter.from_json(text, cache_mode="keys", catch_duplicate_keys=True)
    except ValueError:
        return None


def is_part_of(text: bytes, wire: bytes) -> bool:
    """Whether the message also holds this JSON as structure, as MCP advises for `structuredContent`."""
    if len(wire) < 1.25 * len(text):  # too short to hold it twice, unless it is nearly all indentation
        return False
    try:
        compact = msgspec.json.format(text, indent=-1)
    except (msgspec.DecodeError, RecursionError):
        return False
    # A search for all of it would spend a millisecond a megabyte on preparing.
    start = wire.find(compact[:_HEAD])
    return start >= 0 and wire.startswith(compact, start)


def literals(text: bytes, wanted: Set[str], keys: Set[str]) -> Iterator[Literal]:
    """Where the wanted strings stand in valid JSON, of which `keys` are the keys."""
    if len(wanted) <= _FEW and keys.isdisjoint(wanted) and all(map(_PLAIN.fullmatch, wanted)):  # noqa: SIM102
        if not _NEEDLESS_ESCAPE.search(text):  # so each of them has one spelling
            for string in wanted:
                yield from _occurrences(text, string)
            return
    for start, end in _candidates(text, set(map(utf8, wanted))):
        if (string := _read(text[start - 1 : end + 1])) in wanted:
            yield Literal(_key_before(text, start - 1), string, _COLON.match(text, end + 1) is not None, start, end)


def _candidates(text: bytes, wanted: Set[bytes]) -> Iterator[Span]:
    """The insides of the strings that are wanted, or whose escapes could make them so."""
    plain = text.replace(b"\\\\", b"\\_").replace(b'\\"', b"\\_")  # now each quote opens or closes a string
    start, first = 0, 1
    while start < len(plain):
        end = plain.find(b'"', start + _BLOCK)
        pieces = plain[start : end if end >= 0 else None].split(b'"')
        before = list(accumulate(map(len, pieces), initial=start))
        for index in range(first, len(pieces), 2):
            if pieces[index] in wanted or _BACKSLASH in pieces[index]:
                yield before[index] + index, before[index + 1] + index
        start, first = before[-1] + len(pieces), (first + len(pieces)) % 2


def _occurrences(text: bytes, string: str) -> Iterator[Literal]:
    quoted, end = b'"%b"' % string.encode(), 0
    while (start := text.find(quoted, end)) >= 0:
        end = start + len(quoted)
        if text[start - 1] != ord("\\"):  # or it is only the end of a longer string
            yield Literal(_key_before(text, start), string, False, start + 1, end - 1)


def _key_before(text: bytes, value: int) -> str | None:
    closing = text.rfind(b'"', 0, value)
    if closing < 0 or text[closing + 1 : value].strip() != b":":
        return None
    opening = text.rfind(b'"', 0, closing)
    while text[opening - 1] == ord("\\"):
        opening = text.rfind(b'"', 0, opening)
    return _read(text[opening : closing + 1])


def _read(literal: bytes) -> str:
    return json.loads(literal.decode()) if _BACKSLASH in literal else literal[1:-1].decode()


def as_written(hits: list[Hit], text: bytes, literal: Literal, offset_of_text: int) -> list[Hit]:
    """Move hits from a string's own offsets to those of its literal, where escapes take more room."""
    if text.find(b"\\", literal.start, literal.end) < 0:
        return [hit.moved(offset_of_text + literal.start) for hit in hits]
    escapes = _ESCAPE.finditer(text, literal.start, literal.end)
    escape, shift = next(escapes, None), literal.start
    written = {}
    for offset in sorted({offset for hit in hits for offset in (hit.start, hit.end)}):
        read = offset
        while escape and escape.start() < read + shift:
            shift += len(escape[0]) - len(utf8(_read(b'"%b"' % escape[0])))
            read = max(read, escape.end() - shift)  # an offset inside a character moves to its end
            escape = next(escapes, None)
        written[offset] = offset_of_text + read + shift
    return [hit.at(written[hit.start], written[hit.end], hit.inner) for hit in hits]
