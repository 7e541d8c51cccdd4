"""Listeners on loopback, and the bytes that clients send."""

import contextlib
import socket
import socketserver
import ssl
import struct
import threading

from mcpguard.grants import HostGrant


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


def dns_query(name, record_type=1):
    labels = b"".join(bytes([len(label)]) + label for label in name.encode().split(b"."))
    return struct.pack("!6H", 7, 0x0100, 1, 0, 0, 0) + labels + struct.pack("!BHH", 0, record_type, 1)


def dns_answers(query, reply):
    """The reply's code and addresses."""
    addresses, rest = [], reply[len(query) :]
    while rest:
        size = rest[11]
        addresses.append(socket.inet_ntop(socket.AF_INET if size == 4 else socket.AF_INET6, rest[12 : 12 + size]))
        rest = rest[12 + size :]
    assert (reply[:2], int.from_bytes(reply[6:8])) == (query[:2], len(addresses))
    return reply[3] & 15, addresses
