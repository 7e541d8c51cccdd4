"""Reads all the pipes of an event loop through one selector.

anyio registers a descriptor anew for each wait, which a busy gateway would pay for with every answer. Here a pipe
stays registered, and one of the reading tasks waits for all of them.
"""

import os
import selectors
from collections.abc import Callable

import anyio
import anyio.lowlevel


class _Reader:
    def __init__(self, fd: int, take: Callable[[bytes], bool], size: int) -> None:
        self._fd, self._take, self._size = fd, take, size
        self.scope = anyio.CancelScope()
        """Cancelled once it is to read no more."""
        self.is_done = self.has_ended = False
        self.error: Exception | None = None

    def read(self) -> None:
        """Another reader's task may run this, so an error is kept for our own."""
        if self.is_done:
            return
        try:
            try:
                chunk = os.read(self._fd, self._size)
            except BlockingIOError:
                return
            except ConnectionResetError:
                chunk = b""
            if self._take(chunk) and chunk:
                return
            self.has_ended = not chunk
        except Exception as error:
            self.error = error
        self.is_done = True
        self.scope.cancel()


class _Readers:
    def __init__(self) -> None:
        self._selector = selectors.DefaultSelector()
        self._waiting_for_all = anyio.Lock()

    async def serve(self, fd: int, reader: _Reader) -> None:
        """Runs until it is cancelled."""
        try:
            self._selector.register(fd, selectors.EVENT_READ, reader)
        except PermissionError:  # epoll refuses regular files, which are always ready
            while True:
                await anyio.lowlevel.checkpoint()
                reader.read()
        try:
            async with self._waiting_for_all:
                while True:
                    await anyio.wait_readable(self._selector.fileno())
                    for key, _ in self._selector.select(0):
                        key.data.read()
        finally:
            self._selector.unregister(fd)


_of_this_loop: anyio.lowlevel.RunVar[_Readers] = anyio.lowlevel.RunVar("readers")


async def read_while(fd: int, take: Callable[[bytes], bool], size: int) -> bool:
    """Pass chunks to `take` until it returns False. At the end of the stream, pass an empty chunk and return False."""
    if (readers := _of_this_loop.get(None)) is None:
        _of_this_loop.set(readers := _Readers())
    reader = _Reader(fd, take, size)
    with reader.scope:
        await readers.serve(fd, reader)
    if reader.error:
        raise reader.error
    return not reader.has_ended
