"""Runs a recorded session through the guard's checks under another policy. It reads the log and nothing else."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from mcpguard.detect.findings import Category, Finding
from mcpguard.detect.scanner import Profile, Scanner
from mcpguard.guard import offline
from mcpguard.guard.checks import Checks
from mcpguard.guard.passage import TO_SERVER, Call, Direction, Passage, Refusal
from mcpguard.policy.engine import Policy
from mcpguard.policy.model import RuleRef
from mcpguard.policy.rules import hints_of
from mcpguard.protocol.messages import NOTIFICATION, REQUEST, Kind, member
from mcpguard.protocol.methods import LIFECYCLE, TARGETS
from mcpguard.protocol.wire import Json, Malformed, Object, encode, parse

_MARKER = b"[REDACTED:"


@dataclass(frozen=True)
class Change:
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


def replay(records: Iterable[Object], policy: Policy) -> Iterator[Change]:
    """A path that the session never resolved is taken to hold no symlink."""
    session = None
    for record in records:
        if record.get("event") == "start":
            session = _Replay(record, policy)
        elif session and record.get("event") == "message" and (change := session.judge(record)):
            yield change


class _Replay:
    def __init__(self, start: Object, policy: Policy) -> None:
        self._paths: dict[str, str | None] = {}
        self._world = offline.OfflineWorld(
            start.get("home"),
            start.get("cwd") or "/",
            start.get("grants") or (),
            lambda path: self._paths.get(path, os.path.normpath(path)),
        )
        self._scanner = _RecallingScanner(os.urandom(32))
        self._policy = policy
        self._checks = Checks("server", policy, self._scanner, self._world, offline.Verdicts())
        self._calls: dict[tuple[Direction, Json], Call] = {}
        self._asked: set[str] = set()

    def judge(self, record: Object) -> Change | None:
        before, consent = record["decision"], record.get("consent")
        is_beyond_policy = before in ("deny", "drop") and not record["rules"] and not consent
        if record.get("origin") == "guard" or is_beyond_policy or not (passage := self._passage(record)):
            return None
        self._learn_facts(record)
        is_cut = record.get("message") is None
        is_redacted = bool(record["findings"]) and _MARKER in passage.wire
        self._scanner.recalled = [
            _recalled(finding)
            for finding in record["findings"]
            if finding["category"] in (Category.SECRETS, Category.PII)
            or (is_cut and finding["category"] in (Category.INJECTION, Category.HIDDEN_TEXT))
        ]
        after = self._verdict(passage, went_ahead=before not in ("ask", "deny", "drop"))

        if consent and before != "ask" and consent in self._asked:
            self._asked.remove(consent)
            return None  # the same message again, after the user's answer
        if consent:
            self._asked.update([consent] if before == "ask" else [])
            before = "ask"
        doubt = (is_cut or is_redacted) and self._doubt(passage, after, is_cut)
        if not doubt and after == before:
            return None
        where = (record["seq"], record["direction"], record["method"], record["tool"])
        return Change(*where, before, None, (), doubt) if doubt else Change(*where, before, after, passage.rules)

    def _passage(self, record: Object) -> Passage | None:
        direction, kind, method = Direction(record["direction"]), Kind(record["kind"]), record["method"]
        if record.get("message") is not None:
            message, _ = parse(encode(record["message"]))
        elif kind in (REQUEST, NOTIFICATION):
            message = {"method": method, "params": dict.fromkeys(["name", "uri"], record["tool"])}
        else:
            message = {kind.value: {}}
        call = None
        if kind is REQUEST:
            call = Call(direction, record["id"], method, member(message, "params"), 0, {}, False, record["tool"])
            self._calls[direction, record["id"]] = call
        elif kind is not NOTIFICATION and not (call := self._calls.pop((direction.back, record["id"]), None)):
            return None  # its request would not have been sent
        return Passage.of(direction, kind, call, message)

    def _learn_facts(self, record: Object) -> None:
        facts = member(record, "facts")
        self._world.time = datetime.fromisoformat(record["time"]).timestamp()
        self._paths.update(member(facts, "paths"))
        self._world.add_labels(frozenset(facts.get("labels", ())))
        if "definition" in facts:
            self._world.pins.definitions[record["tool"]] = facts["definition"]

    def _verdict(self, passage: Passage, *, went_ahead: bool) -> str:
        try:
            self._checks.run(passage)
        except (Refusal, Malformed) as refusal:
            passage.rules = getattr(refusal, "rules", ())
            if passage.call and passage.kind is REQUEST:
                del self._calls[passage.direction, passage.call.id]
            return "deny" if passage.call else "drop"
        if went_ahead or not passage.questions:
            self._checks.settle(passage)
        return "ask" if passage.questions else passage.decision

    def _doubt(self, passage: Passage, after: str, is_cut: bool) -> str | None:
        """Whether what the log lacks could have turned the verdict."""
        cause = "The log does not have the whole message" if is_cut else "The log has this message redacted"
        rules = self._policy.input if passage.direction is TO_SERVER else self._policy.output
        call = passage.call
        kind: Any = TARGETS.get(call.method) if call and passage.kind is REQUEST else None
        if call and kind:
            name, definition = str(call.target), self._world.pins.definitions.get(str(call.target))
            if not self._policy.listable(kind, name, definition):
                return None
            rulebooks = [layer.rulebook for layer in self._policy.layers]
            reading = [rulebook for rulebook in rulebooks if any(rule.conditions for rule in rulebook.rules)]
            if not all(rulebook.plan(kind, name, hints_of(definition)).is_fixed for rulebook in reading):
                return f"{cause}, and a rule looks at its arguments."
        looks_further = rules.patterns or (is_cut and rules.actions(Category.PII))
        if looks_further and after not in ("deny", "drop") and not (is_cut and passage.method in LIFECYCLE):
            return f"{cause}, and a pattern could match the missing part."
        return None


def _recalled(finding: Object) -> Finding:
    flags: Object = {name: bool(finding.get(name)) for name in ("strong", "provider", "given")}
    return Finding(Category(finding["category"]), finding["kind"], tuple(finding["path"] or ["params"]), 0, 0, **flags)
