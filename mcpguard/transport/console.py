"""A session's stderr. A host that never reads it must not stop the session, nor make it grow."""

import atexit
import contextlib
import os
import queue
import threading
from functools import cache

_MAX_WAITING_BYTES = 4 * 2**20
_TIME_TO_FLUSH = 0.5


def show(line: str) -> None:
    """`line` is redacted and printable already."""
    _console().show(f"{line}\n".encode(errors="replace"))


def flush() -> None:
    _console().flush()


class _Console:
    """A thread, because the descriptor is shared with the host, whose writes would fail if we made it non-blocking."""

    def __init__(self) -> None:
        self._waiting: queue.SimpleQueue[bytes | threading.Event] = queue.SimpleQueue()
        self._taken = self._written = 0  # bytes; each thread changes only its own count
        threading.Thread(target=self._write_all, daemon=True).start()
        atexit.register(self.flush)

    def show(self, line: bytes) -> None:
        if self._taken - self._written < _MAX_WAITING_BYTES:
            self._taken += len(line)
            self._waiting.put(line)

    def flush(self) -> None:
        written = threading.Event()
        self._waiting.put(written)
        written.wait(_TIME_TO_FLUSH)

    def _write_all(self) -> None:
        while True:
            line = self._waiting.get()
            if isinstance(line, threading.Event):
                line.set()
                continue
            self._written += len(line)
            with contextlib.suppress(OSError):
                while line:
                    line = line[os.write(2, line) :]


_console = cache(_Console)
