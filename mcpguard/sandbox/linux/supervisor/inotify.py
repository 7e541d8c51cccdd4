"""Hears of changes in a set of folders."""

import contextlib
import errno
import fcntl
import os
import struct
from collections.abc import Iterator

from mcpguard.sandbox.linux.supervisor import kernel

MOVED_CREATED_OR_DELETED, WRITTEN, OVERFLOW = 0x3C0, 0x8, 0x4000

_FIONREAD = 0x541B
_EVENT = struct.Struct("iIII")


class Inotify:
    def __init__(self) -> None:
        self._folders: dict[int, str] = {}
        try:
            self.descriptor = kernel.libc("inotify_init1", os.O_CLOEXEC)
        except OSError as error:
            if error.errno == errno.EMFILE:
                error.strerror = "no inotify instance is left: sudo sysctl fs.inotify.max_user_instances=1024"
            raise

    def listen(self, folders: set[str], kinds: int) -> None:
        """To those of `folders` that exist, and to no others."""
        for watch in [watch for watch, folder in self._folders.items() if folder not in folders]:
            del self._folders[watch]
            with contextlib.suppress(OSError):  # its folder is gone
                kernel.libc("inotify_rm_watch", self.descriptor, watch)
        for folder in folders:
            with contextlib.suppress(FileNotFoundError, PermissionError, NotADirectoryError):
                self._folders[kernel.libc("inotify_add_watch", self.descriptor, os.fsencode(folder), kinds)] = folder

    def queued(self) -> Iterator[tuple[int, str]]:
        """The kind and path of every event so far. Never waits."""
        (waiting,) = struct.unpack("i", fcntl.ioctl(self.descriptor, _FIONREAD, bytes(4)))
        data, offset = os.read(self.descriptor, waiting) if waiting else b"", 0
        while offset < len(data):
            watch, kind, _, size = _EVENT.unpack_from(data, offset)
            offset += _EVENT.size + size
            name = os.fsdecode(data[offset - size : offset].rstrip(b"\0"))
            yield kind, os.path.join(self._folders.get(watch, ""), name)
