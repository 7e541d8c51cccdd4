"""Which addresses may be spoken to in the clear, and who may speak to `serve`. Pure functions."""

import ipaddress
from collections.abc import Collection
from urllib.parse import SplitResult, urlsplit

from mcpguard.errors import UsageError

PLAIN_HTTP_VARIABLE = "MCPGUARD_PLAIN_HTTP"


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def is_loopback(host: str) -> bool:
    address = _address(host)
    return address.is_loopback if address else host == "localhost"


def checked_url(url: str, plain_hosts: str) -> SplitResult:
    """`plain_hosts` lists, with commas, the hosts that the user has chosen to reach without TLS."""
    try:
        parts = urlsplit(url)
        usable = parts.port != 0 and parts.scheme in ("http", "https")
    except ValueError:
        usable = False
    # The URL is not quoted, since it may hold a key.
    if not usable or not parts.hostname or not url.isprintable() or " " in url or "\\" in url:
        raise UsageError("--url is not an http or https URL: write https://example.com/mcp")
    if "@" in parts.netloc:
        raise UsageError("--url holds credentials, and command lines are public: use --header-env or --header-file")
    chosen = plain_hosts.lower().replace(",", " ").split()
    if parts.scheme == "http" and not is_loopback(parts.hostname) and parts.hostname not in chosen:
        raise UsageError(
            f"Plain http would show every call and credential to the network on the way to {parts.hostname}.\n"
            f"Use https, or accept that by setting {PLAIN_HTTP_VARIABLE}={parts.hostname}"
        )
    return parts


def is_our_host(header: str, names: Collection[str]) -> bool:
    """A page that rebinds its DNS name to our address still sends that name, so an address is always fine."""
    try:
        parts = urlsplit(f"//{header}")
    except ValueError:
        return False
    host = parts.hostname
    if not host or parts.netloc != header or "@" in header:
        return False
    return host == "localhost" or host in names or _address(host) is not None


def is_our_origin(origin: str, host_header: str, origins: Collection[str]) -> bool:
    """Another port of this machine is another site."""
    return origin.lower() in (f"http://{host_header.lower()}", f"https://{host_header.lower()}", *origins)
