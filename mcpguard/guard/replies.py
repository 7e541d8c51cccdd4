"""What the guard says for itself: refusals, timeouts, prompts. Whoever waits is told even if the log has failed."""

import contextlib

from mcpguard.detect.scanner import Scanner
from mcpguard.errors import GuardError
from mcpguard.guard import results
from mcpguard.guard.calls import Calls
from mcpguard.guard.consent import Consent, NeedsApproval
from mcpguard.guard.journal import Journal
from mcpguard.guard.passage import TO_HOST, TO_SERVER, Call, Direction, Passage, Refusal
from mcpguard.guard.world import Outlet
from mcpguard.protocol import messages
from mcpguard.protocol.batches import Batch
from mcpguard.protocol.messages import INVALID, REQUEST, Code, Remains, classify
from mcpguard.protocol.methods import CANCELLED
from mcpguard.protocol.wire import Json, Malformed, Object, encode

SENDER = {TO_SERVER: "The host's", TO_HOST: "The server's"}


class Replies:
    def __init__(self, calls: Calls, consent: Consent, journal: Journal, scanner: Scanner, outlet: Outlet) -> None:
        self._calls = calls
        self._consent = consent
        self._journal = journal
        self._scanner = scanner
        self._outlet = outlet

    def refuse(self, passage: Passage, refusal: Refusal) -> None:
        call = passage.call
        reason = self._scrubbed(str(refusal))
        passage.decision = "ask" if isinstance(refusal, NeedsApproval) else "deny" if call else "drop"
        passage.reason, passage.rules = reason, refusal.rules
        with contextlib.suppress(Exception):
            self._journal.record(passage)
        if call:
            self._outlet.tell_user(f"refused {call.method} {call.logged_target or ''}".strip() + f": {reason}")
            self.withdraw_prompts(call.direction, call.id, only=call)
            answer = results.refusal_of(call, refusal, reason, None if passage.kind is REQUEST else passage.sent)
            self.say(call.direction.back, answer, call)

    def reject_line(self, direction: Direction, line: bytes, fault: Malformed) -> None:
        if members := Remains.of_batch(line):
            for remains in members:
                self.reject(direction, remains, {}, f"{fault}, in its batch", Code.PARSE_ERROR)
        elif direction is TO_HOST and not line.lstrip().startswith(b"{"):
            self._outlet.stray(line)
        elif line.strip():
            remains = Remains.of_bytes(line[:1024], line[-1024:])
            self.reject(direction, remains, {"text": line.decode(errors="replace")}, str(fault), Code.PARSE_ERROR)

    def reject(
        self, direction: Direction, remains: Remains, body: Object, cause: str, code: Code, batch: Batch | None = None
    ) -> None:
        """For what never became a message."""
        reason = f"{SENDER[direction]} message was refused: {cause}."
        passage = Passage.of(direction, INVALID, None, {"id": remains.id, **body})
        passage.decision, passage.reason = "drop", reason
        with contextlib.suppress(Exception):
            self._journal.record(passage)
        self._outlet.tell_user(reason)
        if remains.is_response:
            if call := self._calls.answered_by(direction, remains.id):
                self.say(direction, results.refusal_of(call, Refusal(reason), reason), call)
        elif direction is TO_SERVER or remains.id is not None:
            answer = messages.error(remains.id, code, f"Refused by mcpguard: {reason}")
            if batch:
                batch.expect()
                batch.settle((encode(answer), answer))
            else:
                self.say(direction.back, answer, None)

    def abandon(self, call: Call, reason: str) -> None:
        self.withdraw_prompts(call.direction, call.id)
        self.say(call.direction.back, messages.error(call.id, Code.UNANSWERED, f"mcpguard: {reason}"), call)

    def withdraw_prompts(self, direction: Direction, id: Json, *, only: Call | None = None) -> None:
        if only is None or self._calls.find(direction, id) is only:
            with contextlib.suppress(GuardError):
                for prompt in self._consent.withdraw((direction, id)):
                    self.cancel(TO_HOST, prompt)

    def cancel(self, direction: Direction, id: Json) -> None:
        self.say(direction, messages.notification(CANCELLED, {"requestId": id}), None)

    def say(
        self, direction: Direction, message: Object, answers: Call | None, *, for_log: Object | None = None
    ) -> None:
        """Sends a message of our own."""
        with contextlib.suppress(Exception):
            self._journal.record(Passage.of(direction, classify(message), answers, for_log or message), ours=True)
        if answers:
            self._calls.close(answers, (encode(message), message))
        else:
            self._outlet.send(direction, encode(message), message)

    def _scrubbed(self, reason: str) -> str:
        try:
            return str(self._scanner.scrub(reason))
        except Exception:
            return "The redactor failed, so the message was stopped."
