"""Decides what a server gets, in terms that hold on any system, and refuses grants that cannot be honoured."""

import glob
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import platformdirs

from mcpguard import folders
from mcpguard.errors import GuardError, UsageError
from mcpguard.grants import Grants
from mcpguard.network import settings as network
from mcpguard.paths import is_under, trace
from mcpguard.regexes import lazy_re
from mcpguard.sandbox import homes, protect
from mcpguard.sandbox.environment import CleanEnvironment, clean_environment
from mcpguard.sandbox.profile import Profile, load_profile
from mcpguard.sandbox.program import Program
from mcpguard.sandbox.search_path import make_search_path
from mcpguard.sandbox.server import import_path
from mcpguard.sandbox.side_files import side_files

if TYPE_CHECKING:
    from mcpguard.sandbox.logins import Handover

_KERNEL_SETTINGS = ("/proc", "/sys")
_GLOBAL_NPM_SETTINGS = ("/usr/etc/npmrc", "/usr/local/etc/npmrc")  # the one secret that is often kept under /usr
_FILE_URL = lazy_re(r"\A(?:file:(?://)?|(?:sqlite|duckdb)[\w+]*:/{0,3})([^?]*).*")


class ResourceLimits(NamedTuple):
    memory: int
    processes: int
    disk: int


class Confinement(NamedTuple):
    """All paths are real: `links` holds the symlinks by which the user and the program reach them."""

    grants: Grants
    profile: Profile
    limits: ResourceLimits
    environment: CleanEnvironment
    system: list[str]
    """Readable: the profile's files and the program's runtime."""
    storage: list[str]
    """Writable: where the program keeps data beside its code."""
    read: list[str]
    write: list[str]
    links: dict[str, str]
    hidden: list[str]
    read_only: list[str]
    """mcpguard's own files, with `own_links` the symlinks that lead to them."""
    own_links: list[str]
    real_home: str
    home: str
    saved_in_home: tuple[str, ...]
    scratch: str
    search_path: list[str]
    """Its PATH, after the folders of its own runtime."""
    logins: str | None
    """The folder that holds its logins. It is removed with `scratch`."""
    ungranted: list[str]
    """The paths that its command and variables name, without a grant."""
    untrusted: list[str]
    """Folders from which nothing may run outside the sandbox."""
    learn: bool
    watches_looks: bool
    """Whether to report a file that the server only looks for. That slows every look, so work in a grant is spared."""
    has_known_needs: bool
    """Whether a recipe says which files it needs."""


class Plan(NamedTuple):
    program: Program
    argv: list[str]
    env: dict[str, str]
    cwd: str
    confinement: Confinement | None
    secrets: Mapping[str, str] = {}
    """Those that it gets in files."""

    @property
    def given(self) -> Mapping[str, str]:
        """The variables that the server gets beyond the basics, and its other secrets."""
        return {**self.confinement.environment.given, **self.secrets} if self.confinement else self.env


def plan_unconfined(program: Program, grants: Grants, *, cwd: str | None = None) -> Plan:
    env = {**os.environ, **program.env, **grants.settings, **({"PWD": program.cwd} if program.cwd else {})}
    return Plan(program, list(program.argv), env, program.cwd or cwd or os.getcwd(), None)


def plan_confined(
    program: Program,
    grants: Grants,
    *,
    home: Path,
    guarded: Sequence[str] = (),
    secret: Sequence[str] = (),
    untrusted: Sequence[str] = (),
    learn: bool = False,
    has_known_needs: bool = True,
    cwd: str | None = None,
) -> Plan:
    """`home` is its private one. `guarded` are never writable. Nothing else in our own folders can be granted."""
    cwd = cwd or os.getcwd()
    untrusted = [*untrusted, cwd, *grants.read, *grants.write, *program.write, str(folders.data())]
    cwd = os.path.realpath(program.cwd or cwd)
    profile = load_profile(grants.profile)
    links: dict[str, str] = {}
    read, write = _granted_paths(grants, links)
    hidden, read_only, own_links = _own_paths(guarded, secret, read, write)
    system = _real(filter(os.path.exists, [*_system_paths(profile), *program.read]), links)
    storage = _real(filter(os.path.exists, program.write), links)

    (real_home,) = _real([os.path.abspath(os.path.expanduser("~"))], links)
    own_home = os.path.realpath(folders.private(home))
    has_real_home = is_under(real_home, [*read, *write])
    # Hosts start us without a shell, and the server would take a `~` for its private home.
    argv = [program.argv[0], *map(_with_real_home, program.argv[1:])]
    handover = _hand_over(grants.logins, [*write, *storage], [cwd, *untrusted]) if grants.logins else None
    if handover:
        system.append(str(handover.folder))
        program = program._replace(env={**program.env, **handover.variables})
        grants = grants._replace(env=tuple(name for name in grants.env if name not in handover.variables))
    scratch = homes.make_scratch()
    places = (real_home if has_real_home else own_home), own_home, homes.temp_in(scratch), cwd
    search_path = make_search_path(program.users_path, [*grants.read, *grants.write], [*system, *read, *write], scratch)
    environment = clean_environment(program, grants, *places, search_path=search_path, untrusted=[cwd, *untrusted])
    env = environment.variables | {name: _with_real_home(value) for name, value in environment.given.items()}
    if program.trust:
        os.mkdir(authorities := f"{scratch}/trust")
        env |= program.trust(authorities, env)
    confinement = Confinement(
        grants=grants,
        profile=profile,
        limits=ResourceLimits(
            _limit(grants.memory, profile.memory_mib << 20, grants.memory_ceiling),
            _limit(grants.processes, profile.processes, grants.processes_ceiling),
            _limit(grants.disk, profile.disk_mib << 20, grants.disk_ceiling),
        ),
        environment=environment,
        system=system,
        storage=storage,
        read=read,
        write=[*write, *side_files(write)],
        links=links,
        hidden=hidden,
        read_only=read_only,
        own_links=own_links,
        real_home=real_home,
        home=own_home,
        saved_in_home=homes.saved_names(own_home),
        scratch=scratch,
        search_path=search_path,
        logins=str(handover.folder) if handover else None,
        ungranted=[
            path
            for path in named_paths([*argv[1:], *(env[name] for name in environment.given)], cwd)
            if not is_under(path, [*read, *write, *system, *storage, own_home, scratch, "/dev", "/proc"])
        ],
        untrusted=[cwd, *untrusted],
        learn=learn,
        has_known_needs=has_known_needs,
        watches_looks=learn or not (has_known_needs or read or write),
    )
    return Plan(program, argv, env, cwd, confinement, handover.secrets if handover else {})


def _hand_over(logins: Sequence[str], writable: Sequence[str], untrusted: Sequence[str]) -> "Handover":
    from mcpguard.sandbox.logins import Handover

    return Handover(logins, writable, untrusted)


def check_grants(grants: Grants, *, guarded: Sequence[str], secret: Sequence[str] = ()) -> None:
    """Raises GuardError for paths, or a profile, that `plan_confined` would refuse."""
    load_profile(grants.profile)
    _own_paths(guarded, secret, *_granted_paths(grants, {}))


def named_paths(words: Iterable[str], cwd: str) -> list[str]:
    """The real paths that arguments or variables name, whether they exist or not."""
    values = [_FILE_URL.sub(r"\1", word.partition("?")[0].rpartition("=")[2]) for word in words]
    paths = [value for value in values if value and f"{value}/".startswith(("/", "./", "../")) and "\0" not in value]
    return list(dict.fromkeys(os.path.realpath(os.path.join(cwd, path)) for path in paths))


def _with_real_home(word: str) -> str:
    name, equals, value = word.rpartition("=")
    return name + equals + os.path.expanduser(value) if f"{value}/".startswith("~/") else word


def _limit(stated: int | None, usual: int, ceiling: int | None) -> int:
    return stated or min(usual, ceiling or usual)


def _real(paths: Iterable[str], links: dict[str, str]) -> list[str]:
    """Adds the symlinks on their way to `links`."""
    traced = [trace(path) for path in paths]
    links.update(link for _, route in traced for link in route.items())
    return list(dict.fromkeys(path for path, _ in traced))


# The user's grants


def check_granted_paths(grants: Grants) -> None:
    for flag, paths in (("--read", grants.read), ("--write", grants.write)):
        for path in paths:
            _require_usable(flag, path, [*grants.read, *grants.write])


def _granted_paths(grants: Grants, links: dict[str, str]) -> tuple[list[str], list[str]]:
    check_granted_paths(grants)
    read, write = (_real(_without_root(paths), links) for paths in (grants.read, grants.write))
    _refuse_planted_links([*grants.read, *grants.write], write)
    return read, write


def _require_usable(flag: str, path: str, granted: Sequence[str]) -> None:
    """A path may be missing if the server could create it, or if naming it lifts its protection."""
    try:
        os.stat(path)
    except FileNotFoundError:
        folder = os.path.dirname(os.path.realpath(path))
        is_within = is_under(folder, [os.path.realpath(other) for other in granted if other != path])
        if not (is_within or (flag == "--write" and folder != "/" and os.path.isdir(folder))):
            raise UsageError(
                f"{flag} {path}: it does not exist. Create it, or grant the folder that will hold it"
            ) from None
    except OSError as error:
        raise UsageError(f"{flag} {path}: {error.strerror}") from None


def _without_root(paths: Iterable[str]) -> list[str]:
    """Spells `/` out, so that the server keeps a /proc and a /dev of its own."""
    kernels = ("/dev", *_KERNEL_SETTINGS)
    return [each for path in paths for each in (_all_but("/", kernels) if os.path.realpath(path) == "/" else [path])]


def _all_but(path: str, holes: Sequence[str]) -> list[str]:
    """The fewest paths that cover what is under `path` now, except `holes`."""
    if not any(is_under(hole, [path]) for hole in holes):
        return [path]
    inside = [] if path in holes else [entry.path for entry in os.scandir(path) if os.path.exists(entry.path)]
    return [each for entry in inside for each in _all_but(entry, holes)]


def _refuse_planted_links(granted: Sequence[str], write: Sequence[str]) -> None:
    traced = {path: trace(path) for path in granted}
    for path, (target, route) in traced.items():
        planted = [link for link in route if is_under(link, write)]
        if planted and not is_under(target, [other for other in write if other != target]) and target not in granted:
            raise GuardError(
                f"the grant {path} leads through {planted[0]}, a link that the server can change. "
                f"If you mean {target}, grant that"
            )


# The system's files, and our own


def _system_paths(profile: Profile) -> list[str]:
    paths = [found for path in profile.read for found in glob.glob(os.path.expanduser(path))]
    paths += network.readable(os.environ)
    logins = [path for path in _GLOBAL_NPM_SETTINGS if os.access(path, os.R_OK)]
    logins = [path for path in logins if protect.holds_registry_login(Path(path).read_bytes())]
    return [each for path in paths for each in _all_but(path, logins)]


def _own_paths(
    guarded: Sequence[str], secret: Sequence[str], read: list[str], write: list[str]
) -> tuple[list[str], list[str], list[str]]:
    """Those that are hidden, those that are read-only, and the links that lead to either."""
    links: dict[str, str] = {}
    hidden = _real(map(str, (folders.state(), folders.data(), folders.cache(), *secret)), links)
    fixed = _real(map(os.path.abspath, (*guarded, folders.ORGANISATION, *_installation())), links)
    # A checkout on the import path is part of the install, but folders inside it may be granted.
    imported = _real(import_path(), links)
    for path in (*read, *write):
        if is_under(path, hidden):
            raise UsageError(f"{path} cannot be granted: it is where mcpguard keeps its keys, logs and servers' data")
    for path in write:
        if is_under(path, fixed):
            raise UsageError(
                f"{path} cannot be writable: it is mcpguard's own install, policy or log folder, or lies in one"
            )
        if path in imported:
            raise UsageError(
                f"{path} cannot be writable: mcpguard imports its own code from there. If PYTHONPATH names it for the "
                "server's sake, set that with --env PYTHONPATH=... instead"
            )
        if is_under(path, _KERNEL_SETTINGS):
            raise UsageError(f"{path} cannot be writable: it holds the kernel's settings")
    return hidden, [*fixed, *imported], list(links)


def _installation() -> list[str | Path]:
    libraries = [Path(os.__file__).parent, Path(platformdirs.__file__).parent.parent]
    environment = [sys.prefix] if sys.prefix != sys.base_prefix else []
    command = [os.path.abspath(path) for path in sys.argv[:1] if os.path.basename(path) == "mcpguard"]
    shipped = [folders.shipped("policies"), folders.shipped("profiles")]
    return [folders.INSTALL, *shipped, *libraries, *environment, *command, sys.executable]
