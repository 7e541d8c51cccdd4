"""Listeners on loopback, and the bytes that clients send."""

import contextlib
import socketserver
import ssl
import threading

import dns.message

from mcpguard.network.hosts import HostGrant


def grants(*texts):
    return [HostGrant.parse(text) for text in texts]


@contextlib.contextmanager
def serving(server):
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    with server:
        try:
            yield server
        finally:
            server.shutdown()


@contextlib.contextmanager
def listening(handle):
    """Gives the port of a listener that calls `handle` with each connection."""

    def handler(connection, *_):
        with contextlib.suppress(OSError):
            handle(connection)

    server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), handler)
    server.daemon_threads = True
    server.socket.listen(256)
    with serving(server):
        yield server.server_address[1]


def echo(connection):
    while data := connection.recv(1 << 16):
        connection.sendall(data)


def read_all(connection):
    connection.settimeout(30)
    return b"".join(iter(lambda: connection.recv(1 << 20), b""))


def client_hello(name):
    """As OpenSSL sends it."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    sent = ssl.MemoryBIO()
    with contextlib.suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), sent, server_hostname=name).do_handshake()
    return sent.read()


def dns_query(name, record_type="A"):
    return dns.message.make_query(name, record_type).to_wire()


def dns_answers(query, reply):
    """The reply's code and records."""
    message = dns.message.from_wire(reply)
    assert dns.message.from_wire(query).is_response(message)
    return message.rcode(), [record.to_text() for records in message.answer for record in records]
