"""Hands each call that the filter sends us to its handler. A call without one is refused."""

import contextlib
import fcntl
import select
from collections.abc import Callable

from mcpguard.sandbox.linux.supervisor import tree
from mcpguard.sandbox.linux.supervisor.access import FileAccess
from mcpguard.sandbox.linux.supervisor.disk import Disk
from mcpguard.sandbox.linux.supervisor.entries import Entries
from mcpguard.sandbox.linux.supervisor.events import Events
from mcpguard.sandbox.linux.supervisor.journal import Journal
from mcpguard.sandbox.linux.supervisor.limits import ResourceMonitor
from mcpguard.sandbox.linux.supervisor.lookups import Lookups
from mcpguard.sandbox.linux.supervisor.loop import KILLED, Loop
from mcpguard.sandbox.linux.supervisor.metadata import Metadata
from mcpguard.sandbox.linux.supervisor.namespaces import Namespaces
from mcpguard.sandbox.linux.supervisor.opens import Opens
from mcpguard.sandbox.linux.supervisor.outsiders import PROCESS_CALLS, keep_within_tree
from mcpguard.sandbox.linux.supervisor.signals import Signals
from mcpguard.sandbox.linux.supervisor.sockets import Sockets
from mcpguard.sandbox.linux.supervisor.syscalls import Denial, Handlers, Syscall
from mcpguard.sandbox.linux.supervisor.umasks import Umasks
from mcpguard.sandbox.linux.supervisor.view import View

TYPE_CHECKING = False
if TYPE_CHECKING:
    from mcpguard.sandbox.linux.supervisor.orders import Walls

_SET_FLAGS, _SYNC_WAKE_UP = 0x40082104, 1


class Dispatcher:
    """`catch_up` takes in the guard's waiting messages."""

    def __init__(
        self,
        walls: "Walls",
        loop: Loop,
        events: Events,
        journal: Journal,
        namespaces: Namespaces | None,
        catch_up: Callable[[], None],
    ) -> None:
        self._loop, self.events, self.journal = loop, events, journal
        numbers = walls["filter"]["numbers"]
        self._names = {number: name for name, number in numbers.items()}
        view, umasks, disk = View(walls, namespaces), Umasks(), Disk(walls)
        self.access = access = FileAccess(walls["files"], view, events, catch_up)
        self.sockets = Sockets(walls, events)
        ours = namespaces.own_processes if namespaces else set()
        self._monitor = ResourceMonitor(walls, loop, ours, disk, stop=self._stop, before_fork=umasks.forget)
        handlers: Handlers = {
            **Opens(walls, view, access, umasks, events, journal).handlers,
            **Entries(view, access, umasks, walls, journal).handlers,
            **Metadata(walls, view, access, journal).handlers,
            **Lookups(walls["files"], view, access, events).handlers,
            **self._monitor.handlers,
            **umasks.handlers,
            **disk.handlers,
            **self.sockets.handlers,
            **({} if namespaces else dict.fromkeys(PROCESS_CALLS, keep_within_tree)),
        }
        self.signals = Signals(numbers, list(handlers))
        denied = {name: _refusing(number) for name, number in walls["filter"]["refused"].items()}
        self._handlers = handlers | self.signals.handlers | denied

    def listen(self, listener: int) -> None:
        """Call this once the server's process exists, with the descriptor on which its calls arrive."""
        self._listener = listener
        self._monitor.take_census()
        # From Linux 6.6, we and the caller can take turns on one core, which makes a call several times quicker.
        with contextlib.suppress(OSError):
            fcntl.ioctl(listener, _SET_FLAGS, _SYNC_WAKE_UP)
        self._loop.watch(listener, self._take_call)

    def close(self) -> None:
        tree.end(None)
        self.sockets.close()
        self.events.close()

    def _take_call(self, flags: int) -> None:
        if not flags & select.POLLIN:  # the tree has ended
            self._loop.forget(self._listener)
            return
        try:
            call = Syscall(self._listener, self._names)
        except (FileNotFoundError, InterruptedError):
            return
        call.answer(self._handlers.get(call.name, _refuse), self.events.report)
        if (protection := self.access.protection) and protection.is_locked:
            protection.unlock()

    def _stop(self, reason: str) -> None:
        self.events.report({"kind": "protection", "detail": reason, "notice": f"stopped the server: {reason}"})
        self._loop.stop(KILLED)


def _refuse(_: Syscall) -> None:
    raise Denial


def _refusing(number: int) -> Callable[[Syscall], None]:
    def refuse(_: Syscall) -> None:
        raise Denial(number)

    return refuse
