"""The interfaces through which a session reads its surroundings and acts on them."""

from collections.abc import Callable, Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple, Protocol, TypeVar

from mcpguard.detect.findings import Finding
from mcpguard.guard.message import Direction
from mcpguard.policy.decisions import RuleRef
from mcpguard.policy.match.rules import Budget
from mcpguard.protocol.wire import Json, Object

_Result = TypeVar("_Result")


class PinStatus(StrEnum):
    """How a definition compares with the pins."""

    KNOWN = "known"
    PINNED = "pinned"
    CHANGED = "changed"
    ADDED = "added"
    POISONED = "poisoned"

    @property
    def is_withheld(self) -> bool:
        return self not in (PinStatus.KNOWN, PinStatus.PINNED)


class Definition(NamedTuple):
    """A tool, prompt, resource or instructions text, as a server listed it."""

    name: str
    value: Json
    findings: Sequence[Finding] = ()
    suspicion: str | None = None
    """Describes the findings that withhold it until the user approves it."""
    flag: str | None = None
    """Describes the findings that put a warning on it until the user approves it."""


class PinReview(NamedTuple):
    status: PinStatus
    is_flagged: bool

    @classmethod
    def unpinned(cls, definition: Definition) -> "PinReview":
        """The review of a definition that has no pin and no approval."""
        if definition.suspicion:
            return cls(PinStatus.POISONED, False)
        return cls(PinStatus.KNOWN, definition.flag is not None)


class CatalogEntry(NamedTuple):
    """A definition, and what the guard did with it."""

    kind: str
    definition: Definition
    status: PinStatus
    is_flagged: bool
    is_callable: bool
    """False if the policy denies every use of it."""

    @property
    def reaches_host(self) -> bool:
        return self.is_callable and not self.status.is_withheld


class Page(NamedTuple):
    """One page of a listing."""

    kind: str
    audience: str
    """The host's capabilities, on which a listing may depend."""
    number: int | None
    """None after a cursor from another session."""
    is_last: bool


class Pins(Protocol):
    def review(self, page: Page, definitions: Sequence[Definition], *, enforce: bool) -> list[PinReview]:
        """Compare definitions with their pins, and pin them on first use. Without `enforce`, changes pass."""

    def expect_none(self, kind: str, audience: str) -> None:
        """Note that the server announced nothing of this kind, so what a later session lists is an addition."""

    def look_up(self, kind: str, name: str) -> tuple[PinStatus, Object | None]:
        """The status and pinned definition of something that this session has not listed."""


class ConsentText(NamedTuple):
    """What the user is asked to agree to, for each place where it is shown."""

    exact: str
    """For the host's prompt. Consent is bound to this text."""
    on_terminal: str
    """Without those secrets that could not be anything else."""
    at_rest: str
    """Redacted as the log is."""


class Consents(Protocol):
    def use(self, text: ConsentText) -> str | None:
        """The id of a stored consent to exactly this text. A consent given for once is used up."""

    def request(self, id: str, text: ConsentText) -> str:
        """Store a request for `mcpguard approve`. Returns `id`, or the one under which this text already waits."""

    def how_to_approve(self, id: str) -> str:
        """Words that follow "Ask the user to"."""

    def remember(self, id: str, text: ConsentText, scope: str) -> None:
        """Store a consent that was given for the session or for a period."""


class Budgets(Protocol):
    """The calls that have been charged to each `rate` and `max_calls`."""

    def used(self, budget: str, within: float | None) -> int: ...

    def charge(self, budgets: Sequence[str], limits: Mapping[str, Budget]) -> None:
        """Raises GuardError, and charges none, if another session has used one up since it was checked."""


class Environment(Protocol):
    """All that a check may know besides the message."""

    @property
    def home(self) -> str | None: ...
    @property
    def cwd(self) -> str: ...
    @property
    def grants(self) -> Sequence[str]: ...
    @property
    def confined(self) -> bool: ...
    @property
    def large(self) -> int:
        """The size in bytes past which a message is scanned in the background."""

    @property
    def pins(self) -> Pins: ...
    @property
    def budgets(self) -> Budgets | None:
        """None if each session has its own."""

    def now(self) -> float: ...
    def resolve(self, path: str) -> str | None: ...
    def labels(self, conversation: str | None) -> frozenset[str]: ...
    def add_labels(self, labels: frozenset[str], conversation: str | None) -> None: ...


class Reporter(Protocol):
    """Takes what the checks have to say besides their verdicts."""

    def record(self, event: str, **fields: Json) -> None:
        """Write an event to the log. Raises if it cannot be written."""

    def listed(self, entries: Sequence[CatalogEntry]) -> None: ...

    def tell_user(self, text: str) -> None: ...


class Output(Reporter, Protocol):
    """Carries out what a session decides."""

    def send(self, direction: Direction, wire: bytes, value: Json) -> None: ...

    def record_message(self, fields: Object, wire: bytes, *, whole: bool) -> None:
        """Write a redacted message to the log. Raises if it cannot be written."""

    def refused(self, id: Json, rules: Sequence[RuleRef]) -> None:
        """Tell the host's transport which rules refuse this request, just before its answer is sent."""

    def stray(self, line: bytes) -> None:
        """Take a line of the server's that is no message, such as a banner."""

    def begin_call(self, key: int, wire: bytes) -> None:
        """Tell the sandbox that a request is about to reach the server."""

    def end_call(self, key: int, wire: bytes | None) -> Sequence[str]:
        """Tell the sandbox that the call is over. Returns its notices for the model, redacted."""

    def run_in_background(self, work: Callable[[], _Result], done: Callable[[_Result], None]) -> None:
        """Run `work` on another thread. Later, pass its result to `done` on the session's thread."""
