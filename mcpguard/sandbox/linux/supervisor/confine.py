"""The last steps of the process that becomes the server: limits, Landlock, seccomp."""

import ctypes
import errno
import os
import resource
import stat
import struct

from mcpguard.paths import is_under
from mcpguard.sandbox.linux.supervisor import kernel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from mcpguard.sandbox.linux.supervisor.orders import Filter, Walls

_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR = 1 << 0, 1 << 1, 1 << 2, 1 << 3
_MAKE_SOCKET, _TRUNCATE, _IOCTL_DEVICE = 1 << 9, 1 << 14, 1 << 15
_UP_TO_REFER = (1 << 14) - 1
_ON_FILES = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _IOCTL_DEVICE
_BIND_TCP, _CONNECT_TCP = 1, 2
_ABSTRACT_SOCKETS_AND_SIGNALS = 3
_PATH_BENEATH = 1

_SET_MODE_FILTER = 1
_WAIT_KILLABLE_RECV = 32  # once the supervisor has a call, a signal does not make it run twice
_LISTENER_TAKEN = (
    "a program above mcpguard already holds a seccomp listener, and Linux allows only one. Under WSL2, its mirrored "
    "networking does that: set networkingMode=nat in %UserProfile%\\.wslconfig, and run `wsl --shutdown`. Inside "
    "another sandbox, start the host outside it, or keep only the rules and the log with --no-sandbox"
)


def confine(walls: "Walls") -> int:
    """Returns the descriptor on which the supervised calls arrive."""
    kernel.drop_privileges()
    _restrict_paths(walls)
    listener = load_filter(walls["filter"])
    # A core dump would carry secrets to a handler outside. RLIMIT_AS would break Node, which reserves a lot.
    for limit, wanted in ((resource.RLIMIT_CORE, 0), (resource.RLIMIT_DATA, walls["memory"])):
        hard = resource.getrlimit(limit)[1]
        value = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        resource.setrlimit(limit, (value, value))
    return listener


def _restrict_paths(walls: "Walls") -> None:
    """The supervisor opens and changes files for the server, so it gets only the rights that it must use itself."""
    abi, has_mounts = walls["landlock_abi"], walls["mounts"] is not None
    files = _UP_TO_REFER | _TRUNCATE * (abi >= kernel.ABI_TRUNCATE) | _IOCTL_DEVICE * (abi >= kernel.ABI_DEVICE_IOCTL)
    # A second wall only: the supervisor makes every connection.
    network = (_CONNECT_TCP | _BIND_TCP * (not has_mounts)) * (abi >= kernel.ABI_TCP)
    handled = struct.pack("QQQ", files, network, _ABSTRACT_SOCKETS_AND_SIGNALS * (abi >= kernel.ABI_SCOPES))
    ruleset = kernel.syscall(kernel.LANDLOCK_CREATE_RULESET, handled, len(handled), 0)
    paths = walls["files"]
    system = [path for path in paths["system"] if not is_under(path, ("/proc", "/dev"))]
    for path in (*system, *paths["storage"], *paths["read"], *paths["write"], *walls["private"]):
        _allow(ruleset, path, _EXECUTE | _READ_FILE)  # executing takes both
    for path in system:  # see `opens`
        _allow(ruleset, path, _READ_FILE | _READ_DIR)
    for path in paths["temp"]:
        _allow(ruleset, path, _MAKE_SOCKET)
    for path in ("/dev/pts", "/dev/tty", *["/proc"] * walls["namespaces"]) if has_mounts else ():
        _allow(ruleset, path, files & _ON_FILES)
    kernel.syscall(kernel.LANDLOCK_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def _allow(ruleset: int, path: str, rights: int) -> None:
    try:
        target = kernel.open_real(kernel.AT_FDCWD, path, os.O_PATH)
    except (FileNotFoundError, PermissionError):  # out of the server's reach in any case
        return
    if not stat.S_ISDIR(os.fstat(target).st_mode):
        rights &= _ON_FILES
    kernel.syscall(kernel.LANDLOCK_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, target), 0)
    os.close(target)


def load_filter(compiled: "Filter") -> int:
    instructions = ctypes.create_string_buffer(compiled["program"])
    program = struct.pack("HP", len(compiled["program"]) // 8, ctypes.addressof(instructions))
    flags = kernel.NEW_LISTENER | _WAIT_KILLABLE_RECV
    try:
        return kernel.syscall(compiled["numbers"]["seccomp"], _SET_MODE_FILTER, flags, program)
    except OSError as error:
        raise OSError(_LISTENER_TAKEN) if error.errno == errno.EBUSY else error from None
