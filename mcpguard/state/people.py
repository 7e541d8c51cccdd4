"""What a gateway stores for each person: budgets, their own keys, and the handshakes of their sessions."""

import time
from collections.abc import Mapping, Sequence

from mcpguard.errors import GuardError
from mcpguard.policy.match.rules import Budget
from mcpguard.state.consents import Consent
from mcpguard.state.sealing import Seal
from mcpguard.state.store import Store

_DAY = 86400  # the span of `max_calls`, since anyone can start another session
_SESSION_LIFETIME = 7 * _DAY
_MAX_SESSIONS = 200


class SharedBudgets:
    """One person's budgets for one server, through all their agents, sessions and replicas."""

    def __init__(self, store: Store, person: str, server: str) -> None:
        self._store = store
        self._owner = f"{person} {server}"
        self._spans: dict[str, float] = {}

    def used(self, budget: str, within: float | None) -> int:
        span = self._spans[budget] = within or _DAY
        count = "SELECT count(*) FROM charges WHERE owner = ? AND budget = ? AND at > ?"
        return int(self._store.charges.run(count, self._owner, budget, time.time() - span)[0][0])

    def charge(self, budgets: Sequence[str], limits: Mapping[str, Budget]) -> None:
        """Counts again, since another session or replica may have taken the last call meanwhile."""
        store = self._store.charges
        with store.transaction(about=self._owner):
            for name in budgets:
                if (limit := limits.get(name)) and self.used(name, limit.within) >= limit.calls:
                    raise GuardError(f"Its budget ({limit.text}) is used up. Try again later.")
                now = time.time()
                row = (self._owner, name, now, now + self._spans.get(name, _DAY))
                store.run("INSERT INTO charges VALUES (?, ?, ?, ?)", *row)


class OwnKeys:
    """A key is stored for one server, so that no other server's hosts can be sent it."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._seal = Seal(store.key, "own keys")

    def of(self, person: str, server: str) -> dict[str, str]:
        keys = {}
        for stored, sealed in self._store.run("SELECT name, sealed FROM own_keys WHERE person = ?", person):
            owner, _, name = stored.partition("/")
            if owner == server and (value := self._seal.open(sealed, person, stored)):
                keys[name] = value.decode()
        return keys

    def set(self, person: str, server: str, name: str, value: str) -> None:
        row = (person, f"{server}/{name}")
        self._store.run("REPLACE INTO own_keys VALUES (?, ?, ?)", *row, self._seal.close(value.encode(), *row))

    def remove(self, person: str, server: str, name: str) -> None:
        self._store.run("DELETE FROM own_keys WHERE person = ? AND name = ?", person, f"{server}/{name}")


class SavedSessions:
    """What any replica needs in order to take up a legacy session. It opens only for the `owner` who saved it."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._seal = Seal(store.key, "sessions")

    def save(self, person: str, id: str, owner: str, handshake: bytes) -> None:
        row = (person, id, self._seal.close(handshake, person, id, owner), time.time() + _SESSION_LIFETIME)
        oldest = "SELECT id FROM sessions WHERE person = ?1 ORDER BY expires DESC LIMIT -1 OFFSET ?2"
        with self._store.transaction(about=person):
            self._store.run("REPLACE INTO sessions VALUES (?, ?, ?, ?)", *row)
            self._store.run(f"DELETE FROM sessions WHERE person = ?1 AND id IN ({oldest})", person, _MAX_SESSIONS)

    def load(self, person: str, id: str, owner: str) -> bytes | None:
        for (sealed,) in self._store.run("SELECT sealed FROM sessions WHERE person = ? AND id = ?", person, id):
            return self._seal.open(sealed, person, id, owner)
        return None

    def remove(self, person: str, id: str) -> None:
        self._store.run("DELETE FROM sessions WHERE person = ? AND id = ?", person, id)


def consents_of(store: Store, person: str) -> list[Consent]:
    """Of all the person's agents. Their keys begin with the person's."""
    query = "SELECT id, server_name, shown, scope, expires FROM consents WHERE server LIKE ? AND expires > ?"
    return [Consent(*row) for row in store.run(f"{query} ORDER BY expires", f"{person}-%", time.time())]


def labels_of(store: Store, person: str) -> list[tuple[str, str, str]]:
    """The host, the label and the agent of each."""
    rows = store.run(
        "SELECT DISTINCT host, label, program FROM label_origins WHERE host LIKE ?", f"principal:{person}-%"
    )
    return sorted((host, label, agent) for host, label, agent in rows)


def sweep(store: Store) -> None:
    store.charges.run("DELETE FROM charges WHERE expires < ?", time.time())
    store.run("DELETE FROM sessions WHERE expires < ?", time.time())
