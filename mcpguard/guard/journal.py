"""Turns a passage into its log record."""

from collections.abc import Sequence

from mcpguard.detect.findings import Category, Finding
from mcpguard.detect.scanner import Scanner
from mcpguard.guard.checks import Checks
from mcpguard.guard.passage import TO_SERVER, Passage
from mcpguard.guard.world import Outlet, World
from mcpguard.policy.model import Action, RuleRef
from mcpguard.protocol.messages import REQUEST
from mcpguard.protocol.wire import Json, Object, encode

# The body has its own limit. These keep a server from moving its bulk into the other fields.
_FIELD_LIMIT = 1000
_PLACED_FINDINGS = 50


class Journal:
    def __init__(self, checks: Checks, scanner: Scanner, world: World, outlet: Outlet) -> None:
        self._checks = checks
        self._scanner = scanner
        self._world = world
        self._outlet = outlet

    def record(self, passage: Passage, *, ours: bool = False) -> None:
        call, findings, wire = passage.call, passage.findings, passage.wire
        id, method = passage.sent.get("id"), passage.method
        is_clean = findings is not None and not findings
        if not is_clean:
            wire = encode(self.at_rest(passage))
            id, method = self._scanner.scrub([id, method])
        if call and passage.kind is REQUEST:
            call.logged_target = _clip(call.target if is_clean else self._scanner.scrub(call.target))
        fields: Object = {
            "direction": passage.direction,
            "kind": passage.kind,
            "method": _clip(method),
            "id": id if type(id) is int else _clip(id),
            "tool": call and call.logged_target,
            "decision": passage.decision,
            "rules": [_cited(rule) for rule in passage.rules] if passage.rules else (),
            "findings": self._listed(findings) if findings else (),
            "duration_ms": None,
        }
        if call and passage.kind is not REQUEST:
            fields["duration_ms"] = int((self._world.now() - call.started) * 1e6) / 1000
        if ours or passage.reason or passage.facts or passage.observed or passage.consent:
            fields |= self._remarks(passage, ours)
        self._outlet.record_message(fields, wire, whole=passage.direction is TO_SERVER)

    def at_rest(self, passage: Passage) -> Json:
        """The log loses all that may be secret, and all that the policy keeps from the other side."""
        if passage.findings is None:
            return self._scanner.scrub(passage.sent)
        screen = self._checks.screens[passage.direction]
        private = [
            finding
            for finding in passage.findings
            if finding.category is Category.SECRETS
            or finding.category is Category.PII
            or (finding.category is Category.PATTERN and screen.actions(finding).keys() - {Action.WARN})
        ]
        return self._scanner.redact(passage.sent, private)

    def _remarks(self, passage: Passage, ours: bool) -> Object:
        remarks = {
            "origin": "guard" if ours else None,
            "reason": passage.reason,
            "facts": passage.facts,
            "observed": [{"decision": str(effect), **_cited(rule)} for effect, rule in passage.observed],
            "consent": passage.consent,
        }
        scrubbed: Object = self._scanner.scrub({name: value for name, value in remarks.items() if value})
        return scrubbed | ({"reason": _clip(scrubbed["reason"])} if passage.reason else {})

    def _listed(self, findings: Sequence[Finding]) -> list[Object]:
        """Each distinct finding once. Every fingerprint is kept, since a search for a leak relies on it."""
        distinct = {(f.category, f.kind, f.strong, f.fingerprint): f for f in reversed(findings)}
        listed = list(reversed(distinct.values()))
        paths = self._scanner.scrub([list(finding.path) for finding in listed[:_PLACED_FINDINGS]])
        return [
            {
                "category": finding.category,
                "kind": finding.kind,
                "path": [step if type(step) is int else step[:100] for step in paths[index]]
                if index < len(paths)
                else None,
                "strong": finding.strong,
                "fingerprint": finding.fingerprint,
                "provider": finding.provider,
                "given": finding.given,
            }
            for index, finding in enumerate(listed)
        ]


def _cited(rule: RuleRef) -> Object:
    return {"id": rule.id, "file": rule.file, "line": rule.line}


def _clip(text: Json) -> str | None:
    return text[:_FIELD_LIMIT] if isinstance(text, str) else None
