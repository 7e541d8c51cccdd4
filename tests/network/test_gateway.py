"""`Gateway` with real sockets. Every listener is on loopback, and no test's lookup leaves the process."""

import base64
import contextlib
import errno
import os
import secrets
import socket
import struct
import subprocess
import sys
import threading
import time
from concurrent.futures import Future

import pytest
from dns.rcode import NXDOMAIN
from hypothesis import given
from hypothesis import strategies as st

from mcpguard.network import dialer, gateway, settings
from mcpguard.network.access import Access
from mcpguard.network.dialer import Dialer
from mcpguard.network.hosts import Target, destination
from mcpguard.network.proxy import Proxies
from tests.fuzz.names import check_query
from tests.network.support import client_hello, dns_answers, dns_query, echo, grants, listening, read_all

PUBLIC = "93.184.215.14"


class Client:
    """Asks a gateway for sockets as the supervisor does: each is served on a thread of its own."""

    def __init__(self, gateway):
        self._gateway = gateway

    def connect(self, *target):
        return self._handed_over(self._gateway.serve_tcp, *target)

    def datagram_socket(self):
        return self._handed_over(self._gateway.serve_udp)

    def _handed_over(self, serve, *arguments):
        outcome = Future()

        def run():
            try:
                serve(*arguments, lambda theirs: outcome.set_result(theirs.dup()))
            except OSError as error:
                outcome.set_exception(error)

        threading.Thread(target=run, daemon=True).start()
        return outcome.result(30)


class World:
    """Stands for DNS, and for routing: every dial is noted, and lands on a listener of the test's, on loopback."""

    def __init__(self, monkeypatch):
        self.records, self.looked_up, self.dialled, self.events = {}, [], [], []
        self.own_ports, self.unreachable = set(), set()
        connect = Dialer._connect

        def dial(dialer, address, port, timeout):
            self.dialled.append((address, port))
            assert port in self.own_ports
            if address in self.unreachable:
                raise TimeoutError
            return connect(dialer, "127.0.0.1", port, timeout)

        monkeypatch.setattr(socket, "getaddrinfo", self._look_up)
        monkeypatch.setattr(Dialer, "_connect", dial)

    def _look_up(self, name, *_, **__):
        if name == "127.0.0.1":  # the proxy
            return [(0, 0, 0, "", (name, 0))]
        self.looked_up.append(name.decode())
        if addresses := self.records.get(name.decode().removesuffix(".")):
            return [(0, 0, 0, "", (address, 0)) for address in addresses]
        raise socket.gaierror(socket.EAI_NONAME, "unknown")

    def egress(self, *texts, ceiling=None, **environ):
        access = Access(grants(*texts), [grants(*ceiling)] if ceiling else [])
        return Client(gateway.Gateway(access, self.events.append, environ))


@pytest.fixture
def world(monkeypatch):
    monkeypatch.setattr(dialer, "MAX_STALL_SECONDS", 30)  # so that a busy machine still reports a failed dial
    return World(monkeypatch)


@pytest.fixture
def listen(world):
    with contextlib.ExitStack() as stack:

        def start(handle):
            port = stack.enter_context(listening(handle))
            world.own_ports.add(port)
            return port

        yield start


def resolve(egress, name, record_type="A"):
    query = dns_query(name, record_type)
    with egress.connect(socket.AF_INET, "127.0.0.1", 53) as resolver:
        resolver.sendall(len(query).to_bytes(2) + query)
        resolver.shutdown(socket.SHUT_WR)
        return dns_answers(query, read_all(resolver)[2:])


def exchange(egress, address, port, data):
    with egress.connect(socket.AF_INET6 if ":" in address else socket.AF_INET, address, port) as connection:
        connection.sendall(data)
        connection.shutdown(socket.SHUT_WR)
        return read_all(connection)


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_name_is_resolved_once_and_that_address_is_dialled(world, listen):
    port = listen(echo)
    world.records["api.example"] = ["2606:2800::1", PUBLIC]
    egress = world.egress(f"api.example:{port}")
    assert resolve(egress, "API.example") == (0, [PUBLIC])
    world.records["api.example"] = ["127.0.0.1"]
    assert resolve(egress, "api.example", "AAAA") == (0, ["2606:2800::1"])

    assert exchange(egress, f"::ffff:{PUBLIC}", port, b"ping") == b"ping"

    assert (world.looked_up, world.dialled) == (["api.example"], [(PUBLIC, port)])
    assert world.events == [{"kind": "connection", "host": "api.example", "address": PUBLIC, "port": port, "count": 1}]


@pytest.mark.parametrize("name", ["other.example", "api.example.other.example", "cdn.example", "a\\032b.cdn.example"])
def test_other_names_are_never_looked_up(name, world):
    assert resolve(world.egress("api.example", "*.cdn.example"), name) == (NXDOMAIN, [])
    assert world.looked_up == []
    assert [(event["kind"], event["host"]) for event in world.events] == [("refused_name", name)]
    assert world.events[0].get("grant") == (None if "032" in name else f"--net {name}")


def test_ipv6_is_not_offered_where_the_system_prefers_ipv4(world):
    world.records["api.example"] = [PUBLIC, "2606:2800::1"]
    assert resolve(world.egress("api.example"), "api.example", "AAAA") == (0, [])


def test_after_a_dead_address_only_granted_ones_of_the_name_are_tried(world, listen):
    port = listen(echo)
    world.records["a.example"], world.unreachable = ["2606:2800::1", "10.0.0.1", PUBLIC], {"2606:2800::1"}
    egress = world.egress(f"*.example:{port}")
    resolve(egress, "a.example")
    assert exchange(egress, "2606:2800::1", port, b"ping") == b"ping"
    assert world.dialled == [("2606:2800::1", port), (PUBLIC, port)]


@pytest.mark.parametrize("answers", [True, False])
def test_a_slow_dial_does_not_hold_up_the_server(answers, world, monkeypatch):
    monkeypatch.setattr(dialer, "MAX_STALL_SECONDS", 0.01)
    with socket.create_server(("127.0.0.1", 0), backlog=0) as listener, socket.socket() as first_in_line:
        first_in_line.connect(listener.getsockname())  # the full queue leaves the next one unanswered
        world.own_ports.add(port := listener.getsockname()[1])
        with world.egress(f"localhost:{port}").connect(socket.AF_INET, "127.0.0.1", port) as connection:
            connection.sendall(b"\0ping")
            assert world.events == []
            if answers:
                with listener.accept()[0], listener.accept()[0] as far_end:
                    assert far_end.recv(5) == b"\0ping"
            else:
                listener.close()
                with pytest.raises(ConnectionResetError):
                    read_all(connection)


def test_a_name_that_fits_a_wildcard_ceiling_gets_no_private_address(world, listen):
    port = listen(echo)
    world.records["a.example"] = ["10.0.0.1"]
    with pytest.raises(PermissionError):
        world.egress(f"a.example:{port}", ceiling=["*:*"]).connect(socket.AF_INET, "10.0.0.1", port)
    assert world.dialled == []
    assert "grant" not in world.events[0] and "ceiling" in world.events[0]["notice"]
    for ceiling in (None, ["a.example:*"], ["*:*", "10.0.0.0/8:*"]):
        assert exchange(world.egress(f"a.example:{port}", ceiling=ceiling), "10.0.0.1", port, b"ping") == b"ping"


def test_an_address_from_the_hosts_file_is_resolved_and_checked_at_connect(world, listen):
    port = listen(echo)
    world.records |= {"good.example": [PUBLIC], "rebound.example": ["127.0.0.1"]}
    granted = [f"{name}:{port}" for name in world.records]
    listed = dict(line.split()[::-1] for line in settings.etc_files(grants(*granted))["hosts"].splitlines())
    assert exchange(world.egress(*granted), listed["good.example"], port, b"ping") == b"ping"
    with pytest.raises(PermissionError):
        world.egress(*granted).connect(socket.AF_INET, listed["rebound.example"], port)
    assert world.dialled == [(PUBLIC, port)]


def test_a_wildcards_names_get_no_search_domain_and_no_numbers(world):
    egress = world.egress("*")
    for name in ("a.example", "intranet", "0x7f.1"):
        resolve(egress, name)
    assert world.looked_up == ["a.example."]


def test_a_dot_inside_a_label_is_no_boundary(world):
    assert resolve(world.egress("*.cdn.example"), "a\\.cdn.example") == (NXDOMAIN, [])
    assert world.looked_up == []


@given(st.integers(0, 30), st.binary(max_size=300))
def test_damaged_queries_are_refused_or_answered_within_a_datagram(at, damage):
    check_query(dns_query("a.example")[:at] + damage)


def test_the_stand_in_for_udp_reaches_only_the_resolver(world):
    world.records["api.example"] = [PUBLIC]
    with world.egress("api.example").datagram_socket() as packets:
        packets.sendto(b"no query", "/nowhere")
        packets.sendto(query := dns_query("api.example"), "/nowhere")
        assert dns_answers(query, packets.recv(512)) == (0, [PUBLIC])
    assert [event["kind"] for event in world.events] == ["refused_connection"]


@pytest.mark.parametrize(
    ("grant", "address", "needed"),
    [
        ("a.example", "127.0.0.1", "localhost"),
        ("*.example", "10.0.0.1", "a.example"),
        ("a.example", "169.254.0.1", "169.254.0.1"),
    ],
)
def test_a_refusal_names_the_grant_that_lifts_it(grant, address, needed, world, listen):
    port = listen(echo)
    world.records["a.example"] = [address]
    egress = world.egress(f"{grant}:{port}")
    resolve(egress, "a.example")
    with pytest.raises(PermissionError):
        egress.connect(socket.AF_INET, address, port)
    assert world.dialled == []
    assert world.events[0]["grant"] == f"--net {needed}:{port}"
    assert world.events[0]["grant"] in world.events[0]["notice"]

    assert exchange(world.egress(f"{grant}:{port}", f"{needed}:{port}"), address, port, b"ping") == b"ping"


def test_another_sites_name_never_reaches_a_granted_address(world, listen):
    received = []

    def note(connection):
        data = b""
        with contextlib.suppress(ConnectionResetError):
            while more := connection.recv(4096):
                data += more
        received.append(data)

    port = listen(note)
    egress = world.egress(f"localhost:{port}")
    exchange(egress, "127.0.0.1", port, hello := client_hello("localhost"))
    with pytest.raises(OSError):
        exchange(egress, "127.0.0.1", port, client_hello("other.example"))
    eventually(lambda: len(received) == 2)
    assert received == [hello, b""]
    assert world.events[-1]["grant"] == f"--net other.example:{port}"


def test_the_far_end_may_speak_first_and_close_its_half_first(world, listen):
    received = []

    def greet(connection):
        connection.sendall(b"220 ready\r\n")
        connection.shutdown(socket.SHUT_WR)
        received.append(read_all(connection))

    port = listen(greet)
    with world.egress(f"localhost:{port}").connect(socket.AF_INET, "127.0.0.1", port) as connection:
        assert read_all(connection) == b"220 ready\r\n"
        connection.sendall(b"QUIT\r\n")
    eventually(lambda: received == [b"QUIT\r\n"])


def test_bulk_data_arrives_whole_in_both_directions(world, listen):
    port, data = listen(echo), b"\0" + os.urandom(20_000_000)
    with world.egress(f"localhost:{port}").connect(socket.AF_INET, "127.0.0.1", port) as connection:
        connection.settimeout(30)
        threading.Thread(target=lambda: (connection.sendall(data), connection.shutdown(socket.SHUT_WR))).start()
        assert read_all(connection) == data


def reset(connection):
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    connection.close()


def test_a_cut_stream_does_not_look_complete(world, listen):
    port = listen(lambda connection: (connection.recv(1), reset(connection)))
    with world.egress(f"localhost:{port}").connect(socket.AF_INET, "127.0.0.1", port) as connection:
        connection.sendall(b"\0")
        with pytest.raises(ConnectionResetError):
            read_all(connection)


def test_a_failed_dial_gives_its_own_errno(world):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        world.own_ports.add(port := unused.getsockname()[1])
        with pytest.raises(ConnectionRefusedError):
            world.egress(f"localhost:{port}").connect(socket.AF_INET, "127.0.0.1", port)


@pytest.mark.parametrize("end", [socket.socket.close, reset])
def test_connections_are_capped_and_leave_nothing_behind(end, world, listen, monkeypatch):
    monkeypatch.setattr(gateway, "MAX_CONNECTIONS", 3)
    port = listen(echo)
    egress = world.egress(f"localhost:{port}")
    descriptors, threads = len(os.listdir("/proc/self/fd")), threading.active_count()
    for _ in range(2):
        connections = [egress.connect(socket.AF_INET, "127.0.0.1", port) for _ in range(3)]
        with pytest.raises(OSError) as refusal:
            egress.connect(socket.AF_INET, "127.0.0.1", port)
        assert refusal.value.errno == errno.ENOBUFS
        for connection in connections:
            end(connection)
        eventually(lambda: len(os.listdir("/proc/self/fd")) <= descriptors and threading.active_count() <= threads)


@pytest.fixture
def proxy(listen):
    """Notes each request's head, and echoes what follows if the login is right."""
    password, heads = secrets.token_hex(8), []

    def handle(connection):
        heads.append(head := connection.recv(4096))
        if base64.b64encode(f"me@corp:{password}".encode()) not in head:
            connection.sendall(b"HTTP/1.1 407 Who\r\n\r\n")
        else:
            connection.sendall(b"HTTP/1.1 200 OK\r\n\r\nhello ")
            echo(connection)

    return f"http://me%40corp:{password}@127.0.0.1:{listen(handle)}", heads


@pytest.mark.parametrize("known", [[PUBLIC], []], ids=["resolvable", "only the proxy resolves"])
def test_tls_goes_through_the_users_proxy_by_name(known, proxy, world):
    world.records["api.example"] = known
    egress = world.egress("api.example", HTTPS_PROXY=proxy[0])
    _, [address] = resolve(egress, "api.example")
    hello = client_hello("api.example")
    assert exchange(egress, address, 443, hello) == b"hello " + hello
    assert proxy[1][0].startswith(b"CONNECT api.example:443 HTTP/1.1\r\n")


def test_plain_http_goes_through_the_users_proxy(proxy, world):
    egress = world.egress("api.example", http_proxy=proxy[0])
    _, [address] = resolve(egress, "api.example")
    assert exchange(egress, address, 80, b"GET /a HTTP/1.1\r\nHost: api.example\r\n\r\n").startswith(b"HTTP/1.1 200")
    assert proxy[1][0].startswith(b"GET http://api.example/a HTTP/1.1\r\n")


def test_a_proxy_is_no_way_round_the_address_rules(proxy, world):
    world.records |= {"inner.example": ["10.0.0.1"], "outer.example": [PUBLIC]}
    egress = world.egress("*", HTTPS_PROXY=proxy[0], HTTP_PROXY=proxy[0])
    assert [resolve(egress, name)[1] for name in world.records] == [["10.0.0.1"], [PUBLIC]]
    with pytest.raises(PermissionError):
        egress.connect(socket.AF_INET, "10.0.0.1", 443)
    with pytest.raises(OSError):
        exchange(egress, PUBLIC, 80, b"GET / HTTP/1.1\r\nHost: inner.example\r\n\r\n")
    assert not any(proxy[1])


@pytest.mark.parametrize(("old", "new", "cause"), [("me%40", "you", "407"), ("http:", "socks5:", "HTTPS_PROXY must")])
def test_a_proxy_that_fails_is_explained_and_not_bypassed(old, new, cause, proxy, world):
    egress = world.egress(PUBLIC, HTTPS_PROXY=proxy[0].replace(old, new))
    with pytest.raises(ConnectionRefusedError):
        egress.connect(socket.AF_INET, PUBLIC, 443)
    assert (PUBLIC, 443) not in world.dialled
    assert cause in world.events[0]["notice"]
    assert proxy[0].split(":")[2].partition("@")[0] not in str(world.events)


def test_a_database_port_is_dialled_directly_when_the_proxy_will_not_carry_it(proxy, world, listen):
    port = listen(echo)
    egress = world.egress(f"10.0.0.1:{port}", HTTPS_PROXY=proxy[0].replace("me%40", "you"))
    assert exchange(egress, "10.0.0.1", port, b"\0") == b"\0"


@pytest.mark.parametrize(
    ("no_proxy", "direct"),
    [
        *[(text, True) for text in ("*", "corp.example", "x, .CORP.example", "*.corp.example", "10.0.0.0/8")],
        *[(text, True) for text in ("10.0.0.1", "corp.example:443")],
        *[(text, False) for text in ("", "orp.example", "corp.example:80", "10.1.0.0/16", "::1,[::2]:443", ".")],
    ],
)
def test_no_proxy(no_proxy, direct):
    proxies = Proxies({"HTTPS_PROXY": "proxy.example:3128", "NO_PROXY": no_proxy})
    assert (proxies.choose(Target(destination("10.0.0.1"), 443, "a.corp.example")) is None) is direct


def test_the_gateway_imports_nothing_of_the_sandbox_and_no_dns_library():
    code = (
        "import sys, mcpguard.network.gateway;"
        "print([name for name in ('mcpguard.sandbox', 'pyseccomp', 'ctypes', 'asyncio', 'dns') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


def test_a_reader_that_stalls_holds_up_only_its_own_direction(world, listen):
    """The far end never reads, so the upload blocks. Its answer must still come through."""
    done = threading.Event()
    port = listen(lambda connection: (done.wait(30), connection.sendall(b"answer"), time.sleep(1)))
    with world.egress(f"localhost:{port}").connect(socket.AF_INET, "127.0.0.1", port) as connection:
        connection.settimeout(0.3)
        with pytest.raises(TimeoutError):
            connection.sendall(bytes(200_000_000))
        done.set()
        connection.settimeout(30)
        assert connection.recv(6) == b"answer"
