"""Fetched packages on disk, and the record of which version each server is pinned to.

    packages/KEY/pin.json        replaced whole, and only once an install is complete
    packages/KEY/installs/ID/    never changed afterwards; each session holds a shared lock on the one it runs
    packages/KEY/data/           what the server would have kept beside its code, or in the working directory

So a start needs no lock on the pin, a broken-off fetch is a folder that nothing names, and an update disturbs no one.
"""

import contextlib
import fcntl
import json
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from mcpguard import folders
from mcpguard.errors import GuardError
from mcpguard.launch.packages.request import PackageRequest

_FORMAT = 1


@dataclass(frozen=True)
class FetchOrigin:
    """How a fetch was made, so that an update from a shell asks the same registry as the host's line did."""

    launcher: str
    settings: dict[str, str]
    """Variables that choose the registry, without credentials."""
    writable: list[str]
    """The server's write grants, from which nothing is run."""
    confined: bool


@dataclass(frozen=True)
class Install:
    """One entry of pin.json."""

    request: PackageRequest
    origin: FetchOrigin
    folder: str
    package: str
    version: str
    programs: list[str]
    """The package's commands. The first is its default, or empty if it has none."""
    copies: str = ""
    """A glob for where the launcher keeps the package when it runs unguarded."""


class PackageStore:
    """One server's fetched packages."""

    def __init__(self, key: str) -> None:
        self.key = key
        self.folder = folders.data().resolve() / "packages" / key
        self._pin = self.folder / "pin.json"

    @classmethod
    def all(cls) -> list["PackageStore"]:
        return [cls(pin.parent.name) for pin in sorted(folders.data().glob("packages/*/pin.json"))]

    def load(self) -> tuple[str, list[Install]]:
        """The server's name and its installs, oldest first: one for each form of its line."""
        try:
            record = json.loads(self._pin.read_bytes())
            if record["format"] != _FORMAT:
                raise GuardError(f"{self._pin} was written by a later mcpguard: upgrade this one")
            return record["name"], [_install(**fields) for fields in record["installs"]]
        except FileNotFoundError:
            return "", []
        except (ValueError, KeyError, TypeError):
            raise GuardError(f"{self._pin} is damaged: delete it to fetch and pin the package anew") from None

    def save(self, name: str, installs: Sequence[Install]) -> None:
        record = {"format": _FORMAT, "name": name, "installs": [asdict(install) for install in installs]}
        folders.write_atomically(self._pin, json.dumps(record, indent=1).encode())

    def path(self, install: Install) -> str:
        return str(self.folder / "installs" / install.folder)

    def new_folder(self) -> str:
        return str(folders.private(self.folder / "installs" / os.urandom(6).hex()))

    def hold(self, install: Install) -> bool:
        """Keep an install from being swept for as long as this process lives. False if it is gone."""
        try:
            descriptor = os.open(self.path(install), os.O_RDONLY | os.O_DIRECTORY)
        except FileNotFoundError:
            return False
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        return os.path.isdir(self.path(install))

    @contextlib.contextmanager
    def locked(self, report: Callable[[str], None]) -> Iterator[None]:
        """Admits one change at a time. Afterwards, whatever no pin names and no session runs is removed."""
        with open(folders.private(self.folder) / "lock", "w") as lock:
            if not _try_lock(lock.fileno()):
                report("waiting for another start that is fetching this package")
                fcntl.flock(lock, fcntl.LOCK_EX)
            try:
                yield
            finally:
                self._sweep()

    def _sweep(self) -> None:
        named = {install.folder for install in self.load()[1]}
        for folder in self.folder.glob("installs/*"):
            descriptor = os.open(folder, os.O_RDONLY)
            if folder.name not in named and _try_lock(descriptor):
                shutil.rmtree(folder, ignore_errors=True)
            os.close(descriptor)


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _install(request: dict[str, Any], origin: dict[str, Any], **fields: Any) -> Install:
    request |= {name: tuple(request[name]) for name in ("others", "options")}
    return Install(PackageRequest(**request), FetchOrigin(**origin), **fields)
