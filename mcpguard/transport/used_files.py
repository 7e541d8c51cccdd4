"""Turns the supervisor's journal into `files` events: what a server read and changed in its grants, call by call.

A period lasts from one call's beginning or end to the next, so the same calls are in flight throughout it. Within a
period, repeats are counted, and paths past a stated number are counted by folder.
"""

import os
import select
from collections import Counter
from collections.abc import Callable, Iterable, Mapping

import anyio

from mcpguard.sandbox import uses
from mcpguard.sandbox.held_files import HeldFiles
from mcpguard.sandbox.server import Event

MAX_READ, MAX_CHANGED, MAX_FOLDERS = 100, 1000, 20
"""How many paths a period names, and how many folders stand for the rest of each kind of use."""

_MAX_FOLDERS_COUNTED = 4096
_READING = (uses.READ + uses.LIST).encode()
_PAUSE, _PAUSES_PER_EVENT = 0.05, 20


class Period:
    """Entries are the journal's: a letter and a path."""

    def __init__(self) -> None:
        self._room = {True: MAX_READ, False: MAX_CHANGED}
        self._named: dict[bytes, int] = {}
        """With the uses that no event has counted yet."""
        self._folders: Counter[bytes] = Counter()
        self._reported_folders: set[bytes] = set()
        self._has_new_name = False

    def add(self, entries: Iterable[bytes]) -> None:
        named, folders, room = self._named, self._folders, self._room
        for entry in entries:
            if entry in named:
                named[entry] += 1
            elif room[is_reading := entry[0] in _READING]:
                room[is_reading] -= 1
                named[entry], self._has_new_name = 1, True
            else:
                folders[entry.rpartition(b"/")[0]] += 1
        if len(folders) > _MAX_FOLDERS_COUNTED:
            self._folders = _fewer(folders, _MAX_FOLDERS_COUNTED // 16)

    def written(self) -> set[bytes]:
        return {entry[1:] for entry in self._named if entry[0] == ord(uses.WRITE)}

    def has_news(self) -> bool:
        """Whether something was used that no event covers yet. More of the same can wait for the period's end."""
        return self._has_new_name or not all(map(self._is_reported, self._folders))

    def event(self) -> Event | None:
        """What was used since the last event."""
        event: Event = {}
        if files := [_described(entry, count) for entry, count in self._named.items() if count]:
            event["files"] = files
            self._named, self._has_new_name = dict.fromkeys(self._named, 0), False
        if self._folders:
            folders, self._folders = _fewer(self._folders, MAX_FOLDERS), Counter()
            event["folders"] = [_described(entry, count) for entry, count in sorted(folders.items())]
            if len(self._reported_folders) < _MAX_FOLDERS_COUNTED:
                self._reported_folders.update(folders)
        return {"kind": "files", **event} if event else None

    def _is_reported(self, folder: bytes) -> bool:
        while folder and folder not in self._reported_folders:
            folder = folder.rpartition(b"/")[0]
        return bool(folder)


def _described(entry: bytes, count: int) -> Event:
    path = entry[1:].decode(errors="backslashreplace") or "/"
    return {"path": path, "access": uses.ACCESS[chr(entry[0])], "count": count}


def _fewer(folders: Counter[bytes], limit: int) -> Counter[bytes]:
    """At most `limit` for each letter. Deep folders give way to those above them, so every path stays covered."""
    result: Counter[bytes] = Counter()
    for letter in {folder[0] for folder in folders}:
        own = {folder: count for folder, count in folders.items() if folder[0] == letter}
        low, high = 0, max(folder.count(b"/") for folder in own)
        while low < high:  # the greatest depth that is few enough
            depth = (low + high + 1) // 2
            low, high = (depth, high) if len({_cut(folder, depth) for folder in own}) <= limit else (low, depth - 1)
        for folder, count in own.items():
            result[_cut(folder, low)] += count
    return result


def _cut(folder: bytes, depth: int) -> bytes:
    return b"/".join(folder.split(b"/", depth + 1)[: depth + 1])


class UsedFiles:
    """Reads the journal. `record` must put an event down to the calls that are in flight when it is called."""

    def __init__(
        self,
        journal: int,
        record: Callable[[Event], None],
        *,
        has_grants: bool,
        open_for_writing: Callable[[], Mapping[bytes, bytes]] = dict,
    ) -> None:
        self._held = HeldFiles(open_for_writing)
        self._journal, self._record = journal, record
        self._may_have_entries = has_grants
        self._waiting = select.poll()
        self._waiting.register(journal, select.POLLIN)
        self._is_open = True
        self._unfinished = b""
        self._period: Period | None = None

    def end_period(self) -> None:
        """Call this just before the set of calls in flight changes."""
        if self._may_have_entries:
            self.read()
            if not (self._period or self._held):
                return
            period, self._period = self._period, None
            if modified := self._held.changed(period.written() if period else ()):
                period = period or Period()
                period.add(uses.MODIFY.encode() + path for path in modified)
            if period:
                self._report(period)

    def read(self) -> None:
        if self._is_open and self._waiting.poll(0):
            chunk = os.read(self._journal, 1 << 20)  # all that the pipe can hold
            self._is_open, self._may_have_entries = bool(chunk), True
            *entries, self._unfinished = (self._unfinished + chunk).split(b"\0")
            if entries:
                self._period = self._period or Period()
                self._period.add(entries)

    async def follow(self) -> None:
        """Keeps the pipe from filling up, and puts a long period on the record while it lasts."""
        while self._is_open:
            await anyio.wait_readable(self._journal)
            for _ in range(_PAUSES_PER_EVENT):
                self.read()
                if not self._is_open:
                    break
                await anyio.sleep(_PAUSE)  # waking for each entry would cost more than the open that it tells of
            if self._period and self._period.has_news():
                self._report(self._period)

    def _report(self, period: Period) -> None:
        if event := period.event():
            self._record(event)
