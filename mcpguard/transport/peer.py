"""The two ends of a relay, whatever carries their messages."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Protocol

from mcpguard.protocol.wire import Json, Object

if TYPE_CHECKING:
    from mcpguard.guard.ports import CatalogEntry
    from mcpguard.network.requests import Request
    from mcpguard.policy.decisions import Decision, RuleRef
    from mcpguard.policy.engine import Policy
    from mcpguard.sandbox.server import Server


class Inbox(Protocol):
    """The guard, as one peer sees it."""

    @property
    def limit(self) -> int:
        """The largest message, in bytes."""

    def message(self, line: bytes, value: Json = None) -> None:
        """One message or batch. An answer may come through `Peer.send` before this returns.

        A peer that has parsed it already gives the `value`, of which `line` must be our own encoding.
        """

    def oversized(self, head: bytes, tail: bytes) -> None:
        """The two ends of a message that was past `limit`."""

    def is_behind(self) -> bool:
        """Whether `ready` may have to wait."""

    async def ready(self) -> None:
        """Waits until the guard and the other peer have room for more messages."""


class Peer(ABC):
    @abstractmethod
    def send(self, line: bytes, message: Json) -> None:
        """Takes checked, canonical bytes without a newline, and their value. Never blocks."""

    @abstractmethod
    async def run(self, inbox: Inbox) -> None:
        """Delivers what this peer sends, until it has ended."""

    def is_behind(self) -> bool:
        """Whether `drained` may have to wait."""
        return False

    async def drained(self) -> None:  # noqa: B027 - a peer without a backlog need not override it
        """Returns when little is waiting to be sent."""

    async def flush(self) -> None:  # noqa: B027
        """Returns when nothing is waiting to be sent."""

    def listed(self, entries: "Sequence[CatalogEntry]") -> None:  # noqa: B027
        """Takes all that the server listed, withheld definitions included. Only our own client uses this."""

    def refused(self, id: Json, rules: "Sequence[RuleRef]") -> None:  # noqa: B027
        """The next answer to this request is a refusal by these rules. HTTP turns a missing scope into a challenge."""

    def start_failed(self, cause: str) -> None:  # noqa: B027
        """The server ended before its first answer. A host may go on to ask in another way, and should learn why."""


class Observer(Protocol):
    """Takes a server's stderr and its sandbox's events."""

    def stderr(self, line: str) -> None: ...

    def sandbox(self, event: Object) -> None: ...


class Referee(Protocol):
    """Decides on the HTTP requests that a server makes."""

    @property
    def policy(self) -> "Policy":
        """The one in force. Any thread may read it."""

    def ask(self, request: "Request", decision: "Decision", done: Callable[[str | None], None]) -> None:
        """Seeks the user's consent. `done` takes None for a yes, or else why the request is refused."""


class ServerPeer(Peer):
    """The server's end. The defaults are those of a remote server."""

    given: Mapping[str, str] = {}
    """Variables or headers that the server was handed. The redactor removes the secret ones."""
    on_given: Callable[[Mapping[str, str]], None] | None = None
    """Set by the relay. Call it with credentials obtained later, before they are first sent."""
    referee: Callable[[], Referee | None] = staticmethod(lambda: None)
    """Set by the relay."""
    walls: Mapping[str, Json] = {}
    summary = ""
    """The line that tells the user what this server may do."""
    confined = False
    process: "Server | None" = None
    """A local server, whose sandbox can be told and asked more."""
    home: str | None = None
    """What `~` means to the server, if known."""
    was_killed = False
    """Whether `stop` had to end it with a signal."""

    def resolve(self, path: str) -> str | None:
        """`path` with its symlinks resolved as the server would, or None if that cannot be told."""
        return os.path.normpath(path)

    async def observe(self, observer: Observer) -> None:
        """Reports the server's stderr and its sandbox's events, until both have ended."""

    def explain(self, stderr_tail: str, status: int) -> str | None:
        """The likely cause of a death at start."""
        return None

    def begin_call(self, key: int, wire: bytes) -> None:
        """A request of the host's is about to be sent. No other call of this session has the same `key`."""

    def end_call(self, key: int, wire: bytes | None) -> Sequence[str]:
        """Called once for each begun call, with the server's answer, or with None if no answer will be used.

        Returns sentences for the model, which are redacted and added to the answer.
        """
        return ()

    async def stop(self, *, hurry: bool = False) -> int:
        """Ends the server and returns its exit status. With `hurry`, it gets no time to finish by itself."""
        return 0

    def close(self) -> None:
        """Frees what is left after `stop`."""
