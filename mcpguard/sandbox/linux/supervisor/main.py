"""Takes the guard's orders, starts the server and stays until its whole tree is gone."""

import _socket
import os
import struct
import sys

from mcpguard.paths import remove_folder
from mcpguard.sandbox import channel
from mcpguard.sandbox.linux.supervisor import kernel, tree
from mcpguard.sandbox.linux.supervisor.lifetime import Lifetime

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

    from mcpguard.sandbox.linux.supervisor.namespaces import Namespaces
    from mcpguard.sandbox.linux.supervisor.orders import Orders, Walls


def main(control: int, events: int, is_confined: int, journal: int, connections: int) -> "NoReturn":
    """`control` brings the orders and then the guard's messages. Its end means that the guard is gone."""
    for descriptor in (control, events, journal, connections):
        os.set_inheritable(descriptor, False)
    if is_confined and sys.platform == "linux":  # loads while the guard reads its policy
        from mcpguard.sandbox.linux.supervisor import confine  # noqa: F401 (or the server's process would load it)
        from mcpguard.sandbox.linux.supervisor.dispatch import Dispatcher
        from mcpguard.sandbox.linux.supervisor.events import Events
        from mcpguard.sandbox.linux.supervisor.journal import Journal
        from mcpguard.sandbox.linux.supervisor.namespaces import Namespaces
    orders: Orders = channel.receive(control) or sys.exit(channel.WALL_FAILED)
    status, server, walls = channel.WALL_FAILED, None, orders["walls"]
    try:
        if sys.platform == "linux":
            kernel.adopt_orphans()
        if walls:
            walls["connections"] = connections
            namespaces = Namespaces(walls["mounts"]["command"]) if walls["mounts"] else None
            arrival = _start_confined(orders, walls, namespaces)
            # Our side is made ready while the server's process confines itself.
            lifetime = Lifetime(control, namespaces.own_processes if namespaces else set())
            reports = Events(lifetime.loop, events)
            used = Journal(journal, lifetime.loop, lifetime.obey_guard)
            lifetime.dispatcher = Dispatcher(walls, lifetime.loop, reports, used, namespaces, lifetime.obey_guard)
            server, listener = _wait_for_server(arrival)
            lifetime.dispatcher.listen(listener)
        else:
            server = _start_unconfined(orders)
            lifetime = Lifetime(control, set())
        _let_go_of_protocol()
        status = lifetime.run(server)
    except OSError as error:
        _complain(f"the sandbox failed: {error}")
    except Exception as error:  # `finally` would hide a traceback behind the exit
        _complain(f"the sandbox failed: {error!r}")
    finally:
        tree.end(server)
        if walls:
            for folder in filter(None, (walls["files"]["scratch"], walls["logins"])):
                remove_folder(folder)
    os._exit(status)


def _start_unconfined(orders: "Orders") -> int:
    if (server := os.fork()) == 0:
        os.setsid()
        if sys.platform == "linux":
            kernel.die_with_parent()
        _execute(orders)
    return server


def _start_confined(orders: "Orders", walls: "Walls", namespaces: "Namespaces | None") -> _socket.socket:
    """Returns at once, with the socket on which the server's process reports when it is confined."""
    ours, theirs = _socket.socketpair()
    ours.setsockopt(_socket.SOL_SOCKET, _socket.SO_PASSCRED, 1)
    if os.fork() == 0:
        try:
            _become_server(orders, walls, namespaces, theirs)
        except BaseException as error:
            _complain(f"the sandbox failed: {error}")
        os._exit(channel.WALL_FAILED)
    theirs.close()
    kernel.drop_privileges()  # we act for the server, so must have no more power than it has
    return ours


def _wait_for_server(arrival: _socket.socket) -> tuple[int, int]:
    """Returns the server's process id, and the descriptor on which its supervised calls arrive."""
    enclosed = {kind: data for _, kind, data in arrival.recvmsg(1, 256, _socket.MSG_CMSG_CLOEXEC)[1]}
    if _socket.SCM_RIGHTS not in enclosed:
        raise OSError("the server was not started")
    server, listener = (
        struct.unpack_from("i", enclosed[kind])[0] for kind in (_socket.SCM_CREDENTIALS, _socket.SCM_RIGHTS)
    )
    arrival.close()
    return server, listener


def _become_server(
    orders: "Orders", walls: "Walls", namespaces: "Namespaces | None", supervisor: _socket.socket
) -> None:
    from mcpguard.sandbox.linux.supervisor.confine import confine

    if namespaces:
        namespaces.join()
        if os.fork():
            os._exit(0)
    else:
        kernel.die_with_parent()
    os.setsid()
    listener = confine(walls)
    supervisor.sendmsg([b"!"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack("i", listener))])
    os.close(listener)  # should the supervisor fail now, the next call fails too instead of waiting for ever
    _execute(orders)


def _execute(orders: "Orders") -> "NoReturn":
    try:
        os.chdir(orders["cwd"] if os.access(orders["cwd"], os.X_OK) else "/")
        kernel.restore_default_signals()
        os.execve(orders["argv"][0], orders["argv"], orders["env"])
    except (OSError, ValueError, MemoryError) as error:
        _complain(f"cannot execute {orders['argv'][0]}: {getattr(error, 'strerror', error)}")
    os._exit(channel.CANNOT_EXECUTE)


def _let_go_of_protocol() -> None:
    """Else the guard would not see the server close its pipes."""
    nothing = os.open(os.devnull, os.O_RDWR)
    os.dup2(nothing, 0)
    os.dup2(nothing, 1)
    os.close(nothing)


def _complain(text: str) -> None:
    os.write(2, os.fsencode(f"{text}\n"))
