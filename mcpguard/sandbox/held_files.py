"""Notices changes to files that a server keeps open, such as its database. The journal tells only of their opening."""

import os
from collections.abc import Callable, Collection, Mapping

_MAX_HELD = 64  # each costs a stat(2) whenever a call begins or ends


class HeldFiles:
    """`open_for_writing` maps a path to a name that leads to the file only while the server holds it."""

    def __init__(self, open_for_writing: Callable[[], Mapping[bytes, bytes]]) -> None:
        self._open_for_writing = open_for_writing
        self._stamps: dict[bytes, tuple[int, ...]] = {}
        self._handles: Mapping[bytes, bytes] = {}

    def __len__(self) -> int:
        return len(self._stamps)

    def changed(self, opened: Collection[bytes]) -> list[bytes]:
        """Those that changed since the last time. `opened` have been opened for writing since then."""
        changed, has_closed = [], False
        for path, before in self._stamps.items():
            now = _stamp(self._handles[path])
            if now[:1] != before[:1]:
                now, has_closed = _stamp(path), True
            if now[:1] == before[:1] and now != before:
                changed.append(path)
                self._stamps[path] = now
        if opened or has_closed:
            self._handles = handles = self._open_for_writing()
            held = [path for path in dict.fromkeys([*self._stamps, *opened]) if path in handles][:_MAX_HELD]
            self._stamps = {path: _stamp(handles[path]) for path in held}
        return [path for path in changed if path not in opened]


def _stamp(path: bytes) -> tuple[int, ...]:
    try:
        status = os.stat(path)
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns
