"""Runs a recorded session through the guard's checks under another policy. It reads the log and nothing else."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from mcpguard.detect.findings import Category, Finding
from mcpguard.detect.scanner import Profile, Scanner
from mcpguard.guard.checks.pipeline import Checks
from mcpguard.guard.message import TO_SERVER, Call, Direction, Message
from mcpguard.guard.offline import OfflineEnvironment, SilentReporter
from mcpguard.policy.decisions import RuleRef
from mcpguard.policy.engine import Policy
from mcpguard.protocol.messages import NOTIFICATION, REQUEST, Kind, member
from mcpguard.protocol.methods import LIFECYCLE, TARGETS
from mcpguard.protocol.wire import Json, Object, encode, parse

_MARKER = b"[REDACTED:"


@dataclass(frozen=True)
class ChangedVerdict:
    seq: int
    direction: str
    method: str | None
    tool: str | None
    before: str
    after: str | None
    rules: tuple[RuleRef, ...]
    unknowable: str | None = None
    """Why the log cannot tell. `after` is None then."""


class _RecallingScanner(Scanner):
    """Adds what was found in the parts of a message that the log no longer has."""

    recalled: Sequence[Finding] = ()

    def scan(self, value: Json, wire: bytes, profile: Profile, **options: Any) -> list[Finding]:
        return [*super().scan(value, wire, profile, **options), *self.recalled]

    def redact(self, value: Json, findings: Iterable[Finding]) -> Json:
        return super().redact(value, [finding for finding in findings if finding.end])

    def originals(self, value: Json, findings: Iterable[Finding]) -> dict[str, set[str]]:
        return {}  # the log has no real values to put back


def replay(records: Iterable[Object], policy: Policy) -> Iterator[ChangedVerdict]:
    """Yield the verdicts that would change. A path that the session never resolved is taken to hold no symlink."""
    session = None
    for record in records:
        if record.get("event") == "start":
            session = _Replay(record, policy)
        elif session and record.get("event") == "message" and (change := session.judge(record)):
            yield change


class _Replay:
    def __init__(self, start: Object, policy: Policy) -> None:
        self._paths: dict[str, str | None] = {}
        self._environment = OfflineEnvironment(
            start.get("home"),
            start.get("cwd") or "/",
            start.get("grants") or (),
            lambda path: self._paths.get(path, os.path.normpath(path)),
        )
        self._scanner = _RecallingScanner(os.urandom(32))  # with its own key, the log's markers are plain text
        self._policy = policy
        self._pipeline = Checks("server", policy, self._scanner, self._environment, SilentReporter())
        self._calls: dict[tuple[Direction, Json], Call] = {}
        self._asked: set[str] = set()

    def judge(self, record: Object) -> ChangedVerdict | None:
        before, consent = record["decision"], record.get("consent")
        is_beyond_policy = before in ("deny", "drop") and not record["rules"] and not consent
        if record.get("origin") == "guard" or is_beyond_policy or not (message := self._message(record)):
            return None
        self._learn_facts(record)
        was_restored = "restored" in member(record, "facts")
        is_cut = record.get("message") is None
        is_redacted = (bool(record["findings"]) or was_restored) and _MARKER in message.wire
        self._scanner.recalled = [
            _recalled(finding)
            for finding in record["findings"]
            if finding["category"] in (Category.SECRETS, Category.PII)
            or (is_cut and finding["category"] in (Category.INJECTION, Category.HIDDEN_TEXT))
        ]
        after, rules = self._decide(message, went_ahead=before not in ("ask", "deny", "drop"))
        if was_restored and after != "deny":
            after = "ask"  # under any policy, the user is asked before real values are put back

        if consent and before != "ask" and consent in self._asked:
            self._asked.remove(consent)
            return None  # the same message again, after the user's answer
        if consent:
            self._asked.update([consent] if before == "ask" else [])
            before = "ask"
        doubt = (is_cut or is_redacted) and self._doubt(message, after, is_cut)
        if not doubt and after == before:
            return None
        where = (record["seq"], record["direction"], record["method"], record["tool"])
        return (
            ChangedVerdict(*where, before, None, (), doubt) if doubt else ChangedVerdict(*where, before, after, rules)
        )

    def _message(self, record: Object) -> Message | None:
        direction, kind, method = Direction(record["direction"]), Kind(record["kind"]), record["method"]
        if record.get("message") is not None:
            value, _ = parse(encode(record["message"]))
        elif kind in (REQUEST, NOTIFICATION):
            value = {"method": method, "params": dict.fromkeys(["name", "uri"], record["tool"])}
        else:
            value = {kind.value: {}}
        call = None
        if kind is REQUEST:
            call = Call(direction, record["id"], method, member(value, "params"), 0, {}, False, record["tool"])
            self._calls[direction, record["id"]] = call
        elif kind is not NOTIFICATION and not (call := self._calls.pop((direction.back, record["id"]), None)):
            return None  # its request would not have been sent
        return Message.of(direction, kind, call, value)

    def _learn_facts(self, record: Object) -> None:
        facts = member(record, "facts")
        self._environment.time = datetime.fromisoformat(record["time"]).timestamp()
        self._paths.update(member(facts, "paths"))
        self._environment.add_labels(frozenset(facts.get("labels", ())))
        if "definition" in facts:
            self._environment.pins.definitions[record["tool"]] = facts["definition"]

    def _decide(self, message: Message, *, went_ahead: bool) -> tuple[str, tuple[RuleRef, ...]]:
        """The decision that the log would show under the new policy, and the rules behind it."""
        message = self._pipeline.prepare(message)
        verdict = self._pipeline.run_to_end(message)
        if verdict.refusal:
            if message.call and message.kind is REQUEST:
                del self._calls[message.direction, message.call.id]
            return "deny" if message.call else "drop", verdict.refusal.rules
        if went_ahead or not verdict.questions:
            self._pipeline.commit(message, verdict)
        return "ask" if verdict.questions else verdict.decision, verdict.rules

    def _doubt(self, message: Message, after: str, is_cut: bool) -> str | None:
        """Why the part of the message that the log lacks could change the verdict, or None if it could not."""
        cause = "The log does not have the whole message" if is_cut else "The log has this message redacted"
        rules = self._policy.input if message.direction is TO_SERVER else self._policy.output
        call = message.call
        kind: Any = TARGETS.get(call.method) if call and message.kind is REQUEST else None
        if call and kind:
            name, definition = str(call.target), self._environment.pins.definitions.get(str(call.target))
            if not self._policy.listable(kind, name, definition):
                return None
            if self._policy.reads_arguments(kind, name, definition):
                return f"{cause}, and a rule looks at its arguments."
        looks_further = rules.patterns or (is_cut and rules.actions(Category.PII))
        if looks_further and after not in ("deny", "drop") and not (is_cut and message.method in LIFECYCLE):
            return f"{cause}, and a pattern could match the missing part."
        return None


def _recalled(finding: Object) -> Finding:
    flags: Object = {name: bool(finding.get(name)) for name in ("strong", "provider", "given")}
    return Finding(Category(finding["category"]), finding["kind"], tuple(finding["path"] or ["params"]), 0, 0, **flags)
