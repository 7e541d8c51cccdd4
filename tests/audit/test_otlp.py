"""`audit.otlp` and `log export --endpoint`, against a collector on loopback."""

import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import groupby

import pytest
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.audit.support import Recorder, eventful, guarded, hostile, log, request_line, wait_for


class Collector(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.refused_paths = set()
        self.logs, self.spans, self.resources = [], [], []

    def text(self):
        lines = groupby(list(self.logs), lambda record: attributes(record)["mcpguard.seq"])
        return "".join("".join(part.body.string_value for part in parts) + "\n" for _, parts in lines).encode()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body, collector = self.rfile.read(int(self.headers["Content-Length"])), self.server
        status = 404 if self.path in collector.refused_paths else 413 if len(body) > 4 << 20 else 200
        if (status, self.path) == (200, "/v1/logs"):
            for resource in ExportLogsServiceRequest.FromString(body).resource_logs:
                collector.resources.append(resource.resource)
                collector.logs += resource.scope_logs[0].log_records
        elif (status, self.path) == (200, "/v1/traces"):
            collector.spans += ExportTraceServiceRequest.FromString(body).resource_spans[0].scope_spans[0].spans
        self.send_response(status)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def collector(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Collector() as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


def attributes(item):
    return {it.key: getattr(it.value, it.value.WhichOneof("value")) for it in item.attributes}


def test_export_sends_every_line_so_that_the_collectors_copy_verifies(collector, tmp_path):
    session = hostile()
    assert log("export", "--json", "--endpoint", collector.url).json == {"sessions": 1, "records": 9}
    (tmp_path / "copy.jsonl").write_bytes(collector.text())
    assert log("verify", tmp_path / "copy.jsonl").status == 0
    assert attributes(collector.resources[0])["service.name"] == "mcpguard"
    assert {attributes(record)["mcp.session.id"] for record in collector.logs} == {session.id}


def test_a_record_too_large_for_one_request_arrives_in_parts(collector):
    session = Recorder()
    session.call("write", {"text": "é😀" * 1_000_000})
    for _ in range(600):
        session.call("read")
    session.close()
    assert log("export", "--endpoint", collector.url).status == 0
    assert collector.text() == session.path.read_bytes()
    assert len(collector.spans) == 601


def test_requests_become_spans_in_mcps_conventions(collector):
    session = eventful()
    parent = f"00-{'ab' * 16}-{'cd' * 8}-01"
    read = {"id": "r", "method": "resources/read", "params": {"uri": "file:///a", "_meta": {"traceparent": parent}}}
    session.message("to_server", "request", read, method="resources/read", tool="file:///a")
    session.message("to_host", "error", {"id": "r", "error": {"code": -32002}}, method="resources/read")
    session.request("hangs")
    session.close()
    assert log("export", "--format", "otlp", "--endpoint", collector.url + "/v1/logs").status == 0

    plain, denied, _, failed, resource, unanswered = collector.spans
    assert (plain.name, plain.kind, plain.status.code) == ("tools/call read", plain.SPAN_KIND_CLIENT, 0)
    assert attributes(plain) == {
        "mcp.method.name": "tools/call",
        "mcp.session.id": session.id,
        "jsonrpc.request.id": "1",
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "read",
        "network.transport": "pipe",
        "mcpguard.decision": "allow",
    }
    assert attributes(denied)["mcpguard.decision"] == "deny"
    errors = [attributes(span)["error.type"] for span in (denied, failed, resource, unanswered)]
    assert errors == ["tool_error", "tool_error", "-32002", "unanswered"]
    assert (resource.name, attributes(resource)["mcp.resource.uri"]) == ("resources/read", "file:///a")
    assert (resource.trace_id.hex(), resource.parent_span_id.hex()) == ("ab" * 16, "cd" * 8)
    refusal = next(record for record in collector.logs if attributes(record).get("server.address") == "drop.example")
    assert (refusal.span_id, refusal.severity_text, refusal.event_name) == (failed.span_id, "ERROR", "mcpguard.sandbox")


def test_export_says_what_the_collector_refused(collector):
    session = eventful().close()
    collector.refused_paths = {"/v1/traces"}
    outcome = log("export", "--endpoint", collector.url)
    assert outcome.status == 0 and "not every span" in outcome.err
    collector.refused_paths = {"/v1/logs"}
    outcome = log("export", "--endpoint", collector.url)
    assert outcome.status == 1 and session.id in outcome.err


@pytest.mark.parametrize("end", [Recorder.close, Recorder.crash])
def test_records_are_shipped_live_and_to_the_end(collector, end):
    session = eventful(otlp=collector.url)
    session.log.checkpoint()
    wait_for(lambda: collector.text() == session.path.read_bytes())
    session.request("last")
    end(session)
    wait_for(lambda: collector.text() == session.path.read_bytes() and len(collector.spans) == 5)


def test_an_outage_is_reported_and_loses_nothing(collector, capsys):
    collector.refused_paths = {"/v1/logs"}
    session = eventful(otlp=collector.url)
    wait_for(lambda: "not taking records" in capsys.readouterr().err)
    collector.refused_paths = set()
    session.close()
    wait_for(lambda: collector.text() == session.path.read_bytes())


def run_with_collector(me, url):
    (me.folder / "policy.yaml").write_text(f"version: 1\naudit: {{otlp: '{url}'}}\n")
    (me.folder / "work").mkdir()
    requests = "".join(request_line(id, "echo") for id in range(200))
    run = me.mcpguard(
        *guarded(me.folder / "work", "-p", "policy.yaml"), input=requests, env={"OTEL_EXPORTER_OTLP_TIMEOUT": "600"}
    )
    assert run.returncode == 0, run.stderr
    assert ["result" in json.loads(line) for line in run.stdout.splitlines()] == [True] * 200


def test_a_real_session_reaches_the_collector(me, collector):
    run_with_collector(me, collector.url)
    (path,) = me.home.rglob("*.jsonl")
    wait_for(lambda: collector.text() == path.read_bytes() and len(collector.spans) == 200)


def test_a_collector_that_never_answers_does_not_hold_up_a_session(me):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        run_with_collector(me, f"http://127.0.0.1:{silent.getsockname()[1]}")
        silent.settimeout(60)
        with silent.accept()[0] as connection:  # the guard is gone, and the shipper still waits for its answer
            assert connection.recv(13) == b"POST /v1/logs"
            connection.sendall(b"HTTP/1.1 400 Bad Request\r\nContent-Length: 0\r\n\r\n")
