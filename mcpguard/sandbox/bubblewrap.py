"""Turns a plan into bubblewrap's arguments.

bubblewrap builds the namespaces and runs a shell that only holds them open. The supervisor then joins them to lay the
masks and to start the server, so nothing of mcpguard or its Python has to be visible inside.
"""

import contextlib
import os
import stat
from collections.abc import Mapping

from mcpguard.paths import is_under, lineage, link_target
from mcpguard.sandbox.linux.supervisor.confine import open_exactly
from mcpguard.sandbox.linux.supervisor.namespaces import BLANK_FILE, BLANK_FOLDER, STASH
from mcpguard.sandbox.machine import ISOLATION
from mcpguard.sandbox.plan import FRESH, Mount, Plan, host_path

_HOLDER = ("/bin/sh", "-c", "echo; read _")


def command(
    program: str, plan: Plan, files: Mapping[str, str], *, user: tuple[int, int], memory: int
) -> list[str | bytes]:
    """`files` are generated, by path. An argument in bytes stands for a descriptor with that content."""
    words: list[str | bytes] = [program, *ISOLATION, "--uid", str(user[0]), "--gid", str(user[1])]
    words += ["--proc", "/proc", "--dev", "/dev", "--size", str(memory), "--tmpfs", "/dev/shm", "--dir", STASH]
    words += ["--perms", "0000", "--dir", BLANK_FOLDER, "--perms", "0000", "--file", b"", BLANK_FILE]
    sealed = ["/dev", "/"]
    for index, mount in enumerate(plan.mounts):
        if mount.path in FRESH or is_under(mount.path, ["/proc"]):
            continue
        # A private folder outlives the run, so the server may have left anything where this mount belongs.
        spot = host_path(plan.mounts[:index], mount.path)
        is_in_private_folder = spot not in (None, mount.path)
        if spot and is_in_private_folder:
            _clear_way(spot, mount, plan)
        if mount.kind == "link":
            words += [] if is_in_private_folder else ["--symlink", mount.source, mount.path]
        elif mount.source:
            words += [_bind_option(mount), mount.source, mount.path]
        else:
            words += ["--perms", "0111" if mount.kind == "closed" else "0755", "--tmpfs", mount.path]
            sealed.append(mount.path)
    for path, text in files.items():
        if host_path(plan.mounts, os.path.dirname(path)) is None:
            is_granted = any(mount.path == path for mount in plan.mounts)
            words += [] if is_granted else ["--file", text.encode(), path]
        elif os.path.exists(path):
            words += ["--ro-bind-data", text.encode(), os.path.realpath(path)]
    for path in sealed:
        words += ["--remount-ro", path]
    return [*words, "--chdir", "/", *_HOLDER]


def _bind_option(mount: Mount) -> str:
    if mount.kind == "read":
        return "--ro-bind"
    return "--dev-bind" if stat.S_ISCHR(os.stat(mount.source).st_mode) else "--bind"


def _clear_way(spot: str, mount: Mount, plan: Plan) -> None:
    """bubblewrap would follow a link that it finds on the way to `spot`, and create folders wherever that leads."""
    private = [each.source for each in plan.mounts if each.kind == "write" and each.source != each.path]
    way = [path for path in reversed(lineage(spot)) if is_under(os.path.dirname(path), private)]
    for path in way:
        is_last = path == spot
        if is_last and mount.kind == "link":
            if link_target(path) != mount.source:
                _move_aside(path)
                with contextlib.suppress(FileExistsError):  # another instance is starting too
                    os.symlink(mount.source, path)
        elif is_last and mount.source and not os.path.isdir(mount.source):
            if os.path.lexists(path) and (os.path.islink(path) or not os.path.isfile(path)):
                _move_aside(path)
            with contextlib.suppress(FileExistsError):
                os.mknod(path, stat.S_IFREG)  # mode 0, so that it cannot pass for an empty file once the grant is gone
        else:
            if os.path.islink(path) or not os.path.isdir(path):
                _move_aside(path)
            os.makedirs(path, exist_ok=True)
            _set_access(path, is_mount_point=is_last)


def _set_access(folder: str, *, is_mount_point: bool) -> None:
    """A mount point outlives its grant. Left open, a later start would take it for the user's folder, now empty."""
    handle = open_exactly(folder, os.O_DIRECTORY)  # another instance could put a link here
    try:
        by_handle = f"/proc/self/fd/{handle}"
        os.chmod(by_handle, os.fstat(handle).st_mode | 0o700)
        if is_mount_point and not os.listdir(by_handle):
            os.chmod(by_handle, 0)
    finally:
        os.close(handle)


def _move_aside(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.rename(path, f"{path}.displaced-{os.urandom(4).hex()}")
