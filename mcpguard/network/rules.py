"""Which names and addresses the grants open. Pure functions."""

from collections.abc import Sequence
from enum import StrEnum
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from mcpguard.grants import WEB_PORTS, HostGrant

Address = IPv4Address | IPv6Address
LOOPBACK: tuple[Address, ...] = (IPv4Address("127.0.0.1"), IPv6Address("::1"))


class Scope(StrEnum):
    LOOPBACK = "loopback"
    LINK_LOCAL = "link-local"
    PRIVATE = "private"
    PUBLIC = "public"


# Cloud metadata services that sit outside 169.254.0.0/16, and hand out credentials all the same.
_METADATA = frozenset(map(ip_address, ["fd00:ec2::254", "fd20:ce::254", "100.100.100.200", "168.63.129.16"]))
_NAT64 = ip_network("64:ff9b::/96")
_GLOBAL_UNICAST = ip_network("2000::/3")
_IETF_PROTOCOLS = ip_network("192.0.0.0/24")  # `is_global` is wrong about it before Python 3.11.10


def destination(text: str) -> Address:
    """The address that the kernel would really connect to."""
    address = ip_address(text.partition("%")[0])
    if isinstance(address, IPv6Address) and address.ipv4_mapped:
        address = address.ipv4_mapped
    return LOOPBACK[address.version == 6] if address.is_unspecified else address


def literal(host: str) -> Address | None:
    """The address that `host` spells, if it is not a name."""
    try:
        return destination(host)
    except ValueError:
        return None


def scope(address: Address) -> Scope:
    if address.is_loopback:
        return Scope.LOOPBACK
    if address.is_link_local or address in _METADATA:
        return Scope.LINK_LOCAL
    if isinstance(address, IPv4Address):
        public = address.is_global and not address.is_multicast and address not in _IETF_PROTOCOLS
    elif carried := IPv4Address(address.packed[12:]) if address in _NAT64 else address.sixtofour:
        # A translator's loopback is not ours, so `localhost` does not open it.
        return Scope.LINK_LOCAL if carried.is_loopback or carried.is_unspecified else scope(carried)
    else:
        public = address.is_global and address in _GLOBAL_UNICAST
    return Scope.PUBLIC if public else Scope.PRIVATE


def is_local_name(name: str) -> bool:
    """RFC 6761 reserves these for loopback."""
    return name.rpartition(".")[2] == "localhost"


def is_exact(grants: Sequence[HostGrant], name: str) -> bool:
    return any(grant.host == name for grant in grants)


def may_look_up(grants: Sequence[HostGrant], name: str) -> bool:
    """A name without a dot belongs to the local network, so no wildcard covers it."""
    return is_exact(grants, name) or ("." in name and any(grant.names(name) for grant in grants))


def opens_address(grants: Sequence[HostGrant], address: Address, port: int) -> bool:
    """Whether a grant opens the address itself, whatever name led to it."""
    kind = scope(address)
    alias = {Scope.LOOPBACK: "localhost", Scope.PUBLIC: "*"}.get(kind)
    return any(grant.opens(port) and (grant.host == alias or literal(grant.host) == address) for grant in grants)


def opens_name(grants: Sequence[HostGrant], name: str, address: Address, port: int) -> bool:
    """Whether a grant of `name` opens `address`, given that the name resolved to it."""
    on_port = [grant for grant in grants if grant.opens(port)]
    match scope(address):
        case Scope.PUBLIC:
            return may_look_up(on_port, name)
        case Scope.PRIVATE:
            return is_exact(on_port, name)
        case _:
            return False


def opens_every_site(grants: Sequence[HostGrant], address: Address, port: int) -> bool:
    return scope(address) is Scope.PUBLIC and any(grant.host == "*" and grant.opens(port) for grant in grants)


def may_ask_for(grants: Sequence[HostGrant], host: str, address: Address, port: int) -> bool:
    """Whether an open connection may name `host` as its site, in SNI or in an HTTP request."""
    local = scope(address) is Scope.LOOPBACK
    if (spelled := literal(host)) is not None:
        return spelled == address or (local and spelled.is_loopback)
    if local and host == "localhost":
        return True
    return opens_name(grants, host, address, port) or (
        opens_address(grants, address, port) and may_look_up(grants, host)
    )


def flag(host: str, port: int | None = None) -> str:
    """The flag that grants `host`, as typed into a shell."""
    grant = str(HostGrant(host, frozenset({port}) if port else WEB_PORTS))
    return f"--net '{grant}'" if "[" in grant else f"--net {grant}"


def missing_flag(name: str | None, address: Address, port: int) -> str:
    """The narrowest flag that would open a refused connection."""
    match scope(address):
        case Scope.LOOPBACK:
            return flag("localhost", port)
        case Scope.LINK_LOCAL:
            return flag(str(address), port)
        case _:
            return flag(name or str(address), port)
