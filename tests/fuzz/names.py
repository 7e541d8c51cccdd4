"""DNS queries, ClientHellos and HTTP requests, with no socket: no way of cutting a stream slips a name through."""

import contextlib
import ssl
from ipaddress import ip_address
from unittest import mock

import dns.message
import h11

from mcpguard.network.access import Access
from mcpguard.network.events import NetworkEvents
from mcpguard.network.hosts import HostGrant
from mcpguard.network.inspection import Forwarder, Inspector, Refused
from mcpguard.network.nameserver import NameServer
from tests.fuzz.mutation import splits

GRANTED = "a.example"


def seeds():
    return [
        b"\0\7\1\0\0\1\0\0\0\0\0\0\1a\7example\0\0\1\0\1",
        _hello(GRANTED),
        bytes.fromhex("0000000804d2162f") + _hello("b.example"),
        b"GET / HTTP/1.1\r\nHost: a.example:80\r\n\r\nGET http://b.example/ HTTP/1.0\n\n",
        b"POST /a HTTP/1.1\r\nHost: A.example.\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0\r\nA: b\r\n\r\n",
        b"PUT / HTTP/1.1\r\nHost: a.example\r\nContent-Length: 2\r\n\r\nabGET / HTTP/1.1\r\nHost: [::1]\r\n\r\n",
        b"GET / HTTP/1.1\r\nHost: a.example\r\nUpgrade: websocket\r\n\r\n\x81\0",
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
    ]


def _hello(name):
    written = ssl.MemoryBIO()
    with contextlib.suppress(ssl.SSLWantReadError):
        ssl.create_default_context().wrap_bio(ssl.MemoryBIO(), written, server_hostname=name).do_handshake()
    return written.read()


def check(data):
    check_query(data)
    for public_web in (False, True):
        outcomes = [_inspect(Inspector(_judge, public_web=public_web), pieces) for pieces in splits(data)]
        assert len({refused for _, refused in outcomes}) == 1
        for sent, refused in outcomes:
            assert data.startswith(sent) or b"HTTP/" in sent  # blank lines between requests are dropped
            assert (
                refused or sent == outcomes[0][0] or outcomes[0][0].startswith(sent) or sent.startswith(outcomes[0][0])
            )
            assert _first_host(sent) in (None, GRANTED.encode())
    outcomes = [_inspect(Forwarder(_judge, GRANTED, b""), pieces) for pieces in splits(data)]
    assert len({None if refused else sent for sent, refused in outcomes}) == 1
    assert all(not sent or sent.split()[1].startswith(b"http://a.example/") for sent, _ in outcomes)


def _judge(name):
    if name != GRANTED:
        raise Refused(name)


def _inspect(inspector, pieces):
    sent = b""
    try:
        for piece in pieces:
            sent += inspector.feed(piece)
    except Refused:
        return sent, True
    return sent, False


def _first_host(sent):
    """What a web server would make of it."""
    server = h11.Connection(h11.SERVER)
    server.receive_data(sent)
    try:
        host = dict(getattr(server.next_event(), "headers", ())).get(b"host")
    except h11.RemoteProtocolError:
        return None
    return host and host.lower().partition(b":")[0].strip(b"[]").removesuffix(b".")


class _Resolver:
    def resolve(self, name):
        assert name == GRANTED or name.endswith("localhost")
        return [ip_address(f"192.0.2.{n}") for n in range(40)] + [ip_address(f"2001:db8::{n}") for n in range(40)]


def check_query(data):
    names = NameServer(Access([HostGrant(GRANTED)]), _Resolver(), NetworkEvents(lambda _: None))
    try:
        # SRV and TXT queries go to the system's resolver, and no fuzzed query may leave the process.
        with mock.patch("dns.resolver.resolve", return_value=[]):
            reply = names.answer(data, 512)
    except ValueError:
        return
    assert len(reply) <= 512
    assert reply[:2] == data[:2]
    assert len(dns.message.from_wire(reply).question) == 1
