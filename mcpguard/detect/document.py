"""A JSON value as one text, so that a clean message is scanned without being walked.

The text is the value's JSON with its escapes undone: every string stands there as plain UTF-8 between quotes, and a
key stands before its value just as it does in a config file.
"""

import codecs
import json
from collections.abc import Callable, Iterator
from typing import NamedTuple

import msgspec

from mcpguard.detect.findings import Hit, Json, Path
from mcpguard.detect.search import unicode, utf8

_STRIDE = 32  # items of a long list that are passed over at a time
_encode = msgspec.json.Encoder(decimal_format="number").encode
_Skip = Callable[[Json], bool] | None


class Place(NamedTuple):
    """One string of the value, and where its bytes are in the text."""

    path: Path
    in_key: bool
    string: str
    start: int
    end: int


def _keep_surrogates(error: UnicodeError) -> tuple[bytes, int]:
    assert isinstance(error, UnicodeEncodeError)
    return utf8(error.object[error.start : error.end]), error.end


codecs.register_error("mcpguard-surrogates", _keep_surrogates)


def from_wire(wire: bytes) -> bytes:
    # Python's escapes include all that our encoder writes.
    if b"\\" not in wire:
        return wire
    if b"\\u" not in wire:
        return codecs.escape_decode(wire)[0]
    return wire.decode("unicode_escape").encode("latin-1", "mcpguard-surrogates")  # Latin-1 carries the other bytes


def from_value(value: Json) -> bytes:
    if isinstance(value, str):
        return b'"%b"' % utf8(value)
    return from_wire(utf8(json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=float)))


def places(value: Json, text: bytes, next_wanted: Callable[[], int] = lambda: 0) -> Iterator[Place]:
    """Every key and string, in the order of the text. Rows that end before the offset `next_wanted` may be left out."""
    position = 0

    def passes_over(rows: Json) -> bool:
        nonlocal position
        if is_before := (wanted := next_wanted()) > position and 0 <= (end := _end_of(rows, text, position)) <= wanted:
            position = end
        return is_before

    for path, in_key, string in _strings(value, passes_over):
        start = text.index(b'"', position) + 1
        end = start + len(string if string.isascii() else utf8(string))
        position = end + 1
        yield Place(path, in_key, string, start, end)


def _strings(value: Json, passes_over: _Skip) -> Iterator[tuple[Path, bool, str]]:
    """Builds a path only for a string, since a wide list far down would need a long one for each item."""
    if isinstance(value, str):
        yield (), False, value
    steps: list[str | int] = []
    levels = [_members(value, passes_over)]
    while levels:
        for step, is_key, item, inner_passes_over in levels[-1]:
            if is_key:
                yield (*steps, step), True, str(step)
            if isinstance(item, str):
                yield (*steps, step), False, item
            elif item and isinstance(item, dict | list | tuple):
                steps.append(step)
                levels.append(_members(item, inner_passes_over))
                break
        else:
            levels.pop()
            del steps[-1:]


def _members(value: Json, passes_over: _Skip) -> Iterator[tuple[str | int, bool, Json, _Skip]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield key, True, item, passes_over
    elif isinstance(value, list) and passes_over and len(value) > _STRIDE:
        for first in range(0, len(value), _STRIDE):
            if not passes_over(rows := value[first : first + _STRIDE]):
                for index, row in enumerate(rows, first):
                    yield index, False, row, None  # or each level would be measured anew
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield index, False, item, passes_over


def _end_of(rows: Json, text: bytes, position: int) -> int:
    """Where their last string ends, or -1 if that is hard to tell. Escaped or not, they have as many quotes."""
    try:
        encoded = _encode(rows)
    except (UnicodeEncodeError, TypeError):
        return -1
    if not (quotes := encoded.count(b'"')):
        return position
    last = text[position : position + 2 * len(encoded)].replace(b'"', b" ", quotes - 1).find(b'"')
    return last if last < 0 else position + last + 1


def locate(hits: list[Hit], value: Json, text: bytes) -> Iterator[tuple[Place, list[Hit]]]:
    """The hits of each string, in its own characters. A hit that runs over several strings is cut to each."""
    waiting = sorted(hits, key=lambda hit: hit.start, reverse=True)
    running: list[Hit] = []

    def next_wanted() -> int:
        return 0 if running else waiting[-1].start

    for place in places(value, text, next_wanted):
        if place.in_key and running:  # keys hold the message together: only a hit that starts in one is its own
            own = []
        else:
            own, running = running, []
        while waiting and waiting[-1].start < place.end:
            own.append(waiting.pop())
        if own:
            running += [hit for hit in own if hit.end > place.end + 1]
            inside = [
                hit._replace(start=max(hit.start - place.start, 0), end=min(hit.end, place.end) - place.start)
                for hit in own
                if hit.end > place.start < place.end
            ]
            yield place, _in_characters(inside, text[place.start : place.end])
        if not waiting and not running:
            return


def _in_characters(hits: list[Hit], text: bytes) -> list[Hit]:
    """Turn byte offsets into `str` offsets, in one pass. One inside a character moves to its end."""
    if text.isascii():
        return hits
    counted: dict[int, int] = {}
    position = count = 0
    for offset in sorted({offset for hit in hits for offset in (hit.start, hit.end)}):
        boundary = offset
        while boundary < len(text) and text[boundary] & 0xC0 == 0x80:
            boundary += 1
        count += len(unicode(text[position:boundary]))
        position, counted[offset] = boundary, count
    return [hit._replace(start=counted[hit.start], end=counted[hit.end]) for hit in hits]
