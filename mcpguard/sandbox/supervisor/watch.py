"""Keeps `sandbox.protect` in force while the server runs.

A mask sits on a file, not on its name. An editor or `git config` outside replaces the file, and the new one is bare.
"""

import contextlib
import os
import struct
from collections.abc import Callable

from mcpguard.sandbox.paths import is_under, lineage
from mcpguard.sandbox.supervisor import kernel, tree
from mcpguard.sandbox.supervisor.events import Events
from mcpguard.sandbox.supervisor.loop import Loop
from mcpguard.sandbox.supervisor.namespaces import Namespaces, lay_masks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from mcpguard.sandbox.supervisor.orders import Mounts

_MOVED_CREATED_OR_DELETED = 0x3C0
_EVENT = struct.Struct("iIII")
_SECONDS_TO_REPLACE = 0.25  # editors and git remove a file before they write the new one


class Watch:
    def __init__(
        self, mounts: "Mounts", namespaces: Namespaces, loop: Loop, events: Events, stop: Callable[[str], None]
    ) -> None:
        self._mounts, self._namespaces, self._events, self._stop = mounts, namespaces, events, stop
        self._loop = loop
        self._root = f"/proc/{namespaces.init}/root"
        ways = {step for path in (*mounts["masks"], *mounts["closed"], *mounts["forbidden"]) for step in lineage(path)}
        # What happens above a grant does not reach the server, and a busy /tmp should not wake us.
        self._ways = {step for step in ways if is_under(os.path.dirname(step), mounts["granted"])}
        self._names = {os.fsencode(os.path.basename(step)) for step in self._ways}
        if self._ways:
            self._inotify = kernel.libc("inotify_init1", os.O_CLOEXEC)
            loop.watch(self._inotify, self._on_change)
            self._check()

    def _on_change(self, _: int) -> None:
        data, names, offset = os.read(self._inotify, 1 << 16), set(), 0
        while offset < len(data):
            size = _EVENT.unpack_from(data, offset)[3]
            offset += _EVENT.size + size
            names.add(data[offset - size : offset].rstrip(b"\0"))
        if names & self._names or b"" in names:  # no name: events were lost
            self._check()

    def _check(self) -> None:
        for folder in set(map(os.path.dirname, self._ways)):
            with contextlib.suppress(FileNotFoundError, PermissionError, NotADirectoryError):
                kernel.libc("inotify_add_watch", self._inotify, os.fsencode(folder), _MOVED_CREATED_OR_DELETED)
        if planted := [path for path in self._mounts["forbidden"] if os.path.lexists(path)]:
            self._stop(f"{planted[0]} appeared, which could make your git run its code; it is renamed to *.refused")
        elif lost := [
            path for path in self._mounts["closed"] if not os.path.lexists(path) or self._is_bare(path, True)
        ]:
            self._stop(f"{lost[0]} was removed or replaced, and its mask with it: start the server again")
        elif bare := {path: hidden for path, hidden in self._mounts["masks"].items() if self._is_bare(path, hidden)}:
            self._renew(bare)
        if not all(map(os.path.lexists, self._mounts["required"])):
            self._loop.within(_SECONDS_TO_REPLACE, self._require)

    def _require(self) -> None:
        if gone := [path for path in self._mounts["required"] if not os.path.lexists(path)]:
            self._stop(f"{gone[0]} was removed, and the server could have put its own there: start it again")

    def _is_bare(self, path: str, hidden: bool) -> bool:
        try:
            if hidden:
                return os.path.samestat(os.lstat(self._root + path), os.lstat(path))
            return os.path.islink(self._root + path) or not os.statvfs(self._root + path).f_flag & os.ST_RDONLY
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return False

    def _renew(self, bare: dict[str, bool]) -> None:
        became_links = [path for path in bare if os.path.islink(path)]
        if became_links or not self._lay(bare) or self._is_held(bare):
            self._stop(f"{next(iter(bare))} was replaced, and could not be protected again in time: start it again")
            return
        for path in bare:
            self._events.add({"kind": "protection", "path": path, "detail": "replaced, and masked again"})

    def _lay(self, bare: dict[str, bool]) -> bool:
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
        """Whether the server opened one in the moment that it was bare, in a way that its mask forbids."""
        for pid in tree.descendants():
            for name in tree.listing(f"/proc/{pid}/fd"):
                with contextlib.suppress(OSError):
                    handle = f"/proc/{pid}/fd/{name}"
                    covering = [bare[step] for step in lineage(os.readlink(handle)) if step in bare]
                    if any(covering) or (covering and os.lstat(handle).st_mode & 0o200):
                        return True
        return False


def disarm(forbidden: list[str]) -> None:
    """Call once the tree has ended, so that nothing can put them back."""
    for path in filter(os.path.lexists, forbidden):
        with contextlib.suppress(OSError):
            os.chmod(os.path.dirname(path), os.stat(os.path.dirname(path)).st_mode | 0o300)
        os.rename(path, f"{path}.{os.urandom(4).hex()}.refused")
