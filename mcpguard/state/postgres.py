"""The state in PostgreSQL, which a gateway's replicas share. It takes the SQL that is written for SQLite."""

import contextlib
import hashlib
import hmac
import itertools
import os
import re
import threading
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from mcpguard.errors import GuardError, UsageError
from mcpguard.state.store import ADDED_TABLES, CHARGES, FORMAT, KEY_VARIABLE, STATE_VARIABLE, TABLES, Store

_SHORTEST_KEY = 32
_PATIENCE = 3  # seconds; every caller of this replica waits meanwhile
# A replica that freezes in a transaction must not hold the others up.
_SETTINGS = "SET lock_timeout = '2s'; SET idle_in_transaction_session_timeout = '5s'"
_DIALECT = {
    r"(?s)\AINSERT OR IGNORE (.*?)( RETURNING .*)?\Z": r"INSERT \1 ON CONFLICT DO NOTHING\2",
    r"\bLIMIT -1\b": "LIMIT ALL",
    r"\btotal\(([^;]*?)\) FROM": r"coalesce(sum(\1), 0) FROM",
    r"\bREAL\b": "DOUBLE PRECISION",
    r"\bBLOB\b": "BYTEA",
}
_REPLACE = re.compile(r"(?:INSERT OR )?REPLACE (INTO (\w+) .*)", re.DOTALL)


class _Row(tuple[Any, ...]):
    """Read by position or by name, as SQLite's rows are."""

    names: Sequence[str]

    def __getitem__(self, key: Any) -> Any:
        return super().__getitem__(self.names.index(key) if isinstance(key, str) else key)


class _Connection(psycopg.Connection[Any]):
    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        """A database that hangs cannot enforce a timeout of its own."""
        return super().wait(gen, interval, _PATIENCE)


class PostgresStore(Store):
    """One connection, for any thread. Once it is lost, all fails at once until `probe` has made another."""

    def __init__(self, url: str) -> None:
        try:
            if not url.startswith(("postgresql://", "postgres://")):
                raise ValueError
            self._options: dict[str, Any] = {"connect_timeout": _PATIENCE, **conninfo_to_dict(url)}
        except (ValueError, psycopg.Error):  # not quoted, since it may hold a password
            raise UsageError("The state's address is not valid. Write postgresql://USER@HOST/DATABASE.") from None
        if "password" in self._options and url != os.environ.get(STATE_VARIABLE):
            raise UsageError(f"--state holds a password. Put it in PGPASSFILE, or all in {STATE_VARIABLE}.")
        self._lock = threading.RLock()
        self._database: _Connection | None = None
        self._fault: str | None = None
        self._translated: dict[str, str] = {}

    @cached_property
    def key(self) -> bytes:
        path = os.environ.get(KEY_VARIABLE)
        try:
            secret = Path(path).read_bytes().strip() if path else b""
        except OSError as error:
            raise UsageError(f"{KEY_VARIABLE}: {path}: {error.strerror}") from None
        if len(secret) < _SHORTEST_KEY:
            raise UsageError(
                f"Replicas seal what they share with one secret of at least {_SHORTEST_KEY} characters.\n"
                f"Make it with `openssl rand -hex 32`, and name its file in {KEY_VARIABLE} on each."
            )
        return hashlib.sha256(secret).digest()

    @cached_property
    def charges(self) -> Store:
        return self

    def run(self, statement: str, *values: object) -> list[Any]:
        with self._lock:
            if self._database is None and self._fault is None:
                self.probe()
            if self._database is None:
                raise GuardError(self._fault)
            try:
                return self._execute(self._database, statement, *values)
            except psycopg.Error as error:
                fault = _describe(error)
                if self._database.broken or self._database.info.transaction_status.name == "ACTIVE":
                    self._database.close()
                    self._database, self._fault = None, fault
                raise GuardError(fault) from None

    @contextlib.contextmanager
    def transaction(self, about: str = "") -> Iterator[None]:
        with self._lock:
            self.run("BEGIN")
            try:
                self.run("SELECT pg_advisory_xact_lock(hashtextextended(?, 0))", f"mcpguard {about}")
                yield
                self.run("COMMIT")
            except BaseException:
                with contextlib.suppress(GuardError):
                    self.run("ROLLBACK")
                raise

    @property
    def fault(self) -> str | None:
        return self._fault

    def probe(self) -> None:
        """Tests the connection, or makes a new one. Raises UsageError for what waiting will not cure."""
        if self._database:
            with contextlib.suppress(GuardError):
                self.run("SELECT 1")
        if not self._database:
            try:
                database = self._connect()  # without the lock, so that nobody waits for it
            except psycopg.Error as error:
                self._fault = _describe(error)
            else:
                with self._lock:
                    self._database, self._fault = database, None

    def close(self) -> None:
        with self._lock:
            if self._database:
                self._database.close()
                self._database = None

    def _connect(self) -> _Connection:
        check = hmac.digest(self.key, b"key check", "sha256")
        with contextlib.ExitStack() as on_failure:
            database = _Connection.connect(autocommit=True, cursor_factory=psycopg.RawCursor, **self._options)
            on_failure.callback(database.close)
            database.execute(_SETTINGS)
            database.execute("BEGIN; SELECT pg_advisory_xact_lock(hashtextextended('mcpguard ', 0))")
            database.execute("CREATE TABLE IF NOT EXISTS mcpguard (format INTEGER NOT NULL, key_check BYTEA NOT NULL)")
            found = database.execute("SELECT format, key_check FROM mcpguard").fetchone()
            if found is None:
                for table in (*TABLES.split(";"), "ALTER TABLE pins ADD rowid BIGSERIAL"):
                    self._execute(database, table)
                self._execute(database, "INSERT INTO mcpguard VALUES (?, ?)", FORMAT, check)
            elif found[0] > FORMAT:
                raise UsageError("The shared state was written by a newer mcpguard: upgrade this one.")
            elif found[1] != check:
                raise UsageError(f"The shared state was sealed with another secret than the one in {KEY_VARIABLE}.")
            for table in (*ADDED_TABLES.split(";"), *CHARGES.split(";")):
                self._execute(database, table)
            database.execute("COMMIT")
            on_failure.pop_all()
        return database

    def _execute(self, database: _Connection, statement: str, *values: object) -> list[Any]:
        if statement not in self._translated:
            self._translated[statement] = _translate(statement, database)
        cursor = database.execute(self._translated[statement], values or None)
        if cursor.description is None:
            return []
        names, rows = [column.name for column in cursor.description], list(map(_Row, cursor))
        for row in rows:
            row.names = names
        return rows


def _translate(statement: str, database: _Connection) -> str:
    numbers = itertools.count(1)
    statement = re.sub(r"\?(\d*)", lambda mark: f"${mark[1] or next(numbers)}", statement.strip())
    for ours, theirs in _DIALECT.items():
        statement = re.sub(ours, theirs, statement)
    if not (replace := _REPLACE.fullmatch(statement)):
        return statement
    table = replace[2]
    columns = [column.name for column in database.execute(f"SELECT * FROM {table} LIMIT 0").description or ()]
    updates = ", ".join(f"{column} = excluded.{column}" for column in columns)
    return f"INSERT {replace[1]} ON CONFLICT ON CONSTRAINT {table}_pkey DO UPDATE SET {updates}"


def _describe(error: Exception) -> str:
    cause = str(error).partition("\n")[0] or f"it did not answer within {_PATIENCE} s"
    return f"The shared state cannot be used: {cause.rstrip('.')}."
