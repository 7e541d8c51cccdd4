"""The one SQLite file that all guards of a user share."""

import contextlib
import sqlite3
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from mcpguard import folders
from mcpguard.errors import GuardError

_FORMAT = 1
_TABLES = """
CREATE TABLE servers (server TEXT PRIMARY KEY, name TEXT NOT NULL, source TEXT NOT NULL);
CREATE TABLE listings (
    server TEXT, kind TEXT, audience TEXT, pages INTEGER NOT NULL, complete INTEGER NOT NULL, began REAL NOT NULL,
    PRIMARY KEY (server, kind, audience));
CREATE TABLE pins (
    server TEXT, kind TEXT, name TEXT, digest TEXT, portable_digest TEXT NOT NULL, audience TEXT NOT NULL,
    definition TEXT NOT NULL, approved INTEGER NOT NULL, PRIMARY KEY (server, kind, name, digest));
CREATE TABLE withheld (
    server TEXT, kind TEXT, name TEXT, digest TEXT NOT NULL, portable_digest TEXT NOT NULL, audience TEXT NOT NULL,
    definition TEXT NOT NULL, standing TEXT NOT NULL, suspicion TEXT, PRIMARY KEY (server, kind, name));
CREATE TABLE consents (
    id TEXT PRIMARY KEY, server TEXT NOT NULL, server_name TEXT NOT NULL, session TEXT NOT NULL, digest TEXT NOT NULL,
    shown TEXT NOT NULL, sealed BLOB NOT NULL, scope TEXT, expires REAL NOT NULL);
CREATE TABLE labels (host TEXT, label TEXT, PRIMARY KEY (host, label))
"""
# An older guard that shares the file ignores this table, so adding it needs no new format.
_FLAGGED = """
CREATE TABLE IF NOT EXISTS flagged (
    server TEXT, kind TEXT, name TEXT, digest TEXT NOT NULL, portable_digest TEXT NOT NULL, audience TEXT NOT NULL,
    definition TEXT NOT NULL, standing TEXT NOT NULL, suspicion TEXT, PRIMARY KEY (server, kind, name))
"""


class Store:
    """Opens the file at first use. Each session has its own Store, and uses it from one thread."""

    @cached_property
    def _connection(self) -> sqlite3.Connection:
        path = folders.state() / "state.db"
        path.touch(mode=0o600)
        connection = sqlite3.connect(path, timeout=30, isolation_level=None)
        connection.row_factory = sqlite3.Row
        # Approved and revoked calls should not linger in free pages.
        connection.execute("PRAGMA secure_delete = ON")
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            (found,) = connection.execute("PRAGMA user_version").fetchone()
            if found > _FORMAT:
                raise GuardError(f"{path} was written by a newer mcpguard: upgrade this one")
            if not found:
                for table in _TABLES.split(";"):
                    connection.execute(table)
                connection.execute(f"PRAGMA user_version = {_FORMAT}")
            connection.execute(_FLAGGED)
        return connection

    def run(self, statement: str, *values: object) -> list[Any]:
        try:
            return self._connection.execute(statement, values).fetchall()
        except sqlite3.Error as error:
            raise GuardError(f"cannot use {folders.state() / 'state.db'}: {error}") from error

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """Hold the write lock, so that other guards wait until the block ends."""
        self.run("BEGIN IMMEDIATE")
        with self._connection:
            yield

    def close(self) -> None:
        if connection := self.__dict__.pop("_connection", None):
            connection.close()
