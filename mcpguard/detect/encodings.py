"""Decodes base64, hexadecimal, URL encoding and escapes for the detectors, and maps what they find back."""

import binascii
import html
import json
import string
from array import array
from bisect import bisect_right
from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import accumulate
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

from mcpguard.detect.engines import Anchors
from mcpguard.detect.findings import Hit
from mcpguard.detect.search import Places, run_end, windows
from mcpguard.regexes import lazy_re

_DIGITS = string.ascii_uppercase + string.ascii_lowercase + string.digits + "+/"
_ALPHABET = _DIGITS.encode()
_STANDARD = bytes.maketrans(b"-_", b"+/")
_APART = b"\n\0\n"  # between decoded windows, so that no match runs from one into the next

# Base64 of ASCII text has only these digits in each place of four; five such groups are rare in anything else.
_TEXT_GROUP = r"[CDI-Za-f][AC-HQS-Xgi-nwyz0-3][ABEFIJMNQRUVYZcdghklopstwx014589][\w+/-]"
# Text that starts with two letters of two bytes or of three, or with a byte order mark, an accented letter or an emoji.
_OTHER_SCRIPT = (
    r"(?:[x-z0-2][I-LY-bo-r4-7][DHLPTXbfjnrvz37/][\w+/][g-v][\w+/]"
    r"|[4-7][I-LY-bo-r4-7][CGKOSWaeimquy26+][\w+/](?:[4-7][I-LY-bo-r]|[I-Z][\w+/])"
    r"|(?:77u/|w[4-7][\w+/]{2}|8J\+[\w+/]|[5-7][I-LY-bo-r][CGKOSWaeimquy26+][\w+/])[\w+/]{2})[A-Za-z0-9+/]{14}"
)
_HEXADECIMAL_TEXT = r"(?:[2-7][0-9A-Fa-f]){10}"
# As separate patterns the three starts would take twice as long.
BASE64_ANCHOR = rf"[^A-Za-z0-9+/](?:(?:{_TEXT_GROUP}){{5}}|{_OTHER_SCRIPT}|{_HEXADECIMAL_TEXT})"
BASE64_ANCHOR_DIGITS = 20
_RUN = lazy_re(rb"[\w+/-]*+")
_ALL_BASE64 = lazy_re(rb"[A-Za-z0-9+/\r\n]{4,}+={0,2}")
_HEX_RUN = lazy_re(rb"[0-9A-Fa-f]*+")
_NEXT_LINE = lazy_re(rb"(?:\r?\n[ \t]*+|(?:\\r)?\\n)([\w+/-]++)(?=[=\r\n\"'\\]|$)")
_PADDING = lazy_re(rb"={0,2}")
_LINE_BREAK = lazy_re(rb"\\[rn]|[\s=]")
_LINE_WIDTHS = (60, 64, 72, 76)
_CONTROLS = bytes(code for code in range(32) if code not in b"\t\n\r\x1b")
_GLANCE = 128  # digits that tell text from an image, without decoding all of it
_SHORT_RUN = lazy_re(rb"[\w+/-]{1,%d}+(?![\w+/-]|\r?\n[ \t]*+[\w+/-]|\\[rn])" % (_GLANCE - 1))
_BACKSLASH = ord("\\")


def decode_base64(run: bytes) -> bytes:
    digits = (_LINE_BREAK.sub(b"", run) if _BACKSLASH in run else run).translate(_STANDARD, b" \t\r\n=")
    return binascii.a2b_base64((digits[:-1] if len(digits) % 4 == 1 else digits) + b"==")


def is_all_base64(text: bytes) -> bool:
    return _ALL_BASE64.fullmatch(text) is not None


def is_hexadecimal(text: bytes) -> bool:
    return _HEX_RUN.fullmatch(text) is not None


def is_text(data: bytes) -> bool:
    """A few stray bytes must not pass a file off as binary."""
    printable = data.translate(None, _CONTROLS)
    return len(printable if printable.isascii() else printable.decode(errors="ignore").encode()) >= 0.9 * len(data)


class _Run(NamedTuple):
    text: bytes
    start: int
    end: int
    is_base64: bool  # or else hexadecimal, whose digits are among those of base64

    def as_written(self, hits: list[Hit]) -> list[Hit]:
        """A hit anywhere in the run covers all of it."""
        return [hit.at(self.start, self.end, hit if self.is_base64 else None) for hit in hits]


def in_base64(text: bytes, starts: list[int]) -> Iterator[_Run]:
    """The runs of base64 or hexadecimal that start at these places and hold text."""
    end = 0
    for start in starts:
        if start < end:
            continue
        end = run_end(_RUN, text, start, start + _GLANCE)
        is_base64, decoded = _glance(text[start:end])
        if not decoded or not is_text(decoded):
            end = start
            continue
        width = end - start
        if width == _GLANCE or width in _LINE_WIDTHS:
            end = _end_of_long_run(text, start, is_base64)
            if not is_text(decoded := _decode(text[start:end], is_base64)):
                continue
        yield _Run(decoded, start, end := run_end(_PADDING, text, end), is_base64)


def short_run_at(text: bytes, anchor_end: int) -> bytes | None:
    """What the run of this anchor holds, text or not. None if it is long, or may go on in the next line."""
    run = _SHORT_RUN.match(text, anchor_end - BASE64_ANCHOR_DIGITS)
    return _glance(run[0])[1] if run else None


def _end_of_long_run(text: bytes, start: int, is_base64: bool) -> int:
    end = run_end(_RUN if is_base64 else _HEX_RUN, text, start)
    width = line = end - start
    while is_base64 and line == width and width in _LINE_WIDTHS and (following := _NEXT_LINE.match(text, end)):
        end, line = following.end(), len(following[1])
    return end


def _glance(digits: bytes) -> tuple[bool, bytes]:
    """Whether they are base64 and not hexadecimal, and what they hold."""
    is_base64 = bool(digits.strip(b"0123456789abcdefABCDEF"))
    return is_base64, _decode(digits, is_base64)


def _decode(run: bytes, is_base64: bool) -> bytes:
    return decode_base64(run) if is_base64 else binascii.a2b_hex(run.rstrip(b"=")[: len(run.rstrip(b"=")) & ~1])


NOISE = 128


def is_noise(text: bytes, start: int, end: int) -> bool:
    """Whether a match is a chance one, inside the base64 of an image or other binary data."""
    sides = text[max(start - NOISE, 0) : start], text[end : end + NOISE]
    return any(len(side) == NOISE and _is_base64(side) for side in sides) and _is_base64(text[start:end])


def _is_base64(digits: bytes) -> bool:
    return not digits.translate(None, _ALPHABET + b"=")


SMALLEST_FILE = 16_384


def is_binary_file(text: bytes) -> bool:
    """Whether a long string is nothing but base64 of an image or other binary data. Any match in it is noise."""
    if len(text) < SMALLEST_FILE or not _is_base64(text[:_GLANCE]) or is_text(_glance(text[:_GLANCE])[1]):
        return False
    return not _other_than_digits().find(text)


@cache
def _other_than_digits() -> Anchors:
    """Hyperscan tells this five times sooner than `bytes.translate`."""
    return Anchors([[r"[^A-Za-z0-9+/=]", r"=[^=]"]], first_only=True)


# Only escapes that could hide something: the other detectors already read past `\"` and stop at `\n`.
ESCAPE_ANCHORS = (
    r"%(?:3[ADad]|2[0257BFbf]|0[Aa]|40|5[Ff]|2[Dd])[\w%.+-]{8}",
    r"%[4-7][0-9A-Fa-f]%[2-7][0-9A-Fa-f]%",
    r"\\[nrt][\w+/.:-]{20}",
    r"\\[nrt]\w{0,20}(?i:pass|pwd|key|token|secret|auth) ?[:=]",
    r"\\u00[2-7][0-9A-Fa-f]",
    r":\\/\\/|\\/[\w+]{12}",
    r"&quot;[:=]|=&quot;|&#x?\d\d\w?;&#",
    r"\x1b\[[\d;]{0,12}m[\w+/.:-]{20}",
    r"[A-Za-z0-9]{20}\.[\s\"]",  # Kingfisher's rules do not expect a full stop behind a key
)
_ESCAPE = lazy_re(
    rb"(%[0-9A-Fa-f]{2}|\\(?:[nrt\"/\\]|u00[0-7][0-9A-Fa-f])|&(?:quot|amp|#x[2-7][0-9A-Fa-f]|#[3-9]\d|#1[01]\d|#12[0-6]);"
    rb"|\x1b\[[\d;]{0,12}m|\.(?![^\s\"]))"
)
_REST_OF_WORD = lazy_re(rb"[^\s\"]*+")
_BETWEEN_ESCAPES = lazy_re(rb"(?<!\\)[\s\"]|(?<![.\\])[%&\x1b\\]|\Z")
_REACH = 80
_BLOCK = 65_536  # bytes at a time, since each small piece is an object


class _Unescaped(NamedTuple):
    text: bytes
    source: bytes
    places: Places

    def as_written(self, hits: list[Hit]) -> list[Hit]:
        written_at, read_at = array("q", [0]), array("q", [0])
        for written, read in _blocks(self.source, self.places):
            written_at.extend(accumulate(map(len, written), initial=written_at.pop()))
            read_at.extend(accumulate(map(len, read), initial=read_at.pop()))

        def source(offset: int) -> int:
            index = bisect_right(read_at, offset) - 1
            return written_at[index] + (offset - read_at[index] if index % 2 else 0)

        return [hit.at(start, end) for hit in hits if (start := source(hit.start)) < (end := source(hit.end))]


Decoded = _Run | _Unescaped


def in_escapes(text: bytes, places: Places) -> list[_Unescaped]:
    """The text around `places`, with its escapes undone."""
    return [_Unescaped(b"".join([b"".join(read) for _, read in _blocks(text, places)]), text, places)]


def unescaped(text: bytes) -> bytes:
    pieces = _ESCAPE.split(text)
    pieces[1::2] = map(_unescape, pieces[1::2])
    return b"".join(pieces)


def _blocks(text: bytes, places: Places) -> Iterator[tuple[list[bytes], list[bytes]]]:
    """The text as written and as read, in matching pieces. The odd ones are plain, and the same in both."""
    end = 0
    for start, stop in windows(places, _REACH, _REACH, len(text)):
        start, apart = max(start, end), _APART
        passed_over, end = text[end:start], run_end(_REST_OF_WORD, text, max(stop, end))
        while start < end or apart:
            cut = next(_BETWEEN_ESCAPES.finditer(text, min(start + _BLOCK, end), end)).start()
            pieces = _ESCAPE.split(text[start:cut])
            written = [passed_over, *pieces]
            pieces[1::2] = map(_unescape, pieces[1::2])
            yield written, [apart, *pieces]
            start, passed_over, apart = cut, b"", b""


@lru_cache(maxsize=1024)
def _unescape(escape: bytes) -> bytes:
    if escape.startswith(b"%"):
        return unquote_to_bytes(escape)
    if escape.startswith(b"\\"):
        return str(json.loads(b'"%b"' % escape)).encode()
    return html.unescape(escape.decode()).encode() if escape.startswith(b"&") else b" "
