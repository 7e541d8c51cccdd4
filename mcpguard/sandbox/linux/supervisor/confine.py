"""The last steps of the process that becomes the server: limits, Landlock, seccomp."""

import ctypes
import os
import resource
import stat
import struct

from mcpguard.sandbox.linux.supervisor import kernel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from mcpguard.sandbox.linux.supervisor.orders import Filter, Walls

_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR = 1 << 0, 1 << 1, 1 << 2, 1 << 3
_MAKE_DEVICE, _TRUNCATE, _IOCTL_DEVICE = 1 << 6 | 1 << 11, 1 << 14, 1 << 15
_UP_TO_REFER = (1 << 14) - 1
_READ = _EXECUTE | _READ_FILE | _READ_DIR
_ON_FILES = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _IOCTL_DEVICE
_BIND_TCP, _CONNECT_TCP = 1, 2
_ABSTRACT_SOCKETS_AND_SIGNALS = 3
_PATH_BENEATH = 1

_SET_MODE_FILTER = 1
_WAIT_KILLABLE_RECV = 32  # once the supervisor has a call, a signal does not make it run twice


def confine(walls: "Walls") -> int:
    """Returns the descriptor on which the supervised calls arrive."""
    kernel.drop_privileges()
    _restrict_paths(walls)
    listener = _load_filter(walls["filter"])
    # A core dump would carry secrets to a handler outside. RLIMIT_AS would break Node, which reserves a lot.
    for limit, wanted in ((resource.RLIMIT_CORE, 0), (resource.RLIMIT_DATA, walls["memory"])):
        hard = resource.getrlimit(limit)[1]
        value = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        resource.setrlimit(limit, (value, value))
    return listener


def _restrict_paths(walls: "Walls") -> None:
    abi, has_mounts = walls["landlock_abi"], walls["mounts"] is not None
    files = _UP_TO_REFER | _TRUNCATE * (abi >= kernel.ABI_TRUNCATE) | _IOCTL_DEVICE * (abi >= kernel.ABI_DEVICE_IOCTL)
    # A second wall only: the supervisor makes every connection.
    network = (_CONNECT_TCP | _BIND_TCP * (not has_mounts)) * (abi >= kernel.ABI_TCP)
    handled = struct.pack("QQQ", files, network, _ABSTRACT_SOCKETS_AND_SIGNALS * (abi >= kernel.ABI_SCOPES))
    ruleset = kernel.syscall(kernel.LANDLOCK_CREATE_RULESET, handled, len(handled), 0)
    for path in walls["read"]:
        _allow(ruleset, path, _READ)
    for path in walls["write"]:
        _allow(ruleset, path, files & ~_MAKE_DEVICE)
    if has_mounts:
        _allow(ruleset, "/", _READ_DIR)  # it holds only what we mounted
    kernel.syscall(kernel.LANDLOCK_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def _allow(ruleset: int, path: str, rights: int) -> None:
    try:
        target = open_exactly(os.path.realpath(path) if path == "/proc/self" else path)
    except (FileNotFoundError, PermissionError):  # out of the server's reach in any case
        return
    if not stat.S_ISDIR(os.fstat(target).st_mode):
        rights &= _ON_FILES
    kernel.syscall(kernel.LANDLOCK_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, target), 0)
    os.close(target)


def open_exactly(path: str, flags: int = 0) -> int:
    """Open a real path for reference. A link on the way was put there after we looked, and is an error."""
    no_symlinks = 4
    how = struct.pack("QQQ", os.O_PATH | os.O_CLOEXEC | flags, 0, no_symlinks)
    try:
        return kernel.syscall(kernel.OPENAT2, kernel.AT_FDCWD, os.fsencode(path), how, len(how))
    except OSError as error:
        error.filename = path
        raise


def _load_filter(compiled: "Filter") -> int:
    instructions = ctypes.create_string_buffer(compiled["program"])
    program = struct.pack("HP", len(compiled["program"]) // 8, ctypes.addressof(instructions))
    flags = kernel.NEW_LISTENER | _WAIT_KILLABLE_RECV
    return kernel.syscall(compiled["numbers"]["seccomp"], _SET_MODE_FILTER, flags, program)
