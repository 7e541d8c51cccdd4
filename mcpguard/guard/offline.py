"""An environment with no server, no user and no stored state, for dry runs and replays."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from mcpguard.guard.message import LARGE
from mcpguard.guard.ports import CatalogEntry, Definition, Page, PinReview, PinStatus
from mcpguard.protocol.wire import Json, Object


@dataclass
class OfflinePins:
    """Knows the tool definitions that it is given, and pins nothing."""

    definitions: dict[str, Object] = field(default_factory=dict)

    def review(self, page: Page, definitions: Sequence[Definition], *, enforce: bool) -> list[PinReview]:
        return [PinReview.unpinned(definition) for definition in definitions]

    def expect_none(self, kind: str, audience: str) -> None: ...

    def look_up(self, kind: str, name: str) -> tuple[PinStatus, Object | None]:
        return PinStatus.KNOWN, self.definitions.get(name) if kind == "tool" else None


@dataclass
class OfflineEnvironment:
    home: str | None
    cwd: str
    grants: Sequence[str]
    resolve: Callable[[str], str | None]
    known_labels: frozenset[str] = frozenset()
    time: float = 0
    confined: bool = False
    pins: OfflinePins = field(default_factory=OfflinePins)
    budgets: None = None
    large: int = LARGE

    def now(self) -> float:
        return self.time

    def labels(self, conversation: str | None = None) -> frozenset[str]:
        return self.known_labels

    def add_labels(self, labels: frozenset[str], conversation: str | None = None) -> None:
        self.known_labels |= labels


class SilentReporter:
    def record(self, event: str, **fields: Json) -> None: ...
    def listed(self, entries: Sequence[CatalogEntry]) -> None: ...
    def tell_user(self, text: str) -> None: ...
