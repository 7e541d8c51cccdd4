"""Builds the log record of a message."""

import contextlib
from collections.abc import Callable

from mcpguard import diagnostics
from mcpguard.detect.scanner import Scanner
from mcpguard.guard.message import LARGE, TO_SERVER, Message
from mcpguard.guard.ports import Output
from mcpguard.guard.verdicts import Scan, Verdict
from mcpguard.policy.decisions import RuleRef
from mcpguard.protocol import methods
from mcpguard.protocol.messages import REQUEST, member
from mcpguard.protocol.wire import Json, Object, encode

REDACTOR_FAILED = "The redactor failed, so the message was stopped."

_FIELD_LIMIT = 1000  # The body has its own limit. This one keeps a server from moving its bulk into other fields.
_NO_BODY = b"null"


class Recorder:
    def __init__(
        self, scan: Callable[[Message], Scan], scanner: Scanner, now: Callable[[], float], output: Output
    ) -> None:
        self._scan = scan
        self._scanner = scanner
        self._now = now
        self._output = output

    def record(
        self, message: Message, verdict: Verdict, decision: str, reason: str | None = None, consent: str | None = None
    ) -> None:
        """Record a peer's message. One that cannot be scanned is recorded without its body."""
        scan = verdict.scan or self._try_to_scan(message)
        if scan is None:
            stored, wire = self._envelope(message), _NO_BODY
        elif scan.at_rest is None:
            stored, wire = message.value, message.wire
        else:
            stored, wire = scan.at_rest, encode(scan.at_rest)
        fields = self._fields(message, stored, decision)
        if rules := verdict.refusal.rules if verdict.refusal else verdict.rules:
            fields["rules"] = [_cited(rule) for rule in rules]
        if scan and scan.summary:
            fields["findings"] = scan.summary
        if reason or consent or verdict.facts or verdict.observed:
            fields |= self._remarks(verdict, reason, consent, with_facts=scan is not None)
        self._output.record_message(fields, wire, whole=message.direction is TO_SERVER)

    def record_own(self, message: Message) -> None:
        """Record a message that the guard wrote."""
        try:
            stored = self._scanner.scrub(message.value)
            wire = encode(stored)
        except Exception:
            stored, wire = self._envelope(message), _NO_BODY
        fields = self._fields(message, stored, "allow") | {"origin": "guard"}
        self._output.record_message(fields, wire, whole=message.direction is TO_SERVER)

    def _try_to_scan(self, message: Message) -> Scan | None:
        """Scan a message that was stopped before or during its scan, unless that would hold up other calls."""
        try:
            return self._scan(message) if len(message.wire) <= LARGE else None
        except Exception as error:
            diagnostics.crash("scan for the log crashed", error)
            return None

    def _envelope(self, message: Message) -> Json:
        """The id, method and target of a message, as far as they can be redacted or need no redaction."""
        id, method, call = message.value.get("id"), message.method, message.call
        with contextlib.suppress(Exception):
            target = call.target if call and call.target and len(call.target) <= _FIELD_LIMIT else None
            return self._scanner.scrub({"id": id, "method": method, "params": {"name": target, "uri": target}})
        is_known = method in methods.FROM_HOST.methods or method in methods.FROM_SERVER.methods
        return {"id": id if type(id) is int else None, "method": method if is_known else None}

    def _fields(self, message: Message, stored: Json, decision: str) -> Object:
        """The fields that every record has. Names come from `stored`, the redacted message."""
        call, envelope = message.call, member(stored)
        id, method, duration = envelope.get("id"), _clip(envelope.get("method")), None
        if call and message.kind is REQUEST:
            call.logged_method = method
            if call.target is not None:
                key = "uri" if methods.TARGETS[call.method] == "resource" else "name"
                call.logged_target = _clip(member(envelope, "params").get(key))
        elif call:
            method, duration = call.logged_method, int((self._now() - call.started) * 1e6) / 1000
        return {
            "direction": message.direction,
            "kind": message.kind,
            "method": method,
            "id": id if type(id) is int else _clip(id),
            "tool": call and call.logged_target,
            "decision": decision,
            "rules": (),
            "findings": (),
            "duration_ms": duration,
        }

    def _remarks(self, verdict: Verdict, reason: str | None, consent: str | None, *, with_facts: bool) -> Object:
        remarks = {
            "reason": reason,
            "facts": verdict.facts if with_facts else None,
            "observed": [{"decision": str(effect), **_cited(rule)} for effect, rule in verdict.observed],
            "consent": consent,
        }
        try:
            scrubbed: Object = self._scanner.scrub({name: value for name, value in remarks.items() if value})
        except Exception:
            if not verdict.refusal:
                raise
            return {"reason": REDACTOR_FAILED}
        return scrubbed | ({"reason": _clip(scrubbed["reason"])} if reason else {})


def _cited(rule: RuleRef) -> Object:
    return {"id": rule.id, "file": rule.file, "line": rule.line}


def _clip(text: Json) -> str | None:
    return text[:_FIELD_LIMIT] if isinstance(text, str) else None
