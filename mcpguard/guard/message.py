"""A message inside the guard, and the call that it belongs to."""

from collections.abc import Callable, Mapping
from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct

from mcpguard.protocol.batches import Batch, Encoded
from mcpguard.protocol.messages import ERROR, RESULT, Kind, RequestId, member
from mcpguard.protocol.wire import Object, encode

RESERVED_PREFIX = "mcpguard-"
"""Starts every id, key and request state that the guard makes up. A server may not use it."""

LARGE = 2_500_000
"""A message of more bytes is scanned in the background, which is slower for it but holds up no other call.

A result of 1 MB stays below this, even when it comes both as text and as structured content.
"""

LARGE_AMONG_PEOPLE = 250_000
"""The same where other people's sessions share the event loop.

Most results stay below this: on threads, a gateway passes a third fewer results of 50 KB a second.
"""


class Direction(StrEnum):
    TO_SERVER = "to_server"
    TO_HOST = "to_host"

    @property
    def back(self) -> "Direction":
        return TO_HOST if self is TO_SERVER else TO_SERVER


TO_SERVER, TO_HOST = Direction

SENDER = {TO_SERVER: "The host's", TO_HOST: "The server's"}


class Call(Struct):
    """A request, from its arrival until it is answered or cancelled."""

    direction: Direction
    id: RequestId
    method: str
    params: Object
    started: float
    capabilities: Object
    """The host's capabilities, as this request or the handshake stated them."""
    modern: bool
    """Whether it uses the stateless protocol revision."""
    target: str | None = None
    """The tool, prompt or resource that it names."""
    batch: Batch | None = None
    logged_method: str | None = None
    logged_target: str | None = None
    """The method and the target after redaction."""
    awaits_peer: bool = False
    """Whether it has been forwarded and not answered. A response counts only then."""
    key: int | None = None
    """Identifies the call to the sandbox while the server works on it."""
    is_closed: bool = False
    divert: Callable[[Encoded | None], None] | None = None
    """Takes its one answer in place of the caller, or None if it is cancelled."""
    notices: tuple[str, ...] = ()
    """What to tell the model when the answer comes."""


class Restoration(NamedTuple):
    """How a request differs from what the host sent, after real values were put in place of markers."""

    sent: Object
    values: Mapping[str, str]
    """The real value of each marker."""


class Message(Struct, frozen=True):
    """Nothing changes a message or its value. Checks return edits, which make a new value."""

    direction: Direction
    kind: Kind
    method: str | None
    """For a response, the method of its request."""
    call: Call | None
    value: Object
    wire: bytes
    """The canonical encoding of `value`."""
    restoration: Restoration | None = None
    is_later_round: bool = False
    """Whether it repeats a forwarded call, with the input that the server asked for."""

    @classmethod
    def of(cls, direction: Direction, kind: Kind, call: Call | None, value: Object) -> "Message":
        return cls(direction, kind, call.method if call else value.get("method"), call, value, encode(value))

    @property
    def body(self) -> str:
        """The key that holds the content: "params", "result" or "error"."""
        return "result" if self.kind is RESULT else "error" if self.kind is ERROR else "params"

    def get(self, *path: str) -> Object:
        """The object at `path`, or an empty one."""
        return member(self.value, *path)

    def as_sent(self) -> "Message":
        """The message with its markers, which is the only form that may be shown or stored."""
        if self.restoration is None:
            return self
        return Message.of(self.direction, self.kind, self.call, self.restoration.sent)
