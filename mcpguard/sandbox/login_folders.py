"""The folders that hold copies of logins. Each is locked while its guard runs, so a later start can tell a leftover."""

import contextlib
import fcntl
import os
import tempfile
from pathlib import Path

from mcpguard import folders
from mcpguard.paths import remove_folder

_locks: dict[Path, int] = {}


def make() -> Path:
    """Not among the server's own folders, where it could turn a renewal's write aside with a link."""
    for gone in [folder for folder in list(_locks) if not folder.exists()]:
        with contextlib.suppress(KeyError):  # another thread was first
            os.close(_locks.pop(gone))
    folder = Path(tempfile.mkdtemp(prefix="", dir=folders.private(folders.data() / "logins"))).resolve()
    _locks[folder] = os.open(folder, os.O_RDONLY)
    fcntl.flock(_locks[folder], fcntl.LOCK_SH)
    return folder


def remove_abandoned() -> None:
    """Removes what a power cut has left, or a kill of both a guard and its supervisor."""
    for folder in (folders.data() / "logins").glob("*"):
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            stack.callback(os.close, lock := os.open(folder, os.O_RDONLY))
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if os.listdir(lock):  # an empty one may be about to be locked
                remove_folder(str(folder))
