"""Puts one live session together: redactor, log, shared state and guard."""

import contextlib
import os
from collections.abc import Callable

from mcpguard import folders
from mcpguard.app.output import LiveOutlet
from mcpguard.app.startup import Setup, admit, policy_for
from mcpguard.audit.writer import SessionLog
from mcpguard.detect.keys import installation_key
from mcpguard.detect.scanner import Scanner
from mcpguard.errors import GuardError
from mcpguard.guard.session import Session
from mcpguard.policy.engine import CeilingError, Policy
from mcpguard.policy.loading import load_policy, with_earlier_own_layers
from mcpguard.protocol.wire import Object, encode
from mcpguard.state.consents import SessionConsents
from mcpguard.state.labels import HostLabels, find_host
from mcpguard.state.pins import ServerPins
from mcpguard.state.store import Store
from mcpguard.state.world import LiveWorld
from mcpguard.transport.peer import Peer, ServerPeer


class LiveSession:
    def __init__(self, setup: Setup, host: Peer, server: ServerPeer, stop: Callable[[str], None]) -> None:
        """`stop` is called, with the reason, when the session cannot go on."""
        self._setup = setup
        self._stop = stop
        self._store = Store()
        self._last_policy_error: str | None = None
        self.policy = setup.policy
        audit, identity = setup.policy.audit, setup.identity
        self.scanner = scanner = Scanner(installation_key(), server.given)
        server.on_given = scanner.add_given
        self.log = SessionLog(
            setup.log_dir, scrub=scanner.scrub, content=audit.content, max_size=audit.max_size, otlp=audit.otlp
        )
        self.outlet = LiveOutlet(host, server, self.log, scanner, stop)

        host_process = find_host()
        labels = HostLabels(self._store, host_process)
        grants = [*setup.policy.grants.write, *setup.policy.grants.read]
        self._consents = SessionConsents(self._store, identity, self.log.session, scanner.scrub(identity.name))
        pins = ServerPins(self._store, identity, [*grants, *_local_paths(identity.command)], scanner.scrub)
        world = LiveWorld(
            server.home,
            os.getcwd(),
            grants,
            server.confined,
            pins,
            self._consents,
            server.resolve,
            labels.read,
            labels.add,
        )
        self.guard = Session(identity.name, setup.policy, scanner, world, self.outlet)

        self.log.event(
            "start",
            host_program=host_process.program,
            server=identity.name,
            source=f"{identity.kind}:{identity.source}",
            server_version=identity.version,
            **{"url": identity.source}
            if identity.kind == "url"
            else {"command": scanner.scrub_command(identity.command)},
            cwd=world.cwd,
            home=world.home,
            grants=grants,
            walls=server.walls,
            given=_fingerprints(scanner, dict(server.given)),
            observed=admit(setup.invocation, identity, setup.policy),
            **_described(setup.policy),
        )
        self.outlet.tell_user(server.summary)

    def refresh_policy(self) -> bool:
        """Takes up changed rules. False while a broken edit keeps old ones in force."""
        if not self.policy.stale():
            return True
        invocation, identity = self._setup.invocation, self._setup.identity
        organisation = None
        try:
            # Against the grants that the server really has, whatever the user's files say by now.
            organisation = load_policy([], self._setup.policy.grants, identity, organisation=folders.ORGANISATION)
            self._adopt(policy_for(invocation, identity))
        except GuardError as error:
            if organisation:
                with contextlib.suppress(GuardError):
                    self._adopt(with_earlier_own_layers(organisation, self.policy, invocation.grants))
            elif isinstance(error, CeilingError):
                self.halt(str(error))
            if str(error) != self._last_policy_error:
                self._last_policy_error = str(error)
                self.outlet.note("policy", outcome="kept", error=str(error))
                self.outlet.tell_user(f"keeping the old rules, because the changed policy cannot be used: {error}")
            return False
        self._last_policy_error = None
        return True

    def _adopt(self, policy: Policy) -> None:
        started = self._setup.policy
        self.guard.adopt(policy)
        if policy.digest != self.policy.digest:
            self.outlet.note("policy", outcome="reloaded", **_described(policy))
            later = policy.grants != started.grants or policy.audit != started.audit
            remark = "; `sandbox` and `audit` change at the server's next start" if later else ""
            self.outlet.tell_user(f"took up the changed rules ({policy.digest[:12]}){remark}")
        self.policy = policy
        try:
            admit(self._setup.invocation, self._setup.identity, policy)
        except GuardError as error:
            self.halt(str(error))

    def halt(self, reason: str) -> None:
        self.guard.halt(reason)
        self._stop(reason)

    def close(self, status: int | None, reason: str) -> None:
        self.outlet.checkpoint()
        with contextlib.suppress(GuardError):  # consent for the session lapses by itself
            self._consents.end_session()
        self._store.close()
        self.log.close(status=status, reason=reason)
        if draft := self._setup.invocation.learn:
            from mcpguard.app.learning import write_draft

            write_draft(self.log.path, draft, self._setup.policy.grants)
            self.outlet.tell_user(f"drafted a policy in {draft}: review it, then run with `-p {draft}`")


def _described(policy: Policy) -> Object:
    sources = [{"path": source.path, "text": source.text, "digest": source.digest} for source in policy.sources]
    return {"policy": sources, "policy_digest": policy.digest}


def _fingerprints(scanner: Scanner, given: Object) -> list[Object]:
    """So that a search for a leaked secret finds every server that held it."""
    only_secrets = scanner.profile(hidden_text=False, injection=False, pii=False, patterns={})
    found = {(finding.path[0], finding.fingerprint) for finding in scanner.scan(given, encode(given), only_secrets)}
    return [{"name": name, "fingerprint": fingerprint} for name, fingerprint in sorted(found, key=str) if fingerprint]


def _local_paths(command: tuple[str, ...]) -> list[str]:
    """Folders of this machine that a server may quote in its definitions."""
    arguments = [argument.rpartition("=")[2] for argument in command[1:]]
    paths = [os.getcwd(), os.path.expanduser("~"), *filter(os.path.exists, arguments)]
    return [form(path) for path in paths for form in (os.path.abspath, os.path.realpath)]
