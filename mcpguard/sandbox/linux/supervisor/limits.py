"""Holds the whole tree to its limits on processes, memory and disk space, without cgroups and without polling.

RLIMIT_NPROC counts all of the user's threads and does nothing for root, so every fork asks us. RLIMIT_DATA holds one
process's private memory; for the sum, each process has a timer on its CPU clock, since memory grows only while it runs.
"""

import contextlib
import ctypes
import errno
import fcntl
import os
import resource
import signal
import struct
import time
from collections.abc import Callable

from mcpguard.paths import link_target
from mcpguard.sandbox.linux.supervisor import kernel, tree
from mcpguard.sandbox.linux.supervisor.disk import Disk
from mcpguard.sandbox.linux.supervisor.loop import Action, Loop
from mcpguard.sandbox.linux.supervisor.syscalls import Denial, Handlers, Syscall

TYPE_CHECKING = False
if TYPE_CHECKING:
    from mcpguard.sandbox.linux.supervisor.orders import Walls

_TICK_NANOSECONDS = 100_000_000  # of CPU time, in which a process touches a few hundred MB at most
_FORK_SECONDS = 0.1  # by when a fork that we allowed shows in /proc
_CENSUS_SHARE = 20  # of the time, we spend at most one part in this many counting
_MAX_THREADS = 8192
_F_SETSIG = 10


class ResourceMonitor:
    def __init__(
        self,
        walls: "Walls",
        loop: Loop,
        ours: set[int],
        disk: Disk,
        *,
        stop: Callable[[str], None],
        before_fork: Action,
    ) -> None:
        self._walls, self._loop, self._ours, self._disk = walls, loop, ours, disk
        self._stop, self._before_fork = stop, before_fork
        self._at_most = 1
        self._forking: dict[int, float] = {}
        self._tracked: dict[int, contextlib.ExitStack] = {}
        self._pause = 0.0
        self.handlers: Handlers = dict.fromkeys(("fork", "vfork", "clone"), self._fork)
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
        loop.on_signal(signal.SIGVTALRM, lambda: loop.within(self._pause, self.take_census))

    def _fork(self, call: Syscall) -> None:
        may_nest = self._walls["namespaces"]
        if call.name == "clone" and call.arguments[0] & sum(kernel.NAMESPACE_FLAGS) and not may_nest:
            raise Denial(detail="a new namespace")
        self._forking.pop(call.thread, None)
        limit = self._walls["processes"]
        if self._at_most >= limit:
            self._count()
        if self._at_most >= limit:
            notice = f"the server reached its limit of {limit} processes: raise sandbox.limits.processes in a policy"
            raise Denial(errno.EAGAIN, notice=notice)
        self._at_most += 1
        self._before_fork()
        self._forking[call.thread] = time.monotonic()
        self._loop.within(max(_FORK_SECONDS, self._pause), self.take_census)
        call.proceed()

    def _count(self) -> set[int]:
        recent = time.monotonic() - _FORK_SECONDS
        self._forking = {thread: at for thread, at in self._forking.items() if at > recent and tree.is_running(thread)}
        members = set(tree.descendants()) - self._ours
        self._at_most = len(members) + len(self._forking)
        return members

    def take_census(self) -> None:
        started = time.process_time()
        members = self._count()
        for pid in self._tracked.keys() - members:
            self._tracked.pop(pid).close()
        for pid in members - self._tracked.keys():
            with contextlib.suppress(OSError):  # it has just ended
                self._tracked[pid] = self._track(pid)
        statuses = {pid: tree.fields(f"/proc/{pid}/status") for pid in members}
        if sum(int(status.get(b"Threads", 0)) for status in statuses.values()) > _MAX_THREADS:
            self._stop(f"it started over {_MAX_THREADS} threads")
        elif self._is_over_memory(statuses):
            limit = self._walls["memory"] >> 20
            self._stop(f"it used over {limit} MiB of memory: raise sandbox.limits.memory in a policy")
        elif excess := self._disk.excess(members):
            self._stop(excess)
        self._pause = (time.process_time() - started) * _CENSUS_SHARE
        if self._forking:
            self._loop.within(max(_FORK_SECONDS, self._pause), self.take_census)

    def _is_over_memory(self, statuses: dict[int, dict[bytes, bytes]]) -> bool:
        files = sum({inode: size for pid in statuses for inode, size in _memory_files(pid)}.values())
        rough = {pid: _bytes(status, b"RssAnon", b"RssShmem", b"VmSwap") for pid, status in statuses.items()}
        if files + sum(rough.values()) <= self._walls["memory"]:
            return False
        # That counted shared pages once for each sharer. The exact figures are slow to get.
        shares = {pid: tree.fields(f"/proc/{pid}/smaps_rollup") for pid in statuses}
        private = sum(_bytes(share, b"Pss_Anon", b"SwapPss") if share else rough[pid] for pid, share in shares.items())
        mapped = sum(_bytes(share, b"Pss_Shmem") for share in shares.values())
        return private + max(mapped, files) > self._walls["memory"]

    def _track(self, pid: int) -> contextlib.ExitStack:
        numbers = self._walls["filter"]["numbers"]
        with contextlib.ExitStack() as undo:
            timer, cpu_clock = ctypes.c_int(), ~pid << 3 | 2
            by_signal = struct.pack("8xii48x", signal.SIGVTALRM, 0)
            kernel.syscall(numbers["timer_create"], cpu_clock, by_signal, ctypes.byref(timer))
            undo.callback(kernel.syscall, numbers["timer_delete"], timer.value)
            every_tick = struct.pack("4q", 0, _TICK_NANOSECONDS, 0, _TICK_NANOSECONDS)
            kernel.syscall(numbers["timer_settime"], timer.value, 0, every_tick, None)
            if not self._walls["mounts"]:
                _kill_when_we_end(pid, undo)
            return undo.pop_all()


def _kill_when_we_end(pid: int, undo: contextlib.ExitStack) -> None:
    """Should we be killed too, the kernel closes one end of this pipe, and the other sends its owner SIGKILL."""
    ends = os.pipe()
    for end in ends:
        undo.callback(os.close, end)
    for end in ends:
        undo.callback(fcntl.fcntl, end, fcntl.F_SETFL, 0)
        fcntl.fcntl(end, fcntl.F_SETOWN, pid)
        fcntl.fcntl(end, _F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(end, fcntl.F_SETFL, os.O_ASYNC)


def _bytes(fields: dict[bytes, bytes], *names: bytes) -> int:
    return sum(int(fields.get(name, 0)) for name in names) * 1024


def _memory_files(pid: int) -> list[tuple[int, int]]:
    """The inode and size of each memfd that it holds. Those take memory without being mapped."""
    found = []
    for name in tree.listing(f"/proc/{pid}/fd"):
        if (link_target(f"/proc/{pid}/fd/{name}") or "").startswith("/memfd:"):
            with contextlib.suppress(OSError):
                status = os.stat(f"/proc/{pid}/fd/{name}")
                found.append((status.st_ino, status.st_blocks * 512))
    return found
