"""The pure parts: event streams, address rules and header files."""

import json
import secrets

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcpguard.errors import UsageError
from mcpguard.protocol.framing import Oversized
from mcpguard.protocol.wire import encode
from mcpguard.transport.http_client.connect import checked_url, read_headers
from mcpguard.transport.http_common import is_loopback
from mcpguard.transport.http_common.sse import EventReader, event
from mcpguard.transport.http_server.access import is_our_host, is_our_origin


def read(stream, size, limit=10_000):
    reader = EventReader(limit)
    return [
        found for start in range(0, len(stream), size) for found in reader.feed(stream[start : start + size])
    ], reader


@given(st.lists(st.text(), max_size=5), st.sampled_from([b"\n", b"\r\n", b"\r"]), st.integers(1, 50), st.booleans())
def test_events_survive_any_line_ending_and_any_chunking(texts, ending, size, has_bom):
    stream = b": comment\n".join(event(encode({"text": text})) for text in texts).replace(b"\n", ending)
    events, _ = read(b"\xef\xbb\xbf" * has_bom + stream + b"data: unfinished" + ending, size)
    assert [(kind, json.loads(data)["text"]) for kind, data in events] == [(b"message", text) for text in texts]


@given(st.lists(st.sampled_from([b"data", b"id", b"retry", b"event", b":", b" ", b"\r", b"\n", b"7", b"\xff", b"\0"])))
def test_chunking_never_changes_what_is_read(pieces):
    stream = b"".join(pieces)
    (whole, first), (bytewise, second) = read(stream, 10_000), read(stream, 1)
    assert (whole, first.last_id, first.retry) == (bytewise, second.last_id, second.retry)


def test_fields():
    events, reader = read(b"event:endpoint\ndata:/a\n\nid: 7\nretry: 250\ndata: [1,\ndata: 2]\n\nid: 8\ndata: cut", 3)
    assert events[0] == (b"endpoint", b"/a") and (events[1][0], json.loads(events[1][1])) == (b"message", [1, 2])
    assert (reader.last_id, reader.retry) == (b"7", 0.25)


@pytest.mark.parametrize("middle", [b"x" * 50_000, b"x\ndata: " * 50_000], ids=["one line", "many lines"])
def test_an_oversized_event_keeps_its_ends_and_spares_the_next(middle):
    [(_, large), (_, small)], _ = read(b"data: start%bend\n\ndata: next\n\n" % middle, 4096)
    assert isinstance(large, Oversized) and large.head.strip().startswith(b"start") and large.tail.endswith(b"end")
    assert small == b"next"


@pytest.mark.parametrize(
    "url", ["https://a.test/mcp", "HTTPS://A.test", "http://localhost:1", "http://127.0.0.2", "http://[::1]:1/"]
)
def test_usable_urls(url):
    assert checked_url(url, "").hostname


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        *[
            (url, "not an http")
            for url in [
                "a.test/mcp",
                "file:///x",
                "https://",
                "https://a:x/",
                "https://[",
                "https://a\n",
                "http://localhost\\@a.test",
            ]
        ],
        *[
            (f"http://{host}/", "Plain http")
            for host in ["a.test", "192.0.2.1", "localhost.a.test", "127.0.0.1.a.test", "0.0.0.0"]
        ],
        ("https://user:word@a.test", "credentials"),
    ],
)
def test_refused_urls(url, cause):
    with pytest.raises(UsageError, match=cause):
        checked_url(url, "other.test")


def test_plain_http_to_a_host_that_the_user_named():
    assert checked_url("http://a.test/mcp", "b.test, A.test").hostname == "a.test"


def test_only_loopback_is_loopback():
    hosts = ["127.0.0.1", "::1", "localhost", "", "0.0.0.0", "::", "192.0.2.1", "a.localhost"]
    assert list(filter(is_loopback, hosts)) == hosts[:3]


def test_host_headers():
    ours = ["localhost", "LOCALHOST:1", "127.0.0.1:1", "[::1]:1", "192.0.2.1", "named.test:1"]
    others = ["", "a.test", "localhost.a.test", "a.test@localhost", "localhost/a", "[", "localhost, a.test"]
    assert [host for host in ours + others if is_our_host(host, frozenset({"named.test"}))] == ours


def test_origin_headers():
    ours = ["http://localhost:1", "app://desk"]
    others = ["", "null", "http://localhost", "http://localhost:12", "http://localhost:1.a.test"]
    assert [origin for origin in ours + others if is_our_origin(origin, "localhost:1", {"app://desk"})] == ours


@pytest.mark.parametrize(
    "text", ["A: x:y\nB: z", "\ufeffA: x:y\r\nB: z\r\n", "# note\n\n  A:x:y  \n\t\nB :\tz\n", "A: x:y\rB: z"]
)
def test_header_files_as_people_save_them(tmp_path, text):
    (tmp_path / "headers").write_bytes(text.encode())
    assert read_headers([], [str(tmp_path / "headers")]) == {"A": "x:y", "B": "z"}


@pytest.mark.parametrize(
    ("flag", "line", "cause"),
    [
        ("A=UNSET_{secret}", "B: c", "is not set"),
        ("A=Bearer {secret}", "B: c", "a variable's name"),
        ("A: {secret}", "B: c", "a variable's name"),
        ("A=BROKEN", "B: c", "one line"),
        ("A=EMPTY", "B: c", "empty"),
        ("A=FINE", "# {secret}", "holds no header"),
        ("a=FINE", "A: {secret}", "headers:1: A is given twice"),
        ("A=FINE", "\n{secret}", "headers:2: write each header"),
        ("A=FINE", "Mcp-Session-Id: {secret}", "sets Mcp-Session-Id itself"),
    ],
)
def test_bad_headers_are_refused_without_their_values(tmp_path, monkeypatch, flag, line, cause):
    secret = secrets.token_hex(16)
    for name, value in {"FINE": secret, "BROKEN": f"{secret}\r\nB: c", "EMPTY": ""}.items():
        monkeypatch.setenv(name, value)
    (tmp_path / "headers").write_text(line.format(secret=secret))
    with pytest.raises(UsageError, match=cause) as refusal:
        read_headers([flag.format(secret=secret)], [str(tmp_path / "headers")])
    assert secret not in str(refusal.value)
