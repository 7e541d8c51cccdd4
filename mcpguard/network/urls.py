"""The host of a URL, where all parsers agree on it, and whether it is in a list of hosts."""

import ipaddress
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mcpguard.network.hosts import (
    LOOPBACK,
    MAX_NAME_LENGTH,
    Address,
    HostGrant,
    Network,
    address_literal,
    bracketed,
    embedded_ipv4,
    is_local_name,
)

DEFAULT_PORTS = {"http": 80, "https": 443, "ws": 80, "wss": 443, "ftp": 21, "ssh": 22}
PADDING = "".join(map(chr, range(33)))
"""The characters that URL parsers skip at either end."""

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


class Url(NamedTuple):
    scheme: str
    host: str
    port: int | None
    path: str

    def __str__(self) -> str:
        port = "" if self.port == DEFAULT_PORTS.get(self.scheme) else f":{self.port}"
        return f"{self.scheme}://{bracketed(self.host)}{port}{self.path}"


def looks_like_url(text: str) -> bool:
    """Whether a browser would take this for a URL. It skips padding in front, and tabs and newlines within."""
    return _URL_START.match(text.lstrip(PADDING).replace("\t", "").replace("\n", "").replace("\r", "")) is not None


def parse_url(text: str) -> Url | None:
    """Returns None unless every URL parser would find the same host."""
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
    if len(name) > MAX_NAME_LENGTH or ".." in f".{name}.":
        return None
    if _NUMERIC_LABEL.fullmatch(name.rpartition(".")[2]):
        return str(ipaddress.IPv4Address(name))  # refuses 0x7f.1, 0177.0.0.1 and 2130706433
    if name.isascii():
        return name
    encoded = name.encode("idna")  # the two IDNA standards differ on the letters that this one rewrites
    return encoded.decode() if encoded.decode("idna") == name else None


class UrlHosts:
    """Host patterns, held against the host that a URL spells. No name is resolved, so `*` stands for every host."""

    def __init__(self, patterns: Sequence[HostGrant]) -> None:
        self._patterns: dict[str | Network, list[HostGrant]] = {}
        for pattern in patterns:
            self._patterns.setdefault(pattern.range or pattern.host, []).append(pattern)
        self._prefixes = {(pattern.range.version, pattern.range.prefixlen) for pattern in patterns if pattern.range}
        self._loopback = [pattern for pattern in patterns if pattern.address and pattern.address.is_loopback]

    def names(self, url: Url) -> bool:
        """Whether a pattern covers the host as it is spelt."""
        return self._covers(url.host, url.port)

    def may_reach(self, url: Url) -> bool:
        """Whether a pattern covers the host or another spelling of it, such as `localhost` for 127.0.0.1."""
        address = address_literal(url.host)
        aliases: list[Address | str] = [url.host]
        if address and (embedded := embedded_ipv4(address)):
            aliases.append(embedded)
        elif is_local_name(url.host) or (address and address.is_loopback):
            aliases += ["localhost", *LOOPBACK, *(pattern.host for pattern in self._loopback)]
        return any(self._covers(str(alias), url.port) for alias in aliases)

    def _covers(self, host: str, port: int | None) -> bool:
        patterns = (pattern for key in self._keys(host) for pattern in self._patterns.get(key, ()))
        return any(port is None or pattern.has_port(port) for pattern in patterns)

    def _keys(self, host: str) -> Iterator[str | Network]:
        """Everything that could cover a host, so that a long list costs no more than a short one."""
        yield from (host, "*")
        if address_literal(host) is None:
            while host := host.partition(".")[2]:
                yield f"*.{host}"
            return
        address = ipaddress.ip_address(host)
        for version, length in self._prefixes:
            if version == address.version:
                yield ipaddress.ip_network((address, length), strict=False)
