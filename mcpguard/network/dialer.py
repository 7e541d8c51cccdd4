"""Opens the outer half of a connection that has been admitted, directly or through the user's proxy."""

import errno
import os
import select
import socket
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from mcpguard.network.events import NetworkEvents
from mcpguard.network.hosts import WEB_PORTS, AddressScope, Target, scope
from mcpguard.network.proxy import Proxies, Proxy, ProxyError
from mcpguard.network.resolver import PLACEHOLDERS

# The server's thread stands still in connect(), even on a non-blocking socket. So a slower dial goes on behind a
# connection that seems open, and if it fails the server gets a reset.
MAX_STALL_SECONDS = 0.5
_TIMEOUT = 30.0
_TIMEOUT_BEFORE_NEXT = 3.0
_MAX_PROXY_REPLY = 16 * 1024


class Upstream(NamedTuple):
    connection: socket.socket
    """Non-blocking."""
    target: Target
    forwarding: Proxy | None = None
    """The proxy, if it expects whole HTTP requests on this connection."""


def os_error(code: int) -> OSError:
    return OSError(code, os.strerror(code))


class Dialer:
    """Makes one connection. It calls `when_slow` once, if it is still waiting after MAX_STALL_SECONDS."""

    def __init__(self, proxies: Proxies, events: NetworkEvents, when_slow: Callable[[], None]) -> None:
        self._proxies, self._events = proxies, events
        self._when_slow: Callable[[], None] | None = when_slow
        self._slow_at = time.monotonic() + MAX_STALL_SECONDS

    def dial(self, targets: Sequence[Target]) -> Upstream:
        """Reaches the first of one name's addresses that answers. Raises OSError with the errno for the server."""
        first = targets[0]
        try:
            if scope(first.address) in (AddressScope.PUBLIC, AddressScope.PRIVATE) and (
                proxy := self._proxies.choose(first)
            ):
                return self._through(proxy, first)
        except OSError as error:
            # Web proxies seldom carry other ports, and a database client would not have asked one.
            if first.port in WEB_PORTS or first.address in PLACEHOLDERS:
                cause = error.strerror if isinstance(error, ProxyError) else "the proxy gave no answer"
                self._events.failed(first, f"Could not connect to {first}: {cause}")
                raise os_error(errno.ECONNREFUSED) from None
        for target in targets[:-1]:
            with suppress(OSError):
                return self._directly(target, _TIMEOUT_BEFORE_NEXT)
        return self._directly(targets[-1], _TIMEOUT)

    def _directly(self, target: Target, timeout: float) -> Upstream:
        if target.address in PLACEHOLDERS:
            raise os_error(errno.EHOSTUNREACH)
        return Upstream(self._connect(str(target.address), target.port, timeout), target)

    def _through(self, proxy: Proxy, target: Target) -> Upstream:
        connection = self._connect_to_proxy(proxy)
        if target.port == 80:
            return Upstream(connection, target, proxy)
        try:
            connection.sendall(proxy.tunnel_request(target))
            status = b"".join(self._read_head(connection).split()[1:2])
            if not (status.isdigit() and status.startswith(b"2")):
                raise ProxyError(f"the proxy answered {status.decode() if status.isdigit() else 'without a status'}")
        except OSError:
            connection.close()
            raise
        return Upstream(connection, target)

    def _connect_to_proxy(self, proxy: Proxy) -> socket.socket:
        try:
            *others, last = socket.getaddrinfo(proxy.host, None, type=socket.SOCK_STREAM)
            for entry in others:
                with suppress(OSError):
                    return self._connect(str(entry[4][0]), proxy.port, _TIMEOUT_BEFORE_NEXT)
            return self._connect(str(last[4][0]), proxy.port, _TIMEOUT)
        except (OSError, UnicodeError) as error:
            raise ProxyError(f"the proxy at {proxy} cannot be reached ({error})") from None

    def _read_head(self, connection: socket.socket) -> bytes:
        """Reads a byte at a time, because what follows the head belongs to the tunnel."""
        head = bytearray()
        while not head.endswith((b"\n\r\n", b"\n\n")):
            self._wait(connection, select.POLLIN, _TIMEOUT)
            if not (byte := connection.recv(1)) or len(head) > _MAX_PROXY_REPLY:
                raise ProxyError("the proxy gave no answer")
            head += byte
        return bytes(head)

    def _connect(self, address: str, port: int, timeout: float) -> socket.socket:
        connection = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
        try:
            connection.setblocking(False)
            if (code := connection.connect_ex((address, port))) == errno.EINPROGRESS:
                self._wait(connection, select.POLLOUT, timeout)
                code = connection.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
            if code:
                raise os_error(code)
        except OSError:
            connection.close()
            raise
        return connection

    def _wait(self, connection: socket.socket, event: int, timeout: float) -> None:
        poller = select.poll()
        poller.register(connection, event)
        if self._when_slow:
            if poller.poll(max(0, self._slow_at - time.monotonic()) * 1000):
                return
            when_slow, self._when_slow = self._when_slow, None
            when_slow()
        if not poller.poll(timeout * 1000):
            raise os_error(errno.ETIMEDOUT)
