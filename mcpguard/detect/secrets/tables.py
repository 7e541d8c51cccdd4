"""Credentials whose name stands apart from them: at the head of a column, or before a list."""

import re
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import NamedTuple

from mcpguard.detect.detector import Probe
from mcpguard.detect.findings import Hit
from mcpguard.detect.search import Places, Span, line_before
from mcpguard.detect.secrets.names import FOREIGN_PASSWORD, Sense, sense, sense_of_plural
from mcpguard.detect.secrets.values import has_digit, is_uuid, judge_cell, secret_hit
from mcpguard.regexes import lazy_re

_TELLING = (
    r"(?:pass(?:w(?:or)?d|phrase)?|pwd|secret|token|credential|(?:api|access|secret|private)[_ -]?key"
    rf"|{FOREIGN_PASSWORD})"
)
_LONGEST_HEADING = 2_000


class _Layout(NamedTuple):
    opening: bytes
    """The byte before the names of the columns."""
    heading: re.Pattern[bytes]
    """From there to the end of the anchor. Its group is the names."""
    separators: bytes
    first_row: re.Pattern[bytes]
    next_row: re.Pattern[bytes]
    padding: bytes
    unquoted: bytes
    """What cannot stand in a cell without quotes, besides the separator."""


_RULE = rb"[-+|:= ]{5,}+\r?\n"
_IS_RULE = lazy_re(rb"[-+|:= ]{5,}+\r?")
_LINES = _Layout(  # CSV, Markdown, and what database shells print
    b"\n",
    lazy_re(rb"([\w .,;\t|\"()/\x80-\xff-]++)\r?\n"),
    b"|\t,;",
    lazy_re(rb"(?:%b)?" % _RULE),
    lazy_re(rb"\r?\n(?:%b)?" % _RULE),
    rb" ",
    rb'\r\n"',
)
_ARRAYS = _Layout(  # a list of names before rows, or as the first of them
    b"[",
    lazy_re(rb"([\w\s.,\"-]++)\]"),
    b",",
    lazy_re(rb',\s*+(?:"\w{1,20}+":\s*+\[\s*+)?\['),
    lazy_re(rb"\],\s*+\["),
    rb"\s",
    rb'\s"\[\]{}',
)
_INSERT = _Layout(
    b"(",
    lazy_re(rb"(?i)([\w\s,\"`]++)\)\s*+values\s*+\("),
    b",",
    lazy_re(b""),
    lazy_re(rb"\),\s*+\("),
    rb"\s",
    rb"\s\"'()",
)


@cache
def _cell(layout: _Layout, separator: int) -> re.Pattern[bytes]:
    quoted = rb'"((?:[^"]|""){0,4000}+)"' rb"|'([^']{0,4000}+)'|`([^`\n]{0,4000}+)`"
    plain = b"([^%c%b]*+)" % (separator, layout.unquoted)
    return lazy_re(b"%b*+(?:%b|%b)%b*+" % (layout.padding, quoted, plain, layout.padding))


def _in_tables(layout: _Layout, text: bytes, heading_ends: Places) -> Iterator[Hit]:
    position = 0
    for end in heading_ends:
        if end > position and (table := _columns(layout, text, end)):
            separator, meanings = table
            position, gap = end, layout.first_row
            while opening := gap.match(text, position):
                cells, after = _row(_cell(layout, separator), separator, text, opening.end(), len(meanings))
                if len(cells) != len(meanings):
                    break
                position, gap = after, layout.next_row
                for cell, meaning in zip(cells, meanings, strict=True):
                    if meaning and (layout is _LINES or text[cell[0] - 1] in b"\"'"):  # a bare number stays a number
                        yield from _judged(text, cell, meaning)


def _columns(layout: _Layout, text: bytes, end: int) -> tuple[int, list[Sense]] | None:
    """The separator and what each column's name says, if a heading with a credential's name ends here."""
    earliest = max(end - _LONGEST_HEADING, 0)
    start = max(text.rfind(layout.opening, earliest, end - 1) + 1, earliest)
    heading = layout.heading.fullmatch(text, start, end)
    separator = heading and next((byte for byte in layout.separators if byte in heading[1]), None)
    if not heading or not separator:
        return None
    names, before = heading[1].split(bytes([separator])), text[earliest : max(start - 1, 0)]
    if layout is _LINES and not _opens_a_table(names, separator, before):
        return None
    if layout is _ARRAYS and before.rstrip().endswith(b"],"):  # a later row
        return None
    senses = (sense(name.decode(errors="ignore")) for name in names)
    meanings = [meaning if meaning >= Sense.TOKEN else Sense.NONE for meaning in senses]
    return (separator, meanings) if any(meanings) else None


def _opens_a_table(names: list[bytes], separator: int, before: bytes) -> bool:
    """As against a line of arguments, or a later row that has `password` as a value."""
    is_indented = names[0][:1].isspace() or (separator == ord("\t") and not names[0])
    if separator != ord("|") and (is_indented or any(name[:1] in b" \t" for name in names[1:])):
        return False
    if not all(names[1:-1]):  # `a || password`
        return False
    above = next((line for line in reversed(before.rsplit(b"\n", 2)[-2:]) if not _IS_RULE.fullmatch(line)), b"")
    is_prose = separator in b",;" and b"%c " % separator in above
    return is_prose or above.count(separator) != len(names) - 1


def _row(cell: re.Pattern[bytes], separator: int, text: bytes, position: int, width: int) -> tuple[list[Span], int]:
    cells: list[Span] = []
    while len(cells) <= width and (found := cell.match(text, position)):
        cells.append(found.span(found.lastindex or 0))
        position = found.end()
        if text[position : position + 1] != bytes([separator]):
            break
        position += 1
    return cells, position


_LIST_OPENING = lazy_re(rb"""(?<![\w-])([\w-]{1,64}+)["']? ?[:=] ?(?:\[\s*+["']|\r?\n *+- \S)\Z""")
_QUOTED_ITEM = lazy_re(rb"""(["'])([^"'\s]{0,4000}+)\1\s*+(?:,\s*+|(?=\]))""")
_DASHED_ITEM = lazy_re(rb"""(["']?)([^"'\s]{1,4000}+)(?<!:)\1(?:\r?\n *+- |(?![^\s"]))""")
_LIST_ANCHOR = rf"""(?i)(?:{_TELLING}|(?:recovery|backup)_?code)s?["']? ?[:=] ?(?:\[\s*["']|\r?\n *- \S)"""


def _in_lists(text: bytes, first_items: Places) -> Iterator[Hit]:
    position = 0
    for end in first_items:
        opening = end > position and _LIST_OPENING.search(text, max(end - 120, 0), end)
        if not opening or (meaning := sense_of_plural(opening[1].decode())) < Sense.TOKEN:
            continue
        item = _DASHED_ITEM if text[end - 3 : end - 1] == b"- " else _QUOTED_ITEM
        position = end - 1
        while found := item.match(text, position):
            position = found.end()
            # A list of `secrets` or `tokens` is as often one of their names or ids.
            if meaning is Sense.PASSWORD or b"key" in opening[1].lower() or not is_uuid(found[2]):
                yield from _judged(text, found.span(2), meaning)


_ALIGNED_NAME = lazy_re(rb"\S+(?: \S+)*")
_LINE = lazy_re(rb"[^\r\n]++\r?\n?")
_ALIGNED_HEADING = lazy_re(rb" ?[A-Za-z][\w ()/-]*  [\w ()/-]*\r?")


def _in_aligned_tables(text: bytes, heading_ends: Places) -> Iterator[Hit]:
    """Columns that only spaces keep apart, as command-line tools print them. A cell starts under its name."""
    position = 0
    for end in heading_ends:
        heading = line_before(text, end - 1, _LONGEST_HEADING)
        if end <= position or b"  " not in heading.strip() or not _ALIGNED_HEADING.fullmatch(heading):
            continue
        names = [(name.start(), sense(name[0].decode())) for name in _ALIGNED_NAME.finditer(heading)]
        columns = [(column, meaning) for column, meaning in names if meaning >= Sense.TOKEN and column > 1]
        position = end
        while columns and (row := _LINE.match(text, position)):
            for column, meaning in columns:
                cell = _ALIGNED_NAME.match(row[0], column)
                if cell and row[0].endswith(b"  ", 0, column) and has_digit(cell[0]):
                    yield from _judged(text, (position + column, position + cell.end()), meaning)
            position = row.end()


def _judged(text: bytes, cell: Span, meaning: Sense) -> Iterator[Hit]:
    value = text[cell[0] : cell[1]].rstrip()
    if verdict := judge_cell(value, meaning):
        yield secret_hit(value, cell[0], meaning, verdict)


def _after_heading(heading: str, find: Callable[[bytes, Places], Iterator[Hit]]) -> Probe:
    """Asks for the first byte of a row as well, or any key that ends in `token` would be a heading."""
    return Probe([rf"(?i){heading}\r?\n[^\xff]"], lambda text, places: find(text, [end - 1 for end in places]))


DETECTORS = (
    _after_heading(rf'{_TELLING}"? *(?:[,;\t|][\w ."()/\x80-\xfe-]*)*', partial(_in_tables, _LINES)),
    _after_heading(rf"{_TELLING}(?:  [\w ()/-]*)?", _in_aligned_tables),
    Probe([rf'(?i){_TELLING}"(?:,\s*"[\w .-]+")*\s*\]'], partial(_in_tables, _ARRAYS)),
    Probe([r"(?i)\)\s*values\s*\("], partial(_in_tables, _INSERT)),
    Probe([_LIST_ANCHOR], _in_lists),
)
