"""Keeps `sandbox.protect` in force while the server runs.

A mask sits on a file, not on its name. An editor or `git config` outside replaces the file, and the new one is bare.
inotify does not say who made a change. But each write of the server's waits for us first, so a change that comes while
none is under way is the user's. So is the first change to a masked file, which the server cannot touch.
"""

import contextlib
import errno
import fcntl
import os
import signal
from collections.abc import Callable

from mcpguard.paths import is_under, lineage
from mcpguard.sandbox.linux.supervisor import tree
from mcpguard.sandbox.linux.supervisor.calls import failure
from mcpguard.sandbox.linux.supervisor.events import Events
from mcpguard.sandbox.linux.supervisor.inotify import MOVED_CREATED_OR_DELETED, OVERFLOW, WRITTEN, Inotify
from mcpguard.sandbox.linux.supervisor.loop import Loop
from mcpguard.sandbox.linux.supervisor.namespaces import Namespaces, lay_masks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from mcpguard.sandbox.linux.supervisor.orders import Mounts

_SECONDS_TO_REPLACE = 0.25  # editors and git remove a file before they write the new one
_SECONDS_TO_WRITE = 0.002
_SECONDS_ALERT = 0.25
_TOO_LATE = "{} was replaced, and could not be protected again in time: start it again"


class Watch:
    def __init__(
        self, mounts: "Mounts", namespaces: Namespaces, loop: Loop, events: Events, stop: Callable[[str], None]
    ) -> None:
        self._mounts, self._namespaces, self._events, self._stop = mounts, namespaces, events, stop
        self._loop = loop
        self._root = f"/proc/{namespaces.init}/root"
        ways = {step for path in (*mounts["masks"], *mounts["closed"]) for step in lineage(path)}
        # What happens above a grant does not reach the server, and a busy /tmp should not wake us.
        self._ways = {step for step in ways if is_under(os.path.dirname(step), mounts["granted"])}
        self.writable_names = {path for path in mounts["masks"] if is_under(os.path.dirname(path), mounts["writable"])}
        self._changes: dict[str, int] = {}
        self._missing: set[str] = set()
        self._writers: set[int] = set()
        self._doubtful: set[str] = set()
        self._is_alert = False
        # Until one of these appears, it matters only while the server writes.
        self._never_seen = set(mounts["absent"])
        self._always_watched: set[str] = set()
        if self._ways:
            self._inotify = Inotify()
            loop.watch(self._inotify.descriptor, lambda _: self._catch_up())
            self._check()

    def before_write(self) -> None:
        """Masks whatever the user has replaced so far."""
        if not self.writable_names:
            return
        if not self._is_alert:
            self._listen(alert=True)
            self._loop.within(_SECONDS_ALERT, self._relax)
            if any(map(os.path.lexists, self._never_seen)):
                self._check()
        self._catch_up()
        if self._loop.status is not None:
            raise failure(errno.EROFS)

    def note_writer(self, thread: int) -> None:
        if self.writable_names:
            self._writers.add(thread)
            self._loop.within(_SECONDS_TO_WRITE, self._settle)

    def _settle(self) -> None:
        running = set(filter(tree.is_running, self._writers))
        self._catch_up()
        if self._loop.status is None:  # or else `finish` has yet to judge what they did
            self._writers = running
        if running:
            self._loop.within(_SECONDS_TO_WRITE, self._settle)

    def _relax(self) -> None:
        if self._writers:
            self._loop.within(_SECONDS_ALERT, self._relax)
        else:
            self._listen(alert=False)

    def _listen(self, *, alert: bool) -> None:
        """Writes are heard only around the server's own, or each of the user's would wake us."""
        self._is_alert = alert
        folders = set(map(os.path.dirname, self._ways)) if alert else self._always_watched
        self._inotify.listen(folders, MOVED_CREATED_OR_DELETED | WRITTEN * alert)

    def _catch_up(self) -> None:
        if self._loop.status is None and self._note_changes():
            self._check()

    def _note_changes(self) -> bool:
        """Returns whether a name on the way to a mask has changed."""
        has_changed = False
        for kind, path in self._inotify.queued():
            if kind & OVERFLOW:
                has_changed = True
                self._changes |= dict.fromkeys(self._bare(), 2)
            elif path in self._ways and (kind & MOVED_CREATED_OR_DELETED or path in self._changes):
                has_changed |= bool(kind & MOVED_CREATED_OR_DELETED)
                self._changes[path] = self._changes.get(path, 0) + 1
        return has_changed

    def _check(self) -> None:
        has_changed = True
        while has_changed:
            self._never_seen = {path for path in self._never_seen if not os.path.lexists(path)}
            known = {*self._mounts["masks"], *self._mounts["closed"]} - self._never_seen
            steps = {step for path in known for step in lineage(path)} & self._ways
            self._always_watched = set(map(os.path.dirname, steps))
            self._listen(alert=self._is_alert)
            bare = self._bare()
            is_masked = not bare or self._lay(bare)
            is_held = bool(bare) and self._is_held(bare)
            self._changes |= dict.fromkeys(filter(_is_open_for_writing, bare if self._writers else ()), 2)
            missing = {path for path in self.writable_names if not os.path.lexists(path)}
            has_changed = self._note_changes()
            is_late = is_held or not (is_masked or has_changed)  # one that went again has another chance
            if trouble := self._doubt() or self._loss() or (is_late and _TOO_LATE.format(min(bare))):
                self._stop(trouble)
                return
            for path in bare if is_masked else ():
                self._events.add({"kind": "protection", "path": path, "detail": "replaced, and masked again"})
            self._missing = missing
        self._changes = {}
        if not all(map(os.path.lexists, self._mounts["required"])):
            self._loop.within(_SECONDS_TO_REPLACE, self._require)

    def _doubt(self) -> str | None:
        for path in self.writable_names if self._writers else ():
            changes = sum(self._changes.get(step, 0) for step in lineage(path))
            if (path in self._missing or changes > 1) and os.path.lexists(_first_link(path)):
                self._doubtful.add(path)
        if not self._doubtful:
            return None
        path = min(self._doubtful)
        advice = "check it" if self._mounts["masks"][path] else "it is renamed to *.refused, for you to check"
        return f"{path} changed while the server was writing, and may be its work: {advice}"

    def _loss(self) -> str | None:
        lost = [path for path in self._mounts["closed"] if not os.path.lexists(path) or self._is_bare(path, True)]
        return f"{lost[0]} was removed or replaced, and its mask with it: start the server again" if lost else None

    def _require(self) -> None:
        if gone := [path for path in self._mounts["required"] if not os.path.lexists(path)]:
            self._stop(f"{gone[0]} was removed, and the server could have put its own there: start it again")

    def _bare(self) -> dict[str, bool]:
        return {path: hidden for path, hidden in self._mounts["masks"].items() if self._is_bare(path, hidden)}

    def _is_bare(self, path: str, hidden: bool) -> bool:
        try:
            if hidden:
                return os.path.samestat(os.lstat(self._root + path), os.lstat(path))
            return os.path.islink(self._root + path) or not os.statvfs(self._root + path).f_flag & os.ST_RDONLY
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return False

    def _lay(self, bare: dict[str, bool]) -> bool:
        if any(map(os.path.islink, bare)):
            return False
        ways = {step for path in bare for step in lineage(path)}
        pins = {
            root: kept for root, pinned in self._mounts["pins"].items() if (kept := [p for p in pinned if p in ways])
        }
        if helper := os.fork():
            return os.waitpid(helper, 0)[1] == 0
        try:
            self._namespaces.join()
            lay_masks(bare, pins)
            os._exit(0)
        finally:
            os._exit(1)

    def _is_held(self, bare: dict[str, bool]) -> bool:
        """Whether the server opened one before it had its mask, in a way that the mask forbids."""
        is_held = False
        for pid in tree.descendants():
            for name in tree.listing(f"/proc/{pid}/fd"):
                with contextlib.suppress(OSError):
                    handle = f"/proc/{pid}/fd/{name}"
                    covered = [step for step in lineage(os.readlink(handle)) if step in bare]
                    is_held |= any(bare[step] for step in covered)
                    if covered and os.lstat(handle).st_mode & 0o200:
                        self._doubtful.update(covered)
        return is_held

    def finish(self) -> None:
        """Sets aside what the user's programs might execute. Call once the tree has ended, so that it stays so."""
        if self.writable_names:
            was_told = bool(self._doubtful)
            self._note_changes()
            if (trouble := self._doubt()) and not was_told:
                self._stop(trouble)
        for path in {_first_link(path) for path in self._doubtful if not self._mounts["masks"][path]}:
            with contextlib.suppress(OSError):
                os.chmod(os.path.dirname(path), os.stat(os.path.dirname(path)).st_mode | 0o300)
            with contextlib.suppress(FileNotFoundError):
                os.rename(path, f"{path}.{os.urandom(4).hex()}.refused")


def _is_open_for_writing(path: str) -> bool:
    """By anyone, also through a mapping or a descriptor in transit: then the kernel gives no read lease."""
    try:
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK | os.O_NOFOLLOW)) as file:
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # a broken lease sends SIGIO, which would end us
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError as error:
        return error.errno == errno.EAGAIN
    return False


def _first_link(path: str) -> str:
    """Or else `path` itself. It was a real path at the start, and a link that is there now may lead anywhere."""
    return next(filter(os.path.islink, reversed(lineage(path))), path)
