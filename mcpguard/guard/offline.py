"""A session with no server, no user and no stored state, for dry runs and replays."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache

from mcpguard.detect.scanner import Scanner
from mcpguard.guard.passage import Direction
from mcpguard.guard.world import Listed, Page, Question, Shown, Standing
from mcpguard.protocol.wire import Json, Object


@cache
def scanner() -> Scanner:
    """With a key of its own, so that the markers in a log are plain text to it."""
    return Scanner(os.urandom(32))


@dataclass
class GivenPins:
    definitions: dict[str, Object] = field(default_factory=dict)

    def review(self, page: Page, shown: Sequence[Shown], *, enforce: bool) -> list[Standing]:
        return [Standing.POISONED if item.suspicion else Standing.KNOWN for item in shown]

    def expect_none(self, kind: str, audience: str) -> None: ...

    def look_up(self, kind: str, name: str) -> tuple[Standing, Object | None]:
        return Standing.KNOWN, self.definitions.get(name) if kind == "tool" else None


@dataclass
class GivenConsents:
    agreed: str | None = None

    def use(self, question: Question) -> str | None:
        return self.agreed

    def request(self, question: Question) -> str:
        return "ID"

    def remember(self, id: str, question: Question, scope: str) -> None:
        """Nobody is there to answer a prompt."""


@dataclass
class OfflineWorld:
    home: str | None
    cwd: str
    grants: Sequence[str]
    resolve: Callable[[str], str | None]
    known_labels: frozenset[str] = frozenset()
    time: float = 0
    confined: bool = False
    pins: GivenPins = field(default_factory=GivenPins)
    consents: GivenConsents = field(default_factory=GivenConsents)

    def now(self) -> float:
        return self.time

    def labels(self) -> frozenset[str]:
        return self.known_labels

    def add_labels(self, labels: frozenset[str]) -> None:
        self.known_labels |= labels


@dataclass
class Verdicts:
    """An outlet that keeps the records of peers' messages, and nothing else."""

    records: list[Object] = field(default_factory=list)

    def record_message(self, fields: Object, wire: bytes, *, whole: bool) -> None:
        if fields.get("origin") != "guard":
            self.records.append(fields)

    def end_call(self, key: int, wire: bytes | None) -> Sequence[str]:
        return ()

    def send(self, direction: Direction, wire: bytes, message: Json) -> None: ...
    def record(self, event: str, **fields: Json) -> None: ...
    def stray(self, line: bytes) -> None: ...
    def begin_call(self, key: int, wire: bytes) -> None: ...
    def listed(self, entries: Sequence[Listed]) -> None: ...
    def tell_user(self, text: str) -> None: ...
