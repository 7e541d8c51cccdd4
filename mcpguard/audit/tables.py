"""Logs as tables: what `log list` prints, `log sql` queries and `log export` writes."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from mcpguard.audit import describe
from mcpguard.audit.reader import Archive, LoggedSession
from mcpguard.audit.records import Record, dig, spell_out_surrogates, text_of
from mcpguard.audit.timeline import timeline
from mcpguard.protocol.wire import encode

Row = dict[str, Any]
_CONNECTIONS = ("connection", "refused_name", "refused_connection")


@dataclass(frozen=True)
class Table:
    columns: dict[str, str]
    """Names and DuckDB types. JSON columns hold text."""
    rows: Callable[[Archive, LoggedSession], Iterator[Row]]


class Tally:
    """A session's row, counted while its records go by."""

    def __init__(self, session: LoggedSession) -> None:
        self._session = session
        self._live = session.is_live()
        self._last = session.start
        self._status: int | None = None
        self._counts = dict.fromkeys(["records", "calls", "denied", "findings", "refused"], 0)

    def counting(self, records: Iterable[Record]) -> Iterator[Record]:
        counts = self._counts
        held: set[bytes] = set()
        for record in records:
            self._last = record
            counts["records"] += 1
            if record.event == "message":
                counts["denied"] += record.decision == "deny"
                counts["findings"] += len(record.findings)
                if record.kind == "request" and record.method == "tools/call":
                    call = bytes(record.id)
                    counts["calls"] += call not in held  # a held call is recorded again after consent
                    (held.add if record.decision == "ask" else held.discard)(call)
                elif held and record.origin and record.kind != "request":
                    held.discard(bytes(record.id))
            elif record.event == "sandbox" and (record.kind or "").startswith("refused") and not record.routine:
                counts["refused"] += record.count
            elif record.event == "end":
                self._status = record.status
            yield record

    def row(self) -> Row:
        start = self._session.start
        return {
            "session": self._session.id,
            "file": str(self._session.path),
            "started": start.time,
            "last_seen": self._last.time,
            "state": "ended" if self._last.final else "live" if self._live else "crashed",
            "status": self._status,
            "server": start.server,
            "source": start.source,
            "server_version": start.server_version,
            "command": start.command,
            "url": start.url,
            "user": start.user,
            "machine": start.machine,
            "host_program": start.host_program,
            "sandboxed": describe.is_confined(start),
            "policy_digest": start.policy_digest,
            **self._counts,
        }


def summary(archive: Archive, session: LoggedSession) -> Row:
    tally = Tally(session)
    deque(tally.counting(archive.records(session)), maxlen=0)
    return tally.row()


def _sessions(archive: Archive, session: LoggedSession) -> Iterator[Row]:
    yield summary(archive, session)


def _calls(archive: Archive, session: LoggedSession) -> Iterator[Row]:
    for item in timeline(archive.records(session)):
        if not item.is_call:
            continue
        request, response, records = item.first, item.response, item.records
        arguments = dig(request.body(), "params", "arguments")
        yield _where(session, request) | {
            "direction": request.direction,
            "method": request.method,
            "id": text_of(request.id),
            "tool": request.tool,
            "decision": item.request.decision,
            "rules": list(dict.fromkeys(rule.id for record in records for rule in record.rules)),
            "observed": list(dict.fromkeys(rule.id for record in records for rule in record.observed)),
            "consent": next((record.outcome for record in reversed(records) if record.event == "consent"), None),
            "outcome": item.outcome,
            "response_decision": response and response.decision,
            "duration_ms": item.answer and item.answer.duration_ms,
            "findings": sum(len(record.findings) for record in records),
            "arguments": None if arguments is None else encode(arguments).decode(),
            "response": response and text_of(response.message),
        }


def _findings(archive: Archive, session: LoggedSession) -> Iterator[Row]:
    for record in archive.records(session):
        for finding, context in zip(record.findings, describe.contexts(record), strict=True):
            yield _where(session, record) | {
                "direction": record.direction,
                "method": record.method,
                "tool": record.tool,
                "decision": record.decision,
                "category": finding.category,
                "kind": finding.kind,
                "strong": finding.strong,
                "fingerprint": finding.fingerprint,
                "path": describe.finding_path(finding),
                "context": context,
            }


def is_connection(record: Record) -> bool:
    return record.event == "sandbox" and record.kind in _CONNECTIONS


def _connections(archive: Archive, session: LoggedSession) -> Iterator[Row]:
    for record in filter(is_connection, archive.records(session)):
        yield _where(session, record) | {
            "host": record.host,
            "address": record.address,
            "port": record.port,
            "allowed": record.kind == "connection",
            "count": record.count,
            "tools": [call.tool or call.method for call in record.calls],
        }


def _records(archive: Archive, session: LoggedSession) -> Iterator[Row]:
    for line, record in archive.read(session):
        text = spell_out_surrogates(line).rstrip().decode(errors="replace")
        yield _where(session, record) | {"event": record.event, "record": text}


def _where(session: LoggedSession, record: Record) -> Row:
    return {"session": session.id, "server": session.start.server, "seq": record.seq, "time": record.time}


def _columns(text: str) -> dict[str, str]:
    return {name: kind or "VARCHAR" for name, _, kind in (column.partition(":") for column in text.split())}


_WHERE = "session server seq:BIGINT time:TIMESTAMP "
TABLES = {
    "sessions": Table(
        _columns(
            "session file started:TIMESTAMP last_seen:TIMESTAMP state status:BIGINT server source server_version "
            "command:VARCHAR[] url user machine host_program sandboxed:BOOLEAN policy_digest records:BIGINT "
            "calls:BIGINT denied:BIGINT findings:BIGINT refused:BIGINT"
        ),
        _sessions,
    ),
    "calls": Table(
        _columns(
            _WHERE + "direction method id:JSON tool decision rules:VARCHAR[] observed:VARCHAR[] consent outcome "
            "response_decision duration_ms:DOUBLE findings:BIGINT arguments:JSON response:JSON"
        ),
        _calls,
    ),
    "findings": Table(
        _columns(_WHERE + "direction method tool decision category kind strong:BOOLEAN fingerprint path context"),
        _findings,
    ),
    "connections": Table(
        _columns(_WHERE + "host address port:BIGINT allowed:BOOLEAN count:BIGINT tools:VARCHAR[]"), _connections
    ),
    "records": Table(_columns(_WHERE + "event record:JSON"), _records),
}
