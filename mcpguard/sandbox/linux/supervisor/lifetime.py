"""Stays with the server until it ends, and obeys the guard meanwhile."""

import os
import select
import signal

from mcpguard.sandbox import channel
from mcpguard.sandbox.linux.supervisor import tree
from mcpguard.sandbox.linux.supervisor.loop import KILLED, Loop

TYPE_CHECKING = False
if TYPE_CHECKING:
    from mcpguard.sandbox.linux.supervisor.dispatch import Dispatcher


class Lifetime:
    """`ours` are the processes below us that are not the server's."""

    _server: int

    def __init__(self, control: int, ours: set[int]) -> None:
        self.loop = loop = Loop()
        self.dispatcher: Dispatcher | None = None
        self._control, self._ours = control, ours
        self._waiting = select.poll()
        self._waiting.register(control, select.POLLIN)
        loop.watch(control, lambda _: self.obey_guard())
        loop.on_signal(signal.SIGCHLD, self._reap)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            loop.on_signal(number, lambda: loop.stop(KILLED))
        loop.post(self._reap)

    def run(self, server: int) -> int:
        """Takes the server's process id, and returns its exit status."""
        self._server = server
        try:
            return self.loop.run()
        finally:
            if self.dispatcher:
                self.dispatcher.close()

    def obey_guard(self) -> None:
        while self.loop.status is None and self._waiting.poll(0):
            match channel.receive(self._control):
                case ["begin_call", key, named] if self.dispatcher:
                    self.dispatcher.access.begin_call(key, named)
                case ["end_call", key] if self.dispatcher:
                    self.dispatcher.access.end_call(key)
                case ["unfold"] if self.dispatcher:
                    self.dispatcher.events.unfold()
                case ["read_journal"]:
                    if self.dispatcher:
                        self.dispatcher.journal.has_reader = True
                case ["hold"] if self.dispatcher:
                    self.dispatcher.sockets.held.is_on = True
                case ["release", number] if self.dispatcher:
                    self.dispatcher.sockets.held.release(number)
                case ["network", hosts] if self.dispatcher:
                    self.dispatcher.sockets.regrant(hosts)
                case ["terminate"]:
                    for pid in set(tree.descendants()) - self._ours or [-self._server]:
                        tree.send(pid, signal.SIGTERM)
                case _:  # "kill", or the guard is gone
                    self.loop.stop(KILLED)

    def _reap(self) -> None:
        while self.loop.status is None and (changed := os.waitpid(-1, os.WNOHANG))[0]:
            pid, status = changed
            if os.WIFSTOPPED(status) and self.dispatcher:
                self.dispatcher.signals.resume(pid, status)
            elif pid == self._server:
                code = os.waitstatus_to_exitcode(status)
                self.loop.stop(code if code >= 0 else 128 - code)
