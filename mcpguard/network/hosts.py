"""Host names, addresses and their scopes, and the patterns that grants, ceilings and `host` matchers are written in."""

from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property, lru_cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import NamedTuple, Self

from mcpguard.errors import UsageError
from mcpguard.regexes import lazy_re

Address = IPv4Address | IPv6Address
Network = IPv4Network | IPv6Network

WEB_PORTS = frozenset({80, 443})
LOOPBACK: tuple[Address, ...] = (IPv4Address("127.0.0.1"), IPv6Address("::1"))
MAX_NAME_LENGTH = 253

_HOST_AND_PORT = lazy_re(r"(?:\[(?P<address>[^\]]+)\]|(?P<name>[^:]+))(?::(?P<port>\d{1,5}|\*))?")
_NAME = lazy_re(r"([a-z0-9_-]{1,63}\.){0,127}[a-z_][a-z0-9_-]{0,62}")
# Cloud metadata services that sit outside 169.254.0.0/16, and hand out credentials all the same.
_METADATA = frozenset(map(ip_address, ["fd00:ec2::254", "fd20:ce::254", "100.100.100.200", "168.63.129.16"]))
_NAT64 = ip_network("64:ff9b::/96")
_GLOBAL_UNICAST = ip_network("2000::/3")
_IETF_PROTOCOLS = ip_network("192.0.0.0/24")  # `is_global` is wrong about it before Python 3.11.10


class AddressScope(StrEnum):
    LOOPBACK = "loopback"
    LINK_LOCAL = "link-local"
    PRIVATE = "private"
    PUBLIC = "public"


def destination(text: str) -> Address:
    """The address that the kernel would really connect to. Raises ValueError if `text` is no address."""
    address = ip_address(text.partition("%")[0])
    if isinstance(address, IPv6Address) and address.ipv4_mapped:
        address = address.ipv4_mapped
    return LOOPBACK[address.version == 6] if address.is_unspecified else address


def address_literal(host: str) -> Address | None:
    """The address that `host` spells, or None if it is a name."""
    if ":" not in host and not host[:1].isdigit():
        return None
    try:
        return destination(host)
    except ValueError:
        return None


def embedded_ipv4(address: Address) -> IPv4Address | None:
    """The IPv4 address to which a NAT64 or 6to4 gateway would forward this one."""
    if isinstance(address, IPv4Address):
        return None
    return IPv4Address(address.packed[12:]) if address in _NAT64 else address.sixtofour


@lru_cache(1024)  # a connection asks several times, and `is_global` goes through a list of ranges
def scope(address: Address) -> AddressScope:
    if address.is_loopback:
        return AddressScope.LOOPBACK
    if address.is_link_local or address in _METADATA:
        return AddressScope.LINK_LOCAL
    if embedded := embedded_ipv4(address):
        # A gateway's loopback is not ours, so `localhost` does not open it.
        return AddressScope.LINK_LOCAL if embedded.is_loopback or embedded.is_unspecified else scope(embedded)
    if isinstance(address, IPv4Address):
        is_public = address.is_global and not address.is_multicast and address not in _IETF_PROTOCOLS
    else:
        is_public = address.is_global and address in _GLOBAL_UNICAST
    return AddressScope.PUBLIC if is_public else AddressScope.PRIVATE


def is_name(text: str) -> bool:
    """Whether `text` is a lower-case DNS name. One that the C library would read as a number, like 0x7f.1, is not."""
    return len(text) <= MAX_NAME_LENGTH and _NAME.fullmatch(text) is not None


def is_local_name(name: str) -> bool:
    """Whether `name` is `localhost` or below it. RFC 6761 reserves these for loopback."""
    return name.rpartition(".")[2] == "localhost"


def bracketed(host: str) -> str:
    """A host as it is written in front of a port."""
    return f"[{host}]" if ":" in host else host


class Target(NamedTuple):
    """Where a connection leads."""

    address: Address
    port: int
    name: str | None = None
    """The name that resolved to the address, if the server used one."""

    @property
    def host(self) -> str:
        return self.name or str(self.address)

    def __str__(self) -> str:
        return f"{bracketed(self.host)}:{self.port}"


@dataclass(frozen=True)
class HostGrant:
    """A name, `*.name`, `*`, an address or an address range, with the ports that it is about."""

    host: str
    ports: frozenset[int] | None = WEB_PORTS
    """None stands for every port."""

    @classmethod
    def parse(cls, text: str, default_ports: frozenset[int] | None = WEB_PORTS) -> Self:
        is_bare_ipv6 = text.count(":") > 1 and "[" not in text
        parts = _HOST_AND_PORT.fullmatch(f"[{text}]" if is_bare_ipv6 else text)
        host = parts and _canonical_host(parts["address"] or parts["name"])
        port = parts and parts["port"]
        if not host or (port and port != "*" and not 0 < int(port) < 65536):
            raise UsageError(f"{text!r} is not a host: write api.example.com, '*.example.com' or localhost:5432")
        return cls(host, None if port == "*" else frozenset({int(port)}) if port else default_ports)

    @cached_property
    def address(self) -> Address | None:
        return None if "/" in self.host else address_literal(self.host)

    @cached_property
    def range(self) -> Network | None:
        return ip_network(self.host) if "/" in self.host else None

    def has_port(self, port: int) -> bool:
        return self.ports is None or port in self.ports

    def has_name(self, name: str) -> bool:
        """A name without a dot belongs to the local network, so no wildcard covers it."""
        if self.host.startswith("*"):
            return "." in name and name.endswith(self.host[1:])
        return name == self.host

    def has_address(self, address: Address) -> bool:
        """Whether this opens the address itself, whatever name led to it."""
        match scope(address):
            case AddressScope.LOOPBACK if self.host == "localhost":
                return True
            case AddressScope.PUBLIC if self.host == "*":
                return True
            case AddressScope.PUBLIC | AddressScope.PRIVATE if self.range:
                return address in self.range
        return address == self.address

    def includes(self, other: "HostGrant") -> bool:
        """Whether the hosts of `other` are among these. Ports play no part."""
        if other.host == self.host:
            return True
        if other.address:
            return self.has_address(other.address)
        if other.range:
            return bool(self.range and other.range[0] in self.range and other.range[-1] in self.range)
        return self.has_name(other.host) and not (self.host == "*" and is_local_name(other.host))

    def __str__(self) -> str:
        if self.ports == WEB_PORTS:
            return bracketed(self.host)
        return f"{bracketed(self.host)}:{'*' if self.ports is None else min(self.ports)}"


def _canonical_host(text: str) -> str | None:
    try:
        return str(ip_network(text) if "/" in text else ip_address(text))
    except ValueError:
        pass
    try:
        name = text.removesuffix(".").encode("idna").decode().lower()
    except UnicodeError:
        return None
    return name if name == "*" or is_name(name.removeprefix("*.")) else None
