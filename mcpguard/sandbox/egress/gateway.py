"""Decides each connection that a confined server asks for, and makes it on the server's behalf."""

import errno
import os
import socket
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial

from mcpguard.grants import WEB_PORTS, HostGrant
from mcpguard.sandbox.egress import rules
from mcpguard.sandbox.egress.evidence import Event, Evidence
from mcpguard.sandbox.egress.inspection import Forwarder, Inspector, Refused
from mcpguard.sandbox.egress.relay import Relay, tcp_pair
from mcpguard.sandbox.egress.resolver import STAND_INS, Resolver, is_name
from mcpguard.sandbox.egress.rules import Address, Scope
from mcpguard.sandbox.egress.upstream import DIAL_TIMEOUT, Proxies, Proxy, ProxyError, authority

DNS_PORT = 53
MAX_CONNECTIONS = 512  # twice what Chromium keeps open
_LONGEST_QUERY = 4096


@dataclass(frozen=True)
class _Target:
    address: Address
    port: int
    name: str | None
    """The name that led the server there, if it used one."""

    @property
    def host(self) -> str:
        return self.name or str(self.address)

    def __str__(self) -> str:
        return authority(self.host, self.port)


class _OtherSite(Refused):
    def __init__(self, host: str) -> None:
        super().__init__("a request for another site")
        self.host = host


class Egress:
    """Safe to call from many threads. `report` is called on any of them."""

    def __init__(
        self, grants: Sequence[HostGrant], report: Callable[[Event], None], environ: Mapping[str, str]
    ) -> None:
        self._grants = tuple(grants)
        self._evidence = Evidence(report)
        self._proxies = Proxies(environ)
        self._resolver = Resolver(self._grants, self._proxies, self._evidence)
        self._slots = threading.Semaphore(MAX_CONNECTIONS)
        self._open: set[socket.socket] = set()

    def connect(self, family: int, address: str, port: int) -> socket.socket:
        """A connected, blocking TCP socket of `family`. Raises OSError with the errno that the server should see."""
        with ExitStack() as undo:
            self._take_slot(undo)
            if port == DNS_PORT:
                theirs, ours = map(undo.enter_context, tcp_pair(family))
                self._start(undo, ours, partial(self._answer_stream, ours))
                return theirs
            target = self._admit(rules.destination(address), port)
            outer, forwarding = self._dial(target)
            undo.enter_context(outer)
            theirs, ours = map(undo.enter_context, tcp_pair(family))
            self._record("connection", target)
            relay = Relay(ours, outer, self._inspector(target, forwarding), partial(self._cut_off, target))
            self._start(undo, ours, relay.run)
            return theirs

    def datagram_socket(self) -> socket.socket:
        """Stands in for a UDP socket, for resolvers that cannot be told to use TCP, such as Go's without our /etc.

        It is one end of a SOCK_SEQPACKET pair, which ignores addresses: whatever is sent reaches our resolver alone.
        The supervisor hands it out for socket(AF_INET or AF_INET6, SOCK_DGRAM), and answers a later connect() on it
        without doing anything: 0 for `DNS_PORT`, ENETUNREACH otherwise.
        """
        with ExitStack() as undo:
            self._take_slot(undo)
            theirs, ours = map(undo.enter_context, socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET))
            self._start(undo, ours, partial(self._answer_packets, ours))
            return theirs

    def close(self) -> None:
        for ours in self._open.copy():
            with suppress(OSError):
                ours.shutdown(socket.SHUT_RDWR)
        self._evidence.flush()

    def _admit(self, address: Address, port: int) -> _Target:
        local = rules.scope(address) in (Scope.LOOPBACK, Scope.LINK_LOCAL)
        by_address = rules.opens_address(self._grants, address, port)
        if not (local or by_address or self._resolver.names(address)):
            self._resolver.look_up_exact_names(port)
        names = self._resolver.names(address)
        granted = next((name for name in names if rules.opens_name(self._grants, name, address, port)), None)
        target = _Target(address, port, granted or next(iter(names), "localhost" if address.is_loopback else None))
        if granted or by_address:
            return target
        grant = rules.missing_flag(target.name, address, port)
        self._record("refused_connection", target, grant, f"Refused a connection to {target}. To allow it: {grant}")
        raise _error(errno.EACCES)

    def _dial(self, target: _Target) -> tuple[socket.socket, Proxy | None]:
        """The socket, and the proxy if it expects whole HTTP requests on it."""
        dialable = target.address not in STAND_INS
        try:
            remote = rules.scope(target.address) in (Scope.PUBLIC, Scope.PRIVATE)
            if remote and (proxy := self._proxies.choose(target.host, target.address, target.port)):
                return (proxy.dial(), proxy) if target.port == 80 else (proxy.tunnel(target.host, target.port), None)
        except OSError as error:
            # Web proxies seldom carry other ports, and a database client would not have asked one.
            if target.port in WEB_PORTS or not dialable:
                cause = error.strerror if isinstance(error, ProxyError) else "the proxy gave no answer"
                self._record("refused_connection", target, None, f"Could not connect to {target}: {cause}.")
                raise _error(errno.ECONNREFUSED) from None
        if not dialable:
            raise _error(errno.EHOSTUNREACH)
        try:
            return socket.create_connection((str(target.address), target.port), DIAL_TIMEOUT), None
        except TimeoutError:
            raise _error(errno.ETIMEDOUT) from None

    def _inspector(self, target: _Target, forwarding: Proxy | None) -> Inspector | None:
        def check(host: str) -> None:
            wellformed = is_name(host) or (rules.literal(host) is not None and "%" not in host)
            if not (wellformed and rules.may_ask_for(self._grants, host, target.address, target.port)):
                raise _OtherSite(host)
            # A proxy goes wherever the request says, so that must be the address that was checked.
            if forwarding and host not in (str(target.address), *self._resolver.names(target.address)):
                raise Refused("a request for another host than the connection was made to")

        if forwarding:
            return Forwarder(check, str(target), forwarding.authorization)
        if rules.opens_every_site(self._grants, target.address, target.port):
            return None
        return Inspector(check, public_web=target.port in WEB_PORTS and rules.scope(target.address) is Scope.PUBLIC)

    def _cut_off(self, target: _Target, refusal: Refused) -> None:
        if isinstance(refusal, _OtherSite) and is_name(refusal.host):
            grant = rules.flag(refusal.host, target.port)
            notice = f"Refused a request for {refusal.host} on a connection to {target}. To allow it: {grant}"
            self._record("refused_connection", _Target(target.address, target.port, refusal.host), grant, notice)
        else:
            self._record("refused_connection", target, None, f"Refused {refusal}, on a connection to {target}.")

    def _record(self, kind: str, target: _Target, grant: str | None = None, notice: str | None = None) -> None:
        self._evidence.record(
            kind, host=target.host, address=str(target.address), port=target.port, grant=grant, notice=notice
        )

    def _answer_stream(self, ours: socket.socket) -> None:
        with ours.makefile("rb") as stream:
            while 0 < (size := int.from_bytes(stream.read(2))) <= _LONGEST_QUERY:
                reply = self._resolver.answer(stream.read(size))
                ours.sendall(len(reply).to_bytes(2) + reply)

    def _answer_packets(self, ours: socket.socket) -> None:
        while query := ours.recv(_LONGEST_QUERY):
            ours.send(self._resolver.answer(query))

    def _take_slot(self, undo: ExitStack) -> None:
        if not self._slots.acquire(blocking=False):
            notice = f"Refused a connection, because the server already has {MAX_CONNECTIONS} open."
            self._evidence.record("refused_connection", notice=notice)
            raise _error(errno.ENOBUFS)
        undo.callback(self._slots.release)

    def _start(self, undo: ExitStack, ours: socket.socket, serve: Callable[[], None]) -> None:
        """Hand the slot and our end over to a thread."""

        def run() -> None:
            self._open.add(ours)
            try:
                with ours, suppress(OSError, ValueError):  # the server hung up, or sent no DNS query
                    serve()
            finally:
                self._open.discard(ours)
                self._slots.release()

        try:
            threading.Thread(target=run, daemon=True).start()
        except RuntimeError:
            raise _error(errno.EAGAIN) from None
        undo.pop_all()


def _error(code: int) -> OSError:
    return OSError(code, os.strerror(code))
