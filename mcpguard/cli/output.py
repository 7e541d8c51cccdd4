"""Tables and JSON for a terminal. Every cell may be a server's text."""

import json
import re
from collections.abc import Iterable, Sequence

import click

from mcpguard.protocol.wire import Json, encode
from mcpguard.terminal import printable


def print_json(value: Json) -> None:
    """In ASCII, so that it is as safe on a terminal as in a pipe."""
    click.echo(re.sub(r"[^ -~]+", lambda run: json.dumps(run[0])[1:-1], encode(value).decode()))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    table = Table(*(Column(heading, overflow="fold") for heading in headings), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    console = Console()
    if not console.is_terminal:
        console.width = 10_000  # a pipe gets one row a line
    console.print(table)
