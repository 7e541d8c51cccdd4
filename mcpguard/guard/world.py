"""All that a session learns of the world, and all that it does to it."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Protocol

from mcpguard.detect.findings import Finding
from mcpguard.guard.passage import Direction
from mcpguard.protocol.wire import Json, Object


class Standing(StrEnum):
    """How a definition compares with the pins."""

    KNOWN = "known"
    PINNED = "pinned"
    CHANGED = "changed"
    ADDED = "added"
    POISONED = "poisoned"

    @property
    def is_withheld(self) -> bool:
        return self not in (Standing.KNOWN, Standing.PINNED)


@dataclass(frozen=True)
class Shown:
    """One definition in a listing."""

    name: str
    definition: Json
    findings: Sequence[Finding] = ()
    suspicion: str | None = None
    """What the detectors hold against it."""


@dataclass(frozen=True)
class Listed:
    """A definition as the server gave it, and what became of it."""

    kind: str
    shown: Shown
    standing: Standing
    is_callable: bool


@dataclass(frozen=True)
class Page:
    kind: str
    audience: str
    """The client's features, on which a listing may depend."""
    number: int | None
    """None after a cursor from another session."""
    is_last: bool


class Pins(Protocol):
    def review(self, page: Page, shown: Sequence[Shown], *, enforce: bool) -> list[Standing]:
        """Pins what is seen for the first time. Without `enforce`, only suspicion withholds."""

    def expect_none(self, kind: str, audience: str) -> None:
        """The server announced no such feature, so what a later session lists is an addition and not a first use."""

    def look_up(self, kind: str, name: str) -> tuple[Standing, Object | None]:
        """For a call to something that this session has not listed: its standing and its pinned definition."""


@dataclass(frozen=True)
class Question:
    """What the user is asked, in three wordings."""

    exact: str
    on_terminal: str
    """Without the secrets that could not be anything else."""
    at_rest: str
    """Redacted as the log is."""


class Consents(Protocol):
    def use(self, question: Question) -> str | None:
        """The id of a consent to exactly this. One given for once is used up."""

    def request(self, question: Question) -> str:
        """Leaves it for `mcpguard approve`, and returns the id to give it."""

    def remember(self, id: str, question: Question, scope: str) -> None:
        """Keeps a consent given for the session or a period."""


class World(Protocol):
    @property
    def home(self) -> str | None: ...
    @property
    def cwd(self) -> str: ...
    @property
    def grants(self) -> Sequence[str]: ...
    @property
    def confined(self) -> bool: ...
    @property
    def pins(self) -> Pins: ...
    @property
    def consents(self) -> Consents: ...

    def now(self) -> float: ...
    def resolve(self, path: str) -> str | None: ...
    def labels(self) -> frozenset[str]: ...
    def add_labels(self, labels: frozenset[str]) -> None: ...


class Outlet(Protocol):
    def send(self, direction: Direction, wire: bytes, message: Json) -> None: ...

    def record_message(self, fields: Object, wire: bytes, *, whole: bool) -> None:
        """Raises if the record could not be kept, as does `record`."""

    def record(self, event: str, **fields: Json) -> None: ...

    def stray(self, line: bytes) -> None:
        """Server output that is no message, such as a banner."""

    def begin_call(self, key: int, wire: bytes) -> None: ...

    def end_call(self, key: int, wire: bytes | None) -> Sequence[str]:
        """Returns redacted notices for the model."""

    def listed(self, entries: Sequence[Listed]) -> None: ...

    def tell_user(self, text: str) -> None: ...
