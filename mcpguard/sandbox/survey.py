"""Looks at the disk for what the plan needs to know, and refuses grants that cannot be honoured."""

import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

import platformdirs

from mcpguard import folders
from mcpguard.errors import GuardError, UsageError
from mcpguard.grants import Grants
from mcpguard.paths import is_under, trace
from mcpguard.sandbox import homes, mentions
from mcpguard.sandbox.plan import FRESH, Survey
from mcpguard.sandbox.program import Program
from mcpguard.sandbox.protect import Entry, Search, holds_registry_login

_KERNEL_SETTINGS = ("/proc", "/sys")
_GLOBAL_NPM_SETTINGS = ("/usr/etc/npmrc", "/usr/local/etc/npmrc")  # the one secret that is often kept under /usr


def take_survey(
    program: Program, grants: Grants, system: Sequence[str], guarded: Sequence[str], *, home: str, temp: str, cwd: str
) -> Survey:
    links: dict[str, str] = {}

    def real(paths: Iterable[str]) -> tuple[str, ...]:
        traced = [trace(path) for path in paths if os.path.exists(path)]
        links.update(link for _, route in traced for link in route.items())
        return tuple(dict.fromkeys(path for path, _ in traced))

    for flag, paths in (("--read", grants.read), ("--write", grants.write)):
        for path in paths:
            _require_existing(flag, path)
    read, write = real(_without_root(grants.read)), real(_without_root(grants.write))
    _refuse_planted_links([*grants.read, *grants.write], write)

    private = [_ours(path, hidden=True) for path in (folders.state(), folders.data(), folders.cache())]
    fixed = [_ours(path) for path in (*guarded, folders.ORGANISATION, *_installation())]
    _refuse_our_own(read, write, private, fixed)
    for entry in fixed:
        if is_under(entry.path, write) and not os.path.exists(entry.path):
            folders.private(Path(entry.path))  # or the server could be the one to create it
    # A checkout on the import path is part of the install, but folders inside it may be granted.
    entries = [entry for entry in (*private, *fixed, *map(_ours, import_path())) if os.path.exists(entry.path)]

    real_home, route_home = trace(os.path.abspath(os.path.expanduser("~")))
    links.update(route_home)
    logins = list(filter(holds_registry_login, _GLOBAL_NPM_SETTINGS))
    system = [each for path in system for each in _all_but(os.path.expanduser(path), logins)]
    search = Search(read, write, [entry.path for entry in private]) if grants.protect else None
    runtime, storage = real([*system, *program.read]), real(program.write)
    variables = {**program.env, **{name: os.environ.get(name, "") for name in grants.env}, **grants.settings}
    opened = (*read, *write, *runtime, *storage)
    return Survey(
        system=runtime,
        storage=storage,
        read=read,
        write=write,
        links=links,
        entries=(*(search.entries if search else ()), *entries),
        forbidden=tuple(search.forbidden if search else ()),
        real_home=real_home,
        private_home=os.path.realpath(home),
        temp=os.path.realpath(temp),
        cwd=os.path.realpath(cwd),
        mentioned=mentions.ungranted(program.argv, variables, opened, cwd=cwd, private_home=home),
        kept=homes.kept(os.path.realpath(home)),
    )


def import_path() -> list[str]:
    """Where our code and libraries come from, without the folder that Python puts first."""
    return [path for path in sys.path[not sys.flags.safe_path :] if os.path.isabs(path)]


def _installation() -> list[str | Path]:
    libraries = [Path(os.__file__).parent, Path(platformdirs.__file__).parent.parent]
    environment = [sys.prefix] if sys.prefix != sys.base_prefix else []
    command = [os.path.abspath(path) for path in sys.argv[:1] if os.path.basename(path) == "mcpguard"]
    shipped = [folders.shipped("policies"), folders.shipped("profiles")]
    return [folders.INSTALL, *shipped, *libraries, *environment, *command, sys.executable]


def _ours(path: str | Path, *, hidden: bool = False) -> Entry:
    real, route = trace(os.path.abspath(path))
    return Entry(real, hidden, tuple(route), ours=True)


def _without_root(paths: Iterable[str]) -> list[str]:
    """Spell `/` out, so that the server keeps a /proc and a /dev of its own."""
    kernels = (*FRESH, *_KERNEL_SETTINGS)
    return [each for path in paths for each in (_all_but("/", kernels) if os.path.realpath(path) == "/" else [path])]


def _all_but(path: str, holes: Sequence[str]) -> list[str]:
    """The fewest paths that cover what is under `path` now, except `holes`."""
    if not any(is_under(hole, [path]) for hole in holes):
        return [path]
    return [] if path in holes else [each for item in os.scandir(path) for each in _all_but(item.path, holes)]


def _require_existing(flag: str, path: str) -> None:
    try:
        os.stat(path)
    except FileNotFoundError:
        raise UsageError(
            f"{flag} {path}: it does not exist. Create it, or grant the folder that will hold it"
        ) from None
    except OSError as error:
        raise UsageError(f"{flag} {path}: {error.strerror}") from None


def _refuse_planted_links(granted: Sequence[str], write: Sequence[str]) -> None:
    traced = {path: trace(path) for path in granted}
    for path, (target, route) in traced.items():
        planted = [link for link in route if is_under(link, write)]
        if planted and not is_under(target, [other for other in write if other != target]) and target not in granted:
            raise GuardError(
                f"the grant {path} leads through {planted[0]}, a link that the server can change. "
                f"If you mean {target}, grant that"
            )


def _refuse_our_own(read: Sequence[str], write: Sequence[str], private: list[Entry], fixed: list[Entry]) -> None:
    for path in (*read, *write):
        if is_under(path, [entry.path for entry in private]):
            raise UsageError(f"{path} cannot be granted: it is where mcpguard keeps its keys, logs and servers' data")
    for path in write:
        if is_under(path, [entry.path for entry in fixed]):
            raise UsageError(
                f"{path} cannot be writable: it is mcpguard's own install, policy or log folder, or lies in one"
            )
        if path in map(os.path.realpath, import_path()):
            raise UsageError(
                f"{path} cannot be writable: mcpguard imports its own code from there. If PYTHONPATH names it for the "
                "server's sake, set that with --env PYTHONPATH=... instead"
            )
        if is_under(path, _KERNEL_SETTINGS):
            raise UsageError(f"{path} cannot be writable: it holds the kernel's settings")
