"""The host of a URL, where all parsers agree on it, and lists of hosts."""

import ipaddress
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mcpguard.grants import HostGrant
from mcpguard.policy.spelling import DEFAULT_PORTS, PADDING

Network = ipaddress.IPv4Network | ipaddress.IPv6Network
HostPattern = HostGrant | Network

# Runs are possessive, so nothing backtracks far. Groups are not: Python 3.11.2 lets those keep half a match.
# A user name, a backslash or a percent sign before the path does not fit.
_URL = re.compile(
    r"(?P<scheme>[A-Za-z][A-Za-z0-9+.-]*+)://"
    r"(?:\[(?P<address>[0-9A-Fa-f:]++)\]|(?P<name>[\w.-]++))(?::(?P<port>[0-9]{1,5}+))?"
    r"(?P<path>/[^?#\x00-\x1f]*+)?(?:[?#][^\x00-\x1f]*+)?"
)
_URL_START = re.compile(r"(?:https?+|wss?+|ftp):|[a-z][a-z0-9+.-]*+:[/\\]|[/\\]{2}\S", re.IGNORECASE)
_NUMERIC_LABEL = re.compile(r"[0-9]++|0x[0-9a-f]*+")
_HOSTLESS_SCHEMES = frozenset({"file", "javascript", "vbscript", "data", "blob", "about"})
_LONGEST_NAME = 253


class Url(NamedTuple):
    scheme: str
    host: str
    port: int | None
    path: str

    def __str__(self) -> str:
        port = "" if self.port == DEFAULT_PORTS.get(self.scheme) else f":{self.port}"
        return f"{self.scheme}://{f'[{self.host}]' if ':' in self.host else self.host}{port}{self.path}"


def looks_like_url(text: str) -> bool:
    """Browsers skip padding before a URL, and tabs and newlines within it."""
    return _URL_START.match(text.lstrip(PADDING).replace("\t", "").replace("\n", "").replace("\r", "")) is not None


def parse_url(text: str) -> Url | None:
    """None unless every parser would find the same host."""
    parts = _URL.fullmatch(text)
    if not parts or (scheme := parts["scheme"].lower()) in _HOSTLESS_SCHEMES:
        return None
    try:
        host = _address(parts["address"]) if parts["address"] else _name(parts["name"].lower().removesuffix("."))
    except ValueError:
        return None
    port = int(parts["port"]) if parts["port"] else DEFAULT_PORTS.get(scheme)
    return Url(scheme, host, port, parts["path"] or "") if host and (port or 0) < 65536 else None


def _address(text: str) -> str | None:
    address = ipaddress.IPv6Address(text)
    holds_ipv4 = address.ipv4_mapped or 1 < int(address) < 1 << 32
    return None if holds_ipv4 else str(address)


def _name(name: str) -> str | None:
    if len(name) > _LONGEST_NAME or ".." in f".{name}.":
        return None
    if _NUMERIC_LABEL.fullmatch(name.rpartition(".")[2]):
        return str(ipaddress.IPv4Address(name))  # refuses 0x7f.1, 0177.0.0.1 and 2130706433
    if name.isascii():
        return name
    encoded = name.encode("idna")  # the two IDNA standards differ on the letters that this one rewrites
    return encoded.decode() if encoded.decode("idna") == name else None


def parse_host_pattern(text: str) -> HostPattern:
    """As a network grant, or an address range. Without a port, every port matches."""
    if "/" in text and "//" not in text:
        return ipaddress.ip_network(text)
    grant = HostGrant.parse(text)
    names_port = text.count(":") == 1 or "]:" in text
    return grant if names_port else HostGrant(grant.host, None)


class Hosts:
    def __init__(self, patterns: Sequence[HostPattern]) -> None:
        self._names: dict[str, list[tuple[int, HostGrant]]] = {}
        self._networks: dict[Network, list[int]] = {}
        for position, pattern in enumerate(patterns):
            if isinstance(pattern, HostGrant):
                self._names.setdefault(pattern.host, []).append((position, pattern))
            else:
                self._networks.setdefault(pattern, []).append(position)
        self._prefixes = {(network.version, network.prefixlen) for network in self._networks}

    def matching(self, url: Url) -> list[int]:
        """The positions of the patterns that cover a URL's host."""
        found = [
            position
            for name in _covering_names(url.host)
            for position, grant in self._names.get(name, ())
            if url.port is None or grant.opens(url.port)
        ]
        if self._networks and (":" in url.host or url.host.rpartition(".")[2].isdigit()):
            address = ipaddress.ip_address(url.host)
            for version, length in self._prefixes:
                if version == address.version:
                    found += self._networks.get(ipaddress.ip_network((address, length), strict=False), ())
        return found


def _covering_names(host: str) -> Iterator[str]:
    yield host
    while host := host.partition(".")[2]:
        yield f"*.{host}"
    yield "*"
