"""Shows the detectors what base64, URL encoding and nested JSON hold, and maps what they find back."""

import binascii
import re
import string
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator

from mcpguard.content.document import in_characters
from mcpguard.content.findings import Hit
from mcpguard.content.search import Span, windows

Detect = Callable[[bytes], list[Hit]]

_DIGITS = string.ascii_uppercase + string.ascii_lowercase + string.digits + "+/"
_ALPHABET = _DIGITS.encode()
_STANDARD = bytes.maketrans(b"-_", b"+/")
_APART = b'\n"\n'  # between decoded pieces, so that no match runs from one into the next

# Base64 of ASCII text has only these digits in each place of four; five such groups are rare in anything else.
_TEXT_GROUP = r"[CDI-Za-f][AC-HQS-Xgi-nwyz0-3][ABEFIJMNQRUVYZcdghklopstwx014589][\w+/-]"
BASE64_ANCHORS = (rf"[^A-Za-z0-9+/](?:{_TEXT_GROUP}){{5}}", r'"blob":"[\w+/]{4}')
_RUN = re.compile(rb"[\w+/-]*+")
_NEXT_LINE = re.compile(rb"(?:\r?\n[ \t]*+|(?:\\r)?\\n)([\w+/-]++)(?=[=\r\n\"'\\]|$)")
_PADDING = re.compile(rb"={0,2}")
_LINE_BREAK = re.compile(rb"\\[rn]|[\s=]")


def decode_base64(run: bytes) -> bytes:
    digits = _LINE_BREAK.sub(b"", run) if b"\\" in run else run.translate(None, b" \t\r\n=")
    return binascii.a2b_base64(digits[: len(digits) - (len(digits) % 4 == 1)].translate(_STANDARD) + b"==")


def in_base64(text: bytes, places: list[int], detect: Detect) -> Iterator[Hit]:
    runs = [(span, decoded) for span in _runs(text, places) if (decoded := text_of(text[span[0] : span[1]]))]
    if not runs:
        return
    starts = [len(_APART)]
    for _, decoded in runs:
        starts.append(starts[-1] + len(decoded) + len(_APART))
    found = defaultdict(list)
    for hit in detect(_APART.join([b"", *(decoded for _, decoded in runs), b""])):
        index = min(max(bisect_right(starts, hit.start) - 1, 0), len(runs) - 1)
        start, end = max(hit.start - starts[index], 0), min(hit.end - starts[index], len(runs[index][1]))
        if start < end:
            found[index].append(hit._replace(start=start, end=end))
    for index, hits in found.items():
        (start, end), decoded = runs[index]
        for hit in in_characters(hits, decoded):
            yield hit._replace(start=start, end=end, inner=hit)


def _runs(text: bytes, places: list[int]) -> Iterator[Span]:
    end = 0
    for place in sorted(places):
        if place <= end:
            continue
        start = place - (4 if text.endswith(b'"blob":"', 0, place - 4) else 20)
        end = _run_end(text, start)
        width = line = end - start
        while line == width and width in (60, 64, 72, 76) and (following := _NEXT_LINE.match(text, end)):
            end, line = following.end(), len(following[1])
        padding = _PADDING.match(text, end)
        end = padding.end() if padding else end
        yield start, end


def _run_end(text: bytes, start: int) -> int:
    run = _RUN.match(text, start)
    return run.end() if run else start


def text_of(run: bytes) -> bytes:
    """What a run decodes to, if that is text."""
    decoded = decode_base64(run)
    try:
        decoded.decode()
    except UnicodeDecodeError:
        return b""
    return decoded


_NOISE = 128


def is_noise(text: bytes, start: int, end: int) -> bool:
    """Whether a match is a chance one, inside the base64 of an image or other binary data."""
    sides = text[max(start - _NOISE, 0) : end], text[start : end + _NOISE]
    return any(len(side) == end - start + _NOISE and not side.translate(None, _ALPHABET + b"=") for side in sides)


# Only escapes that could hide something: the other detectors already read past `\"` and stop at `\n`.
ESCAPE_ANCHORS = (
    r"%(?:3[ADad]|2[0257BFbf]|0[Aa]|40|5[Ff]|2[Dd])[\w%.+-]{8}",
    r"%[4-7][0-9A-Fa-f]%[2-7][0-9A-Fa-f]%",
    r"\\[nrt][\w+/.-]{20}",
    r"\\[nrt]\w{0,20}(?i:pass|pwd|key|token|secret|auth) ?[:=]",
    r"\\u00[2-7][0-9A-Fa-f]",
    r":\\/\\/|\\/[\w+]{12}",
    r"&quot;[:=]|=&quot;|&#x?\d\d\w?;&#",
    r"\x1b\[[\d;]{0,12}m[\w+/.-]{20}",
)
_ESCAPE = re.compile(
    rb"%([0-9A-Fa-f]{2})|\\u00([0-7][0-9A-Fa-f])|&#x([2-7][0-9A-Fa-f]);|&#([3-9]\d|1[01]\d|12[0-6]);"
    rb"|(\\[nrt\"/\\]|&quot;|&amp;|\x1b\[[\d;]{0,12}m)"
)
_NAMED = {rb"\n": b"\n", rb"\r": b"\r", rb"\t": b"\t", rb"\"": b'"', rb"\/": b"/", rb"\\": b"\\", b"&quot;": b'"',
          b"&amp;": b"&"}  # fmt: skip
_REST_OF_WORD = re.compile(rb"[^\s\"]{0,8192}+")
_REACH = 80


def in_escapes(text: bytes, places: list[int], detect: Detect) -> Iterator[Hit]:
    pieces: list[bytes] = []
    decoded_at: list[int] = []  # where each piece starts in the decoded text,
    source_at: list[int] = []  # and in `text`
    size = position = 0
    for start, end in windows(places, _REACH, _REACH, len(text)):
        position = max(start, position)
        rest = _REST_OF_WORD.match(text, max(end, position))
        end = rest.end() if rest else end
        for escape in (*_ESCAPE.finditer(text, position, end), None):
            until = escape.start() if escape else end
            plain, decoded = text[position:until], _unescape(escape) if escape else _APART
            pieces += plain, decoded
            decoded_at += size, size + len(plain)
            source_at += position, until
            size += len(plain) + len(decoded)
            position = escape.end() if escape else end

    def source(offset: int) -> int:
        index = bisect_right(decoded_at, offset) - 1
        return source_at[index] + (0 if index % 2 else offset - decoded_at[index])

    for hit in detect(b"".join(pieces)):
        start, end = source(hit.start), source(hit.end)
        if start < end:
            yield hit._replace(start=start, end=end, inner=None)


def _unescape(escape: re.Match[bytes]) -> bytes:
    if escape[5]:
        return _NAMED.get(escape[5], b" ")  # a colour code parts words
    return bytes([int(escape[4]) if escape[4] else int(escape[1] or escape[2] or escape[3], 16)])
