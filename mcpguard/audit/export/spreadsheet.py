"""CSV in which no cell can turn into a formula."""

import csv
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import TextIO

from mcpguard.audit.describe import shorten, timestamp
from mcpguard.audit.records import as_text
from mcpguard.audit.tables import Row
from mcpguard.terminal import printable

_FORMULA = tuple("=+-@\uff1d\uff0b\uff0d\uff20")  # with their full-width forms, which some locales take as well
_CELL_LIMIT = 16_000  # Excel spills a cell past 32,767 UTF-16 units into the next row, where it may start a formula


def write_csv(output: TextIO, columns: Sequence[str], rows: Iterable[Row]) -> None:
    writer = csv.writer(output, quoting=csv.QUOTE_ALL)
    writer.writerow(columns)
    writer.writerows([_cell(row[column]) for column in columns] for row in rows)


def _cell(value: object) -> object:
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, datetime):
        return timestamp(value)
    text = printable(as_text(value)[: _CELL_LIMIT + 1])
    # Where the list separator is a semicolon, a spreadsheet splits there and ignores our quotes.
    parts = (f"'{part}" if part.lstrip(' "').lstrip().startswith(_FORMULA) else part for part in text.split(";"))
    return shorten(";".join(parts), _CELL_LIMIT)
