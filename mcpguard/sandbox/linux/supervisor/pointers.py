"""Finds the files that are protected because something in a folder points at them.

That is the target of a protected symlink, and what a repository's settings name: `core.hooksPath`, included files and
`gitdir:`.
"""

import os
import re
from collections.abc import Callable, Collection, Iterator

from mcpguard.paths import trace
from mcpguard.sandbox import protect

_GIT_POINTER = re.compile(r'^[ \t]*(hookspath|path)[ \t]*=[ \t]*"?([^"#;\r\n]+)', re.IGNORECASE | re.MULTILINE)
_GIT_USER_SETTINGS = {".gitconfig": "", ".config/git": "/config"}
_BY_FIRST_NAME: dict[str, list[str]] = {}
for _name in protect.CREDENTIALS | protect.EXECUTED:
    _BY_FIRST_NAME.setdefault(_name.partition("/")[0], []).append(_name)


def may_point(name: str) -> bool:
    """Whether an entry of this name can make a difference to what its folder points at."""
    return name == "HEAD" or (name[0] == "." and protect.listed_name(name) in _BY_FIRST_NAME)


class Pointers:
    """What the entries of one folder point at. `before_reading` hears of each path that the answer depends on."""

    def __init__(self, folder: str, names: Collection[str], before_reading: Callable[[str], None]) -> None:
        self.targets: dict[str, bool] = {}
        """By real path: whether it is a credential."""
        self.routes: set[str] = set()
        self._before_reading = before_reading
        self._repositories: set[str] = set()
        if "HEAD" in names and protect.is_git_folder({name.lower() for name in names}):
            self._repository(folder, folder)
        for name in names:
            for listed in _BY_FIRST_NAME.get(protect.listed_name(name), ()) if name[0] == "." else ():
                path = os.path.join(folder, name, *listed.split("/")[1:])
                if listed == ".git":
                    self._checkout(path, folder)
                elif not (listed == ".env" and os.path.isfile(f"{path}/pyvenv.cfg")):
                    has_login = listed == ".npmrc" and protect.holds_registry_login(self._content(path))
                    self._add_with_links(path, is_credential=has_login or listed in protect.CREDENTIALS)
                if listed in _GIT_USER_SETTINGS:
                    self._git_settings(path + _GIT_USER_SETTINGS[listed], None)

    def _add(self, path: str, *, is_credential: bool = False, is_named: bool = False) -> None:
        """With `is_named`, a setting names `path`. Otherwise it is protected already, and matters only as a link."""
        self._before_reading(path)
        try:
            real, route = trace(path)
        except OSError:  # a loop of links leads nowhere
            return
        if route or is_named:
            self.targets[real] = is_credential or self.targets.get(real, False)
            self.routes.update(route)
        for link in route:
            self._before_reading(link)

    def _add_with_links(self, path: str, *, is_credential: bool = False, is_named: bool = False) -> None:
        """A hook or a key is often a link to a file that lies unprotected among the rest."""
        self._add(path, is_credential=is_credential, is_named=is_named)
        if os.path.isdir(path):
            self._before_reading(f"{path}/")
            for entry in entries(path):
                if entry.is_symlink():
                    self._add(entry.path, is_credential=is_credential)

    def _checkout(self, git: str, folder: str) -> None:
        self._add(git)
        if pointer := os.fsdecode(self._content(git)).removeprefix("gitdir:").strip():
            git = os.path.join(folder, pointer)
            self._add(git, is_named=True)
        self._repository(git, folder)

    def _repository(self, git: str, checkout: str) -> None:
        git = os.path.realpath(git)
        if git in self._repositories or not os.path.isdir(git):
            return
        self._repositories.add(git)
        for name in protect.GIT_SETTINGS:
            self._add_with_links(f"{git}/{name}")
        for name in ("config", "config.worktree"):
            self._git_settings(f"{git}/{name}", checkout)
        if common := os.fsdecode(self._content(f"{git}/commondir")).strip():
            self._repository(os.path.join(git, common), checkout)
        for inner in (*_inner_repositories(f"{git}/modules"), *_inner_repositories(f"{git}/worktrees")):
            self._repository(inner, inner)

    def _git_settings(self, file: str, checkout: str | None, depth: int = 10) -> None:
        """Git follows includes ten deep."""
        for key, value in _GIT_POINTER.findall(os.fsdecode(self._content(file))):
            value = os.path.expanduser(value.strip())
            if key.lower() == "path":
                included = os.path.join(os.path.dirname(file), value)
                is_new = os.path.realpath(included) not in self.targets
                self._add(included, is_named=True)
                if is_new and depth:
                    self._git_settings(included, checkout, depth - 1)
            elif checkout or os.path.isabs(value):
                self._add_with_links(os.path.join(checkout or "/", value), is_named=True)

    def _content(self, path: str) -> bytes:
        self._before_reading(os.path.realpath(path))
        if not (os.path.isfile(path) and os.access(path, os.R_OK)):
            return b""
        try:
            with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
                return file.read(1 << 20).replace(b"\0", b"")
        except FileNotFoundError:  # its removal is queued
            return b""


def entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder))
    except OSError:
        return []


def _inner_repositories(top: str) -> Iterator[str]:
    for folder, subfolders, files in os.walk(top):
        if "HEAD" in files:
            subfolders.clear()
            yield folder
