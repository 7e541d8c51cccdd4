"""The one SQLite file that all guards of a user share. A gateway's replicas use `postgres` in its place."""

import contextlib
import shlex
import sqlite3
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from mcpguard import folders
from mcpguard.detect.keys import installation_key
from mcpguard.errors import GuardError

STATE_VARIABLE = "MCPGUARD_STATE"
KEY_VARIABLE = "MCPGUARD_STATE_KEY_FILE"
FORMAT = 1
_PATIENCE = 5  # seconds; guards hold the lock for milliseconds
TABLES = """
CREATE TABLE servers (server TEXT PRIMARY KEY, name TEXT NOT NULL, source TEXT NOT NULL);
CREATE TABLE listings (
    server TEXT, kind TEXT, audience TEXT, pages INTEGER NOT NULL, complete BOOLEAN NOT NULL, began REAL NOT NULL,
    PRIMARY KEY (server, kind, audience));
CREATE TABLE pins (
    server TEXT, kind TEXT, name TEXT, digest TEXT, portable_digest TEXT NOT NULL, audience TEXT NOT NULL,
    definition TEXT NOT NULL, approved BOOLEAN NOT NULL, PRIMARY KEY (server, kind, name, digest));
CREATE TABLE withheld (
    server TEXT, kind TEXT, name TEXT, digest TEXT NOT NULL, portable_digest TEXT NOT NULL, audience TEXT NOT NULL,
    definition TEXT NOT NULL, standing TEXT NOT NULL, suspicion TEXT, PRIMARY KEY (server, kind, name));
CREATE TABLE consents (
    id TEXT PRIMARY KEY, server TEXT NOT NULL, server_name TEXT NOT NULL, session TEXT NOT NULL, digest TEXT NOT NULL,
    shown TEXT NOT NULL, sealed BLOB NOT NULL, scope TEXT, expires REAL NOT NULL);
CREATE TABLE labels (host TEXT, label TEXT, PRIMARY KEY (host, label))
"""
CHARGES = """
CREATE TABLE IF NOT EXISTS charges (owner TEXT NOT NULL, budget TEXT NOT NULL, at REAL NOT NULL, expires REAL NOT NULL);
CREATE INDEX IF NOT EXISTS charges_by_budget ON charges (owner, budget, at)
"""
# An older guard that shares the file ignores these tables, so adding one needs no new format.
ADDED_TABLES = """
CREATE TABLE IF NOT EXISTS flagged (
    server TEXT, kind TEXT, name TEXT, digest TEXT NOT NULL, portable_digest TEXT NOT NULL, audience TEXT NOT NULL,
    definition TEXT NOT NULL, standing TEXT NOT NULL, suspicion TEXT, PRIMARY KEY (server, kind, name));
CREATE TABLE IF NOT EXISTS listing_grants (
    server TEXT, kind TEXT, granted TEXT, version TEXT, PRIMARY KEY (server, kind, granted, version));
CREATE TABLE IF NOT EXISTS label_origins (
    host TEXT, label TEXT, program TEXT NOT NULL, server TEXT, folder TEXT, conversation TEXT, since REAL NOT NULL,
    PRIMARY KEY (host, label, server, folder, conversation));
CREATE TABLE IF NOT EXISTS host_servers (
    host TEXT, server TEXT, folder TEXT, started REAL NOT NULL, is_closed BOOLEAN NOT NULL,
    PRIMARY KEY (host, server, folder));
CREATE TABLE IF NOT EXISTS host_chains (
    outermost TEXT, host TEXT, server TEXT, drivers TEXT NOT NULL, PRIMARY KEY (outermost, host, server));
CREATE TABLE IF NOT EXISTS own_keys (person TEXT, name TEXT, sealed BLOB NOT NULL, PRIMARY KEY (person, name));
CREATE TABLE IF NOT EXISTS sessions (
    person TEXT, id TEXT, sealed BLOB NOT NULL, expires REAL NOT NULL, PRIMARY KEY (person, id))
"""
_DAMAGED = ". Restore it from a backup, or close your hosts and run `mv {path} {path}.damaged`. A new one {afresh}."
_ADVICE = {
    sqlite3.SQLITE_BUSY: ". Another program holds it: `fuser -v {path}` names it. Close that, and try again.",
    sqlite3.SQLITE_CORRUPT: _DAMAGED,
    sqlite3.SQLITE_NOTADB: _DAMAGED,
    sqlite3.SQLITE_FULL: ". Free some space on its disk, and try again.",
}


class Store:
    """Opens the file at first use. A Store is used from one thread."""

    _NAME = "state.db"
    _AFRESH = "starts without approvals, and pins each server's tools afresh"
    _was_locked = False
    """After one wait in vain, nothing waits again until the lock is gone."""

    @property
    def key(self) -> bytes:
        """The secret with which rows are sealed. All who share the store have the same."""
        return installation_key()

    @cached_property
    def _connection(self) -> sqlite3.Connection:
        path = folders.state() / self._NAME
        path.touch(mode=0o600)
        connection = sqlite3.connect(path, timeout=0 if self._was_locked else _PATIENCE, isolation_level=None)
        connection.row_factory = sqlite3.Row
        self._set_up(connection)
        return connection

    def _set_up(self, connection: sqlite3.Connection) -> None:
        # Approved and revoked calls should not linger in free pages.
        connection.execute("PRAGMA secure_delete = ON")
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            (found,) = connection.execute("PRAGMA user_version").fetchone()
            if found > FORMAT:
                raise GuardError(f"{folders.state() / self._NAME} was written by a newer mcpguard: upgrade this one")
            if not found:
                for table in TABLES.split(";"):
                    connection.execute(table)
                connection.execute(f"PRAGMA user_version = {FORMAT}")
            for table in ADDED_TABLES.split(";"):
                connection.execute(table)

    @cached_property
    def charges(self) -> "Store":
        """The store that has the table of that name."""
        return _ChargeStore()

    def run(self, statement: str, *values: object) -> list[Any]:
        try:
            rows = self._connection.execute(statement, values).fetchall()
        except sqlite3.Error as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            self._set_locked(code == sqlite3.SQLITE_BUSY)
            path = shlex.quote(str(folders.state() / self._NAME))
            advice = _ADVICE.get(code, "").format(path=path, afresh=self._AFRESH)
            raise GuardError(f"cannot use {path}: {error}{advice}") from error
        if self._was_locked and not statement.startswith("SELECT"):  # a writer's lock lets readers pass
            self._set_locked(False)
        return rows

    def _set_locked(self, is_locked: bool) -> None:
        self._was_locked = is_locked
        if connection := self.__dict__.get("_connection"):
            connection.execute(f"PRAGMA busy_timeout = {0 if is_locked else _PATIENCE * 1000}")

    @contextlib.contextmanager
    def transaction(self, about: str = "") -> Iterator[None]:
        """Other guards' transactions wait until the block ends: at least those with the same `about`."""
        self.run("BEGIN IMMEDIATE")
        try:
            yield
            self.run("COMMIT")
        finally:
            self._connection.rollback()

    @property
    def fault(self) -> str | None:
        """Why the last `probe` or statement found the database out of reach. A file never is."""
        return None

    def probe(self) -> None:
        """Brings `fault` up to date. Any thread may call it."""

    def close(self) -> None:
        if connection := self.__dict__.pop("_connection", None):
            connection.close()


class _ChargeStore(Store):
    """Each call under a budget adds a row, and a gateway's other callers must not wait for the disk meanwhile.

    So these have a file with a write-ahead log. A crash of the machine can lose the last few; one of ours loses none.
    """

    _NAME = "budgets.db"
    _AFRESH = "counts all budgets from nothing"

    def _set_up(self, connection: sqlite3.Connection) -> None:
        connection.executescript(f"PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; {CHARGES}")
