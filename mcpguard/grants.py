"""What a server is given. Policy produces these values and the sandbox enforces them."""

import ipaddress
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

from mcpguard.errors import UsageError

WEB_PORTS = frozenset({80, 443})

_HOST_AND_PORT = re.compile(r"(?:\[(?P<address>[^\]]+)\]|(?P<name>[^:]+))(?::(?P<port>\d{1,5}|\*))?")
_NAME = re.compile(r"\*|(\*\.)?([a-z0-9_-]{1,63}\.)*[a-z_][a-z0-9_-]{0,62}")


@dataclass(frozen=True)
class HostGrant:
    """A name, `*.name`, `*` or an address, with a port. No port means 443 and 80; port `*` means all."""

    host: str
    ports: frozenset[int] | None = WEB_PORTS

    @classmethod
    def parse(cls, text: str) -> Self:
        bare_ipv6 = text.count(":") > 1 and "[" not in text
        parts = _HOST_AND_PORT.fullmatch(f"[{text}]" if bare_ipv6 else text)
        host = parts and _normal_host(parts["address"] or parts["name"])
        port = parts and parts["port"]
        if not host or (port and port != "*" and not 0 < int(port) < 65536):
            raise UsageError(f"{text!r} is not a host: write api.example.com, '*.example.com' or localhost:5432")
        return cls(host, None if port == "*" else frozenset({int(port)}) if port else WEB_PORTS)

    @property
    def is_wildcard(self) -> bool:
        return self.host.startswith("*")

    def names(self, host: str) -> bool:
        """Whether `host`, a lower-case name or a narrower wildcard, falls under this grant."""
        return host.endswith(self.host[1:]) if self.is_wildcard else host == self.host

    def opens(self, port: int) -> bool:
        return self.ports is None or port in self.ports

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        if self.ports == WEB_PORTS:
            return host
        return f"{host}:{'*' if self.ports is None else min(self.ports)}"


def _normal_host(text: str) -> str | None:
    try:
        return str(ipaddress.ip_address(text))
    except ValueError:
        pass
    try:
        name = text.removesuffix(".").encode("idna").decode().lower()
    except UnicodeError:
        return None
    return name if _NAME.fullmatch(name) else None


@dataclass(frozen=True)
class Grants:
    """The sum of every layer's `sandbox:` and the command line's flags. Paths are absolute."""

    profile: str = "default"
    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    network: tuple[HostGrant, ...] = ()
    env: tuple[str, ...] = ()
    """Names of variables to pass on."""
    settings: Mapping[str, str] = field(default_factory=dict)
    """Variables to set, from `--env NAME=VALUE`."""
    memory: int | None = None
    """Bytes. None leaves it to the profile, as for `processes`."""
    processes: int | None = None
    protect: bool = True
    install_scripts: bool = False
    memory_ceiling: int | None = None
    """Lowers the profile's limit where `memory` is None, and never raises it."""
    processes_ceiling: int | None = None
    disk: int | None = None
    """Bytes that the server's private folders may hold. None leaves it to the profile."""
    disk_ceiling: int | None = None
