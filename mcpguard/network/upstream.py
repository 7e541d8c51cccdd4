"""The user's own HTTP proxy. Its credentials stay on this side of the sandbox."""

import base64
import errno
import socket
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import ip_network
from urllib.parse import unquote_to_bytes, urlsplit

from mcpguard.network.rules import Address

_LONGEST_REPLY = 16 * 1024


class ProxyError(OSError):
    """The message is for the user, and holds no credentials."""

    def __init__(self, cause: str) -> None:
        super().__init__(errno.ECONNREFUSED, cause)


def authority(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


@dataclass(frozen=True)
class Proxy:
    host: str
    port: int
    authorization: bytes = field(repr=False)
    """A whole header line, or nothing."""

    @classmethod
    def parse(cls, variable: str, url: str) -> "Proxy":
        with suppress(ValueError):
            parts = urlsplit(url if "://" in url else f"http://{url}")
            if parts.scheme == "http" and parts.hostname:
                login = base64.b64encode(unquote_to_bytes(f"{parts.username}:{parts.password or ''}"))
                header = b"Proxy-Authorization: Basic %s\r\n" % login if parts.username else b""
                return cls(parts.hostname, parts.port or 80, header)
        raise ProxyError(f"{variable} must have the form http://[USER:PASSWORD@]HOST[:PORT]")

    def dial(self, timeout: float) -> socket.socket:
        try:
            return socket.create_connection((self.host, self.port), timeout)
        except (OSError, UnicodeError) as error:
            raise ProxyError(f"the proxy at {authority(self.host, self.port)} cannot be reached ({error})") from None

    def tunnel(self, host: str, port: int, timeout: float) -> socket.socket:
        target = authority(host, port).encode()
        with self.dial(timeout) as connection:
            connection.sendall(b"CONNECT %s HTTP/1.1\r\nHost: %s\r\n%s\r\n" % (target, target, self.authorization))
            status = b"".join(_read_head(connection).split()[1:2])
            if not (status.isdigit() and status.startswith(b"2")):
                raise ProxyError(f"the proxy answered {status.decode() if status.isdigit() else 'without a status'}")
            return connection.dup()


def _read_head(connection: socket.socket) -> bytes:
    """A byte at a time, because what follows belongs to the tunnel."""
    head = bytearray()
    while not head.endswith((b"\n\r\n", b"\n\n")):
        if not (byte := connection.recv(1)) or len(head) > _LONGEST_REPLY:
            raise ProxyError("the proxy gave no answer")
        head += byte
    return bytes(head)


class Proxies:
    """HTTPS_PROXY, HTTP_PROXY, ALL_PROXY and NO_PROXY. The lower-case spelling wins, as it does for curl."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = environ
        self._exempt = self._setting("NO_PROXY").lower().replace(",", " ").split()

    def covers(self, name: str) -> bool:
        return any(self._variable(name, None, port) for port in (443, 80))

    def choose(self, host: str, address: Address, port: int) -> Proxy | None:
        variable = self._variable(host, address, port)
        return Proxy.parse(variable, self._setting(variable)) if variable else None

    def _variable(self, host: str, address: Address | None, port: int) -> str | None:
        if any(_exempts(entry, host, address, port) for entry in self._exempt):
            return None
        return next(filter(self._setting, ["HTTP_PROXY" if port == 80 else "HTTPS_PROXY", "ALL_PROXY"]), None)

    def _setting(self, name: str) -> str:
        return (self._environ.get(name.lower()) or self._environ.get(name, "")).strip()


def _exempts(entry: str, host: str, address: Address | None, port: int) -> bool:
    if entry == "*":
        return True
    if entry.count(":") == 1 or "]:" in entry:
        entry, _, only_port = entry.rpartition(":")
        if only_port != str(port):
            return False
    try:
        network = ip_network(entry.strip("[]"), strict=False)
    except ValueError:
        return f".{host}".endswith(f".{entry.lstrip('*').strip('.')}")
    return address is not None and address in network
