"""The user's own HTTP proxy. Its credentials stay on this side of the sandbox."""

import base64
import errno
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import ip_network
from urllib.parse import unquote_to_bytes, urlsplit

from mcpguard.network.hosts import Address, Target, bracketed


class ProxyError(OSError):
    """The message is for the user, and holds no credentials."""

    def __init__(self, cause: str) -> None:
        super().__init__(errno.ECONNREFUSED, cause)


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

    def tunnel_request(self, target: Target) -> bytes:
        authority = str(target).encode()
        return b"CONNECT %s HTTP/1.1\r\nHost: %s\r\n%s\r\n" % (authority, authority, self.authorization)

    def __str__(self) -> str:
        return f"{bracketed(self.host)}:{self.port}"


class Proxies:
    """HTTPS_PROXY, HTTP_PROXY, ALL_PROXY and NO_PROXY. The lower-case spelling wins, as it does for curl."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = environ
        self._exempt = self._setting("NO_PROXY").lower().replace(",", " ").split()

    def covers(self, name: str) -> bool:
        """Whether web requests for this name go through a proxy."""
        return any(self._variable(name, None, port) for port in (443, 80))

    def choose(self, target: Target) -> Proxy | None:
        """Raises ProxyError if the variable that applies is malformed."""
        variable = self._variable(target.host, target.address, target.port)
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
