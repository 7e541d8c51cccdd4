"""Reads and writes lines on pipes, without ever waiting for a slow peer."""

import contextlib
import fcntl
import os
import select
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

import anyio
import anyio.lowlevel

from mcpguard.protocol.framing import LineSplitter, frame
from mcpguard.transport.peer import Inbox

# Asking for a large buffer costs a small message more than reading it does.
_FIRST_READ = 64 * 1024
_PIPE_SIZE = 2**20
_HIGH_WATER = 2**20
# Reading pauses at the high-water mark, so only our own answers to a peer that never reads pile up this far.
_MAX_BACKLOG = 32 * 2**20
_REPLY_WAIT_MS = 1
_LONGEST_TURN = 0.005  # seconds for which a quick exchange may keep the other tasks waiting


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

    while await read_while(fd, take, lambda: _PIPE_SIZE if splitter.pending else _FIRST_READ):
        await inbox.ready()


async def read_while(fd: int, take: Callable[[bytes], bool], size: Callable[[], int] = lambda: _FIRST_READ) -> bool:
    """Pass chunks to `take` until it returns False. At the end of the stream, pass an empty chunk and return False."""
    reader = _Reader(take, size, anyio.CancelScope())
    wait: Callable[[], Awaitable[None]] = partial(anyio.wait_readable, fd)
    _poller.add(fd, reader)
    try:
        with reader.scope:
            while True:
                try:
                    await wait()
                except PermissionError:  # epoll refuses regular files, which are always ready
                    wait = anyio.lowlevel.checkpoint
                _poller.serve()
    finally:
        _poller.discard(fd)
    if reader.error:
        raise reader.error
    return reader.has_more


@dataclass
class _Reader:
    take: Callable[[bytes], bool]
    size: Callable[[], int]
    scope: anyio.CancelScope
    """Cancelled to make `read_while` return, with the outcome in the fields below."""
    has_more: bool = False
    error: Exception | None = None


class _Poller(threading.local):
    """Reads from whichever pipes are ready, on behalf of all the tasks that wait in `read_while`.

    A round through the event loop costs as much as all the checks on a small message. So after a line has gone from
    one pipe straight into another, this waits a millisecond for the reply before it returns to the loop.
    """

    def __init__(self) -> None:
        self._poll = select.poll()
        self._readers: dict[int, _Reader] = {}
        self.expects_reply = False

    def add(self, fd: int, reader: _Reader) -> None:
        self._poll.register(fd, select.POLLIN)
        self._readers[fd] = reader

    def discard(self, fd: int) -> None:
        if self._readers.pop(fd, None):
            self._poll.unregister(fd)

    def serve(self) -> None:
        end_of_turn = time.monotonic() + _LONGEST_TURN
        ready = self._poll.poll(0)
        while ready:
            self.expects_reply = False
            for fd, _ in ready:
                self._feed(fd, self._readers[fd])
            if not self.expects_reply or time.monotonic() > end_of_turn:
                return
            ready = self._poll.poll(_REPLY_WAIT_MS)

    def _feed(self, fd: int, reader: _Reader) -> None:
        try:
            chunk = _read(fd, reader.size())
            if chunk is None or (reader.take(chunk) and chunk):
                return
            reader.has_more = bool(chunk)
        except Exception as error:  # it belongs to the reader's task, which may be another session's
            reader.error = error
        self.discard(fd)
        reader.scope.cancel()


_poller = _Poller()


def _read(fd: int, size: int) -> bytes | None:
    try:
        return os.read(fd, size)
    except BlockingIOError:
        return None
    except ConnectionResetError:
        return b""


class PipeWriter:
    """The one writer of a descriptor, so that lines never interleave. What does not fit waits in a backlog."""

    def __init__(self, fd: int) -> None:
        os.set_blocking(fd, False)
        enlarge(fd)
        self._fd = fd
        self._backlog: deque[memoryview] = deque()
        self._size = self._largest = 0
        self._changed = anyio.Event()
        self.is_broken = False

    def write(self, wire: bytes) -> None:
        if self.is_broken:
            return
        line = frame(wire)
        written = 0 if self._backlog else self._write(line)
        _poller.expects_reply = written == len(line)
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
