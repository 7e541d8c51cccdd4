"""JSON-RPC batches, which revision 2025-03-26 allows."""

from collections.abc import Callable

from mcpguard.protocol.wire import Json, Object

MAX_MEMBERS = 10_000
_MAX_GATHERED = 16 * 2**20  # bytes; the peer decides how large its answers are

Encoded = tuple[bytes, Object]


def join(members: list[Encoded]) -> tuple[bytes, list[Object]]:
    return b"[%b]" % b",".join(wire for wire, _ in members), [message for _, message in members]


class Batch:
    """Gathers the answers to one batch, ours and the peer's, and sends them as one, or in parts if they are large."""

    def __init__(self, send: Callable[[bytes, Json], None]) -> None:
        self._send = send
        self._answers: list[Encoded] = []
        self._open = self._size = 0

    def expect(self) -> None:
        self._open += 1

    def settle(self, answer: Encoded | None) -> None:
        """None for a request that was cancelled."""
        if answer:
            self._answers.append(answer)
            self._size += len(answer[0])
        self._open -= 1
        if self._answers and (not self._open or self._size > _MAX_GATHERED):
            answers, self._answers, self._size = self._answers, [], 0
            self._send(*join(answers))
