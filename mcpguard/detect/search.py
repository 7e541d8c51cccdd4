"""Regular expressions for a peer's text, and the windows around anchors in which they search.

Peer text meets RE2 and Hyperscan, which are linear. Python's `re` is kept for single runs and bounded, anchored
matches, where nothing can backtrack and RE2's wrapper would cost more than the match.
"""

import re
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import re2

Span = tuple[int, int]
Places = Sequence[int]  # offsets, in order
Match = Any  # re2 ships no types

_BYTEWISE = re2.Options()
_BYTEWISE.encoding = re2.Options.Encoding.LATIN1
_BYTEWISE.log_errors = False
_BYTEWISE.max_mem = 2 << 20  # each; past it RE2 starts its cache afresh or changes engine, and still answers


class Regex:
    """An RE2 pattern over bytes, compiled when first used."""

    def __init__(self, pattern: str) -> None:
        self.pattern = pattern
        self._compiled = None

    def compile(self) -> Any:
        compiled = self._compiled = self._compiled or re2.compile(self.pattern.encode(), _BYTEWISE)
        return compiled

    def near(self, text: bytes, places: Places, before: int, after: int = 0) -> Iterator[Match]:
        """The matches around `places`. One that reaches the edge of its window is followed to its real end."""
        regex, position = self.compile(), 0
        for start, end in windows(places, before, after, len(text)):
            position = max(position, start)
            while position < end and (match := regex.search(text, position, end)):
                if match.end() == end:
                    match = regex.match(text, match.start()) or match
                yield match
                position = match.end()


def windows(places: Places, before: int, after: int, size: int) -> Iterator[Span]:
    """The stretches around `places`, merged where they touch."""
    first = last = places[0]
    for place in places:
        if place - last > before + after:
            yield max(first - before, 0), min(last + after, size)
            first = place
        last = place
    yield max(first - before, 0), min(last + after, size)


def run_end(run: re.Pattern[bytes], text: bytes, start: int, limit: int = sys.maxsize) -> int:
    match = run.match(text, start, limit)
    return match.end() if match else start


def line_before(text: bytes, position: int, reach: int) -> bytes:
    """What precedes `position` on its line, up to `reach` bytes of it."""
    return text[max(position - reach, 0) : position].rpartition(b"\n")[2]


def utf8(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def unicode(text: bytes) -> str:
    return text.decode(errors="surrogatepass")
