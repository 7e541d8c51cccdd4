"""Writes bubblewrap's arguments. Its mounts are a second wall, behind which what is not granted does not exist.

bubblewrap builds the namespaces and runs a shell that only holds them open. The supervisor then joins them to start
the server, so nothing of mcpguard or its Python has to be visible inside.
"""

import os
import stat

from mcpguard.paths import is_under
from mcpguard.sandbox.linux.machine import ISOLATION
from mcpguard.sandbox.linux.supervisor.orders import FileRules
from mcpguard.sandbox.plan import Confinement

_HOLDER = ("/bin/sh", "-c", "echo; read _")


def bound(confinement: Confinement) -> dict[str, bool]:
    """The host's paths to mount where they are, outermost first, and whether each is writable."""
    # A grant that is still missing could not appear later, so the folder that will hold it is mounted.
    write = [path if os.path.exists(path) else os.path.dirname(path) for path in confinement.write]
    wanted = dict.fromkeys((*confinement.system, *confinement.read), False)
    wanted |= dict.fromkeys((*write, *confinement.storage, confinement.home, confinement.scratch), True)
    mounts: dict[str, bool] = {}
    for path in sorted(wanted, key=lambda path: path.split("/")):
        above = [other for other in mounts if mounts[other] >= wanted[path]]
        if os.path.exists(path) and path != "/dev" and not is_under(path, [*above, "/proc"]):
            mounts[path] = wanted[path]
    return mounts


def shown_closed(confinement: Confinement, cwd: str) -> list[str]:
    """Folders that must not seem to be missing. The supervisor refuses what the server tries there, and says why."""
    return [cwd, *filter(os.path.isdir, confinement.ungranted)]


def command(
    program: str, confinement: Confinement, files: FileRules, made_up: list[str], user: tuple[int, int]
) -> list[str | bytes]:
    """`made_up` are folders in the home that only lead to mounts. An argument in bytes stands for a descriptor."""
    words: list[str | bytes] = [program, *ISOLATION, "--uid", str(user[0]), "--gid", str(user[1])]
    words += ["--proc", "/proc", "--dev", "/dev", "--size", str(confinement.limits.memory), "--tmpfs", "/dev/shm"]
    if confinement.profile.namespaces and not os.getuid():
        # A nested sandbox writes its own id maps. The rest of /proc is the host's very own, and root could change it.
        shared = [entry.path for entry in os.scandir("/proc") if not (entry.name.isdecimal() or entry.is_symlink())]
        words += [word for path in shared for word in ("--ro-bind-try", path, path)]
    mounts = bound(confinement)
    steps = {path: [_bind_option(path, is_writable), path, path] for path, is_writable in mounts.items()}
    steps |= {seen: ["--bind", folder, seen] for seen, folder, _ in files["stand_ins"]}
    # What is made on the way to a mount must not stay behind in the private home.
    steps |= {path: ["--tmpfs", path] for path in made_up}
    words += [word for path in sorted(steps, key=lambda path: path.split("/")) for word in steps[path]]
    in_home = [path for seen, _, real in files["stand_ins"] if seen != "/tmp" for path in real]
    for link, target in confinement.links.items():
        words += [] if is_under(link, [*mounts, "/proc"]) or link in in_home else ["--symlink", target, link]
    for path, text in files["generated"].items():  # the supervisor answers for their content
        words += [] if is_under(path, mounts) else ["--file", text.encode(), path]
    for path in shown_closed(confinement, files["cwd"]):
        words += [] if is_under(path, [*mounts, "/proc", "/dev"]) else ["--dir", path]
    return [*words, "--remount-ro", "/dev", "--remount-ro", "/", "--chdir", "/", *_HOLDER]


def _bind_option(path: str, is_writable: bool) -> str:
    if not is_writable:
        return "--ro-bind"
    return "--dev-bind" if stat.S_ISCHR(os.stat(path).st_mode) else "--bind"
