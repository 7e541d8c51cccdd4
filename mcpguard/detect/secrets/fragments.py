"""YAML, and JSON that is cut short or mixed with other text, read as structure where a sibling may name a secret.

Only the mapping around an anchor is parsed, and as far as it parses. `structure` then judges it like any other data.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache

from mcpguard.detect.detector import Probe
from mcpguard.detect.findings import Hit, Json
from mcpguard.detect.search import Places, Span
from mcpguard.detect.secrets import structure
from mcpguard.detect.tree import Tree
from mcpguard.regexes import lazy_re

_IS = r"""["']? ?: ?["']?"""
_TELLING = r"(?i:pass(?:word|wd)?|pwd|secret|token|api_?key|_key|cookie|authorization)"
_NEAR = r"[^{}]{0,160}"
_ANCHORS = (
    rf"kind{_IS}Secret\b",
    rf"type{_IS}(?:Opaque|kubernetes\.io/)",
    rf"(?i:sensitive|is_?secret|secret|masked|secured|httpOnly){_IS}[Tt]rue",
    rf"[Tt]ype{_IS}(?:SecureString|CONCEALED|(?:secret|password|encrypted|sensitive)\b)",
    rf"""(?:[Nn]ame|[Kk]ey){_IS}[\w./-]{{0,60}}{_TELLING}["']?,?\s(?:{_NEAR}[\s"'])?\w{{0,9}}[Vv]alue{_IS}""",
    rf"""[Vv]alue{_IS}{_NEAR}(?:[Nn]ame|[Kk]ey){_IS}[\w./-]{{0,60}}{_TELLING}["']?,?\s*(?:\}}|\n)""",
    rf"""{_TELLING}["']?:\s*(?:\{{|\d+\t)?\s*["']?(?:value|default){_IS}""",
    r"""\.vault\.azure\.net/secrets/""",
    r"""(?i:secrets|passwords|tokens|api_?keys|cookies)["']?: ?(?:\{|\r?\n +[\w"'])""",
    rf"""(?:kty|lease_duration|sensitive_values|sensitive_attributes){_IS}""",
)
_REACH = 32_768  # of a mapping, either way
_DEEPEST = 32
_MOST_BRACES = 64  # that are passed on the way back to the start of an object
_LEAST_CHARGE = 100
_KEY_LINE = lazy_re(rb"""(?:- +)*+(?=["']?[\w./$@-]++["']? ?:(?:\s|$))""")
_PARENT_OF_VALUE = lazy_re(
    rb"""(?i):(?:(?<=\w:)|(?<=\w["']:))\s*+(?:\{|\d+\t)?\s*+["']?(?:value|default)["']? ?: ?["']?\Z"""
)
_NUMBERING = lazy_re(rb"(?m)^(?: *+\d++(?:\t|\xe2\x86\x92|: ?|\| ?)|[+](?=[ \w]))")
# The parser counts characters and refuses control codes. This makes its offsets ours.
_AS_ASCII = bytes(
    code if 32 <= code < 127 or code == 10 else 32 if code in b"\t\r" else ord("x") for code in range(256)
)


def _find(text: bytes, places: Places) -> Iterator[Hit]:
    judge = lru_cache(maxsize=256)(_judge)  # listings repeat themselves
    parsed_to = 0
    allowance = 2 * len(text) + 4 * _REACH  # a mapping is read again for each one around it, which must have an end
    for place in places:
        if place > parsed_to and allowance > 0:
            start, end = _mapping_around(text, place - 1)
            hits, size = judge(text[start:end])
            parsed_to, allowance = start + size, allowance - max(end - start, _LEAST_CHARGE)
            yield from (hit.moved(start) for hit in hits)


def _mapping_around(text: bytes, place: int) -> Span:
    """The braces around `place` if its line has any before it, or else the lines that are indented as far."""
    if parent := _PARENT_OF_VALUE.search(text, max(place - 100, 0), place + 1):
        place = parent.start()
    place = max(text.rfind(b":", max(place - 300, 0), place + 1), 0)
    earliest = max(place - _REACH, 0)
    line = max(text.rfind(b"\n", earliest, place) + 1, earliest)
    opening = _unclosed_brace(text, line, place)
    if opening < 0 and text[line:place].lstrip().startswith((b'"', b"'")):
        opening = _unclosed_brace(text, earliest, place)
    return (opening, _closing_brace(text, opening)) if opening >= 0 else _block_around(text, line)


def _unclosed_brace(text: bytes, earliest: int, place: int) -> int:
    depth = 0
    for _ in range(_MOST_BRACES):
        if (opening := text.rfind(b"{", earliest, place)) < 0:
            break
        if (depth := depth + text.count(b"}", opening, place) - 1) < 0:
            return opening
        place = opening
    return -1


def _closing_brace(text: bytes, opening: int) -> int:
    depth, position, latest = 0, opening, min(opening + 2 * _REACH, len(text))
    while (closing := text.find(b"}", position, latest)) >= 0:
        depth += text.count(b"{", position, closing) - 1
        position = closing + 1
        if depth <= 0:
            return position
    return latest


def _block_around(text: bytes, line: int) -> Span:
    end = _line_end(text, line)
    column, opens_item = _column(text[line:end])
    start = line
    while not opens_item and start > max(line - _REACH, 0):
        above = text.rfind(b"\n", max(start - _REACH, 0), start - 1) + 1
        if not _belongs(text[above:start], column):
            indent, opens_item = _column(text[above:start])
            start = above if opens_item and indent == column else start
            break
        start = above
    while end < min(line + _REACH, len(text)) and _belongs(text[end : (below := _line_end(text, end))], column):
        end = below
    while start < line and _column(text[start : (below := _line_end(text, start))])[0] != column:
        start = below  # what is indented further up there belongs to something else
    return start, end


def _line_end(text: bytes, start: int) -> int:
    return text.find(b"\n", start, start + _REACH) + 1 or min(start + _REACH, len(text))


def _column(line: bytes) -> tuple[int, bool]:
    """Where the line's key starts, and whether a dash before it opens an item of a list."""
    line = _without_number(line)
    content = line.lstrip(b" -")
    return len(line) - len(content), line.lstrip().startswith(b"- ")


def _belongs(line: bytes, column: int) -> bool:
    line = _without_number(line)
    content = line.lstrip()
    indent = len(line) - len(content)
    if not content or content.startswith(b"#") or indent > column:
        return True
    return indent == column and (content.startswith(b"- ") or _KEY_LINE.match(content) is not None)


def _without_number(line: bytes) -> bytes:
    return _without_numbering(line) if _NUMBERING.match(line) else line


def _without_numbering(lines: bytes) -> bytes:
    """Tools that show a file often number its lines. Spaces of the same width keep the offsets."""
    return _NUMBERING.sub(lambda number: b" " * len(number[0]), lines)


def _judge(fragment: bytes) -> tuple[list[Hit], int]:
    """The hits, and how many bytes could be parsed."""
    value, starts, size = _parse(fragment)
    found = structure.DETECTOR.find_in_structure(Tree.of_any(value))
    return [hit.moved(start) for key, string, hit in found for start in starts.pop((key, string), ())], size


def _parse(fragment: bytes) -> tuple[Json, dict[tuple[str | None, str], list[int]], int]:
    """The value with its strings as written, where each starts under each key, and where parsing ended."""
    import yaml  # most sessions never need it

    root: list[Json] = []
    starts: defaultdict[tuple[str | None, str], list[int]] = defaultdict(list)
    parents: list[Json] = [root]
    key: str | None = None
    size = 0
    try:
        for event in yaml.parse(_without_numbering(fragment).translate(_AS_ASCII), Loader=yaml.CBaseLoader):
            size = event.end_mark.index if event.end_mark else size
            if isinstance(event, yaml.CollectionEndEvent):
                parents.pop()
                key = None
            elif isinstance(event, yaml.NodeEvent):
                item: Json = {} if isinstance(event, yaml.MappingStartEvent) else []
                if isinstance(event, yaml.ScalarEvent):
                    start, item = _scalar(fragment, event)
                    if type(parents[-1]) is dict and key is None:
                        key = str(item)
                        continue
                    starts[key, item].append(start)
                if type(parents[-1]) is dict:
                    parents[-1][key or ""] = item  # YAML allows a list as a key
                else:
                    parents[-1].append(item)
                key = None
                if isinstance(event, yaml.CollectionStartEvent):
                    parents.append(item)
                if len(parents) > _DEEPEST:
                    break
    except yaml.YAMLError:
        pass  # what came before the fault still counts
    return root, starts, size


def _scalar(fragment: bytes, event: Json) -> tuple[int, Json]:
    start, end = event.start_mark.index, event.end_mark.index
    if event.style in ("'", '"'):
        start, end = fragment.index(event.style.encode(), start) + 1, end - 1
    elif event.style:  # a block, after the line of its `|` or `>`
        start = end - len(fragment[start:end].partition(b"\n")[2].lstrip())
    elif event.value.lower() in ("true", "false", "null", "none", "~"):
        return start, event.value.lower() == "true"
    return start, fragment[start:end].rstrip().decode(errors="replace")


DETECTOR = Probe(_ANCHORS, _find)
