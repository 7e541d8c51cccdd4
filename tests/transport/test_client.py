"""`run --url` against real servers, and against scripted ones that misbehave."""

import base64
import gzip
import json
import queue
import secrets
import socket
import ssl
import subprocess
import threading

import pytest
from mcp import Client, StdioServerParameters

from tests.support import MCPGUARD, program
from tests.transport.harness import (
    HELLO,
    LEGACY,
    META,
    SDK_SERVER,
    Host,
    call,
    eventually,
    listening,
    logs_in,
    notification,
    request,
    text_of,
)
from tests.transport.scripted import Remote, text


@pytest.fixture
def host(remote):
    with Host(remote.url) as host:
        host.initialize()
        yield host


def why(answer):
    return answer["error"]["message"] if "error" in answer else text_of(answer)


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("transport", "path", "mode"),
    [("streamable-http", "mcp", "auto"), ("streamable-http", "mcp/", "legacy"), ("sse", "sse", "auto")],
)
async def test_the_sdk_on_both_sides(transport, path, mode, policy, scratch_home):
    progress = []

    async def on_progress(done, total, message):
        progress.append(done)

    flags = map(str, policy("deny: [{tool: add, arguments: {a: 13}, reason: Unlucky.}]"))
    with listening(lambda port: [*SDK_SERVER, transport, port]) as origin:
        guard = StdioServerParameters(command=MCPGUARD, args=["run", *flags, "--url", f"{origin}/{path}"])
        async with Client(guard, mode=mode) as client:
            assert [tool.name for tool in (await client.list_tools()).tools] == ["add", "locate"]
            assert (await client.call_tool("add", {"a": 1, "b": 2}, progress_callback=on_progress)).content[
                0
            ].text == "3"
            assert (await client.call_tool("locate", {"region": " Zürich"})).content[0].text == " Zürich"
            assert "Unlucky." in (await client.call_tool("add", {"a": 13, "b": 2})).content[0].text
    assert progress == [1]
    assert ('"method":"initialize"' not in logs_in(scratch_home)) == (path == "mcp")


def test_a_tool_from_the_hosts_cache_gets_its_parameter_header():
    with listening(lambda port: [*SDK_SERVER, "streamable-http", port]) as origin, Host(f"{origin}/mcp") as host:
        assert text_of(host.ask(call(1, "locate", META, region="north"))) == "north"


def test_a_tool_with_an_invalid_header_mark_is_left_out(remote):
    def tool(name, header):
        return {
            "name": name,
            "inputSchema": {"type": "object", "properties": {"a": {"type": "string", "x-mcp-header": header}}},
        }

    remote.on["tools/list"] = lambda exchange: exchange.result({"tools": [tool("bad", "A\r\nB"), tool("good", "A")]})
    remote.on["tools/call"] = lambda exchange: exchange.result(text(exchange.headers["mcp-param-a"]))
    with Host(remote.url) as host:
        assert [tool["name"] for tool in host.ask(request(1, "tools/list", _meta=META))["result"]["tools"]] == ["good"]
        assert (
            text_of(host.ask(call(2, "good", META, a="x\ny")))
            == f"=?base64?{base64.b64encode(b'x' + bytes([10]) + b'y').decode()}?="
        )


def test_a_script_may_send_everything_at_once_and_leave(remote):
    with Host(remote.url) as host:
        host.send(
            request(0, "initialize", **HELLO), notification("notifications/initialized"), [call(1, "a"), call(2, "b")]
        )
        assert host.leave() == 0
        assert "result" in host.receive()
        assert sorted((answer["id"], text_of(answer)) for answer in host.receive()) == [(1, "done"), (2, "done")]
        assert "NOT sandboxed" in host.stderr
    posted = [seen.message["method"] for seen in remote.got("POST")]
    assert posted == ["initialize", "notifications/initialized", "tools/call", "tools/call"]
    assert remote.got("DELETE")[0].headers["mcp-session-id"] in remote.sessions
    assert {seen.headers["mcp-protocol-version"] for seen in remote.seen[1:]} == {LEGACY}


def test_unknown_fields_and_exact_numbers_pass_both_ways(remote, host):
    extra = b'"extra":[1.10,123456789012345678901234567890]'
    body = b'{\n"jsonrpc":"2.0","id":1,\r\n"result":{"content":[],%b}}' % extra
    remote.on["tools/call"] = lambda exchange: exchange.reply(200, body, content_type="Application/JSON; charset=utf-8")
    host.process.stdin.write(b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"a",%b}}\n' % extra)
    host.send()
    assert host.receive()["result"]["extra"] == [1.1, 123456789012345678901234567890]
    assert extra in remote.got("tools/call")[0].body


def test_headers_are_sent_and_never_shown(remote, tmp_path, scratch_home):
    given = token, key, signature, query, path = [secrets.token_hex(16) for _ in range(5)]
    (tmp_path / "headers").write_text(f"X-Api-Key: {key}\nX-Tenant: {signature}\n")
    remote.on["tools/call"] = lambda exchange: exchange.result(text(f"I saw {' and '.join(given)}."))
    flags = ["--header-env", "Authorization=AUTH", "--header-file", tmp_path / "headers"]
    with Host(f"{remote.url}/{path}?apiKey={query}", *flags, env={"AUTH": f"Bearer {token}"}) as host:
        host.initialize()
        shown = text_of(host.ask(call(1, "a")))
        host.leave()
        kept = [file.read_bytes() for file in (scratch_home / ".local").rglob("*") if file.is_file()]
        shown += host.stderr + b"".join(kept).decode(errors="replace")
    assert {(seen.headers["authorization"], seen.headers["x-api-key"]) for seen in remote.seen} == {
        (f"Bearer {token}", key)
    }
    assert "tools/call" in shown and [secret in shown for secret in given] == [False] * 5


def endless(status, content_type):
    def respond(exchange):
        exchange.start_stream(status, content_type)
        while True:
            exchange.wfile.write(b" " * 65536)

    return respond


def test_each_failure_gets_one_answer_that_says_why_and_the_call_is_never_repeated(remote, policy):
    rpc_error = {"jsonrpc": "2.0", "id": None, "error": {"code": -32603, "message": "its own words"}}
    as_json = {"content_type": "application/json"}
    cases = [
        (lambda exchange: exchange.hang_up(), "may have run"),
        (lambda exchange: exchange.start_stream(), "may have run"),
        (lambda exchange: exchange.reply(401), "does not accept the Authorization header"),
        (
            lambda exchange: exchange.reply(403, {"error_description": "Read only."}),
            "may not do this. It said: Read only.",
        ),
        (lambda exchange: exchange.reply(429, retry_after=1), "Try again in 1 s"),
        (lambda exchange: exchange.reply(429, retry_after="²"), "Try again"),
        (lambda exchange: exchange.reply(504, b"<html>"), "504 Gateway Timeout. The request may have run"),
        (lambda exchange: exchange.reply(500, rpc_error), "its own words"),
        (lambda exchange: exchange.reply(200, rpc_error), "its own words"),
        (lambda exchange: exchange.reply(303, location="/mcp"), "redirects with HTTP 303"),
        (lambda exchange: exchange.reply(307, location="http://[bad"), "mcpguard:"),
        (lambda exchange: exchange.reply(202), "without JSON"),
        (lambda exchange: exchange.reply(200, b"<html>", content_type="text/html"), "without JSON"),
        (lambda exchange: exchange.reply(200, b"", **as_json), "does not answer"),
        (lambda exchange: exchange.reply(200, b"[" * 9000, **as_json), "does not answer"),
        (lambda exchange: exchange.reply(200, {"jsonrpc": "2.0", "id": "other", "result": {}}), "does not answer"),
        (
            lambda exchange: exchange.reply(
                200, b'{"id":%d,"result":{"a":"\xff"}}' % exchange.message["id"], **as_json
            ),
            "not valid JSON",
        ),
        (lambda exchange: exchange.reply(200, gzip.compress(b"{}"), content_encoding="gzip", **as_json), "compressed"),
        (endless(200, "application/json"), "limits.message_size"),
        (endless(500, "text/plain"), "HTTP 500"),
        (
            lambda exchange: (exchange.start_stream(), exchange.event(exchange.answer(text("x" * 70_000)))),
            "limits.message_size",
        ),
    ]
    flags = [*policy("limits: {message_size: 64KiB}"), "--header-env", "Authorization=AUTH"]
    with Host(remote.url, *flags, env={"AUTH": "Bearer " + secrets.token_hex()}) as host:
        host.initialize()
        for id, (remote.on["tools/call"], reason) in enumerate(cases, 1):
            assert reason in why(host.ask(call(id, "a"))), id
            assert len(remote.got("tools/call")) == id
        assert host.ask(request("last", "ping"))["result"] == {}


def test_an_unreachable_server_is_named():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with Host(f"http://127.0.0.1:{unused.getsockname()[1]}/mcp") as host:
            assert "Nothing was sent" in why(host.ask(request(0, "initialize", **HELLO)))


def test_a_list_is_tried_again_after_429(remote, host):
    def busy_once(exchange):
        del remote.on["tools/list"]
        exchange.reply(429, retry_after=0)

    remote.on["tools/list"] = busy_once
    assert host.ask(request(1, "tools/list"))["result"]["tools"] == []
    assert len(remote.got("tools/list")) == 2


def test_redirects_are_followed_within_the_origin_only(remote, host):
    def moved(exchange):
        return remote.behave(exchange) if exchange.path == "/moved" else exchange.reply(307, location=target)

    remote.on["tools/call"] = moved
    target = "/moved"
    assert text_of(host.ask(call(1, "a"))) == "done"
    target = "/mcp"
    assert "more than 5 times" in why(host.ask(call(2, "a")))
    with Remote() as other:
        target = f"{other.url}?private=1"
        assert f"If you trust {other.url}," in why(host.ask(call(3, "a")))
        assert other.seen == []


def test_a_dropped_stream_is_resumed_without_repeating_the_call(remote, host):
    def drop(exchange):
        exchange.start_stream()
        exchange.event("", id="e1", retry=1)
        exchange.wfile.write(b'id: e2\ndata: {"jsonrpc":')

    def resume(exchange):
        if exchange.headers["last-event-id"] != "e1":
            return exchange.reply(405)
        exchange.start_stream()
        return exchange.event({"jsonrpc": "2.0", "id": 1, "result": text("resumed")}, id="e2")

    remote.on = {"tools/call": drop, "GET": resume}
    assert text_of(host.ask(call(1, "a"))) == "resumed"
    del remote.on["GET"]
    assert "may have run" in why(host.ask(call(2, "a")))
    assert len(remote.got("tools/call")) == 2


def test_the_server_can_speak_unasked_and_its_stream_is_reopened(remote):
    def speak(exchange):
        exchange.start_stream()
        number = int(exchange.headers["last-event-id"] or 0) + 1
        exchange.event(request(number, "ping"), id=number, retry=1)

    remote.on["GET"] = speak
    with Host(remote.url) as host:
        host.initialize()
        assert [host.receive()["id"], host.receive()["id"]] == [1, 2]
        host.send({"jsonrpc": "2.0", "id": 1, "result": {}})
        assert eventually(lambda: [seen.message["id"] for seen in remote.seen if "result" in seen.message]) == [1]


@pytest.mark.parametrize("status", [404, 400])
def test_an_expired_session_is_renewed_once_with_its_subscriptions(remote, host, status):
    ran = []

    def run_if_known(exchange):
        if exchange.headers["mcp-session-id"] not in remote.sessions:
            return exchange.reply(status, {"error": {"code": -32000, "message": "No valid session ID"}})
        ran.append(exchange.message["id"])
        return remote.behave(exchange)

    host.ask(request(1, "resources/subscribe", uri="note://kept"))
    host.ask(request(2, "resources/subscribe", uri="note://dropped"))
    host.ask(request(3, "resources/unsubscribe", uri="note://dropped"))
    remote.on["tools/call"] = run_if_known
    remote.sessions.clear()
    host.send(call(4, "a"), call(5, "a"))
    assert host.receive()["method"] == "notifications/tools/list_changed"
    assert [text_of(host.receive()), text_of(host.receive())] == ["done", "done"]
    assert sorted(ran) == [4, 5] and len(remote.got("initialize")) == 2
    assert [seen.message["params"]["uri"] for seen in remote.got("resources/subscribe")[2:]] == ["note://kept"]


@pytest.mark.parametrize("era", ["legacy", "modern"])
def test_cancelling_closes_the_stream_and_tells_a_legacy_server(remote, era):
    closed = threading.Event()
    remote.on["tools/call"] = lambda exchange: (exchange.wait_for_client_to_hang_up(), closed.set())
    with Host(remote.url) as host:
        if era == "legacy":
            host.initialize()
        host.send(call(1, "a", META if era == "modern" else None))
        eventually(lambda: remote.got("tools/call"))
        host.send(notification("notifications/cancelled", requestId=1))
        assert closed.wait(30)
        host.leave()
    assert len(remote.got("notifications/cancelled")) == (era == "legacy")


class OldTransport(Remote):
    """HTTP with SSE, of revision 2024-11-05. The tool `drop` closes the stream."""

    target = "/messages?session=1"

    def handle(self, exchange):
        if exchange.command == "GET":
            self.outbox = outbox = queue.Queue()
            exchange.start_stream()
            exchange.event(self.target, event="endpoint")
            for message in iter(outbox.get, None):
                exchange.event(message)
        elif exchange.path != self.target:
            exchange.reply(405)
        else:
            exchange.reply(202)
            if exchange.message["params"].get("name") == "drop":
                self.outbox.put(None)
            elif "id" in exchange.message:
                self.outbox.put(
                    exchange.answer({"protocolVersion": "2024-11-05", "capabilities": {"tools": {}}, **text("done")})
                )


def test_the_old_transport_survives_a_dropped_stream():
    with OldTransport() as remote, Host(remote.url) as host:
        host.initialize()
        assert "may have run" in why(host.ask(call(1, "drop")))
        assert text_of(host.ask(call(2, "a"))) == "done"
        assert [json.loads(seen.body)["id"] for seen in remote.got("tools/call")] == [1, 2]


def test_the_old_transport_may_not_name_another_origin():
    with OldTransport() as remote, Remote() as other, Host(remote.url) as host:
        remote.target = other.url
        assert "another origin" in why(host.ask(request(0, "initialize", **HELLO)))
        assert other.seen == []


def test_a_certificate_must_be_trusted(remote, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    names = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    make = [program("openssl"), "req", "-x509", "-nodes", "-newkey", "ed25519", "-keyout", key, "-out", certificate]
    subprocess.run([*make, *names], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    accept = remote.socket.accept
    remote.get_request = lambda: (tls.wrap_socket(accept()[0], server_side=True), None)
    url = remote.url.replace("http:", "https:")
    with Host(url) as host:
        assert "CERTIFICATE_VERIFY_FAILED" in why(host.ask(request(0, "initialize", **HELLO)))
        assert remote.seen == []
    with Host(url, env={"SSL_CERT_FILE": str(certificate)}) as host:
        assert host.initialize()["serverInfo"]["name"] == "remote"


def test_inspect_and_call_take_a_url(me):
    with listening(lambda port: [*SDK_SERVER, "streamable-http", port]) as origin:
        listed = json.loads(me.mcpguard("inspect", "--json", "--url", f"{origin}/mcp").stdout)
        assert [tool["name"] for tool in listed["tools"]] == ["add", "locate"]
        assert me.mcpguard("call", "add", '{"a": 1, "b": 2}', "--url", f"{origin}/mcp").stdout == "3\n"
