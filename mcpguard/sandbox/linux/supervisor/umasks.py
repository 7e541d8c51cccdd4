"""Gives the files that we create for a process the mode that its own umask would give them."""

import os

from mcpguard.sandbox.linux.supervisor import tree
from mcpguard.sandbox.linux.supervisor.syscalls import Handlers, Syscall


class Umasks:
    """Reading /proc for each file would double its cost, so every change of umask is announced to us instead."""

    def __init__(self) -> None:
        self._processes: dict[int, int] = {}
        self._masks: dict[int, int] = {}
        self.handlers: Handlers = {"umask": self._change}

    def adopt(self, call: Syscall) -> None:
        os.umask(self._masks[self._process_of(call)])

    def forget(self) -> None:
        """Call this at each fork, since the new process may take the id of one that has ended."""
        self._processes.clear()
        self._masks.clear()

    def _change(self, call: Syscall) -> None:
        self._masks[self._process_of(call)] = call.arguments[0] & 0o777
        call.proceed()

    def _process_of(self, call: Syscall) -> int:
        if call.thread not in self._processes:
            status = tree.fields(f"{call.proc}/status")
            self._processes[call.thread] = process = int(status.get(b"Tgid", 0))
            self._masks.setdefault(process, int(status.get(b"Umask", b"77"), 8))
        return self._processes[call.thread]
