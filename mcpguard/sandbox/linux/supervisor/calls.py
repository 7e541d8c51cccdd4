"""A syscall that waits for the supervisor's answer.

Another thread of the server can change memory and descriptors while we look. So a call may `proceed` only on the
strength of its registers; for anything else we copy the arguments once and do the work ourselves.
"""

import contextlib
import errno
import fcntl
import os
import socket
import struct
from collections.abc import Callable, Iterator

from mcpguard.sandbox.linux.supervisor import kernel, tree

_RECEIVE, _SEND, _IS_VALID, _ADD_DESCRIPTOR = 0xC0502100, 0xC0182101, 0x40082102, 0x40182103
_NOTIFICATION = struct.Struct("QIIiIQ6Q")
_CONTINUE = 1
_SET_DESCRIPTOR, _AS_RESULT = 1, 2
_PATH_MAX = 4096
_CANNOT_LOOK = (
    "refused a call whose arguments cannot be read: either the server made itself undumpable, or this machine needs "
    "`sudo sysctl kernel.yama.ptrace_scope=1`"
)


def failure(number: int) -> OSError:
    return OSError(number, os.strerror(number))


class Refusal(Exception):
    """A wall says no. Unlike an ordinary failure, this is logged, with `details`."""

    def __init__(self, number: int = errno.EPERM, **details: str) -> None:
        self.number, self.details = number, details


class Call:
    def __init__(self, listener: int, names: dict[int, str]) -> None:
        """Takes the next call. Raises OSError if its caller has gone."""
        received = bytearray(_NOTIFICATION.size)
        fcntl.ioctl(listener, _RECEIVE, received)
        self._listener = listener
        self._id, thread, _, number, _, _, *arguments = _NOTIFICATION.unpack(received)
        self.thread: int = thread
        self.name = names[number]
        self.arguments: list[int] = arguments
        self.proc = f"/proc/{thread}"

    def answer(self, handler: "Callable[[Call], None]", report: Callable[[dict[str, object]], None]) -> None:
        """`handler` replies, or raises. The caller is never left waiting."""
        try:
            handler(self)
        except Refusal as refusal:
            report({"kind": "refused_syscall", "syscall": self.name, **refusal.details})
            self._fail(refusal.number)
        except OSError as error:
            self._fail(error.errno)
        except Exception:
            self._fail(errno.EIO)
            raise

    def integer(self, index: int) -> int:
        """An argument of C's type int."""
        return (self.arguments[index] + 2**31) % 2**32 - 2**31

    def read(self, address: int, size: int) -> bytes:
        data = self._read_up_to(address, size) if size else b""
        if len(data) < size:
            raise failure(errno.EFAULT)
        return data

    def string(self, address: int) -> str:
        text, end, _ = self._read_up_to(address, _PATH_MAX).partition(b"\0")
        if not end:
            raise failure(errno.ENAMETOOLONG)
        return os.fsdecode(text)

    def write(self, address: int, data: bytes) -> None:
        with self._memory(os.O_WRONLY) as memory:
            os.pwrite(memory, data, address)

    @contextlib.contextmanager
    def _memory(self, mode: int) -> Iterator[int]:
        try:
            memory = os.open(f"{self.proc}/mem", mode)
        except PermissionError:
            raise Refusal(notice=_CANNOT_LOOK) from None
        try:
            self._confirm()
            yield memory
        finally:
            os.close(memory)

    def _read_up_to(self, address: int, size: int) -> bytes:
        with self._memory(os.O_RDONLY) as memory:
            try:
                return os.pread(memory, size, address)
            except (OSError, OverflowError):
                raise failure(errno.EFAULT) from None

    def _confirm(self) -> None:
        """That the caller still waits, so that its id has not passed to another process."""
        fcntl.ioctl(self._listener, _IS_VALID, struct.pack("Q", self._id))

    def folder(self, descriptor: int) -> str:
        """Where a relative path starts, as a link that we can follow."""
        return f"{self.proc}/cwd" if descriptor == kernel.AT_FDCWD else f"{self.proc}/fd/{descriptor}"

    def borrow_socket(self, descriptor: int) -> socket.socket:
        """The caller's very socket. Containers often forbid this."""
        process = kernel.open_process(int(tree.fields(f"{self.proc}/status").get(b"Tgid", 0)))
        try:
            self._confirm()
            copy = kernel.syscall(kernel.PIDFD_GETFD, process, descriptor, 0)
        finally:
            os.close(process)
        try:
            return socket.socket(fileno=copy)
        except OSError:
            os.close(copy)
            raise

    def replace(self, descriptor: int, replacement: socket.socket) -> None:
        """Put our socket in the caller's descriptor, with the flags that it had."""
        flags = int(tree.fields(f"{self.proc}/fdinfo/{descriptor}").get(b"flags", b"0"), 8)
        self._install(replacement, _SET_DESCRIPTOR, descriptor, flags)

    def succeed_with(self, new: socket.socket, flags: int) -> None:
        self._install(new, _AS_RESULT, 0, flags)

    def _install(self, ours: socket.socket, how: int, descriptor: int, flags: int) -> None:
        ours.setblocking(not flags & os.O_NONBLOCK)
        request = struct.pack("QIIII", self._id, how, ours.fileno(), descriptor, flags & os.O_CLOEXEC)
        fcntl.ioctl(self._listener, _ADD_DESCRIPTOR, request)

    def proceed(self) -> None:
        self._send(0, _CONTINUE)

    def succeed(self) -> None:
        self._send(0, 0)

    def _fail(self, number: int | None) -> None:
        self._send(-(number if number and number > 0 else errno.EIO), 0)

    def _send(self, error: int, flags: int) -> None:
        with contextlib.suppress(FileNotFoundError):  # the caller was killed meanwhile
            fcntl.ioctl(self._listener, _SEND, struct.pack("QqiI", self._id, 0, error, flags))
