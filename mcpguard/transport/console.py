"""A session's stderr. A host that never reads it must not stop the session."""

import atexit
import contextlib
import os
import queue
import threading
from functools import cache

_MAX_WAITING_LINES = 10_000
_TIME_TO_FLUSH = 0.5


def show(line: str) -> None:
    """`line` is redacted and printable already."""
    with contextlib.suppress(queue.Full):
        _lines().put_nowait(f"{line}\n".encode(errors="replace"))


def flush() -> None:
    written = threading.Event()
    with contextlib.suppress(queue.Full):
        _lines().put_nowait(written)
        written.wait(_TIME_TO_FLUSH)


@cache
def _lines() -> "queue.Queue[bytes | threading.Event]":
    # A thread, because the descriptor is shared with the host, whose own writes would fail if we made it non-blocking.
    lines: queue.Queue[bytes | threading.Event] = queue.Queue(_MAX_WAITING_LINES)
    threading.Thread(target=_write_all, args=[lines], daemon=True).start()
    atexit.register(flush)
    return lines


def _write_all(lines: "queue.Queue[bytes | threading.Event]") -> None:
    while True:
        line = lines.get()
        if isinstance(line, threading.Event):
            line.set()
            continue
        with contextlib.suppress(OSError):
            while line:
                line = line[os.write(2, line) :]
