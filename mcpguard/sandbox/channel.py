"""Messages between the guard and the supervisor: a length, then marshalled data. Both ends are ours."""

import marshal
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

WALL_FAILED, CANNOT_EXECUTE = 125, 127
"""The supervisor's exit statuses for a server that never ran."""


def pack(message: "Any") -> bytes:
    packed = marshal.dumps(message)
    return len(packed).to_bytes(4) + packed


def unpack(data: bytes) -> "tuple[list[Any], bytes]":
    """The whole messages in `data`, and what is left."""
    start, messages = 0, []
    while (end := start + 4 + int.from_bytes(data[start : start + 4])) <= len(data):
        messages.append(marshal.loads(data[start + 4 : end]))
        start = end
    return messages, data[start:]


def receive(pipe: int) -> "Any":
    """Waits for one message. None once the other end is gone."""
    size = _exactly(pipe, 4)
    packed = size and _exactly(pipe, int.from_bytes(size))
    return marshal.loads(packed) if packed else None


def _exactly(pipe: int, size: int) -> bytes:
    received = b""
    while len(received) < size:
        if not (chunk := os.read(pipe, size - len(received))):
            return b""
        received += chunk
    return received
