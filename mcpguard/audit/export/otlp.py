"""Sends logs to an OpenTelemetry collector: each line as a log record, and each request as a span.

Attributes follow the semantic conventions for MCP. A log record's body is the line itself, so the collector's copy
can be verified. Ids are derived from the log, so what is sent twice can be recognised.
"""

import logging
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from hashlib import sha256

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.log_exporter import OTLPLogExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.logs import LogRecord, SeverityNumber
from opentelemetry.sdk.logs import ReadableLogRecord
from opentelemetry.sdk.logs.export import LogRecordExportResult
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExportResult
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from mcpguard import __version__
from mcpguard.audit import describe
from mcpguard.audit.records import Record, as_text, dig, text_of
from mcpguard.audit.timeline import Pairing, TimelineItem

Attributes = dict[str, str | int | list[str]]

_BATCH_RECORDS = 512
_BATCH_CHARACTERS = 1 << 19  # collectors commonly refuse a request of several MiB
_SCOPE = InstrumentationScope("mcpguard", __version__)
_EPOCH = datetime.fromtimestamp(0, UTC)
_SEVERITY = [SeverityNumber.INFO, SeverityNumber.INFO2, SeverityNumber.WARN, SeverityNumber.ERROR]
_TARGETS = {"tools": "gen_ai.tool.name", "prompts": "gen_ai.prompt.name", "resources": "mcp.resource.uri"}


class Collector:
    """An OTLP/HTTP endpoint. Headers, certificates and the timeout come from the OTEL_EXPORTER_OTLP_* variables."""

    def __init__(self, endpoint: str) -> None:
        logging.getLogger("opentelemetry").addHandler(logging.NullHandler())  # our callers report a failure, once
        base = endpoint.rstrip("/").removesuffix("/v1/logs").removesuffix("/v1/traces")
        self.logs = OTLPLogExporter(f"{base}/v1/logs")
        self.spans = OTLPSpanExporter(f"{base}/v1/traces")
        self.refused_spans = False
        """A collector may have no pipeline for traces. That stops nothing, since the log records hold everything."""


class Shipment:
    """One session on its way to a collector."""

    def __init__(self, collector: Collector, start: Record) -> None:
        self._collector = collector
        self._start = start
        self._pairing = Pairing()
        self._batches: list[list[ReadableLogRecord]] = []
        self._spans: list[ReadableSpan] = []
        self._size = 0
        origin = {"service.name": "mcpguard", "host.name": start.machine, "user.name": start.user}
        self._resource = Resource(_present(origin | {"mcpguard.server": start.server}))

    @property
    def is_full(self) -> bool:
        return len(self._batches) > 1

    def add(self, line: bytes, record: Record) -> None:
        item = self._pairing.add(record)
        span, parent = self._span_contexts(item)
        severity = _SEVERITY[describe.level(record)]
        context = trace.set_span_in_context(trace.NonRecordingSpan(span), Context()) if item.is_call else None
        attributes = self._attributes(record) | {"mcpguard.seq": record.seq}
        text = line.removesuffix(b"\n").decode(errors="replace")
        # A request that the collector will never take would hold up every later record.
        for part, start in enumerate(range(0, len(text), _BATCH_CHARACTERS)):
            log = LogRecord(
                timestamp=_nanoseconds(record),
                context=context,
                severity_number=severity,
                severity_text=severity.name,
                body=text[start : start + _BATCH_CHARACTERS],
                attributes=attributes | ({"mcpguard.part": part} if part else {}),
                event_name=f"mcpguard.{record.event}",
            )
            size = min(len(text) - start, _BATCH_CHARACTERS)
            if not self._batches or len(self._batches[-1]) >= _BATCH_RECORDS or self._size + size > _BATCH_CHARACTERS:
                self._batches.append([])
                self._size = 0
            self._batches[-1].append(ReadableLogRecord(log, self._resource, _SCOPE))
            self._size += size
        if item.is_call and not item.is_open:
            self._spans.append(self._span(item, span, parent))

    def finish(self) -> None:
        """The log has ended: add the requests that were never answered."""
        self._spans += [self._span(item, *self._span_contexts(item)) for item in self._pairing.unanswered()]

    def send(self) -> bool:
        """False if the collector did not take the records; they then stay for the next try."""
        while self._batches:
            if self._collector.logs.export(self._batches[0]) is not LogRecordExportResult.SUCCESS:
                return False
            del self._batches[0]
        if self._spans and self._collector.spans.export(self._spans) is not SpanExportResult.SUCCESS:
            self._collector.refused_spans = True
        self._spans = []
        return True

    def _attributes(self, record: Record) -> Attributes:
        attributes = {
            "mcp.session.id": self._start.session,
            "mcp.method.name": record.method,
            "jsonrpc.request.id": _request_id(record),
            "gen_ai.operation.name": "execute_tool" if record.method == "tools/call" else None,
            "server.address": record.host or record.address,
            "server.port": record.port,
            "mcpguard.decision": record.decision,
            "mcpguard.rules": [rule.id for rule in record.rules] or None,
            "mcpguard.findings": sorted({f"{it.category}:{it.kind}" for it in record.findings}) or None,
        }
        if target := _TARGETS.get((record.method or "").partition("/")[0]):
            attributes[target] = record.tool
        return _present(attributes)

    def _span_contexts(self, item: TimelineItem) -> tuple[trace.SpanContext, trace.SpanContext | None]:
        """A request joins the trace that its `_meta` names, or else its session's."""
        request = item.first
        header = (
            dig(request.body(), "params", "_meta", "traceparent") if b"traceparent" in bytes(request.message) else None
        )
        carrier = {"traceparent": header} if isinstance(header, str) else {}
        parent = trace.get_current_span(TraceContextTextMapPropagator().extract(carrier)).get_span_context()
        trace_id = parent.trace_id or _number(self._start.session, 16)
        span_id = _number(f"{self._start.session}/{request.seq}", 8)
        sampled = trace.TraceFlags(trace.TraceFlags.SAMPLED)
        return trace.SpanContext(trace_id, span_id, False, sampled), parent if parent.is_valid else None

    def _span(self, item: TimelineItem, span: trace.SpanContext, parent: trace.SpanContext | None) -> ReadableSpan:
        request = item.first
        attributes = self._attributes(request) | _failure(item)
        attributes |= _present({"network.transport": "tcp" if self._start.url else "pipe"})
        attributes |= _present({"mcpguard.decision": item.verdict.decision})
        target = None if "mcp.resource.uri" in attributes else request.tool  # a URI is too varied for a name
        return ReadableSpan(
            name=" ".join(filter(None, [request.method, target])),
            context=span,
            parent=parent,
            resource=self._resource,
            attributes=attributes,
            kind=trace.SpanKind.CLIENT if request.direction == "to_server" else trace.SpanKind.SERVER,
            status=trace.Status(trace.StatusCode.ERROR if "error.type" in attributes else trace.StatusCode.UNSET),
            start_time=_nanoseconds(request),
            end_time=_nanoseconds(item.records[-1]),
            instrumentation_scope=_SCOPE,
        )


def _failure(item: TimelineItem) -> Attributes:
    if item.outcome == "result":
        return {}
    if not item.answer or item.outcome == "tool_error":
        return {"error.type": item.outcome}
    answer = item.answer.body()
    if (code := dig(answer, "error", "code")) is not None:
        return {"error.type": as_text(code), "rpc.response.status_code": as_text(code)}
    return {"error.type": "tool_error" if dig(answer, "result", "isError") is True else "_OTHER"}


def _request_id(record: Record) -> str | None:
    text = text_of(record.id)
    return text and text.removeprefix('"').removesuffix('"')


def _present(attributes: Mapping[str, str | int | list[str] | None]) -> Attributes:
    return {name: value for name, value in attributes.items() if value is not None}


def _number(name: str, size: int) -> int:
    return int.from_bytes(sha256(name.encode()).digest()[:size])


def _nanoseconds(record: Record) -> int:
    return (record.time - _EPOCH) // timedelta(microseconds=1) * 1000
