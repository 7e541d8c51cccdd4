"""Keeps a signal from failing a call that is waiting for the supervisor.

Until we have received a call, a signal interrupts it. Where the handler lacks SA_RESTART, the program then sees EINTR
from fork() or mkdir(), which never happens outside: dash gives up on a pipeline when one child ends just as it forks
the next. So we trace a thread that installs such a handler, and have the kernel repeat those calls, and no others.
"""

import contextlib
import ctypes
import os
import signal
import struct

from mcpguard.sandbox.linux.supervisor import kernel, tree
from mcpguard.sandbox.linux.supervisor.syscalls import Denial, Handlers, Syscall

_SA_RESTART = 0x10000000
_POKEUSER, _CONT, _GETREGS, _DETACH, _SEIZE, _LISTEN = 6, 7, 12, 17, 0x4206, 0x4208
_FOLLOW_FORKS_UNTIL_EXEC = 0x2 | 0x4 | 0x10
_EVENT_EXEC, _EVENT_STOP = 4, 128
_RESULT_OFFSET = 80
_REGISTERS = struct.Struct("80xq32xq88x")  # x86-64's: the result, and the number of the call
_RESTART_IF_ASKED, _RESTART_ALWAYS = -512, -513
_CAN_BLOCK = ("fcntl", "ioctl", "sendto", "sendmsg", "sendmmsg")  # mostly in the kernel, where EINTR is right


class Signals:
    def __init__(self, numbers: dict[str, int], handled: list[str]) -> None:
        self._ptrace = numbers["ptrace"]
        self._repeated = {numbers[name] for name in (*handled, "rt_sigaction") if name in numbers}
        self._repeated -= {numbers[name] for name in _CAN_BLOCK}
        self.handlers: Handlers = {"rt_sigaction": self._install_handler}

    def _install_handler(self, call: Syscall) -> None:
        if action := call.arguments[1]:
            with contextlib.suppress(OSError, Denial):
                handler, flags = struct.unpack("QQ", call.read(action, 16))
                interrupts = handler > signal.SIG_IGN and not flags & _SA_RESTART
                # Where we cannot trace, a shell that works matters more than a read that a child's end interrupts.
                if interrupts and not self._trace(call) and call.integer(0) == signal.SIGCHLD:
                    call.write(action + 8, struct.pack("Q", flags | _SA_RESTART))
        call.proceed()

    def _trace(self, call: Syscall) -> bool:
        if os.uname().machine != "x86_64":
            return False
        try:
            kernel.syscall(self._ptrace, _SEIZE, call.thread, 0, _FOLLOW_FORKS_UNTIL_EXEC)
        except PermissionError:
            return int(tree.fields(f"{call.proc}/status").get(b"TracerPid", 0)) == os.getpid()
        return True

    def resume(self, thread: int, status: int) -> None:
        """Lets a traced thread go on from a stop."""
        event, number = status >> 16, os.WSTOPSIG(status)
        with contextlib.suppress(ProcessLookupError):  # it has been killed
            if event == _EVENT_EXEC:  # which resets its handlers
                kernel.syscall(self._ptrace, _DETACH, thread, 0, 0)
            elif event == _EVENT_STOP and number != signal.SIGTRAP:  # job control has stopped it
                kernel.syscall(self._ptrace, _LISTEN, thread, 0, 0)
            elif event:
                kernel.syscall(self._ptrace, _CONT, thread, 0, 0)
            else:
                self._repeat_interrupted_call(thread)
                kernel.syscall(self._ptrace, _CONT, thread, 0, number)

    def _repeat_interrupted_call(self, thread: int) -> None:
        registers = ctypes.create_string_buffer(_REGISTERS.size)
        kernel.syscall(self._ptrace, _GETREGS, thread, 0, registers)
        result, number = _REGISTERS.unpack(registers.raw)
        if result == _RESTART_IF_ASKED and number in self._repeated:
            kernel.syscall(self._ptrace, _POKEUSER, thread, _RESULT_OFFSET, _RESTART_ALWAYS)
