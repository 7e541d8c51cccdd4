"""What a private home holds under names like the user's own, where the user might look for it in vain."""

import contextlib
import os

from mcpguard.paths import CACHES
from mcpguard.sandbox.linux.supervisor.confine import open_exactly

_DEEPEST_MOUNT = 32


def kept(home: str) -> tuple[str, ...]:
    """The server's data. Folders that only led to a mount are closed, or they would pass for the user's."""
    names = []
    for name in sorted(os.listdir(home)) if os.access(home, os.R_OK) else ():
        if name.startswith(".") or name in CACHES:
            continue
        with contextlib.suppress(OSError):  # another instance is at work there
            if not _is_ours(f"{home}/{name}", _DEEPEST_MOUNT):
                names.append(name)
            elif not os.path.islink(f"{home}/{name}"):
                handle = open_exactly(f"{home}/{name}")
                try:
                    os.chmod(f"/proc/self/fd/{handle}", 0)
                finally:
                    os.close(handle)
    return tuple(names)


def _is_ours(path: str, depth: int) -> bool:
    """A mount point has mode 0."""
    if os.path.islink(path) or not os.lstat(path).st_mode & 0o777:
        return True
    inside = os.listdir(path) if depth and os.path.isdir(path) else []
    return bool(inside) and all(_is_ours(f"{path}/{name}", depth - 1) for name in inside)
