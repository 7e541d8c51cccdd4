"""Decides what the server sees of the file system. Pure: `survey` has looked at the disk already."""

import os
from collections.abc import Iterable, Mapping, Sequence
from enum import IntEnum
from typing import Literal, NamedTuple

from mcpguard.paths import is_under, lineage
from mcpguard.sandbox.protect import Entry

FRESH = ("/proc", "/dev")
"""With mounts, the server gets its own."""
_SECOND_TEMP = "/run/temp"


class Access(IntEnum):
    NONE = 0
    READ = 1
    WRITE = 2


class Survey(NamedTuple):
    """Real paths, all."""

    system: tuple[str, ...]
    """The profile's and the program's own files."""
    storage: tuple[str, ...]
    """Where the program writes beside its code."""
    read: tuple[str, ...]
    write: tuple[str, ...]
    links: Mapping[str, str]
    """The symlinks that lead to any of those."""
    entries: tuple[Entry, ...]
    forbidden: tuple[str, ...]
    real_home: str
    private_home: str
    temp: str
    cwd: str
    mentioned: tuple[str, ...] = ()
    """What its command and variables name, without a grant."""
    kept: tuple[str, ...] = ()
    """The names in its private home that look like the user's files."""


class Mount(NamedTuple):
    path: str
    kind: Literal["read", "write", "link", "empty", "closed"]
    """An empty folder can be listed and a closed one cannot. Both are read-only, and may hold further mounts."""
    source: str = ""


class Plan(NamedTuple):
    read: tuple[str, ...]
    write: tuple[str, ...]
    """For Landlock, as the server names them."""
    home: str
    private_home: str
    temp: str
    """Where the server finds each."""
    mounts: tuple[Mount, ...]
    """Outermost first."""
    masks: tuple[Entry, ...]
    pins: Mapping[str, list[str]]
    """By writable mount: the folders and links in it that must keep their names, or a mask would guard nothing."""
    forbidden: tuple[str, ...]
    sealed: tuple[str, ...]
    """Mentioned paths that fall into a private folder, where they must not be created."""
    holes: tuple[Entry, ...]
    """The entries that only mounts can enforce."""


class _Layer(NamedTuple):
    path: str
    access: Access
    is_hosts: bool = True


class _View:
    """The layers laid so far, each over those above it in the tree."""

    def __init__(self) -> None:
        self._layers = {"/": _Layer("/", Access.NONE, is_hosts=False)}

    def lay(self, layer: _Layer) -> None:
        self._layers[layer.path] = layer

    def at(self, path: str) -> _Layer:
        return next(self._layers[each] for each in lineage(path) if each in self._layers)

    def access(self, path: str) -> Access:
        """To the host's file at `path`."""
        layer = self.at(path)
        return layer.access if layer.is_hosts else Access.NONE


def make_plan(survey: Survey, *, mounts: bool) -> Plan:
    granted = (*survey.read, *survey.write)
    home_is_granted = is_under(survey.real_home, granted)
    home_is_usable = survey.real_home not in ("/", "/tmp", *survey.system) and not is_under(survey.real_home, FRESH)
    # A user who points the server at their home or /tmp means the real one. `~` must still lead to grants, though.
    home_is_users = survey.real_home in survey.mentioned and _is_apart(survey.real_home, *granted)
    tmp_is_users = survey.cwd == "/tmp" or is_under("/tmp", survey.mentioned)
    stands_in = mounts and home_is_usable and not (home_is_granted or home_is_users)
    private_home = survey.real_home if stands_in else survey.private_home
    free = [path for path in ("/tmp", _SECOND_TEMP)[tmp_is_users:] if mounts and not is_under(path, granted)]
    temp = free[0] if free else survey.temp

    readable, writable = (*survey.system, *survey.read), (*survey.storage, *survey.write)
    wanted = [Mount(private_home, "write", survey.private_home), Mount(temp, "write", survey.temp)]
    wanted += [Mount(path, "read", path) for path in readable]
    wanted += [Mount(path, "write", path) for path in writable]
    if mounts:
        # Else what it saves by a relative path, or beside its code or a grant, would vanish into its private folders.
        opened = (*readable, *writable)
        above = {folder for path in (*opened, survey.cwd) for folder in lineage(path)[1:]}
        beside = {each for each in above if _is_users(each, private_home, temp) and _is_apart(each, private_home, temp)}
        outermost = sorted(folder for folder in beside if os.path.dirname(folder) not in beside)
        wanted += [
            Mount(folder, "empty")
            for folder in dict.fromkeys([survey.cwd, *outermost])
            if not is_under(folder, (*opened, *FRESH)) and _is_apart(folder, private_home, temp)
        ]
        given_up = {survey.real_home: home_is_users and home_is_usable, "/tmp": tmp_is_users}
        wanted += [Mount(path, "empty") for path in given_up if given_up[path] and not is_under(path, opened)]

    view = _View()
    laid, masks = _lay(view, wanted, survey.entries)
    laid += [Mount(link, "link", target) for link, target in survey.links.items() if not view.access(link)]
    holders = {folder for mount in laid for folder in lineage(mount.path)[1:]}
    closed = [mask for mask in masks if mask.hidden and mask.path in holders]
    laid += [Mount(mask.path, "closed") for mask in closed]

    pins: dict[str, list[str]] = {}
    holes = list(masks)
    for entry in survey.entries:
        for root, pinned in _renamable(view, entry):
            pins.setdefault(root, []).append(pinned)
            holes.append(entry)
    return Plan(
        read=readable,
        write=(*writable, private_home, temp),
        home=survey.real_home if mounts and home_is_granted else private_home,
        private_home=private_home,
        temp=temp,
        mounts=tuple(sorted(laid, key=lambda mount: mount.path.split("/"))) if mounts else (),
        masks=tuple(mask for mask in masks if mask not in closed),
        pins={root: sorted(set(pinned), reverse=True) for root, pinned in pins.items()},
        forbidden=tuple(path for path in survey.forbidden if view.access(path) is Access.WRITE),
        sealed=tuple(
            path
            for path in survey.mentioned
            if is_under(os.path.dirname(path), [private_home, temp]) and path not in holders
        ),
        holes=tuple(dict.fromkeys(holes)),
    )


def _is_users(folder: str, private_home: str, temp: str) -> bool:
    """Whether a private folder would stand in for it. The home's dot folders are where a server keeps its own state."""
    return is_under(folder, [private_home, temp]) and not folder.startswith(f"{private_home}/.")


def _is_apart(folder: str, *paths: str) -> bool:
    return not any(is_under(each, [folder]) for each in paths)


def _lay(view: _View, wanted: Iterable[Mount], entries: Iterable[Entry]) -> tuple[list[Mount], list[Entry]]:
    """Keep the mounts that add access, and the entries that take some away."""
    mounts: dict[str, Mount] = {}
    masks: dict[str, Entry] = {}
    steps: list[Mount | Entry] = [*wanted, *entries]
    for step in sorted(steps, key=lambda step: step.path.split("/")):
        if isinstance(step, Entry):
            access = Access.NONE if step.hidden else Access.READ
            if view.access(step.path) > access:
                masks[step.path] = step
                view.lay(_Layer(step.path, access))
        else:
            access = Access.WRITE if step.kind == "write" else Access.READ
            is_hosts = step.source == step.path
            if not is_hosts or view.access(step.path) < access:
                mounts[step.path] = step
                view.lay(_Layer(step.path, access, is_hosts))
    return list(mounts.values()), list(masks.values())


def _renamable(view: _View, entry: Entry) -> Iterable[tuple[str, str]]:
    """Each name on the way to `entry` that the server could change, with the writable mount that it lies in."""
    for start in (os.path.dirname(entry.path), *entry.route):
        for path in lineage(start):
            if view.access(path) is Access.WRITE and (root := view.at(path).path) != path:
                yield root, path


def host_path(mounts: Sequence[Mount], path: str) -> str | None:
    """Where the server's `path` is on the host, if it is anywhere."""
    for mount in reversed(mounts):  # `startswith` first, since this runs for each step of every path that a rule checks
        if path.startswith(mount.path) and mount.kind != "link" and is_under(path, [mount.path]):
            return mount.source + path[len(mount.path) :] if mount.source else None
    return None
