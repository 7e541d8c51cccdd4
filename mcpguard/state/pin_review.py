"""The user's side of the pins: listing the definitions that are withheld or flagged, and approving them."""

import json
from collections.abc import Iterable
from dataclasses import dataclass

from mcpguard.errors import UsageError
from mcpguard.protocol.wire import Json
from mcpguard.state.store import Store

FLAGGED = "flagged"


@dataclass(frozen=True)
class PinnedServer:
    key: str
    name: str
    source: str
    pinned: int
    withheld: int
    flagged: int


@dataclass(frozen=True)
class Change:
    """A definition that waits for the user's review. The fields are the keys of `pins diff --json`."""

    kind: str
    name: str
    standing: str
    suspicion: str | None
    before: Json
    after: Json
    digest: str


def servers(store: Store) -> list[PinnedServer]:
    count = "(SELECT count(DISTINCT kind || name) FROM {} WHERE server = servers.server)"
    columns = ", ".join(["server, name, source", *map(count.format, ["pins", "withheld", "flagged"])])
    return [PinnedServer(*row) for row in store.run(f"SELECT {columns} FROM servers ORDER BY name")]


def find_server(store: Store, name: str) -> PinnedServer:
    found = [server for server in servers(store) if name in (server.name, server.key)]
    if len(found) > 1:
        found = [server for server in found if server.withheld] or [s for s in found if s.flagged] or found
    if not found:
        raise UsageError(f"no server named {name!r} has pins: `mcpguard pins list` shows those that do")
    if len(found) > 1:
        choices = "".join(f"\n  {server.key}  ({server.source})" for server in found)
        raise UsageError(f"several servers are named {name!r}; give one of these instead:{choices}")
    return found[0]


def changes(store: Store, key: str) -> list[Change]:
    rows = store.run(
        """SELECT kind, name, standing, suspicion, digest, definition, coalesce((
               SELECT definition FROM pins WHERE (server, kind, name) = (new.server, new.kind, new.name)
               ORDER BY rowid DESC), 'null')
           FROM (SELECT * FROM withheld UNION ALL SELECT * FROM flagged) AS new WHERE server = ? ORDER BY kind, name""",
        key,
    )
    return [
        # A flagged definition is its own pin, so a comparison would show nothing of it.
        Change(
            kind,
            name,
            standing,
            suspicion,
            None if standing == FLAGGED else json.loads(before),
            json.loads(after),
            digest,
        )
        for kind, name, standing, suspicion, digest, after, before in rows
    ]


def approve(store: Store, key: str, reviewed: Iterable[Change]) -> int:
    """Pin exactly the definitions that were reviewed. One that has changed again since stays withheld."""
    approved = 0
    with store.transaction():
        for change in reviewed:
            item = (key, change.kind, change.name)
            where = "WHERE server = ? AND kind = ? AND name = ?"
            columns = "digest, portable_digest, audience, definition"
            table = "flagged" if change.standing == FLAGGED else "withheld"
            for row in store.run(f"SELECT {columns} FROM {table} {where} AND digest = ?", *item, change.digest):
                store.run(f"DELETE FROM {table} {where}", *item)
                store.run(f"DELETE FROM pins {where} AND audience = ?", *item, row["audience"])
                store.run("REPLACE INTO pins VALUES (?, ?, ?, ?, ?, ?, ?, TRUE)", *item, *row)
                approved += 1
    return approved
