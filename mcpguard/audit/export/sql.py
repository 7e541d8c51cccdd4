"""The tables, in DuckDB. Python reads the logs, since DuckDB's own reader drops lines with a lone surrogate."""

import contextlib
import re
import tempfile
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import duckdb

from mcpguard.audit.reader import Archive, LoggedSession
from mcpguard.audit.tables import TABLES
from mcpguard.errors import UsageError
from mcpguard.protocol.wire import encode

Database = duckdb.DuckDBPyConnection
_OFFLINE = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}


def tables_in(query: str) -> list[str]:
    """The tables that `query` may read. Reading the logs for the others would be wasted."""
    words = set(re.findall(r"\w+", query.lower()))
    return [name for name in TABLES if name in words] or list(TABLES)


@contextlib.contextmanager
def database(archive: Archive, sessions: Sequence[LoggedSession], filled: Collection[str]) -> Iterator[Database]:
    with tempfile.TemporaryDirectory(prefix="mcpguard-sql-") as scratch:
        try:
            with duckdb.connect(config={**_OFFLINE, "temp_directory": scratch}) as connection:
                connection.execute("SET TimeZone = 'UTC'")
                for name in TABLES:
                    _add_view(connection, name, Path(scratch, name), archive, sessions if name in filled else ())
                yield connection
        except duckdb.Error as error:
            raise UsageError(str(error)) from None


def as_text(connection: Database, query: str) -> tuple[list[str], list[tuple[str | None, ...]]]:
    """The columns and rows of a result."""
    result = connection.sql(query)
    if result is None:  # a statement such as COPY
        return [], []
    return result.columns, result.project("COLUMNS(*)::VARCHAR").fetchall()


def as_json(connection: Database, query: str) -> list[str]:
    """One object for each row."""
    result = connection.sql(query)
    if result is None:
        return []
    return [text for (text,) in result.set_alias("whole_row").project("to_json(whole_row)").fetchall()]


def _add_view(connection: Database, name: str, file: Path, archive: Archive, sessions: Sequence[LoggedSession]) -> None:
    table = TABLES[name]
    with file.open("wb") as output:
        rows = (row for session in sessions for row in table.rows(archive, session))
        longest = max((output.write(encode(row) + b"\n") for row in rows), default=0)
    stored = {column: "VARCHAR" if kind == "JSON" else kind for column, kind in table.columns.items()}
    source = connection.read_json(
        str(file), format="newline_delimited", columns=stored, maximum_object_size=max(longest + 1, 1 << 24)
    )
    casts = (f'TRY_CAST("{column}" AS {kind}) AS "{column}"' for column, kind in table.columns.items())
    source.project(", ".join(casts)).create_view(name)
