"""Decides each connection that a confined server asks for, and makes it on the server's behalf."""

import errno
import socket
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial

from mcpguard.grants import WEB_PORTS, HostGrant
from mcpguard.network import rules
from mcpguard.network.dialling import Dialled, dial, failure
from mcpguard.network.evidence import Event, Evidence, Target
from mcpguard.network.inspection import Forwarder, Inspector, Refused
from mcpguard.network.relay import Relay, reset_on_close, tcp_pair
from mcpguard.network.resolver import Resolver, is_name
from mcpguard.network.rules import Address, Scope
from mcpguard.network.settings import listed_hosts
from mcpguard.network.upstream import Proxies

DNS_PORT = 53
MAX_CONNECTIONS = 512  # twice what Chromium keeps open
_LONGEST_QUERY = 4096
_ADDRESSES_TRIED = 3
# The server's thread stands still in connect(), even on a non-blocking socket. So a slow dial goes on behind a
# connection that seems open, and if it fails the server gets a reset.
_LONGEST_STALL = 0.5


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
        self._listed = listed_hosts(self._grants)
        self._slots = threading.Semaphore(MAX_CONNECTIONS)
        self._open: set[socket.socket] = set()

    def connect(self, family: int, address: str, port: int) -> socket.socket:
        """A connected, blocking TCP socket of `family`. Raises OSError with the errno that the server should see."""
        if port == DNS_PORT:
            return self._serve(partial(tcp_pair, family), self._answer_stream)
        dialled: Future[None] = Future()
        targets = self._admit(rules.destination(address), port)
        theirs = self._serve(partial(tcp_pair, family), partial(self._carry, targets, dialled))
        if wait([dialled], _LONGEST_STALL).done and (error := dialled.exception()):
            theirs.close()
            raise error
        return theirs

    def datagram_socket(self) -> socket.socket:
        """Stands in for a UDP socket, for resolvers that cannot be told to use TCP, such as Go's without our /etc.

        It is one end of a SOCK_SEQPACKET pair, which ignores addresses: whatever is sent reaches our resolver alone.
        The supervisor hands it out for a non-blocking UDP socket, and answers a later connect() on it without doing
        anything: 0 for `DNS_PORT`, ENETUNREACH otherwise.
        """
        return self._serve(partial(socket.socketpair, socket.AF_UNIX, socket.SOCK_SEQPACKET), self._answer_packets)

    def close(self) -> None:
        for ours in self._open.copy():
            with suppress(OSError):
                ours.shutdown(socket.SHUT_RDWR)

    def _admit(self, address: Address, port: int) -> list[Target]:
        """Where to dial: the address, then the others of its name that are granted too."""
        if name := self._listed.get(str(address)):
            try:
                targets = [Target(each, port, name) for each in self._resolver.resolve(name)]
            except OSError:
                raise failure(errno.EHOSTUNREACH) from None
        else:
            asked = self._target(address, port)
            others = self._resolver.siblings(asked.name) if asked.name and self._is_granted(asked) else []
            others = sorted(others, key=lambda each: each.version == address.version)
            targets = [asked, *(replace(asked, address=each) for each in others if each != address)]
        if granted := list(filter(self._is_granted, targets)):
            return granted[:_ADDRESSES_TRIED]
        grant = rules.missing_flag(targets[0].name, targets[0].address, port)
        self._evidence.refused_connection(targets[0], f"Refused a connection to {targets[0]}", grant)
        raise failure(errno.EACCES)

    def _target(self, address: Address, port: int) -> Target:
        bare = Target(address, port, "localhost" if address.is_loopback else None)
        needs_name = rules.scope(address) in (Scope.PUBLIC, Scope.PRIVATE) and not self._is_granted(bare)
        if needs_name and not self._resolver.names(address):
            self._resolver.look_up_exact_names(port)
        named = [Target(address, port, name) for name in self._resolver.names(address)]
        return next(filter(self._is_granted, named), named[0] if named else bare)

    def _is_granted(self, target: Target) -> bool:
        by_name = target.name and rules.opens_name(self._grants, target.name, target.address, target.port)
        return by_name or rules.opens_address(self._grants, target.address, target.port)

    def _carry(self, targets: Sequence[Target], dialled: Future[None], ours: socket.socket) -> None:
        try:
            outer = dial(targets, self._proxies, self._evidence)
        except OSError as error:
            dialled.set_exception(error)
            reset_on_close(ours)
            return
        self._evidence.connection(outer.target)
        dialled.set_result(None)
        Relay(ours, outer.connection, self._inspector(outer), partial(self._cut_off, outer.target)).run()

    def _inspector(self, outer: Dialled) -> Inspector | None:
        _, target, forwarding = outer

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

    def _cut_off(self, target: Target, refusal: Refused) -> None:
        if isinstance(refusal, _OtherSite) and is_name(refusal.host):
            notice = f"Refused a request for {refusal.host} on a connection to {target}"
            grant = rules.flag(refusal.host, target.port)
            self._evidence.refused_connection(replace(target, name=refusal.host), notice, grant)
        else:
            self._evidence.refused_connection(target, f"Refused {refusal}, on a connection to {target}")

    def _answer_stream(self, ours: socket.socket) -> None:
        with ours.makefile("rb") as stream:
            while 0 < (size := int.from_bytes(stream.read(2))) <= _LONGEST_QUERY:
                reply = self._resolver.answer(stream.read(size))
                ours.sendall(len(reply).to_bytes(2) + reply)

    def _answer_packets(self, ours: socket.socket) -> None:
        while query := ours.recv(_LONGEST_QUERY):
            try:
                ours.send(self._resolver.answer(query))
            except ValueError:
                self._evidence.datagram()

    def _serve(
        self, make_pair: Callable[[], tuple[socket.socket, socket.socket]], serve: Callable[[socket.socket], None]
    ) -> socket.socket:
        """Returns the server's end of a pair whose other end a new thread serves."""

        def run() -> None:
            self._open.add(ours)
            try:
                with ours, suppress(OSError, ValueError):  # the server hung up, or sent no DNS query
                    serve(ours)
            finally:
                self._open.discard(ours)
                self._slots.release()

        if not self._slots.acquire(blocking=False):
            self._evidence.too_many(MAX_CONNECTIONS)
            raise failure(errno.ENOBUFS)
        with ExitStack() as undo:
            undo.callback(self._slots.release)
            theirs, ours = map(undo.enter_context, make_pair())
            try:
                threading.Thread(target=run, daemon=True).start()
            except RuntimeError:
                raise failure(errno.EAGAIN) from None
            undo.pop_all()
        return theirs
