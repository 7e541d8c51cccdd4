"""An append-only file that reserves disk space, so that a log can be sealed even on a full disk."""

import contextlib
import ctypes
import errno
import fcntl
import os
from pathlib import Path

from mcpguard import folders

RESERVE = 16 * 1024
"""Bytes held back for the `end` record and the seal."""

_STRIDE = 64 * 1024  # one fallocate(2) for about a hundred records; also the most that a killed guard wastes
_KEEP_SIZE = 1
_SMALL, _LEFT_FREE = 2**20, 4  # a log larger than _SMALL leaves _LEFT_FREE times its size free

# os.posix_fallocate would lengthen the file, and readers would meet zeros. Only Linux has this one.
_fallocate = getattr(ctypes.CDLL(None, use_errno=True), "fallocate64", None)


class Disturbed(Exception):
    """The file at the log's path is no longer what was written. The text says what happened to it."""


class LogFile:
    """Locked while open, which is how readers tell a live session from a crashed one.

    The file appears with its first line, so a guard that is killed during its start leaves no empty one.
    """

    def __init__(self, path: Path) -> None:
        self.size = 0
        self._allocated = 0
        self._path, self._name = path, os.fsencode(path)
        self._descriptor = self._inode = -1

    def append(self, line: bytes, *, use_reserve: bool) -> None:
        """Write the whole line or, raising OSError, none of it."""
        if self._descriptor < 0:
            self._descriptor = _create(self._path)
            self._inode = os.stat(self._name).st_ino
        end = self.size + len(line)
        if end + RESERVE > self._allocated and not use_reserve:
            self._allocate(end + RESERVE)
        try:
            written = os.write(self._descriptor, line)
            while written < len(line):
                written += os.write(self._descriptor, line[written:])
        except OSError:
            os.ftruncate(self._descriptor, self.size)
            raise
        self.size = end

    def close(self) -> None:
        try:
            status = os.fstat(self._descriptor)
            os.ftruncate(self._descriptor, status.st_size)  # gives back what was allocated ahead
            os.fsync(self._descriptor)
            if not status.st_nlink:
                with contextlib.suppress(OSError):  # its folder may be gone for good
                    self._restore()
        finally:
            os.close(self._descriptor)

    def discard(self) -> None:
        if self._descriptor >= 0:
            self._path.unlink(missing_ok=True)
            os.close(self._descriptor)

    def check(self) -> None:
        """Raises Disturbed."""
        if self._descriptor < 0:
            return
        try:
            status = os.stat(self._name)
        except (FileNotFoundError, NotADirectoryError):
            raise Disturbed("moved" if os.fstat(self._descriptor).st_nlink else "deleted") from None
        if status.st_ino != self._inode:
            raise Disturbed("replaced")
        if status.st_size != self.size:
            raise Disturbed("changed")

    def _restore(self) -> None:
        """Ours is the last copy of a log that was deleted or replaced."""
        path = self._path.with_suffix(".original.jsonl") if os.path.lexists(self._path) else self._path
        with open(_create(path), "wb") as copy:
            while chunk := os.pread(self._descriptor, 1 << 20, copy.tell()):
                copy.write(chunk)

    def _allocate(self, needed: int) -> None:
        if needed > _SMALL:
            disk = os.fstatvfs(self._descriptor)
            if disk.f_blocks and disk.f_bavail * disk.f_frsize < needed * _LEFT_FREE:
                raise OSError(errno.ENOSPC, "it would take more than a fifth of the disk's free space")
        length = needed + _STRIDE - self._allocated
        if _fallocate and _fallocate(
            self._descriptor, _KEEP_SIZE, ctypes.c_int64(self._allocated), ctypes.c_int64(length)
        ):
            cause = ctypes.get_errno()
            # Other errors mean a file system that cannot allocate ahead; there the write itself reports a full disk.
            if cause in (errno.ENOSPC, errno.EDQUOT):
                raise OSError(cause, os.strerror(cause))
        self._allocated += length


def _create(path: Path) -> int:
    folders.private(path.parent)
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL | os.O_APPEND, 0o600)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    return descriptor
