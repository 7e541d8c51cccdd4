"""Starts bubblewrap, joins its namespaces and lays masks in them.

Masks are ours rather than bubblewrap's because they must also go on symlinks, and be laid again while the server runs.
"""

import fcntl
import os
import stat
import struct

from mcpguard.sandbox.linux.supervisor import kernel
from mcpguard.sandbox.linux.supervisor.confine import open_exactly

BLANK_FILE, BLANK_FOLDER, STASH = "/dev/.masks/file", "/dev/.masks/folder", "/dev/.masks/stash"

_KINDS = ("cgroup", "ipc", "uts", "net", "pid", "mnt")
_NS_GET_USERNS = 0xB701
_OPEN_TREE_CLONE, _AT_RECURSIVE = 1, 0x8000
_BOTH_BY_DESCRIPTOR = 0x44
_READ_ONLY = struct.pack("QQQQ", 1, 0, 0, 0)


class Namespaces:
    def __init__(self, command: list[str | bytes]) -> None:
        """Returns once bubblewrap has made every mount."""
        inputs = {index: _descriptor_of(word) for index, word in enumerate(command) if isinstance(word, bytes)}
        argv = [str(inputs.get(index, word)) for index, word in enumerate(command)]
        (holder_input, self._hold), (ready, holder_output) = os.pipe(), os.pipe()
        redirections = [(os.POSIX_SPAWN_DUP2, holder_input, 0), (os.POSIX_SPAWN_DUP2, holder_output, 1)]
        self.bubblewrap = os.posix_spawn(argv[0], argv, {}, file_actions=redirections)
        for descriptor in (*inputs.values(), holder_input, holder_output):
            os.close(descriptor)
        if not os.read(ready, 1):
            raise OSError("bubblewrap failed")
        os.close(ready)
        self.init = _only_child(self.bubblewrap)
        self.own_processes = {self.bubblewrap, self.init, _only_child(self.init)}

    def join(self) -> int:
        """Enter with the right to mount. Returns the user namespace for `settle`. Children get the new process ids."""
        foreign = [kind for kind in _KINDS if not os.path.samefile(self._path(kind), f"/proc/self/ns/{kind}")]
        handles = {kind: os.open(self._path(kind), os.O_RDONLY) for kind in (*foreign, "user")}
        kernel.libc("setns", fcntl.ioctl(handles["mnt"], _NS_GET_USERNS), 0)
        for kind in foreign:
            kernel.libc("setns", handles[kind], 0)
        return handles["user"]

    def _path(self, kind: str) -> str:
        return f"/proc/{self.init}/ns/{kind}"


def settle(user_namespace: int) -> None:
    """bubblewrap may mount as root of one user namespace, and nest another in it for the server's own user id."""
    if os.fstat(user_namespace).st_ino != os.stat("/proc/self/ns/user").st_ino:
        kernel.libc("setns", user_namespace, 0)


def lay_masks(masks: dict[str, bool], pins: dict[str, list[str]]) -> None:
    """A mount point cannot be renamed or removed, by whichever mount one comes to it. So pins go on a copy of the
    folder, which is then covered up: in plain view they would make renames between folders fail with EXDEV.
    """
    for root, pinned in pins.items():
        _mount(_copy(root), STASH)
        for path in pinned:
            _blank(STASH + path.removeprefix(root))
        _blank(STASH)
    for path, hidden in masks.items():
        if hidden:
            _blank(path)
        elif os.path.lexists(path):
            copy = _copy(path)
            kernel.syscall(kernel.MOUNT_SETATTR, copy, b"", kernel.AT_EMPTY_PATH, _READ_ONLY, len(_READ_ONLY))
            _mount(copy, path)


def _blank(path: str) -> None:
    if os.path.lexists(path):
        _mount(_copy(BLANK_FOLDER if stat.S_ISDIR(os.lstat(path).st_mode) else BLANK_FILE), path)


def _copy(path: str) -> int:
    source = open_exactly(path, os.O_NOFOLLOW)
    flags = _OPEN_TREE_CLONE | _AT_RECURSIVE | kernel.AT_EMPTY_PATH | os.O_CLOEXEC
    copy = kernel.syscall(kernel.OPEN_TREE, source, b"", flags)
    os.close(source)
    return copy


def _mount(copy: int, path: str) -> None:
    target = open_exactly(path, os.O_NOFOLLOW)
    kernel.syscall(kernel.MOVE_MOUNT, copy, b"", target, b"", _BOTH_BY_DESCRIPTOR)
    os.close(target)
    os.close(copy)


def _descriptor_of(content: bytes) -> int:
    descriptor = kernel.memory_file(is_inherited=True)
    os.pwrite(descriptor, content, 0)
    return descriptor


def _only_child(pid: int) -> int:
    with open(f"/proc/{pid}/task/{pid}/children", "rb") as file:
        return int(file.read())
