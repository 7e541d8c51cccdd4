"""The gateway's own log: refused requests, changes on the account page, and reloads."""

import contextlib
from pathlib import Path

from mcpguard.app.record import fingerprint_key, open_log
from mcpguard.audit.writer import LogError, SessionLog
from mcpguard.caller import Caller
from mcpguard.detect.scanner import Scanner
from mcpguard.notices import as_notice, show
from mcpguard.policy.decisions import Audit
from mcpguard.protocol.wire import Json
from mcpguard.transport.http_server.team.processes import Allowance

# Anyone who reaches the port can cause refusals. Theirs are counted apart, so that they hide none of a known person's.
_PER_MINUTE = {"stranger": 60, "person": 600}


class TeamLog:
    """When a file is full, it is sealed and another begins."""

    def __init__(self, directory: Path, audit: Audit, issuer: str) -> None:
        self._directory = directory
        self._audit = audit
        self._issuer = issuer
        self._scanner = Scanner(fingerprint_key(audit))
        self._allowances = {kind: Allowance() for kind in _PER_MINUTE}
        self._left_out = 0
        self._log = self._open()

    def refused(self, caller: Caller | None, **fields: Json) -> None:
        kind = "person" if caller else "stranger"
        if self._allowances[kind].take(_PER_MINUTE[kind], 60):
            self.note("caller", **fields, **({"person": caller.person, "agent": caller.agent} if caller else {}))
        else:
            self._left_out += 1

    def account(self, caller: Caller, action: str, **fields: Json) -> None:
        """Raises LogError, so that no change is made off the record."""
        self._write("account", action=action, person=caller.person, **fields)

    def note(self, event: str, **fields: Json) -> None:
        try:
            self._write(event, **fields)
        except LogError as error:
            show(as_notice(str(error)))

    def checkpoint(self) -> None:
        if self._left_out:
            self.note("caller", left_out=self._left_out)
            self._left_out = 0
        with contextlib.suppress(LogError):  # the next record starts another file
            self._log.checkpoint()

    def close(self) -> None:
        self.checkpoint()
        self._log.close(status=0, reason="The gateway was told to stop.")

    def _write(self, event: str, **fields: Json) -> None:
        try:
            self._log.event(event, **fields)
        except LogError as error:
            with contextlib.suppress(LogError):
                self._log.close(status=None, reason=str(error))
            self._log = self._open()
            self._log.event(event, **fields)

    def _open(self) -> SessionLog:
        log = open_log(self._directory, self._audit, self._scanner)
        log.event("start", server="gateway", source="program:mcpguard serve", issuer=self._issuer)
        return log
