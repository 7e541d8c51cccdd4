"""What the supervisor does while the server runs."""

import os
import signal

from mcpguard.sandbox.linux.supervisor import tree
from mcpguard.sandbox.linux.supervisor.events import Events
from mcpguard.sandbox.linux.supervisor.loop import KILLED, Loop
from mcpguard.sandbox.linux.supervisor.main import TERMINATE
from mcpguard.sandbox.linux.supervisor.namespaces import Namespaces

TYPE_CHECKING = False
if TYPE_CHECKING:
    from mcpguard.sandbox.linux.supervisor.orders import Walls


def supervise(
    walls: "Walls | None",
    server: int,
    listener: int | None,
    namespaces: Namespaces | None,
    *,
    control: int,
    events: int,
) -> int:
    """Returns the server's exit status."""
    loop = Loop()
    ours = namespaces.own_processes if namespaces else set()

    def reap() -> None:
        while loop.status is None and (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == server:
                code = os.waitstatus_to_exitcode(ended[1])
                loop.stop(code if code >= 0 else 128 - code)

    def obey(_: int) -> None:
        if os.read(control, 1) != TERMINATE:
            return loop.stop(KILLED)
        for pid in set(tree.descendants()) - ours or [-server]:
            tree.send(pid, signal.SIGTERM)
        return None

    loop.watch(control, obey)
    loop.on_signal(signal.SIGCHLD, reap)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        loop.on_signal(number, lambda: loop.stop(KILLED))
    loop.post(reap)
    if walls is None or listener is None:
        return loop.run()
    from mcpguard.sandbox.linux.supervisor.warden import Warden  # needs Linux, as an unconfined server does not

    return Warden(walls, loop, Events(loop, events), listener, namespaces).run()
