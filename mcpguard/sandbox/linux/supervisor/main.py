"""Takes the guard's orders, starts the server and stays until its whole tree is gone."""

import _socket
import marshal
import os
import struct
import sys

from mcpguard.sandbox.linux.supervisor import kernel, tree
from mcpguard.sandbox.linux.supervisor.confine import confine
from mcpguard.sandbox.linux.supervisor.namespaces import Namespaces, lay_masks, settle

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

    from mcpguard.sandbox.linux.supervisor.orders import Orders, Walls

WALL_FAILED, CANNOT_EXECUTE = 125, 127
TERMINATE, KILL = b"T", b"K"


def main(control: int, events: int) -> "NoReturn":
    """`control` brings the orders and then TERMINATE or KILL. Its end means that the guard is gone."""
    for descriptor in (control, events):
        os.set_inheritable(descriptor, False)
    orders: Orders = marshal.loads(_receive(control, int.from_bytes(_receive(control, 4))))
    status, server = WALL_FAILED, None
    try:
        if sys.platform == "linux":
            kernel.adopt_orphans()
        walls = orders["walls"]
        namespaces = Namespaces(walls["mounts"]["command"]) if walls and walls["mounts"] else None
        server, listener = _start_confined(orders, walls, namespaces) if walls else (_start_unconfined(orders), None)
        _let_go_of_protocol()
        sys.path += orders["import_path"]
        from mcpguard.sandbox.linux.supervisor.supervision import supervise

        status = supervise(walls, server, listener, namespaces, control=control, events=events)
    except OSError as error:
        _complain(f"the sandbox failed: {error}")
    finally:
        tree.end(server)
        if orders["temp"]:
            tree.remove_folder(orders["temp"])
    os._exit(status)


def _receive(control: int, size: int) -> bytes:
    received = b""
    while len(received) < size:
        received += os.read(control, size - len(received)) or sys.exit(WALL_FAILED)
    return received


def _start_unconfined(orders: "Orders") -> int:
    if (server := os.fork()) == 0:
        os.setsid()
        if sys.platform == "linux":
            kernel.die_with_parent()
        _execute(orders)
    return server


def _start_confined(orders: "Orders", walls: "Walls", namespaces: Namespaces | None) -> tuple[int, int]:
    ours, theirs = _socket.socketpair()
    ours.setsockopt(_socket.SOL_SOCKET, _socket.SO_PASSCRED, 1)
    if os.fork() == 0:
        try:
            _become_server(orders, walls, namespaces, theirs)
        except BaseException as error:
            _complain(f"the sandbox failed: {error}")
        os._exit(WALL_FAILED)
    theirs.close()
    enclosed = {kind: data for _, kind, data in ours.recvmsg(1, 256, _socket.MSG_CMSG_CLOEXEC)[1]}
    if _socket.SCM_RIGHTS not in enclosed:
        raise OSError("the server was not started")
    server, listener = (
        struct.unpack_from("i", enclosed[kind])[0] for kind in (_socket.SCM_CREDENTIALS, _socket.SCM_RIGHTS)
    )
    if not namespaces:
        _hold_proc_entries([f"/proc/{server}", *walls["read"]])
    ours.send(b"!")
    ours.close()
    kernel.drop_privileges()  # we act for the server, so must have no more power than it has
    return server, listener


def _become_server(orders: "Orders", walls: "Walls", namespaces: Namespaces | None, supervisor: _socket.socket) -> None:
    if namespaces and walls["mounts"]:
        user_namespace = namespaces.join()
        lay_masks(walls["mounts"]["masks"], walls["mounts"]["pins"])
        if os.fork():
            os._exit(0)
        settle(user_namespace)
    else:
        kernel.die_with_parent()
        _hold_proc_entries(["/proc/self", *walls["read"]])
    os.setsid()
    listener = confine(walls)
    supervisor.sendmsg([b"!"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack("i", listener))])
    if supervisor.recv(1):
        _execute(orders)


def _hold_proc_entries(paths: list[str]) -> None:
    """Landlock knows a file by its inode, and /proc makes a new one for an entry that nobody holds open."""
    for path in paths:
        if path.startswith(("/proc/", "/sys/")) and os.path.exists(path):
            os.open(path, os.O_PATH)


def _execute(orders: "Orders") -> "NoReturn":
    try:
        os.chdir(orders["cwd"] if os.access(orders["cwd"], os.X_OK) else "/")
        kernel.restore_default_signals()
        os.execve(orders["argv"][0], orders["argv"], orders["env"])
    except (OSError, ValueError, MemoryError) as error:
        _complain(f"cannot execute {orders['argv'][0]}: {getattr(error, 'strerror', error)}")
    os._exit(CANNOT_EXECUTE)


def _let_go_of_protocol() -> None:
    """Else the guard would not see the server close its pipes."""
    nothing = os.open(os.devnull, os.O_RDWR)
    os.dup2(nothing, 0)
    os.dup2(nothing, 1)
    os.close(nothing)


def _complain(text: str) -> None:
    os.write(2, os.fsencode(f"{text}\n"))
