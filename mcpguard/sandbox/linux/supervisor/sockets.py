"""Which sockets the server may make, and where they may lead. We make every connection ourselves."""

import errno
import os
import socket
import struct
import sys
import threading
from collections.abc import Callable

from mcpguard.sandbox.linux.supervisor import kernel
from mcpguard.sandbox.linux.supervisor.calls import Call, Refusal, failure
from mcpguard.sandbox.linux.supervisor.events import Events
from mcpguard.sandbox.linux.supervisor.unix_sockets import UnixSockets

TYPE_CHECKING = False
if TYPE_CHECKING:
    from mcpguard.grants import HostGrant
    from mcpguard.network.gateway import Egress
    from mcpguard.sandbox.linux.supervisor.orders import Walls

_INTERNET = (socket.AF_INET, socket.AF_INET6)
_UNIX_KINDS = {b"UNIX-STREAM\0": socket.SOCK_STREAM, b"UNIX\0": socket.SOCK_SEQPACKET}
_TYPE_MASK = 0xF
_SO_NETNS_COOKIE = 71
_MAX_ADDRESS = 128
_MAX_DIALS = 256
_DNS_PORT = 53
_OWN_ADDRESSES = ("127.0.0.1", "::1", "0.0.0.0", "::")
# What clients set before they connect.
_KEPT_OPTIONS = (
    *((socket.SOL_SOCKET, name, 16) for name in (socket.SO_KEEPALIVE, socket.SO_RCVTIMEO, socket.SO_SNDTIMEO)),
    (socket.IPPROTO_TCP, socket.TCP_NODELAY, 4),
)


class Sockets:
    def __init__(self, walls: "Walls", events: Events) -> None:
        self._walls, self._events = walls, events
        self._has_mounts = walls["mounts"] is not None
        self._egress: Egress | None = None
        self._egress_lock = threading.Lock()
        self._dials = threading.Semaphore(_MAX_DIALS)
        self._unix = UnixSockets(walls["private"], has_mounts=self._has_mounts)
        self._own_ports: set[int] = set()
        self.handlers: dict[str, Callable[[Call], None]] = {
            "socket": self._create,
            "socketpair": self._create,
            "listen": self._listen,
            "connect": lambda call: self._in_background(call, self._connect),
        }

    def _create(self, call: Call) -> None:
        family, kind, protocol = call.integer(0), call.integer(1) & _TYPE_MASK, call.integer(2)
        if family in _INTERNET and kind == socket.SOCK_DGRAM and protocol in (0, socket.IPPROTO_UDP):
            self._in_background(call, self._stand_in_for_udp)
            return
        is_tcp = family in _INTERNET and kind == socket.SOCK_STREAM and protocol in (0, socket.IPPROTO_TCP)
        # A datagram socket, even one of a pair, can send to any address without connect().
        is_unix = family == socket.AF_UNIX and kind in _UNIX_KINDS.values()
        is_routing = family == socket.AF_NETLINK and protocol == socket.NETLINK_ROUTE and self._walls["netlink"]
        if not (is_tcp or is_unix or is_routing):
            # For a protocol, the error that makes clients fall back on plain TCP.
            number = errno.EPROTONOSUPPORT if family in _INTERNET and kind == socket.SOCK_STREAM else errno.EACCES
            raise Refusal(number, detail=f"family {family}, type {kind}, protocol {protocol}")
        call.proceed()

    def _stand_in_for_udp(self, call: Call) -> None:
        """Some resolvers know nothing but UDP. Whatever is sent on this socket reaches our resolver alone."""
        if call.name != "socket":
            raise failure(errno.EOPNOTSUPP)
        with self._gateway().datagram_socket() as stand_in:
            call.succeed_with(stand_in, call.integer(1))

    def _listen(self, call: Call) -> None:
        try:
            listener = call.borrow_socket(call.integer(0))
        except PermissionError:
            raise Refusal(
                notice="refused to let the server listen: here that needs pidfd_getfd, which is forbidden"
            ) from None
        with listener:
            name = listener.getsockname()
            is_named_file = listener.family == socket.AF_UNIX and name and isinstance(name, str)
            if not (is_named_file or self._is_enclosed(listener)):
                raise Refusal(
                    notice="refused to let the server listen on a port, which only bubblewrap can keep private"
                )
            listener.listen(call.integer(1))
            if listener.family in _INTERNET:
                self._own_ports.add(listener.getsockname()[1])
            elif is_named_file:
                self._unix.note_listener(listener)
        call.succeed()

    def _is_enclosed(self, theirs: socket.socket) -> bool:
        """Whether it belongs to the sandbox's own network, where there is nobody else."""
        if not self._has_mounts:
            return False
        with socket.socket(socket.AF_UNIX) as ours:
            return len({each.getsockopt(socket.SOL_SOCKET, _SO_NETNS_COOKIE, 8) for each in (ours, theirs)}) == 2

    def _in_background(self, call: Call, handler: Callable[[Call], None]) -> None:
        def answer() -> None:
            try:
                call.answer(handler, self._events.report)
            finally:
                self._dials.release()

        if not self._dials.acquire(blocking=False):
            raise failure(errno.EAGAIN)
        threading.Thread(target=answer, daemon=True).start()

    def _connect(self, call: Call) -> None:
        descriptor, size = call.integer(0), call.integer(2)
        if not 2 <= size <= _MAX_ADDRESS:
            raise failure(errno.EINVAL)
        address = call.read(call.arguments[1], size)
        family = int.from_bytes(address[:2], sys.byteorder)
        try:
            protocol = os.getxattr(f"{call.proc}/fd/{descriptor}", "system.sockprotoname")
        except OSError as error:
            raise failure(errno.EBADF if error.errno == errno.ENOENT else errno.ENOTSOCK) from None
        if (family, protocol) in ((socket.AF_INET, b"TCP\0"), (socket.AF_INET6, b"TCPv6\0")):
            self._connect_tcp(call, descriptor, family, address)
        elif family in _INTERNET and _UNIX_KINDS.get(protocol) == socket.SOCK_SEQPACKET:
            self._connect_udp(int.from_bytes(address[2:4]))
        elif family == socket.AF_UNIX and protocol in _UNIX_KINDS:
            self._connect_unix(call, descriptor, _UNIX_KINDS[protocol], address)
        else:
            raise failure(errno.EAFNOSUPPORT)
        call.succeed()

    def _connect_tcp(self, call: Call, descriptor: int, family: int, address: bytes) -> None:
        start, end = (4, 8) if family == socket.AF_INET else (8, 24)
        if len(address) < end:
            raise failure(errno.EINVAL)
        host, port = socket.inet_ntop(family, address[start:end]), int.from_bytes(address[2:4])
        if host in _OWN_ADDRESSES and port in self._own_ports:
            return self._connect_within(call, descriptor, address)
        options = _options(call, descriptor)
        with self._gateway().connect(family, host, port) as connection:
            for level, name, value in options:
                connection.setsockopt(level, name, value)
            return call.replace(descriptor, connection)

    def _connect_udp(self, port: int) -> None:
        if port == _DNS_PORT:
            return
        # getaddrinfo sorts its answers by connecting to each over UDP, and sends nothing. That is not worth a record.
        if port == 0 or any(grant.opens(port) for grant in self._grants()):
            raise failure(errno.ENETUNREACH)
        raise Refusal(errno.ENETUNREACH, detail=f"UDP to port {port}")

    def _connect_within(self, call: Call, descriptor: int, address: bytes) -> None:
        with call.borrow_socket(descriptor) as theirs:
            if not self._is_enclosed(theirs):
                raise Refusal
            kernel.libc("connect", theirs.fileno(), address, len(address))

    def _connect_unix(self, call: Call, descriptor: int, kind: int, address: bytes) -> None:
        if path := os.fsdecode(address[2:].partition(b"\0")[0]):
            with self._unix.connect(call, kind, path) as connection:
                call.replace(descriptor, connection)
        elif self._has_mounts:
            self._connect_within(call, descriptor, address)
        else:
            raise Refusal(errno.ECONNREFUSED, detail="an abstract Unix socket")

    def _grants(self) -> "list[HostGrant]":
        from mcpguard.grants import HostGrant

        return list(map(HostGrant.parse, self._walls["network"]))

    def _gateway(self) -> "Egress":
        with self._egress_lock:
            if self._egress is None:
                from mcpguard.network.gateway import Egress

                self._egress = Egress(self._grants(), self._events.report, os.environ)
            return self._egress

    def close(self) -> None:
        if self._egress:
            self._egress.close()


def _options(call: Call, descriptor: int) -> list[tuple[int, int, bytes]]:
    try:
        theirs = call.borrow_socket(descriptor)
    except PermissionError:
        return [(socket.IPPROTO_TCP, socket.TCP_NODELAY, struct.pack("i", 1))]
    with theirs:
        options = [(level, name, theirs.getsockopt(level, name, size)) for level, name, size in _KEPT_OPTIONS]
        try:
            theirs.getpeername()
        except OSError:
            return options
    raise failure(errno.EISCONN)
