"""Holds the private folders to their size limits.

Writes to an open file do not pass through us. So the folders are measured, but only once their file system has lost
more free space than they had left.
"""

import contextlib
import errno
import os
import sys
from collections.abc import Iterable

from mcpguard.paths import is_under, link_target
from mcpguard.sandbox.linux.supervisor import kernel, tree
from mcpguard.sandbox.linux.supervisor.syscalls import Denial, Handlers, Syscall

TYPE_CHECKING = False
if TYPE_CHECKING:
    from mcpguard.sandbox.linux.supervisor.orders import Walls

_TEMP_SHARE = 8  # the temp folders get one part in this many
_MIN_STEP = 8 << 20
_ADVICE = "raise sandbox.limits.disk in a policy"


class Disk:
    def __init__(self, walls: "Walls") -> None:
        files = walls["files"]
        self._limit = walls["disk"]
        self._temp, self._lasting = files["scratch"], [files["home"], *files["storage"]]
        self._handles = [os.open(folder, os.O_PATH) for folder in (self._temp, files["home"])]
        self._free = self._free_space()
        self._room = _MIN_STEP
        self.handlers: Handlers = {"fallocate": self._allocate}

    def excess(self, members: Iterable[int]) -> str | None:
        """Why the server must be stopped, if it must. `members` are its processes."""
        free, self._free = self._free, self._free_space()
        self._room -= max(0, *(before - now for before, now in zip(free, self._free, strict=True)))
        if self._room > 0:
            return None
        in_temp, in_all = self._room_left(members)
        self._room = max(min(in_temp, in_all), _MIN_STEP)
        if in_temp < 0:
            return f"its temp folder grew past {self._limit // _TEMP_SHARE >> 20} MiB: {_ADVICE}"
        if in_all < 0:
            return f"its private folders grew past {self._limit >> 20} MiB: clear {self._lasting[0]}, or {_ADVICE}"
        return None

    def _allocate(self, call: Syscall) -> None:
        """This takes space without taking time, so a measurement would come too late."""
        path, size = link_target(call.folder(call.integer(0))) or "", call.arguments[3]
        is_punching = call.integer(1) & 0x2
        if is_under(path, [self._temp, *self._lasting]) and not is_punching:
            self._room -= size
            if self._room <= 0:
                in_temp, in_all = self._room_left(tree.descendants())
                room = min(in_temp, in_all) if is_under(path, [self._temp]) else in_all
                self._room = min(in_temp, in_all) - size
                if size > room:
                    raise Denial(errno.ENOSPC, notice=f"the server's private folders are full: {_ADVICE}")
        call.proceed()

    def _free_space(self) -> list[int]:
        return [(space := os.statvfs(handle)).f_bfree * space.f_frsize for handle in self._handles]

    def _room_left(self, members: Iterable[int]) -> tuple[int, int]:
        """In the temp folders, and in all private folders."""
        links = [f"/proc/{pid}/fd/{name}" for pid in members for name in tree.listing(f"/proc/{pid}/fd")]
        deleted = {link: path for link in links if (path := link_target(link) or "").endswith(" (deleted)")}
        temp, lasting = (
            _size(folders, [link for link, path in deleted.items() if is_under(path, folders)])
            for folders in ([self._temp], self._lasting)
        )
        return self._limit // _TEMP_SHARE - temp, self._limit - temp - lasting


def _size(folders: list[str], deleted: list[str]) -> int:
    """Of all that is in `folders`, and of the files behind the links `deleted`. Hard links count once."""
    sizes: dict[int, int] = {}
    for link in deleted:
        with contextlib.suppress(OSError):
            status = os.stat(link)
            sizes[status.st_ino] = status.st_blocks
    pending = list(folders)
    with contextlib.ExitStack() as unlocked:
        for folder in pending:
            try:
                _unlock(folder, unlocked)
                for entry in os.scandir(folder):
                    with contextlib.suppress(FileNotFoundError):
                        status = entry.stat(follow_symlinks=False)
                        sizes[status.st_ino] = max(status.st_blocks, 1)
                        pending += [entry.path] * entry.is_dir(follow_symlinks=False)
            except OSError as error:
                if error.errno == errno.ENAMETOOLONG:  # what lies too deep to measure could have any size
                    return sys.maxsize
    return sum(sizes.values()) * 512


def _unlock(folder: str, undo: contextlib.ExitStack) -> None:
    """A server could hide any amount in a folder that it has closed."""
    if not os.access(folder, os.R_OK | os.X_OK):
        handle = kernel.open_real(kernel.AT_FDCWD, folder, os.O_PATH)
        undo.callback(os.close, handle)
        undo.callback(os.chmod, f"/proc/self/fd/{handle}", os.fstat(handle).st_mode & 0o7777)
        os.chmod(f"/proc/self/fd/{handle}", 0o700)
