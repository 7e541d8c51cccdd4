"""mcpguard's own words on stderr."""

import atexit
import contextlib
import os
import queue
import sys
import threading
from functools import cache
from typing import TYPE_CHECKING

from mcpguard.terminal import printable

if TYPE_CHECKING:
    from mcpguard.detect.scanner import Scanner

_MAX_WAITING_BYTES = 4 * 2**20
_TIME_TO_FLUSH = 0.5


def tell_user(text: str) -> None:
    """Redact and print `text`. This waits for stderr, so a session uses `show` instead."""
    flush()
    print(as_notice(redactor().scrub(text)), file=sys.stderr, flush=True)


def as_notice(text: str) -> str:
    return "mcpguard: " + printable(text, keep="\n").replace("\n", "\n  ")


@cache
def redactor() -> "Scanner":
    """The redactor for text outside a session. It knows the secrets in our environment."""
    from mcpguard.detect.scanner import Scanner

    # A throwaway key: the error to report may be that the state folder cannot be used.
    return Scanner(os.urandom(32), os.environ)


def show(line: str) -> None:
    """Queue a line that is already redacted and printable. Lines are dropped while the host leaves 4 MiB unread."""
    _writer.put(f"{line}\n".encode(errors="replace"))


def flush() -> None:
    """Wait briefly for the lines that `show` has queued."""
    _writer.flush()


class _StderrWriter:
    """Writes from a thread. The host shares the descriptor, and its writes would fail if we made it non-blocking."""

    def __init__(self) -> None:
        self._waiting: queue.SimpleQueue[bytes | threading.Event] = queue.SimpleQueue()
        self._taken = self._written = 0  # bytes
        self._lock = threading.Lock()

    def put(self, line: bytes) -> None:
        with self._lock:
            if self._taken == 0:
                threading.Thread(target=self._write_all, daemon=True).start()
                atexit.register(self.flush)
            if self._taken - self._written < _MAX_WAITING_BYTES:
                self._taken += len(line)
                self._waiting.put(line)

    def flush(self) -> None:
        if self._taken:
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


_writer = _StderrWriter()
