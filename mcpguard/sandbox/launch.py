"""Starts a server inside its walls: survey the disk, make a plan, and hand the supervisor its orders."""

import contextlib
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from mcpguard import folders
from mcpguard.errors import GuardError
from mcpguard.grants import Grants
from mcpguard.network import settings as network
from mcpguard.paths import is_under
from mcpguard.sandbox import bubblewrap, machine, mentions
from mcpguard.sandbox.environment import account_files, clean_environment
from mcpguard.sandbox.filters import Conditions, build_filter
from mcpguard.sandbox.linux.supervisor.orders import Learning, Mounts, Orders, StandIns, Walls
from mcpguard.sandbox.plan import Mount, Plan, make_plan
from mcpguard.sandbox.profile import Profile, load_profile
from mcpguard.sandbox.program import Program
from mcpguard.sandbox.protect import Entry
from mcpguard.sandbox.report import Confinement
from mcpguard.sandbox.server import Server
from mcpguard.sandbox.standby import Standby
from mcpguard.sandbox.survey import import_path, take_survey

__all__ = ["Server", "launch"]

_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")
_LONGEST_TEMP = 60  # programs put sockets there, whose paths have room for 107 bytes
_UNPRIVILEGED = (1000, 1000)


def launch(
    program: Program,
    grants: Grants,
    *,
    confined: bool = True,
    guarded_paths: Sequence[str] = (),
    untrusted: Sequence[str] = (),
    learn: bool = False,
    home: Path | None = None,
    cwd: str | None = None,
    standby: Standby | None = None,
) -> Server:
    """Returns at once, while the server boots.

    `guarded_paths` are never writable. Nothing in our own folders can be granted: only `program` and `home` open those.
    With a `home` of the caller's, nothing that the program writes is taken for the user's.
    `untrusted` are further folders from which nothing may run unconfined.
    """
    untrusted = [*untrusted, cwd or os.getcwd()]
    cwd = program.cwd or untrusted[-1]
    orders = Orders(argv=list(program.argv), env={}, cwd=cwd, walls=None, temp=None, import_path=import_path())
    if not confined:
        orders["env"] = {**os.environ, **program.env, **grants.settings, **({"PWD": cwd} if program.cwd else {})}
        return Server(orders, None, standby)
    machine.landlock_abi()  # first, since all else needs Linux
    try:
        with contextlib.ExitStack() as undo:
            profile = load_profile(grants.profile)
            own_home = str(folders.private(home or folders.data() / "homes" / program.identity.key))
            orders["temp"] = temp = _private_temp()
            undo.callback(os.rmdir, temp)
            confinement = _decide(program, grants, profile, guarded_paths, untrusted, home=own_home, temp=temp, cwd=cwd)
            orders["argv"], orders["env"] = _command(confinement)
            orders["walls"] = _walls(confinement, profile, None if home else _stand_ins(confinement), learn=learn)
            undo.pop_all()
    except OSError as error:
        raise GuardError(f"cannot build the sandbox: {error}") from None
    return Server(orders, confinement, standby)


def _private_temp() -> str:
    """Among our own folders if it fits, where even a server with --write /tmp cannot look."""
    parent = folders.private(folders.cache() / "tmp")
    fits = len(bytes(parent)) + 9 <= _LONGEST_TEMP
    return tempfile.mkdtemp(prefix="", dir=parent) if fits else tempfile.mkdtemp(prefix="mcpguard-")


def _decide(
    program: Program,
    grants: Grants,
    profile: Profile,
    guarded: Sequence[str],
    untrusted: Sequence[str],
    *,
    home: str,
    temp: str,
    cwd: str,
) -> Confinement:
    untrusted = [cwd, *untrusted, *grants.read, *grants.write, *program.write, str(folders.data())]
    wrapper = machine.find_bubblewrap(untrusted)
    system = [*profile.read, *(network.readable(os.environ) if grants.network else ())]
    if not wrapper.path:
        system += [path for path in profile.read_without_mounts if path != "/proc/self"]
    survey = take_survey(program, grants, system, guarded, home=home, temp=temp, cwd=cwd)
    plan = make_plan(survey, mounts=wrapper.path is not None)
    if plan.holes and not wrapper.path:
        raise _needs_mounts(plan, wrapper)
    environment = clean_environment(program, grants, plan, cwd, os.environ, untrusted)
    memory = _limit(grants.memory, profile.memory_mib << 20, grants.memory_ceiling)
    processes = _limit(grants.processes, profile.processes, grants.processes_ceiling)
    return Confinement(program, grants, wrapper, machine.landlock_abi(), survey, plan, environment, memory, processes)


def _limit(stated: int | None, usual: int, ceiling: int | None) -> int:
    return stated or min(usual, ceiling or usual)


def _command(confinement: Confinement) -> tuple[list[str], dict[str, str]]:
    """Hosts start us without a shell, so a `~` is left for the server to expand."""
    survey, argv, variables = confinement.survey, list(confinement.program.argv), confinement.environment.variables
    if confinement.plan.home == survey.real_home:
        return argv, variables
    users = (*survey.read, *survey.write, *survey.mentioned)
    expanded = {name: mentions.with_real_home(value, users) for name, value in variables.items()}
    return [mentions.with_real_home(word, users) for word in argv], expanded


def _needs_mounts(plan: Plan, wrapper: machine.Bubblewrap) -> GuardError:
    hole = min(plan.holes, key=lambda entry: not entry.ours)
    if hole.ours:
        what, other_fix = "mcpguard's own", "keep it outside the granted folders"
    else:
        what, other_fix = "protected", "set `sandbox: {protect: false}` in a policy (-p), which leaves it open"
    return GuardError(
        f"{hole.path} is {what} and must stay {'unreadable' if hole.hidden else 'read-only'}, but lies in a grant. "
        f"That needs bubblewrap, which cannot be used: {wrapper.problem}.\nEither {wrapper.fix},\nor {other_fix}."
    )


def _walls(confinement: Confinement, profile: Profile, stand_ins: StandIns | None, *, learn: bool) -> Walls:
    plan, has_mounts = confinement.plan, confinement.bubblewrap.path is not None
    read, write = list(plan.read), [*plan.write, *_DEVICES]
    if has_mounts:
        read.append("/etc")  # it holds only what we put there
        write += ["/dev", "/proc"]
    elif "/proc/self" in profile.read_without_mounts:
        read.append("/proc/self")
    vet_writes = bool(stand_ins or plan.masks)
    return Walls(
        landlock_abi=confinement.landlock_abi,
        read=read,
        write=write,
        private=[plan.private_home, plan.temp],
        filter=build_filter(profile, Conditions(has_mounts, confinement.landlock_abi, learn, vet_writes)),
        mounts=_mounts(confinement, profile),
        stand_ins=stand_ins,
        netlink=profile.netlink,
        namespaces=profile.namespaces and has_mounts,
        memory=confinement.memory,
        processes=confinement.processes,
        network=list(map(str, confinement.grants.network)),
        learning=_learning(confinement) if learn else None,
    )


def _mounts(confinement: Confinement, profile: Profile) -> Mounts | None:
    if not confinement.bubblewrap.path:
        return None
    plan, is_root = confinement.plan, os.getuid() == 0
    # Chromium will not start its own sandbox as root.
    user = _UNPRIVILEGED if is_root and profile.namespaces else (os.getuid(), os.getgid())
    files = network.etc_files(confinement.grants.network) | account_files(user, confinement.environment)
    etc = {f"/etc/{name}": text for name, text in files.items()}
    # The devices and most of /proc are the host's very own, and root could change their modes.
    # A nested sandbox has to write its id maps, so there the processes' own entries stay writable.
    proc = (
        [f"/proc/{name}" for name in os.listdir("/proc") if not name.isdecimal()] if profile.namespaces else ["/proc"]
    )
    shared = [path for path in (*_DEVICES, "/dev/tty", *proc) if not os.path.islink(path)] if is_root else []
    return Mounts(
        command=bubblewrap.command(confinement.bubblewrap.path, plan, etc, user=user, memory=confinement.memory),
        granted=[*confinement.survey.read, *confinement.survey.write],
        writable=list(confinement.survey.write),
        masks=dict.fromkeys([*shared, *plan.forbidden], False) | {mask.path: mask.hidden for mask in plan.masks},
        absent=list(plan.forbidden),
        closed=[hole.path for hole in plan.holes if hole.hidden and _cannot_be_masked_again(hole, plan)],
        required=[mask.path for mask in plan.masks if mask.ours and not mask.hidden],
        pins=dict(plan.pins),
    )


def _stand_ins(confinement: Confinement) -> StandIns:
    survey, plan = confinement.survey, confinement.plan
    return StandIns(
        home=plan.home if plan.home == plan.private_home else None,
        real_home=survey.real_home,
        names_home=survey.real_home in survey.mentioned,
        starts_in_home=survey.cwd == survey.real_home,
        sealed=list(plan.sealed),
        kept=[name for name in survey.kept if os.path.isfile(f"{survey.private_home}/{name}")],
        files=[
            path for path in survey.write if os.path.isfile(path) and not is_under(os.path.dirname(path), survey.write)
        ],
    )


def _cannot_be_masked_again(hole: Entry, plan: Plan) -> bool:
    """It holds mounts; or it is ours, and were it deleted the server could fill a new one before we notice."""
    return Mount(hole.path, "closed") in plan.mounts or (hole.ours and hole in plan.masks)


def _learning(confinement: Confinement) -> Learning:
    survey, plan = confinement.survey, confinement.plan
    return Learning(
        read=list(survey.read),
        write=list(survey.write),
        ordinary=[*survey.system, *survey.storage],
        empty=[mount.path for mount in plan.mounts if mount.kind == "empty"],
        private={plan.private_home: survey.private_home, plan.temp: survey.temp},
    )
