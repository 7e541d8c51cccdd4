"""Looks up granted names, and remembers which name led to which address."""

import ctypes
import itertools
import re
import socket
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from ipaddress import IPv4Network
from pathlib import Path
from typing import TypeVar

from mcpguard.grants import HostGrant
from mcpguard.network import dns, rules
from mcpguard.network.evidence import Evidence
from mcpguard.network.rules import Address
from mcpguard.network.upstream import Proxies

# For names that only the user's proxy can resolve. RFC 7526 retired this block, so nothing lives there,
# yet it counts as public for servers that refuse to fetch from private addresses.
STAND_INS = IPv4Network("192.88.99.0/24")

_NAME = re.compile(r"([a-z0-9_-]{1,63}\.){0,127}[a-z_][a-z0-9_-]{0,62}")
_REMEMBERED = 4096
_NAMES_PER_ADDRESS = 32
_PATIENCE = 2.0  # seconds, where there is another way on: a network with a proxy may drop DNS altogether
_LOOKUPS_AT_ONCE = 64

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")


def is_name(text: str) -> bool:
    """The last label starts with a letter, so the C library cannot read the name as a number like 0x7f.1."""
    return len(text) <= 253 and _NAME.fullmatch(text) is not None


class Resolver:
    def __init__(self, grants: Sequence[HostGrant], proxies: Proxies, evidence: Evidence) -> None:
        self._grants = grants
        self._proxies = proxies
        self._evidence = evidence
        self._lock = threading.Lock()
        self._lookups: dict[str, tuple[float, Future[list[Address]]]] = {}
        self._names: dict[Address, dict[str, None]] = {}
        self._stand_ins: dict[str, Address] = {}
        self._refused: dict[str, None] = {}
        self._search_domains = _search_domains()
        self._slots = threading.Semaphore(_LOOKUPS_AT_ONCE)

    def answer(self, message: bytes) -> bytes:
        """The reply to one DNS query. Raises ValueError if it is none."""
        query = dns.parse(message)
        name, wants_address = query.name, query.type in (dns.A, dns.AAAA)
        if is_name(name) and rules.is_local_name(name):
            return dns.reply(query, dns.Code.OK, self.resolve(name))
        if not (is_name(name) and rules.may_look_up(self._grants, name)):
            self._refuse(name)
            return dns.reply(query, dns.Code.NO_SUCH_NAME)
        if query.type in (dns.SRV, dns.TXT):  # how MongoDB's drivers find a cluster
            return _other_records(query)
        try:
            return dns.reply(query, dns.Code.OK, self.resolve(name) if wants_address else ())
        except OSError as error:
            missing = error.errno in (socket.EAI_NONAME, socket.EAI_NODATA)
            return dns.reply(query, dns.Code.NO_SUCH_NAME if missing else dns.Code.SERVER_FAILURE)

    def names(self, address: Address) -> list[str]:
        """The names that have resolved to `address`, latest first."""
        with self._lock:
            return list(reversed(self._names.get(address, {})))

    def look_up_exact_names(self, port: int) -> None:
        """For a server that had an address without asking us: from /etc/hosts, or from its last run."""
        names = [grant.host for grant in self._grants if grant.opens(port) and is_name(grant.host)]
        lookups = {name: self._lookup(name) for name in names if not rules.is_local_name(name)}
        deadline = time.monotonic() + _PATIENCE
        for name, lookup in lookups.items():
            with suppress(OSError):
                self._note(name, lookup.result(max(0, deadline - time.monotonic())))

    def siblings(self, name: str) -> list[Address]:
        """All the addresses from the lookup that the server was answered with."""
        with self._lock:
            _, lookup = self._lookups.get(name, (0.0, Future()))
        return lookup.result() if lookup.done() and not lookup.exception() else []

    def resolve(self, name: str) -> list[Address]:
        """For a name that is granted or local. Raises OSError."""
        if rules.is_local_name(name):
            return list(rules.LOOPBACK)
        proxied = self._proxies.covers(name)
        try:
            addresses = self._lookup(name).result(_PATIENCE if proxied else None)
        except OSError:
            if not proxied:
                raise
            addresses = [self._stand_in(name)]
        self._note(name, addresses)
        return addresses

    def _refuse(self, name: str) -> None:
        # Libraries try reverse lookups unasked, and Go tries the machine's search domains: no grant is missing there.
        stems = [name.removesuffix(suffix) for suffix in self._search_domains if name.endswith(suffix)]
        with self._lock:
            is_retry = any(stem in self._refused or rules.may_look_up(self._grants, stem) for stem in stems)
            _remember(self._refused, name, None, _REMEMBERED)
        is_meant = is_name(name) and not name.endswith(("in-addr.arpa", "ip6.arpa")) and not is_retry
        self._evidence.refused_name(name, rules.flag(name) if is_meant else None)

    def _lookup(self, name: str) -> Future[list[Address]]:
        """One lookup serves the A query, the AAAA query and everyone who asks meanwhile."""
        with self._lock:
            expires, lookup = self._lookups.get(name, (0.0, Future()))
            if expires < time.monotonic():
                lookup = Future()
                if not self._slots.acquire(blocking=False):
                    lookup.set_exception(socket.gaierror(socket.EAI_AGAIN, "too many lookups at once"))
                    return lookup
                _remember(self._lookups, name, (time.monotonic() + dns.TTL, lookup), _REMEMBERED)
                threading.Thread(target=self._ask_system, args=(name, lookup), daemon=True).start()
            return lookup

    def _ask_system(self, name: str, lookup: Future[list[Address]]) -> None:
        # The final dot keeps a name that the server chose from being tried under the machine's search domains.
        asked = name if rules.is_exact(self._grants, name) else f"{name}."
        try:
            found = socket.getaddrinfo(asked.encode(), None, type=socket.SOCK_STREAM)
            addresses = list(dict.fromkeys(rules.destination(str(entry[4][0])) for entry in found))
            # The system sorts by its routes. The server cannot see those, and would try IPv6 first.
            lookup.set_result([each for each in addresses if each.version <= addresses[0].version])
        except OSError as error:
            if error.errno == socket.EAI_AGAIN and not self._proxies.covers(name):
                with self._lock:
                    self._lookups.pop(name, None)
            lookup.set_exception(error)
        finally:
            self._slots.release()

    def _stand_in(self, name: str) -> Address:
        with self._lock:
            address = self._stand_ins.pop(name, None)
            address = address or next(itertools.islice(STAND_INS.hosts(), len(self._stand_ins), None), None)
            if address is None:
                address = self._stand_ins.pop(next(iter(self._stand_ins)))
                self._names.pop(address, None)
            self._stand_ins[name] = address
            return address

    def _note(self, name: str, addresses: Sequence[Address]) -> None:
        with self._lock:
            for address in addresses:
                names = self._names.get(address, {})
                _remember(names, name, None, _NAMES_PER_ADDRESS)
                _remember(self._names, address, names, _REMEMBERED)


def _search_domains() -> list[str]:
    try:
        lines = [line.lower().split() for line in Path("/etc/resolv.conf").read_text(errors="replace").splitlines()]
    except OSError:
        return []
    return [f".{domain.strip('.')}" for line in lines if line[:1] in (["search"], ["domain"]) for domain in line[1:]]


def _other_records(query: dns.Query) -> bytes:
    """The C library asks a question of its own making, so no other byte of the server's query leaves."""
    response = ctypes.create_string_buffer(0xFFFF)
    ask = getattr(ctypes.CDLL(None), "res_query", None)  # in another library before glibc 2.34
    size = ask(query.name.encode(), dns.INTERNET, query.type, response, len(response)) if ask else 0
    return dns.readdressed(response.raw[:size], query) if size > 0 else dns.reply(query, dns.Code.OK)


def _remember(table: dict[_Key, _Value], key: _Key, value: _Value, limit: int) -> None:
    """Store as the latest entry, and forget the oldest once there are too many."""
    table.pop(key, None)
    table[key] = value
    if len(table) > limit:
        del table[next(iter(table))]
