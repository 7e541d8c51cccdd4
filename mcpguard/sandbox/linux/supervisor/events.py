"""Sends evidence to the guard, with repeats folded, and never waits for it."""

import contextlib
import os
import select
import threading

from mcpguard.sandbox import channel
from mcpguard.sandbox.linux.supervisor.loop import Loop

TYPE_CHECKING = False
if TYPE_CHECKING:
    from mcpguard.sandbox.linux.supervisor.orders import Event

_FOLD_SECONDS = 1.0
# Different events at a time. Past that a flood is counted by kind alone. Learning needs every path.
_MAX_DISTINCT, _MAX_REFUSED_SYSCALLS = 20_000, 128
_MAX_BACKLOG = 1 << 20


class Events:
    """The first of a kind goes out at once. Its repeats are counted, and go out together a second later."""

    def __init__(self, loop: Loop, pipe: int) -> None:
        self._loop, self._pipe = loop, pipe
        self._repeats: dict[tuple[tuple[str, object], ...], int] = {}
        self._noticed: set[str] = set()
        self._backlog = bytearray()
        self._lock = threading.Lock()
        self._is_flush_due = False
        os.set_blocking(pipe, False)

    def report(self, event: "Event") -> None:
        """From any thread. It is sent before this returns, so it reaches the guard before the server's answer does."""
        with self._lock:
            self._add(event)
            if not self._is_flush_due:
                self._is_flush_due = True
                self._loop.post(lambda: self._loop.within(_FOLD_SECONDS, self._flush))

    def _add(self, event: "Event") -> None:
        key = tuple(item for item in event.items() if item[0] not in ("count", "notice"))
        room = _MAX_REFUSED_SYSCALLS if event["kind"] == "refused_syscall" else _MAX_DISTINCT
        if key not in self._repeats and len(self._repeats) >= room:
            key = (("kind", event["kind"]),)
        if key in self._repeats or len(self._backlog) > _MAX_BACKLOG:
            self._repeats[key] = self._repeats.get(key, 0) + event.get("count", 1)
        else:
            self._repeats[key] = 0
            self._send({"count": 1, **dict(key), **self._news(event)})

    def unfold(self) -> None:
        """A new call begins, so a refusal that it repeats must go out at once, to be put down to it."""
        with self._lock:
            if len(self._backlog) <= _MAX_BACKLOG:
                self._send_repeats()
                self._repeats.clear()

    def _news(self, event: "Event") -> "Event":
        """The user hears each notice once."""
        news = {"count": event.get("count", 1)}
        if (notice := event.get("notice")) and notice not in self._noticed and len(self._noticed) < _MAX_DISTINCT:
            self._noticed.add(notice)
            news["notice"] = notice
        return news

    def _flush(self) -> None:
        with self._lock:
            if len(self._backlog) <= _MAX_BACKLOG:
                self._send_repeats()
            self._write()
            self._is_flush_due = bool(self._repeats or self._backlog)
            if self._is_flush_due:
                self._loop.within(_FOLD_SECONDS, self._flush)

    def _send_repeats(self) -> None:
        repeated = {key: count for key, count in self._repeats.items() if count}
        self._repeats = dict.fromkeys(repeated, 0)
        for key, count in repeated.items():
            self._send({**dict(key), "count": count, "within": 2 * _FOLD_SECONDS})

    def _send(self, event: "Event") -> None:
        self._backlog += channel.pack(event)
        self._write()

    def _write(self) -> None:
        try:
            with contextlib.suppress(BlockingIOError):
                del self._backlog[: os.write(self._pipe, self._backlog)]
        except BrokenPipeError:
            self._backlog.clear()

    def close(self) -> None:
        with self._lock:
            self._send_repeats()
            while self._backlog and select.select([], [self._pipe], [], _FOLD_SECONDS)[1]:
                self._write()
