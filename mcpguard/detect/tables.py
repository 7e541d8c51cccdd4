"""Credentials whose name stands apart from them: at the head of a column, or before a list."""

import re
from collections.abc import Iterator
from functools import cache, partial
from typing import NamedTuple

from mcpguard.detect.findings import Category, Hit
from mcpguard.detect.judging import Sense, Verdict, is_uuid, judge, sense
from mcpguard.detect.search import Places, Probe, Span

_TELLING = r"(?:pass(?:w(?:or)?d|phrase)?|pwd|secret|token|credential|(?:api|access|secret|private)[_ -]?key)"
_LONGEST_HEADING = 2_000


class _Layout(NamedTuple):
    heading: re.Pattern[bytes]
    """Matched backwards from the end of the anchor. Its group is the names."""
    separators: bytes
    first_row: re.Pattern[bytes]
    next_row: re.Pattern[bytes]
    padding: bytes
    unquoted: bytes
    """What cannot stand in a cell without quotes, besides the separator."""


_RULE = rb"[-+|:= ]{5,}+\r?\n"
_IS_RULE = re.compile(rb"\r?[-+|:= ]{5,}+")
_LINES = _Layout(  # CSV, Markdown, and what database shells print
    re.compile(rb"\n\r?([\w .,;\t|\"-]++)"),
    b"|\t,;",
    re.compile(rb"(?:%b)?" % _RULE),
    re.compile(rb"\r?\n(?:%b)?" % _RULE),
    rb" ",
    rb'\r\n"',
)
_ARRAYS = _Layout(  # a list of names before rows, or as the first of them
    re.compile(rb"\]([\w\s.,\"-]++)\[(?!\s*+,\])"),
    b",",
    re.compile(rb',\s*+(?:"\w{1,20}+":\s*+\[\s*+)?\['),
    re.compile(rb"\],\s*+\["),
    rb"\s",
    rb'\s"\[\]{}',
)
_INSERT = _Layout(
    re.compile(rb"(?i)\(\s*+seulav\s*+\)([\w\s,\"`]++)\("),
    b",",
    re.compile(b""),
    re.compile(rb"\),\s*+\("),
    rb"\s",
    rb"\s\"'()",
)


@cache
def _cell(layout: _Layout, separator: int) -> re.Pattern[bytes]:
    # The second form is for the last cell, whose quote stands beside the one that ends the whole string.
    quoted = rb'"((?:[^"]|""){0,4000}?)"(?=[\s,;|\])])|"([^"]{0,4000}+)"' rb"|'([^']{0,4000}+)'|`([^`\n]{0,4000}+)`"
    plain = b"([^%c%b]*+)" % (separator, layout.unquoted)
    return re.compile(b"%b*+(?:%b|%b)%b*+" % (layout.padding, quoted, plain, layout.padding))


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
    backwards = text[max(end - _LONGEST_HEADING, 0) : end][::-1]
    heading = layout.heading.match(backwards)
    separator = heading and next((byte for byte in layout.separators if byte in heading[1]), None)
    if not heading or not separator:
        return None
    names = heading[1][::-1].split(bytes([separator]))
    if layout is _LINES and not _opens_a_table(names, separator, backwards[heading.end() :]):
        return None
    meanings = [meaning if (meaning := sense(name.decode())) >= Sense.TOKEN else Sense.NONE for name in names]
    return (separator, meanings) if any(meanings) else None


def _opens_a_table(names: list[bytes], separator: int, backwards: bytes) -> bool:
    """As against a line of arguments, or a later row that has `password` as a value."""
    is_indented = names[0][:1].isspace() or (separator == ord("\t") and not names[0])
    if separator != ord("|") and (is_indented or any(name[:1] in b" \t" for name in names[1:])):
        return False
    if not all(names[1:-1]):  # `a || password`
        return False
    lines_above = backwards.split(b"\n", 3)[1:3] if backwards.startswith(b"\n") else []
    above = next((line for line in lines_above if not _IS_RULE.fullmatch(line)), b"").partition(b'":"')[0]
    is_prose = separator in b",;" and b" %c" % separator in above  # it is backwards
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


_LIST_OPENING = re.compile(rb"""(?:["']\s*+\[|\S - *+\n\r?) ?[:=] ?["']?([\w-]{1,64}+)""")  # backwards
_QUOTED_ITEM = re.compile(rb"""(["'])([^"'\s]{0,4000}+)\1\s*+(?:,\s*+|(?=\]))""")
_DASHED_ITEM = re.compile(rb"""(["']?)([^"'\s]{1,4000}+)(?<!:)\1(?:\r?\n *+- |(?=[\s"]))""")
_LIST_ANCHOR = rf"""(?i){_TELLING}s?["']? ?[:=] ?(?:\[\s*["']|\r?\n *- \S)"""


def _in_lists(text: bytes, first_items: Places) -> Iterator[Hit]:
    position = 0
    for end in first_items:
        opening = end > position and _LIST_OPENING.match(text[max(end - 200, 0) : end][::-1])
        if not opening or (meaning := sense(_singular(opening[1][::-1].decode()))) < Sense.TOKEN:
            continue
        item = _DASHED_ITEM if text[end - 3 : end - 1] == b"- " else _QUOTED_ITEM
        position = end - 1
        while found := item.match(text, position):
            position = found.end()
            # A list of `secrets` or `tokens` is as often one of their names or ids.
            if meaning is Sense.PASSWORD or b"key" in opening[1][::-1].lower() or not is_uuid(found[2]):
                yield from _judged(text, found.span(2), meaning)


def _singular(name: str) -> str:
    return name[:-1] if name.endswith(("s", "S")) and not name.lower().endswith("ss") else name


def _judged(text: bytes, cell: Span, meaning: Sense) -> Iterator[Hit]:
    start, value = cell[0], text[cell[0] : cell[1]].rstrip()
    is_password = meaning is Sense.PASSWORD
    verdict = judge(value, meaning if is_password else Sense.TOKEN)
    if verdict is Verdict.STRONG or (verdict and is_password and b" " not in value):
        kind = "password" if is_password else "credential"
        yield Hit(Category.SECRETS, kind, start, start + len(value), verdict is Verdict.STRONG, value)


PROBES = (
    Probe([rf'(?i){_TELLING}"? *(?:[,;\t|][\w ."-]*)*\r?\n'], partial(_in_tables, _LINES)),
    Probe([rf'(?i){_TELLING}"(?:,\s*"[\w .-]+")*\s*\]'], partial(_in_tables, _ARRAYS)),
    Probe([r"(?i)\)\s*values\s*\("], partial(_in_tables, _INSERT)),
    Probe([_LIST_ANCHOR], _in_lists),
)
