"""The files that a program needs, and the rules that keep the user's own files out of them.

A server's files point at more files through links, shebangs, imports and `.pth` lines, and the server may have
written them. So a pointer is never enough: its target must look like a runtime or like code, and a pointer that the
server can write leads nowhere new except to an installed interpreter.
"""

import hashlib
import json
import os
import stat
from collections.abc import Callable, Mapping
from typing import Any

from mcpguard import folders
from mcpguard.errors import GuardError
from mcpguard.grants import Grants
from mcpguard.paths import is_under, trace

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib64")
_SHARED_IN_HOME = frozenset(
    {".local", ".local/bin", ".local/lib", ".local/share", ".local/state", ".config", ".cache"}
    | {"bin", "lib", "src", "Desktop", "Documents", "Downloads"}
)
_MAX_TEXT = 1 << 20  # a larger source file is a bundle, which imports nothing beside it


def follow(path: str) -> tuple[str, list[str]]:
    """The real path, and where each symlink on the way to it lies."""
    try:
        real, links = trace(path)
    except OSError as error:
        raise GuardError(f"{path}: {error.strerror}") from None
    return real, list(links)


def head(path: str, size: int = _MAX_TEXT) -> str:
    """The start of a regular file, else nothing: a server could leave a FIFO where we look."""
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            return os.fsdecode(file.read(size)) if stat.S_ISREG(os.fstat(file.fileno()).st_mode) else ""
    except (OSError, ValueError):
        return ""


def json_object(path: str) -> dict[str, Any]:
    try:
        value = json.loads(head(path).removeprefix("\ufeff"))
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def names_in(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except (OSError, ValueError):
        return []


class Needs:
    """Collects what one program needs beyond its grants."""

    def __init__(self, grants: Grants, report: Callable[[str], None]) -> None:
        self.grants = grants
        self.report = report
        self.read: dict[str, None] = {}
        self.write: list[str] = []
        self.path: dict[str, None] = {}
        self.env: dict[str, str] = {}
        self.home = os.path.realpath(os.path.expanduser("~"))
        self.site_packages: list[str] = []
        self.node_package: str | None = None
        self._writable = [os.path.realpath(path) for path in grants.write]
        self._granted = [*_SYSTEM, *self._writable, *map(os.path.realpath, grants.read)]
        self._servers = [*self._writable, os.path.realpath(folders.data())]

    def own(self, install: str) -> None:
        """Open a fetched package's folder."""
        self.read[install] = None
        self._granted.append(install)

    def given(self, name: str) -> str | None:
        """The value that the server will find in a variable."""
        passed = os.environ.get(name) if name in self.grants.env else None
        return self.env.get(name) or self.grants.settings.get(name) or passed

    def is_open(self, real: str) -> bool:
        return is_under(real, self._granted)

    def is_writable(self, real: str) -> bool:
        return is_under(real, self._writable)

    def is_servers(self, real: str) -> bool:
        """Whether a server chose what is here: it is in a write grant, a private home or a fetched package."""
        return is_under(real, self._servers)

    def is_shared(self, real: str) -> bool:
        """Whether this is a folder where people keep all sorts of things."""
        in_home = real.removeprefix(self.home + "/") in _SHARED_IN_HOME
        return in_home or is_under(self.home, [real]) or real.count("/") < 2 or real == "/var/tmp"

    def add(self, real: str) -> bool:
        """Open a file or folder, unless it is missing, shared or behind a symlink."""
        if not os.path.exists(real) or os.path.realpath(real) != real:
            return False
        if not self.is_open(real):
            if os.path.isdir(real) and self.is_shared(real):
                return False
            self.read[real] = None
        return True

    def add_route(self, path: str) -> None:
        """Keep the symlinks that lead to a file that is already open."""
        links = follow(path)[1]
        if all(map(self.is_open, links)):
            return
        own = [link for link in links if self.is_servers(link)]
        if not own:
            self.read[path] = None
            return
        # The server's link could change before the sandbox is built, so name only the way onward from it.
        onward = os.path.join(os.path.dirname(own[-1]), os.readlink(own[-1]))
        real, rest = follow(onward)
        if real in self.read and not any(map(self.is_servers, rest)):
            self.read[os.path.normpath(onward)] = None

    def add_to_path(self, folder: str) -> None:
        if not is_under(folder, _SYSTEM):
            self.path[folder] = None

    def link_folder(self, links: Mapping[str, str]) -> str:
        """A read-only folder of ours that holds these symlinks, by relative path."""
        digest = hashlib.sha256(repr(sorted(links.items())).encode()).hexdigest()[:16]
        folder = folders.cache().resolve() / "links" / digest
        for name, target in links.items():
            link = folder / name
            try:
                folders.private(link.parent)
                link.symlink_to(target)
            except FileExistsError:
                continue
        self.read[str(folder)] = None
        return str(folder)


def refusal(pointer: str, target: str) -> GuardError:
    return GuardError(
        f"{pointer} leads to {target}, which is not granted, and the server could have made it do so. "
        f"If it is part of the server, add --read {target}"
    )
