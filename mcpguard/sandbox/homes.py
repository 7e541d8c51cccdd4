"""A server's private folders: a home that persists, and a scratch folder that lasts for one run.

The home is for the server's own hidden files. Links in it lead to what is granted in the user's home, so that
`~/notes` means the same to both.
"""

import contextlib
import os
import stat
import tempfile
from collections.abc import Iterable
from pathlib import Path

from mcpguard import folders
from mcpguard.paths import is_under

CACHES = ("go", "nltk_data", "scikit_learn_data")
"""Those that programs keep in the home without a leading dot."""

_LONGEST_SCRATCH = 56  # programs put sockets there, whose paths have room for 107 bytes
_DEEPEST_MOUNT_POINT = 32


def make_scratch() -> str:
    """Among our own folders if it fits, where no grant reaches. Not in the cache, which users clear at any time."""
    parent = folders.private(folders.data() / "tmp")
    fits = len(bytes(parent)) + 9 <= _LONGEST_SCRATCH
    scratch = tempfile.mkdtemp(prefix="", dir=parent) if fits else tempfile.mkdtemp(prefix="mcpguard-")
    os.mkdir(temp_in(scratch))
    return os.path.realpath(scratch)


def temp_in(scratch: str) -> str:
    """The server's $TMPDIR."""
    return f"{scratch}/temp"


def link_grants(home: str, real_home: str, granted: Iterable[str]) -> dict[str, str]:
    """Returns the links, each with the path that it leads to."""
    inside = [os.path.relpath(path, real_home) for path in granted if is_under(os.path.dirname(path), [real_home])]
    # Under a hidden name, only the grant itself is the user's: the rest of ~/.config is the server's.
    names = {
        name if name.startswith((".", *(f"{cache}/" for cache in CACHES))) else name.split("/")[0] for name in inside
    }
    links = {name: os.path.join(real_home, name) for name in names if not is_under(os.path.dirname(name), names)}
    for name, target in links.items():
        _link(home, name, target)
    return {f"{home}/{name}": target for name, target in links.items()}


def saved_names(home: str) -> tuple[str, ...]:
    """What the home holds under names like the user's own. The server may go on using those."""
    names = []
    for name in sorted(os.listdir(home)) if os.access(home, os.R_OK) else ():
        path = f"{home}/{name}"
        with contextlib.suppress(OSError):  # another instance is at work there
            if not (name.startswith(".") or name in CACHES or _is_only_a_way_to_grants(path, _DEEPEST_MOUNT_POINT)):
                names.append(name)
    return tuple(names)


def _link(home: str, name: str, target: str) -> None:
    """The server owns all on the way, and another instance may be running, so no link there is followed."""
    *above, last = Path(name).parts
    with contextlib.ExitStack() as held:
        folder = os.open(home, os.O_RDONLY)
        held.callback(os.close, folder)
        for part in above:
            with contextlib.suppress(FileNotFoundError):
                mode = os.lstat(part, dir_fd=folder).st_mode
                if not stat.S_ISDIR(mode) or mode & 0o700 != 0o700:
                    _move_aside(folder, part)
            with contextlib.suppress(FileExistsError):
                os.mkdir(part, 0o700, dir_fd=folder)
            folder = os.open(part, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
            held.callback(os.close, folder)
        with contextlib.suppress(FileNotFoundError):
            if stat.S_ISLNK(os.lstat(last, dir_fd=folder).st_mode) and os.readlink(last, dir_fd=folder) == target:
                return
            _move_aside(folder, last)
        with contextlib.suppress(FileExistsError):  # another instance is starting too
            os.symlink(target, last, dir_fd=folder)


def _move_aside(folder: int, name: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.rename(name, f"{name}.displaced-{os.urandom(4).hex()}", src_dir_fd=folder, dst_dir_fd=folder)


def _is_only_a_way_to_grants(path: str, depth: int) -> bool:
    """A link, or one of the mount points with mode 0 that homes of version 0.2 hold."""
    if os.path.islink(path) or not os.lstat(path).st_mode & 0o777:
        return True
    inside = os.listdir(path) if depth and os.path.isdir(path) else []
    return bool(inside) and all(_is_only_a_way_to_grants(f"{path}/{name}", depth - 1) for name in inside)
