"""Reads and writes lines on pipes, without ever waiting for a slow peer."""

import contextlib
import fcntl
import os
from collections import deque
from collections.abc import Callable

import anyio

from mcpguard.protocol.framing import LineSplitter, frame
from mcpguard.transport.peer import Inbox
from mcpguard.transport.readers import read_while

_PIPE_SIZE = 2**20
_HIGH_WATER = 2**20
# Reading pauses at the high-water mark, so only our own answers to a peer that never reads pile up this far.
_MAX_BACKLOG = 32 * 2**20


def enlarge(fd: int) -> None:
    """A large message crosses a large pipe in fewer wake-ups. A descriptor that cannot grow stays as it is."""
    with contextlib.suppress(OSError, AttributeError):
        fcntl.fcntl(fd, fcntl.F_SETPIPE_SZ, _PIPE_SIZE)


async def read_messages(fd: int, inbox: Inbox, before: Callable[[], None] = lambda: None) -> None:
    splitter = LineSplitter(inbox.limit)

    def take(chunk: bytes) -> bool:
        before()
        splitter.limit = inbox.limit
        for line in splitter.feed(chunk) if chunk else splitter.finish():
            if isinstance(line, bytes):
                inbox.message(line)
            else:
                inbox.oversized(*line)
        return not inbox.is_behind()

    while await read_while(fd, take, _PIPE_SIZE):
        await inbox.ready()


class PipeWriter:
    """The one writer of a descriptor, so that lines never interleave. What does not fit waits in a backlog."""

    def __init__(self, fd: int) -> None:
        os.set_blocking(fd, False)
        enlarge(fd)
        self._fd = fd
        self._backlog: deque[memoryview] = deque()
        self._size = self._largest = 0
        self._changed = anyio.Event()
        self.is_broken = self._is_closed = False

    def write(self, wire: bytes) -> None:
        if self.is_broken:
            return
        line = frame(wire)
        written = 0 if self._backlog else self._write(line)
        if written < len(line):
            self._largest = max(len(line), self._largest if self._backlog else 0)
            if self._size - self._largest > _MAX_BACKLOG:
                self._give_up()
                return
            self._backlog.append(memoryview(line)[written:])
            self._size += len(line) - written
            self._announce()

    async def run(self) -> None:
        """Works off the backlog, and returns when the peer has stopped reading for good."""
        while not self.is_broken:
            if not self._backlog:
                await self._changed.wait()
                continue
            with contextlib.suppress(anyio.ClosedResourceError):
                await anyio.wait_writable(self._fd)
            self._write_backlog()

    def _write_backlog(self) -> None:
        while self._backlog and (written := self._write(self._backlog[0])) and not self.is_broken:
            self._size -= written
            if rest := self._backlog.popleft()[written:]:
                self._backlog.appendleft(rest)
        self._announce()

    def is_behind(self) -> bool:
        return self._size > _HIGH_WATER

    async def drained(self, down_to: int = _HIGH_WATER) -> None:
        while self._size > down_to:
            await self._changed.wait()

    def close(self) -> None:
        """A host that closes stdin and then sends SIGTERM has the server stopped twice."""
        if not self._is_closed:
            self._is_closed = True
            self._give_up()
            os.close(self._fd)

    def _write(self, data: bytes | memoryview) -> int:
        try:
            return os.write(self._fd, data)
        except BlockingIOError:
            return 0
        except OSError:
            self._give_up()
            return len(data)

    def _give_up(self) -> None:
        self.is_broken = True
        self._backlog.clear()
        self._size = 0
        anyio.notify_closing(self._fd)  # or `run` would wait for a peer that never reads
        self._announce()

    def _announce(self) -> None:
        self._changed.set()
        self._changed = anyio.Event()
