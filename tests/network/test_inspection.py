"""SNI and Host checks on byte streams, fed whole and in pieces."""

import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcpguard.network.inspection import Forwarder, Inspector, Refused
from tests.network.support import client_hello

POSTGRES_TLS = bytes.fromhex("0000000804d2162f")
GET = b"GET / HTTP/1.1\r\nHost: good.example\r\n\r\n"
UPGRADE = b"GET / HTTP/1.1\r\nHost: good.example\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
OTHER = GET.replace(b"good", b"other")
POST = b"POST / HTTP/1.1\r\nHost: good.example\r\n"
HELLO = client_hello("good.example")


def only_good(host):
    if host != "good.example":
        raise Refused(host)


def in_records(hello, size):
    pieces = [hello[at : at + size] for at in range(5, len(hello), size)]
    return b"".join(hello[:3] + len(piece).to_bytes(2) + piece for piece in pieces)


def pieces(stream, size):
    return [stream[at : at + size] for at in range(0, len(stream), size)]


PASSING = {
    "tls": HELLO + b"\x17\x03\x03anything",
    "tls in tiny records": in_records(HELLO, 1),
    "tls without a name": client_hello(None),
    "tls with capitals and a final dot": client_hello("GOOD.example."),
    "postgres, then tls": POSTGRES_TLS + HELLO,
    "kept alive": GET + GET.replace(b"example", b"EXAMPLE:8080"),
    "absolute form": b"GET http://good.example:80?a=http://b/ HTTP/1.1\r\nHost: good.example\r\n\r\n",
    "a request inside a body": POST + b"Content-Length: %d\r\n\r\n%s" % (len(OTHER), OTHER) + GET,
    "chunks": POST + b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\nA: b\r\n\r\n" % (len(OTHER), OTHER) + GET,
    "http/1.0 typed by hand": b"\nGET / HTTP/1.0\n\n",
    "websocket": UPGRADE + b"\x81\x85mask" + OTHER,
    "grpc without tls": b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0",
    "ssh": b"SSH-2.0-OpenSSH_9.2 Debian\r\n\0\0",
    "redis": b"*2\r\n$3\r\nGET\r\n$1\r\na\r\n",
    "memcached": b"get key\r\n",
    "text without a line end": b"ping",
    "a mongodb message of 790 bytes": b"\x16\x03\0\0\x07\0\0\0",
    "a mysql packet that starts with a letter": b"U\0\0\x01 HTTP/1.1\n",
}
REFUSED = {
    "tls": client_hello("other.example"),
    "tls in tiny records": in_records(client_hello("other.example"), 3),
    "tls as version 3.0": b"\x16\x03\x00" + client_hello("other.example")[3:],
    "tls after an alert": b"\x15\x03\x01\0\x02\x01\x5a" + client_hello("other.example"),
    "tls after an empty record": b"\x16\x03\x01\0\0" + client_hello("other.example"),
    "tls that never ends": b"\x16\x03\x01\0\x04\x01\xff\xff\xff" + (b"\x16\x03\x01\x10\0" + bytes(4096)) * 17,
    "postgres, then tls": POSTGRES_TLS + client_hello("other.example"),
    "host": OTHER,
    "second request": GET + OTHER,
    "after a body": POST + b"Content-Length: 2\r\n\r\nab" + OTHER,
    "after an upgrade that may have been ignored": UPGRADE + OTHER,
    "after blank lines": b"\r\n\r\n " + OTHER,
    "lower case and tabs": b"get\t/\thttp/1.1\r\nHost: other.example\r\n\r\n",
    "absolute form": b"GET http://other.example/ HTTP/1.1\r\nHost: good.example\r\n\r\n",
    "absolute form without a version": b"GET http://other.example/\r\n\r\n",
    "user name": b"GET http://good.example:80@other.example/ HTTP/1.1\r\nHost: good.example\r\n\r\n",
    "connect": b"CONNECT other.example:443 HTTP/1.1\r\nHost: good.example\r\n\r\n",
    "two hosts": POST + b"Host: other.example\r\n\r\n",
    "folded host": POST + b"A: b\r\n Host: other.example\r\n\r\n",
    "two lengths": POST + b"Content-Length: 3\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
    "endless headers": POST + b"A: b\r\n" * 50_000,
}


@pytest.mark.parametrize("size", [1, 7, 1 << 20])
@pytest.mark.parametrize("case", PASSING)
def test_passes_unchanged(case, size):
    inspector = Inspector(only_good)
    assert b"".join(map(inspector.feed, pieces(PASSING[case], size))) == PASSING[case]


@pytest.mark.parametrize("size", [1, 7, 1 << 20])
@pytest.mark.parametrize("case", REFUSED)
def test_is_refused_before_it_is_sent(case, size):
    inspector, sent = Inspector(only_good), bytearray()
    with pytest.raises(Refused):
        for piece in pieces(REFUSED[case], size):
            sent += inspector.feed(piece)
    assert b"Host: other" not in sent
    assert not sent.endswith(REFUSED[case][-40:])


@pytest.mark.parametrize(
    "stream", [PASSING["grpc without tls"], b"\x15\x03\0\0\x02\x01\x5a", b"GET /" + b"a" * 300_000]
)
def test_public_web_ports_take_nothing_that_could_hide_a_host(stream):
    assert Inspector(only_good).feed(stream) == stream
    with pytest.raises(Refused):
        Inspector(only_good, public_web=True).feed(stream)


@given(st.sampled_from(list(PASSING.values())), st.integers(0, 300), st.binary(max_size=4), st.integers(1, 50))
def test_damaged_streams_are_refused_or_passed_as_they_are(stream, at, damage, size):
    stream = stream[:at] + damage + stream[at + 1 :]
    inspector, sent = Inspector(only_good), bytearray()
    with contextlib.suppress(Refused):
        for piece in pieces(stream, size):
            sent += inspector.feed(piece)
    assert stream.replace(b"\r", b"").replace(b"\n", b"").startswith(sent.replace(b"\r", b"").replace(b"\n", b""))


@pytest.mark.parametrize("size", [1, 1 << 20])
def test_requests_are_rewritten_for_a_proxy(size):
    forwarder = Forwarder(only_good, "good.example:80", b"Login: x\r\n")
    stream = b"POST /a?b HTTP/1.1\r\nHost: good.example:22\r\nContent-Length: 1\r\n\r\n.GET / HTTP/1.0\r\n\r\n"
    assert b"".join(map(forwarder.feed, pieces(stream, size))) == (
        b"POST http://good.example/a?b HTTP/1.1\r\nLogin: x\r\nHost: good.example:22\r\nContent-Length: 1\r\n\r\n."
        b"GET http://good.example/ HTTP/1.0\r\nLogin: x\r\n\r\n"
    )


@pytest.mark.parametrize("stream", [OTHER, UPGRADE, GET.replace(b"GET", b"TRACE"), b"\0\1\r\n\r\n"])
def test_a_proxy_gets_nothing_but_checked_requests(stream):
    with pytest.raises(Refused):
        Forwarder(only_good, "good.example:80", b"").feed(stream)


def test_a_long_method_sent_ahead_does_not_hide_the_host():
    inspector = Inspector(only_good)
    inspector.feed(b"A" * 64 + b" ")
    with pytest.raises(Refused, match=r"other\.example"):
        inspector.feed(OTHER.removeprefix(b"GET "))
