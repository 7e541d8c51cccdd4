"""Turns what the server did on the network into events, with repeats folded."""

import threading
from collections.abc import Callable

Event = dict[str, str | int]
_Key = tuple[tuple[str, str | int], ...]

_WINDOW = 1.0  # seconds: short, so that a folded record still names the right calls in flight
_DISTINCT_PER_WINDOW = 64
_NOTICES = 32


class Evidence:
    """The first of a kind is reported at once, and its repeats as one event when the window ends."""

    def __init__(self, report: Callable[[Event], None]) -> None:
        self._report = report
        self._lock = threading.Lock()
        self._repeats: dict[_Key, int] = {}
        self._noticed: set[str] = set()
        self._timer: threading.Timer | None = None

    def record(self, kind: str, *, notice: str | None = None, **fields: str | int | None) -> None:
        key: _Key = (("kind", kind), *((name, value) for name, value in fields.items() if value is not None))
        with self._lock:
            if key in self._repeats:
                self._repeats[key] += 1
            elif len(self._repeats) >= _DISTINCT_PER_WINDOW:
                self._repeats[key[:1]] = self._repeats.get(key[:1], 0) + 1
            else:
                self._repeats[key] = 0
                self._report({**dict(key), "count": 1, **self._once(notice)})
            if self._timer is None:
                self._timer = threading.Timer(_WINDOW, self.flush)
                self._timer.daemon = True
                self._timer.start()

    def flush(self) -> None:
        with self._lock:
            if self._timer:
                self._timer.cancel()
            repeats, self._repeats, self._timer = self._repeats, {}, None
            for key, count in repeats.items():
                if count:
                    self._report({**dict(key), "count": count})

    def _once(self, notice: str | None) -> Event:
        if notice is None or notice in self._noticed or len(self._noticed) == _NOTICES:
            return {}
        self._noticed.add(notice)
        last = len(self._noticed) == _NOTICES
        return {"notice": f"{notice} Further network refusals go only to the log." if last else notice}
