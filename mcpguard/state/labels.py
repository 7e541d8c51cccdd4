"""Flow labels, shared by all sessions under one host."""

from mcpguard.principal import Principal
from mcpguard.state.store import Store


class HostLabels:
    def __init__(self, store: Store, principal: Principal) -> None:
        self._store = store
        self._host = principal.host.id
        self._stored: frozenset[str] = frozenset()

    def read(self) -> frozenset[str]:
        return frozenset(label for (label,) in self._store.run("SELECT label FROM labels WHERE host = ?", self._host))

    def add(self, labels: frozenset[str]) -> None:
        for label in labels - self._stored:
            self._store.run("INSERT OR IGNORE INTO labels VALUES (?, ?)", self._host, label)
        self._stored |= labels
