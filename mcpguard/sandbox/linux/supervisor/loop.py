"""The supervisor's event loop. An async library would triple its memory and slow every call of the server's."""

import contextlib
import os
import select
import signal
import threading
import time
from collections.abc import Callable

Action = Callable[[], None]
KILLED = 128 + signal.SIGKILL


class Loop:
    def __init__(self) -> None:
        self.status: int | None = None
        self._poller = select.poll()
        self._watchers: dict[int, Callable[[int], None]] = {}
        self._signals: dict[int, Action] = {}
        self._timers: dict[Action, float] = {}
        self._due: float | None = None
        """When the earliest timer is due."""
        self._inbox: list[Action] = []
        self._woken, self._waker = os.pipe()
        os.set_blocking(self._waker, False)
        self.watch(self._woken, self._wake)

    def watch(self, descriptor: int, action: Callable[[int], None]) -> None:
        """Calls `action` with poll's flags whenever the descriptor is readable."""
        self._watchers[descriptor] = action
        self._poller.register(descriptor, select.POLLIN)

    def forget(self, descriptor: int) -> None:
        self._poller.unregister(descriptor)

    def on_signal(self, number: int, action: Action) -> None:
        """Call this before `run`, and before any thread is started.

        The signal is blocked and waited for, never handled. A handler would interrupt us while we hand over a
        descriptor, and the server would then repeat an open that has already created its file.
        """
        self._signals[number] = action
        signal.signal(number, lambda *_: None)  # some systems discard a signal that is ignored, even while blocked
        signal.pthread_sigmask(signal.SIG_BLOCK, [number])

    def within(self, seconds: float, action: Action) -> None:
        """Run `action` once, however often it is asked for meanwhile."""
        due = self._timers.setdefault(action, time.monotonic() + seconds)
        self._due = due if self._due is None else min(due, self._due)

    def post(self, action: Action) -> None:
        """Has the loop run `action`. This is the only method that other threads may call."""
        self._inbox.append(action)
        with contextlib.suppress(BlockingIOError):
            os.write(self._waker, b"\0")

    def stop(self, status: int) -> None:
        if self.status is None:
            self.status = status

    def run(self) -> int:
        """Every supervised open passes through here, so a turn with no timer due does as little as it can."""
        threading.Thread(target=self._wait_for_signals, daemon=True).start()
        poll, watchers, now = self._poller.poll, self._watchers, time.monotonic
        while self.status is None:
            for descriptor, flags in poll(None if self._due is None else max(0, self._due - now()) * 1000):
                watchers[descriptor](flags)
            if self._due is not None and self._due <= now():
                self._run_timers()
        return self.status

    def _run_timers(self) -> None:
        for action in [action for action, due in self._timers.items() if due <= time.monotonic()]:
            del self._timers[action]
            action()
        self._due = min(self._timers.values(), default=None)

    def _wait_for_signals(self) -> None:
        while True:
            self.post(self._signals[signal.sigwait(self._signals)])

    def _wake(self, _: int) -> None:
        os.read(self._woken, 4096)
        for _ in range(len(self._inbox)):
            self._inbox.pop(0)()
