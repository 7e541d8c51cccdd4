"""Puts one live session together: redactor, log, shared state and guard."""

import contextlib
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from mcpguard import folders
from mcpguard.app.live_grants import LiveGrants
from mcpguard.app.output import Driver, LiveOutput
from mcpguard.app.record import fingerprint_key, open_log
from mcpguard.app.refusals import SandboxedServer
from mcpguard.app.startup import Setup, admit
from mcpguard.detect.scanner import Scanner
from mcpguard.errors import GuardError
from mcpguard.grants import Grants
from mcpguard.guard.message import LARGE, LARGE_AMONG_PEOPLE
from mcpguard.guard.ports import Budgets
from mcpguard.guard.session import Session
from mcpguard.policy.engine import CeilingError, Policy
from mcpguard.policy.files import load_policy, with_earlier_own_layers
from mcpguard.protocol.wire import Object, encode
from mcpguard.state.consents import SessionConsents
from mcpguard.state.labels import SessionLabels
from mcpguard.state.pins import ServerPins
from mcpguard.state.store import Store
from mcpguard.terminal import printable
from mcpguard.transport.peer import Peer, ServerPeer
from mcpguard.transport.stdio import StdioHost


@dataclass(frozen=True)
class _LiveEnvironment:
    home: str | None
    cwd: str
    grants: Sequence[str]
    confined: bool
    pins: ServerPins
    resolve: Callable[[str], str | None]
    labels: Callable[[str | None], frozenset[str]]
    add_labels: Callable[[frozenset[str], str | None], None]
    budgets: Budgets | None
    large: int
    now: Callable[[], float] = time.monotonic


class LiveSession:
    def __init__(self, setup: Setup, host: Peer, server: ServerPeer, driver: Driver) -> None:
        self._setup = setup
        self._stop = driver.stop
        self._store = setup.store or Store()
        self._last_policy_error: str | None = None
        self.policy = setup.policy
        audit, identity, principal = setup.policy.audit, setup.identity, setup.principal
        self.scanner = scanner = Scanner(fingerprint_key(audit), server.given)
        server.on_given = scanner.add_given
        self.log = open_log(setup.log_dir, audit, scanner)
        self.output = LiveOutput(host, server, self.log, scanner, driver)

        folder = printable(os.getcwd()) if isinstance(host, StdioHost) else ""
        self.labels = labels = SessionLabels(self._store, principal.host, scanner.scrub(identity.name), folder)
        self._granted_paths = grants = [*setup.policy.grants.write, *setup.policy.grants.read]
        self._consents = SessionConsents(
            self._store, principal, identity, self.log.session, scanner.scrub(identity.name)
        )
        self._pins = pins = ServerPins(self._store, identity, [*grants, *_local_paths(identity.command)], scanner.scrub)
        if principal.owns_machine:  # a gateway's people share the pins, and each has other grants
            pins.regrant(setup.policy.grants)
        environment = _LiveEnvironment(
            server.home,
            os.getcwd(),
            grants,
            server.confined,
            pins,
            server.resolve,
            labels.read,
            labels.add,
            setup.budgets,
            LARGE if principal.owns_machine else LARGE_AMONG_PEOPLE,
        )
        self.grants = None
        if setup.allowed and isinstance(server, SandboxedServer):
            self.grants = LiveGrants(self, setup, server, self.log.session)
        self.guard = Session(
            identity.name, setup.policy, scanner, environment, self._consents, self.output, self.grants
        )
        if setup.policy.grants.decrypted_hosts:
            from mcpguard.app.request_consent import RequestConsent

            referee = RequestConsent(self, self._consents, printable(identity.name))
            server.referee = lambda: referee

        self.log.event(
            "start",
            host_program=principal.host.program,
            **principal.describe(),
            server=identity.name,
            source=f"{identity.kind}:{identity.source}",
            server_version=identity.version,
            **{"url": identity.source}
            if identity.kind == "url"
            else {"command": scanner.scrub_command(identity.command)},
            cwd=environment.cwd,
            home=environment.home,
            grants=grants,
            allowed=list(map(str, setup.allowed.flags if setup.allowed else ())),
            walls=server.walls,
            given=_fingerprints(scanner, dict(server.given)),
            observed=admit(setup.invocation, identity, setup.policy),
            **_described(setup.policy),
        )
        self.output.tell_user(server.summary)
        if self.grants:
            self.grants.begin()

    def regrant(self, setup: Setup) -> None:
        """Go on with the grants that the user has just changed."""
        self._setup = setup
        self._granted_paths[:] = [*setup.policy.grants.write, *setup.policy.grants.read]
        self._pins.regrant(setup.policy.grants)
        self._adopt(setup.policy)

    def refresh_policy(self) -> bool:
        """Reload the policy if its files have changed. Returns False while a broken edit keeps the old one in force."""
        if not self.policy.stale():
            return True
        invocation = self._setup.invocation
        organisation = None
        try:
            # The ceilings are held against the grants that the server has, whatever the user's files say by now.
            organisation = self._load([], self._setup.policy.grants)
            self._adopt(self._load(invocation.policies, invocation.grants))
        except GuardError as error:
            if organisation:
                with contextlib.suppress(GuardError):
                    self._adopt(with_earlier_own_layers(organisation, self.policy, invocation.grants))
            elif isinstance(error, CeilingError):
                self.halt(str(error))
            if str(error) != self._last_policy_error:
                self._last_policy_error = str(error)
                self.output.note("policy", outcome="kept", error=str(error))
                self.output.tell_user(f"keeping the old rules, because the changed policy cannot be used: {error}")
            return False
        self._last_policy_error = None
        return True

    def _load(self, files: Sequence[str], grants: Grants) -> Policy:
        setup = self._setup
        return load_policy(files, grants, setup.identity, organisation=folders.ORGANISATION, principal=setup.principal)

    def _adopt(self, policy: Policy) -> None:
        started = self._setup.policy
        self.guard.adopt(policy)
        if policy.digest != self.policy.digest:
            self.output.note("policy", outcome="reloaded", **_described(policy))
            later = policy.grants != started.grants or policy.audit != started.audit
            remark = "; `sandbox` and `audit` change at the server's next start" if later else ""
            self.output.tell_user(f"took up the changed rules ({policy.digest[:12]}){remark}")
        self.policy = policy
        try:
            admit(self._setup.invocation, self._setup.identity, policy)
        except GuardError as error:
            self.halt(str(error))

    def halt(self, reason: str) -> None:
        self.guard.halt(reason)
        self._stop(reason)

    def close(self, status: int | None, reason: str) -> None:
        self.output.checkpoint()
        if self.grants:
            self.grants.close()
        with contextlib.suppress(GuardError):  # consent for the session lapses by itself
            self._consents.end_session()
        if not self._setup.store:
            self._store.close()
        self.log.close(status=status, reason=reason)
        if draft := self._setup.invocation.learn:
            from mcpguard.app.learning import write_draft

            write_draft(self.log.path, draft, self._setup.policy.grants)
            self.output.tell_user(f"drafted a policy in {draft}: review it, then run with `-p {draft}`")


def _described(policy: Policy) -> Object:
    sources = [{"path": source.path, "text": source.text, "digest": source.digest} for source in policy.sources]
    serial = next((source.serial for source in policy.sources if source.serial is not None), None)
    return {"policy": sources, "policy_digest": policy.digest, "bundle_serial": serial}


def _fingerprints(scanner: Scanner, given: Object) -> list[Object]:
    """The secrets that the server was given, so that a search for a leaked one finds every server that held it."""
    only_secrets = scanner.profile(hidden_text=False, injection=False, pii=False, patterns={})
    found = {(finding.path[0], finding.fingerprint) for finding in scanner.scan(given, encode(given), only_secrets)}
    return [{"name": name, "fingerprint": fingerprint} for name, fingerprint in sorted(found, key=str) if fingerprint]


def _local_paths(command: tuple[str, ...]) -> list[str]:
    """Folders of this machine that a server may quote in its definitions."""
    arguments = [argument.rpartition("=")[2] for argument in command[1:]]
    paths = [os.getcwd(), os.path.expanduser("~"), *filter(os.path.exists, arguments)]
    return [form(path) for path in paths for form in (os.path.abspath, os.path.realpath)]
