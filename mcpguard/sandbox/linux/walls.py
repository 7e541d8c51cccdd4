"""Turns a plan into the supervisor's orders, for the walls that this machine can build."""

import os

from mcpguard import folders
from mcpguard.network import settings as network
from mcpguard.paths import is_under, lineage, trace
from mcpguard.sandbox import homes
from mcpguard.sandbox.linux import bubblewrap, machine
from mcpguard.sandbox.linux.seccomp import Conditions, build_filter
from mcpguard.sandbox.linux.supervisor.orders import FileRules, Mounts, Orders, Walls
from mcpguard.sandbox.plan import Confinement, Plan
from mcpguard.sandbox.server import Enforcement

_DEVICES = [f"/dev/{name}" for name in ("null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts/ptmx")]
_UNPRIVILEGED = (1000, 1000)


def write_orders(plan: Plan, confinement: Confinement) -> tuple[Orders, Enforcement]:
    abi = machine.landlock_abi()  # first, since all else needs Linux
    wrapper = machine.find_bubblewrap(confinement.untrusted).path
    profile, env = confinement.profile, dict(plan.env)
    # Chromium will not start its own sandbox as root.
    user = _UNPRIVILEGED if wrapper and profile.namespaces and not os.getuid() else (os.getuid(), os.getgid())
    files = _files(plan, confinement, user, has_mounts=wrapper is not None)
    if not files["tmp"] and not is_under("/tmp", confinement.write):  # Java does not read TMPDIR
        options = f"'-Djava.io.tmpdir={env['TMPDIR']}' -XX:-UsePerfData"
        env["JAVA_TOOL_OPTIONS"] = f"{options} {env.get('JAVA_TOOL_OPTIONS', '')}".strip()
    mounts = None
    if wrapper:
        mounts = Mounts(command=bubblewrap.command(wrapper, confinement, files, user), user=user)
    walls = Walls(
        landlock_abi=abi,
        files=files,
        private=[confinement.home, confinement.scratch, *["/tmp"] * bool(files["tmp"]), *["/dev/shm"] * bool(wrapper)],
        filter=build_filter(profile, Conditions(wrapper is not None, abi, confinement.learn)),
        mounts=mounts,
        netlink=profile.netlink,
        namespaces=profile.namespaces and wrapper is not None,
        memory=confinement.limits.memory,
        processes=confinement.limits.processes,
        disk=confinement.limits.disk,
        network=list(map(str, confinement.grants.network)),
        network_ceilings=[list(map(str, hosts)) for hosts in confinement.grants.network_ceilings],
    )
    enforcement = Enforcement(
        names=("bubblewrap", "Landlock", "seccomp")[not wrapper :],
        facts={"bubblewrap": wrapper is not None, "landlock_abi": abi, "seccomp": True},
        hides_ungranted=wrapper is not None,
        tmp=files["tmp"],
        real_in_tmp=tuple(files["real_in_tmp"]),
    )
    return Orders(argv=plan.argv, env=env, cwd=plan.cwd, walls=walls), enforcement


def _files(plan: Plan, confinement: Confinement, user: tuple[int, int], *, has_mounts: bool) -> FileRules:
    scratch, links, system = confinement.scratch, dict(confinement.home_links), list(confinement.system)
    name = plan.env["USER"]
    etc = {"passwd": f"{name}:x:{user[0]}:{user[1]}::{plan.env['HOME']}:/bin/sh\n", "group": f"{name}:x:{user[1]}:\n"}
    tmp, real_in_tmp = _private_tmp(plan, confinement) if has_mounts else (None, [])
    os.mkdir(f"{scratch}/staging")
    if has_mounts:
        etc |= network.etc_files(confinement.grants.network)
        system += ["/proc", "/dev"]
    else:
        system += [trace(path)[0] for path in confinement.profile.read_without_mounts if os.path.exists(path)]
        links["/dev/shm"] = f"{scratch}/shm"  # where C libraries keep named semaphores
        os.mkdir(links["/dev/shm"])
    named = (*confinement.read, *confinement.write)
    return FileRules(
        system=system,
        listable=list(plan.program.listable),
        storage=confinement.storage,
        devices=_DEVICES,
        read=confinement.read,
        write=confinement.write,
        protect=confinement.grants.protect,
        hidden=confinement.hidden,
        read_only=confinement.read_only,
        routes=confinement.own_links,
        cwd=plan.cwd,
        real_home=confinement.real_home,
        home=confinement.home,
        home_names=[*homes.CACHES, *confinement.saved_in_home],
        scratch=scratch,
        links=links,
        tmp=tmp,
        real_in_tmp=real_in_tmp,
        generated={f"/etc/{name}": text for name, text in etc.items() if f"/etc/{name}" not in named},
        lock=str(folders.state()),
        learn=confinement.learn,
    )


def _private_tmp(plan: Plan, confinement: Confinement) -> tuple[str | None, list[str]]:
    """A folder for programs that ignore $TMPDIR, and the entries of the real /tmp that it must not cover.

    There is none where the real /tmp is meant: as a grant, the working directory or a path in the command, or
    where it would take the journal of a granted database.
    """
    meant = [
        *bubblewrap.bound(confinement),
        *confinement.links,
        *confinement.ungranted,
        confinement.real_home,
        plan.cwd,
    ]
    journals = [os.path.dirname(path) for path in confinement.write if os.path.isfile(path)]
    if "/tmp" in (*meant, *journals):
        return None, []
    tmp = f"{confinement.scratch}/tmp"
    entries = sorted({lineage(path)[-3] for path in meant if path.startswith("/tmp/")})
    os.mkdir(tmp)
    return tmp, entries
