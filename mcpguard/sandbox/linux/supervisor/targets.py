"""Finds the files that are protected because something else points at them.

That is the target of a protected symlink, and what a repository's settings name: `core.hooksPath`, included files and
`gitdir:`. The grants are searched once. Before each verdict, the folders above the path are brought up to date: the
kernel queues a change before the call that made it returns, so no verdict depends on when we look.
"""

import contextlib
import errno
import os
import re
import select
import struct
from collections.abc import Callable, Collection, Iterator

from mcpguard.paths import is_under, lineage, trace
from mcpguard.sandbox import protect
from mcpguard.sandbox.linux.supervisor import kernel

# Installed packages are large, and link to nothing of the user's.
_NOT_SEARCHED = frozenset({"node_modules", "site-packages", "__pycache__", ".git"})
_SYSTEM = ("/proc", "/sys", "/dev", "/usr")
_MAX_SEARCHED = 5_000_000  # entries, which take several seconds
_MAX_WATCHES = 2048  # the user's other programs draw on the same allowance

_GIT_POINTER = re.compile(r'^[ \t]*(hookspath|path)[ \t]*=[ \t]*"?([^"#;\r\n]+)', re.IGNORECASE | re.MULTILINE)
_GIT_USER_SETTINGS = {".gitconfig": "", ".config/git": "/config"}
_BY_FIRST_NAME: dict[str, list[str]] = {}
for _name in protect.CREDENTIALS | protect.EXECUTED:
    _BY_FIRST_NAME.setdefault(_name.partition("/")[0], []).append(_name)

_EVENT = struct.Struct("iIII")
_MODIFY, _MOVED, _CREATE, _DELETE, _OVERFLOW, _IS_FOLDER = 0x2, 0xC0, 0x100, 0x200, 0x4000, 0x40000000
_ENTRIES = _MOVED | _CREATE | _DELETE | 0x1000000 | 0x20000000  # of a folder only, added to what is asked already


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
            for entry in _entries(path):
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


class Targets:
    def __init__(self, grants: list[str], skipped: list[str]) -> None:
        self.by_folder: dict[str, tuple[re.Pattern[str], dict[str, bool]]] = {}
        """A pattern for the targets in a folder and their copies, and by name whether each is a credential."""
        self.routes: set[str] = set()
        """The links and folders on the way to a target."""
        self._grants, self._skipped = grants, skipped
        self._found: dict[str, Pointers] = {}
        self._is_searched = False
        self._current: set[str] = set()
        self._watched: dict[int, str] = {}
        self._dependants: dict[str, set[str]] = {}
        self._changes = select.poll()
        try:
            self._inotify = kernel.libc("inotify_init1", os.O_NONBLOCK | os.O_CLOEXEC)
            self._changes.register(self._inotify, select.POLLIN)
        except OSError:  # no folder then counts as current, so each is read again for every verdict
            self._inotify = -1

    def refresh(self, folder: str) -> None:
        """Makes `by_folder` and `routes` hold for the entries of `folder` as of now."""
        while self._changes.poll(0):
            self._take_changes()
        if folder in self._current:
            return
        if len(self._watched) > _MAX_WATCHES:
            self._forget_everything()
        if not self._is_searched:
            self._search()
        unread: list[str] = []
        while folder not in self._current and folder not in unread[-1:]:
            unread.append(folder)
            folder = os.path.dirname(folder)
        is_watched = True
        for each in reversed(unread):
            is_watched &= self._read(each)
            if is_watched:
                self._current.add(each)

    def _search(self) -> None:
        self._is_searched = True
        seen, pending, budget = {*_SYSTEM, *self._skipped}, list(self._grants), _MAX_SEARCHED
        self._found.clear()
        for folder in pending:
            if folder in seen or budget < 0:
                continue
            seen.add(folder)
            entries = _entries(folder)
            budget -= len(entries)
            pointers = Pointers(folder, [entry.name for entry in entries], lambda _: None)
            if pointers.targets:
                self._found[folder] = pointers
            pending += [e.path for e in entries if e.is_dir(follow_symlinks=False) and e.name not in _NOT_SEARCHED]
        self._index()
        # Should one of these be renamed, its pointers lead to other paths.
        for folder in {above for each in self._found for above in lineage(each)[1:]} & self.routes:
            self._watch(os.path.dirname(folder), _ENTRIES)

    def _read(self, folder: str) -> bool:
        """Returns whether we will hear when the answer changes."""
        watched = [self._watch(folder, _ENTRIES)]

        def depend_on(path: str) -> None:
            holder, name = os.path.split(path)
            holder = os.path.realpath(holder)
            self._dependants.setdefault(os.path.join(holder, name), set()).add(folder)
            while not os.path.isdir(holder):  # its creation is then the change to hear of
                self._dependants.setdefault(holder, set()).add(folder)
                holder = os.path.dirname(holder)
            watched.append(self._watch(holder, _ENTRIES | _MODIFY))

        before = self._found.pop(folder, None)
        pointers = Pointers(folder, [entry.name for entry in _entries(folder)], depend_on)
        if pointers.targets:
            self._found[folder] = pointers
        if ((before.targets, before.routes) if before else ({}, set())) != (pointers.targets, pointers.routes):
            self._index()
        return all(watched)

    def _watch(self, folder: str, events: int) -> bool:
        try:
            self._watched[kernel.libc("inotify_add_watch", self._inotify, os.fsencode(folder), events)] = folder
        except OSError as error:
            # A folder on the way to a grant may be closed to the user too. One in a grant could be opened later.
            return error.errno == errno.EACCES and not is_under(folder, self._grants)
        return True

    def _take_changes(self) -> None:
        data, offset = os.read(self._inotify, 1 << 16), 0
        while offset < len(data):
            watch, what, _, size = _EVENT.unpack_from(data, offset)
            offset += _EVENT.size + size
            if what & _OVERFLOW:
                self._forget_everything()
                self._is_searched = False
            elif not size:  # the watch has ended
                self._current.discard(self._watched.pop(watch, ""))
            elif folder := self._watched.get(watch):
                self._note_change(folder, os.fsdecode(data[offset - size : offset].rstrip(b"\0")), what)

    def _note_change(self, folder: str, name: str, what: int) -> None:
        path = f"{folder}/{name}" if folder != "/" else f"/{name}"
        stale = [*self._dependants.pop(path, ()), *self._dependants.pop(f"{folder}/", ())]
        if not what & _MODIFY and (name == "HEAD" or (name[0] == "." and protect.listed_name(name) in _BY_FIRST_NAME)):
            stale.append(folder)
        if what & _IS_FOLDER and what & _MOVED:
            stale.append(path)
            if path in self.routes and any(is_under(each, [path]) for each in self._found):
                self._current.clear()
                self._is_searched = False
        elif what & _DELETE:
            self._current.discard(path)
        for each in stale:
            if each in self._current:
                below = each.rstrip("/") + "/"
                self._current = {other for other in self._current if other != each and not other.startswith(below)}
            if each in self._found:  # what it points at may lie anywhere, so it cannot wait for a visit
                self._read(each)

    def _forget_everything(self) -> None:
        for watch in self._watched:
            with contextlib.suppress(OSError):  # its folder is gone
                kernel.libc("inotify_rm_watch", self._inotify, watch)
        for each in (self._watched, self._current, self._dependants):
            each.clear()

    def _index(self) -> None:
        names: dict[str, dict[str, bool]] = {}
        routes: set[str] = set()
        for pointers in self._found.values():
            for target, is_credential in pointers.targets.items():
                if is_under(target, self._grants):
                    folder, name = os.path.split(target.lower())
                    names.setdefault(folder, {})[name] = is_credential or names.get(folder, {}).get(name, False)
                    routes.update(lineage(target)[1:])
            routes.update(above for link in pointers.routes for above in lineage(link))
        self.by_folder = {folder: (protect.with_copies(found), found) for folder, found in names.items()}
        self.routes = routes


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder))
    except OSError:
        return []


def _inner_repositories(top: str) -> Iterator[str]:
    for folder, subfolders, files in os.walk(top):
        if "HEAD" in files:
            subfolders.clear()
            yield folder
