"""Answers the calls that the filter hands over. Those without a handler are refused."""

import os
import select
from collections.abc import Callable

from mcpguard.sandbox.linux.supervisor import kernel, tree
from mcpguard.sandbox.linux.supervisor.calls import Call, Refusal
from mcpguard.sandbox.linux.supervisor.events import Events
from mcpguard.sandbox.linux.supervisor.limits import Limits
from mcpguard.sandbox.linux.supervisor.loop import KILLED, Loop
from mcpguard.sandbox.linux.supervisor.metadata import METADATA_CALLS, change_metadata
from mcpguard.sandbox.linux.supervisor.namespaces import Namespaces
from mcpguard.sandbox.linux.supervisor.outsiders import PROCESS_CALLS, keep_within_tree
from mcpguard.sandbox.linux.supervisor.sockets import Sockets
from mcpguard.sandbox.linux.supervisor.watch import Watch
from mcpguard.sandbox.linux.supervisor.writes import Writes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from mcpguard.sandbox.linux.supervisor.orders import Walls


class Warden:
    def __init__(
        self, walls: "Walls", loop: Loop, events: Events, listener: int, namespaces: Namespaces | None
    ) -> None:
        self._walls, self._loop, self._events, self._listener = walls, loop, events, listener
        self._names = {number: name for name, number in walls["filter"]["numbers"].items()}
        self._sockets = Sockets(walls, events)
        limits = Limits(walls, loop, namespaces.own_processes if namespaces else set(), self._stop)
        self._handlers: dict[str, Callable[[Call], None]] = self._sockets.handlers | limits.handlers
        self._watch = self._learner = None
        if namespaces and walls["mounts"]:
            self._watch = Watch(walls["mounts"], namespaces, loop, events, self._stop)
        else:
            writable = [path for path in walls["write"] if not path.startswith("/dev/")]
            self._handlers |= dict.fromkeys(METADATA_CALLS, lambda call: change_metadata(call, writable))
            self._handlers |= dict.fromkeys(PROCESS_CALLS, keep_within_tree)
        self._writes = Writes(walls["stand_ins"], self._watch, events)
        self._handlers |= dict.fromkeys(kernel.WRITING_CALLS, self._use_path)
        if walls["learning"]:
            from mcpguard.sandbox.linux.supervisor.learning import Learner

            self._learner = Learner(walls["learning"], events)
            self._handlers |= dict.fromkeys(kernel.PATH_CALLS, self._use_path)
        loop.watch(listener, self._take_call)

    def run(self) -> int:
        try:
            return self._loop.run()
        finally:
            tree.end(None)
            if self._watch:
                self._watch.finish()
            self._sockets.close()
            self._loop.run_posted()
            self._events.close()

    def _take_call(self, flags: int) -> None:
        if not flags & select.POLLIN:  # the tree has ended
            self._loop.forget(self._listener)
            return
        try:
            call = Call(self._listener, self._names)
        except (FileNotFoundError, InterruptedError):
            return
        call.answer(self._handle, self._events.add)

    def _handle(self, call: Call) -> None:
        if number := self._walls["filter"]["refused"].get(call.name):
            raise Refusal(number)
        if call.name not in self._handlers:
            raise Refusal
        self._handlers[call.name](call)

    def _use_path(self, call: Call) -> None:
        if self._learner and call.name in kernel.PATH_CALLS:
            self._learner.observe(call)
        if call.name in ("open", "openat") and self._walls["landlock_abi"] < kernel.ABI_TRUNCATE:
            # The filter also hands us the opens that truncate without writing, which this Landlock lets through.
            flags = call.integer(1 + (call.name == "openat"))
            if flags & os.O_TRUNC and flags & os.O_ACCMODE not in (os.O_WRONLY, os.O_RDWR):
                raise Refusal
        if call.name in kernel.WRITING_CALLS:
            self._writes.vet(call)
        call.proceed()

    def _stop(self, reason: str) -> None:
        self._events.add({"kind": "protection", "detail": reason, "notice": f"stopped the server: {reason}"})
        self._loop.stop(KILLED)
