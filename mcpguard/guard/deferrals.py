"""Messages that wait for a deferred check, and the messages that must not overtake them.

A response is matched by its id, so anything may overtake it. A request or a notification keeps its place: a write must
reach the server before the read that follows it. Only pings and cancellations pass it.
"""

from collections import deque
from collections.abc import Callable

from mcpguard.guard.message import TO_HOST, TO_SERVER, Direction, Message
from mcpguard.guard.ports import Output
from mcpguard.guard.verdicts import Verdict
from mcpguard.protocol.messages import NOTIFICATION, REQUEST
from mcpguard.protocol.methods import CANCELLED

_MAX_BYTES = 32 * 2**20  # each way; past this the driver stops reading from the sender
_COST_OF_A_MESSAGE = 1000
_URGENT = ("ping", CANCELLED)


class Deferrals:
    def __init__(self, output: Output) -> None:
        self._output = output
        self._blockers = {TO_SERVER: 0, TO_HOST: 0}
        self._queues: dict[Direction, deque[tuple[Message, Callable[[], None]]]] = {
            TO_SERVER: deque(),
            TO_HOST: deque(),
        }
        self._bytes = {TO_SERVER: 0, TO_HOST: 0}

    def start(self, message: Message, work: Callable[[], Verdict], resume: Callable[[Verdict], None]) -> None:
        """Have `work` done in the background, and then pass its verdict to `resume`."""
        direction = message.direction
        blocks = message.kind is REQUEST or message.kind is NOTIFICATION
        self._blockers[direction] += blocks
        self._bytes[direction] += _cost(message)

        def done(verdict: Verdict) -> None:
            self._blockers[direction] -= blocks
            self._bytes[direction] -= _cost(message)
            resume(verdict)
            self._release(direction)

        self._output.run_in_background(work, done)

    def must_wait(self, message: Message) -> bool:
        direction = message.direction
        return bool(self._blockers[direction] or self._queues[direction]) and message.method not in _URGENT

    def enqueue(self, message: Message, proceed: Callable[[], None]) -> None:
        """Call `proceed` when the messages before this one have had their turn."""
        self._queues[message.direction].append((message, proceed))
        self._bytes[message.direction] += _cost(message)

    def is_full(self, direction: Direction) -> bool:
        return self._bytes[direction] > _MAX_BYTES

    def _release(self, direction: Direction) -> None:
        queue = self._queues[direction]
        while queue and not self._blockers[direction]:
            message, proceed = queue.popleft()
            self._bytes[direction] -= _cost(message)
            proceed()


def _cost(message: Message) -> int:
    return len(message.wire) + _COST_OF_A_MESSAGE
