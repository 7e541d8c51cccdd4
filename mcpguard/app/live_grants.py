"""Keeps a running server's grants as the user wants them: follows their answers, `allow` and `revoke`."""

import contextlib
import os
import select
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Protocol

import anyio

from mcpguard.app.advice import UserAdvice
from mcpguard.app.allowed import obstacle_to
from mcpguard.app.output import LiveOutput
from mcpguard.app.questions import Questions
from mcpguard.app.refusals import SandboxedServer
from mcpguard.app.startup import Setup, prepare, start_server
from mcpguard.detect.scanner import Scanner
from mcpguard.errors import GuardError
from mcpguard.grant_flags import PATH_KINDS, GrantFlag
from mcpguard.grants import Grants
from mcpguard.guard.session import Session
from mcpguard.network.hosts import HostGrant
from mcpguard.policy.engine import Policy
from mcpguard.policy.files import PolicyFiles
from mcpguard.protocol.wire import Object
from mcpguard.state.access import About, Answer
from mcpguard.transport.peer import ServerPeer


class GuardedSession(Protocol):
    policy: Policy
    scanner: Scanner
    output: LiveOutput
    guard: Session

    def regrant(self, setup: Setup) -> None: ...
    def halt(self, reason: str) -> None: ...


class LiveGrants:
    def __init__(self, live: GuardedSession, setup: Setup, server: SandboxedServer, session: str) -> None:
        assert setup.allowed is not None
        assert setup.allowed.server is not None
        self._live, self.setup, self._server, self.session = live, setup, server, session
        self._allowed, self.store = replace(setup.allowed, left_out=dict(setup.allowed.left_out)), setup.allowed.server
        self._resources = contextlib.ExitStack()
        self._changes = self._resources.enter_context(self.store.watched(session))
        self._poll = select.poll()
        self._poll.register(self._changes, select.POLLIN)
        self.answers: list[Answer] = []
        self.new: list[GrantFlag] = []
        """Allowed since the running process was launched."""
        self._questions = questions = Questions(self, live, server)
        self.before, self.after, self.withheld_root = questions.before, questions.after, questions.withheld_root
        server.advice, server.on_held, server.relaunches = UserAdvice(self, live), questions.held, self

    def begin(self) -> None:
        """Call this once the session's log has its start."""
        identity, scrub = self.setup.identity, self._live.scanner.scrub
        policies = [os.path.abspath(each) if os.path.isfile(each) else each for each in self.setup.invocation.policies]
        command = self._live.scanner.scrub_command(identity.command)
        name, source, origin = scrub([identity.name, identity.source, self._allowed.origin])
        self.store.introduce(About(name, identity.kind, source, identity.version, command, policies, origin))
        self._report_left_out()
        self.answers = self.store.answers()
        if self._allowed.is_stale():  # they changed while the server was being launched
            self._take_up()

    def close(self) -> None:
        self._resources.close()

    # Changes

    async def follow(self) -> None:
        while True:
            await anyio.wait_readable(self._changes)
            self.catch_up()

    def catch_up(self) -> None:
        """Also called before each of the host's messages, so that none overtakes a command that has returned."""
        if self._poll.poll(0):
            os.read(self._changes, 4096)
            self._take_up()

    def remember(self, answers: Sequence[Answer], calls: Sequence[Object]) -> None:
        """`calls` are those that the user was asked in."""
        try:
            self.store.remember(answers)
        except (GuardError, OSError) as error:
            self.left_out.update({each.flag: f"the answer could not be stored: {error}" for each in answers})
        else:
            self._take_up(calls)

    def _take_up(self, calls: Sequence[Object] = ()) -> None:
        """Whatever goes wrong, the server must not keep a grant that the user may have taken back."""
        before = self._allowed.flags
        wanted: dict[GrantFlag, Answer] = {}
        try:
            self.answers = self.store.answers()
            wanted = {each.flag: each for each in self.answers if each.holds_for(self.session)}
            if wanted.keys() == set(before):
                return
            again = replace(self._allowed, session=self.session)
            setup = prepare(again.requested, self.setup.principal, again)
            again.vet(setup)
        except (GuardError, OSError) as error:
            if not wanted.keys() >= set(before):
                self._live.halt(f"The server's grants were changed, and it cannot start without them: {error}")
            self._allowed.left_out |= dict.fromkeys(wanted.keys() - before, str(error))
            self._report_left_out()
            return
        old, self.setup, self._allowed = self.setup, setup, again
        self._report_left_out()
        added = [flag for flag in again.flags if flag not in before]
        removed = [flag for flag in before if flag not in again.flags]
        for flag in added:
            answer = wanted.get(flag) or Answer(flag, "always", 0, "cli")  # or it was given this very moment
            self.log("granted", flag, calls, scope=answer.scope, via=answer.via)
        for flag in removed:
            self.log("revoked", flag, (), via="cli")
        self.new = [flag for flag in (*self.new, *added) if flag not in removed]
        if added or removed:
            self._live.regrant(setup)
            self._apply(old.policy.grants, added, is_narrowed=bool(removed))

    def _apply(self, old: Grants, added: Sequence[GrantFlag], *, is_narrowed: bool) -> None:
        """The supervisor makes every connection, so a new host needs no new process. Mounts and variables do."""
        server, new = self._server, self.setup.policy.grants
        is_wider = not is_narrowed and set(old.network) <= set(new.network)
        if is_wider:
            server.sandboxed.tell_supervisor("network", list(map(str, new.network)))
            server.refusals.lift(added)
        only_hosts = is_wider and new._replace(network=old.network) == old
        is_too_late = any(map(server.refusals.was_met_outside_calls, added))
        if not only_hosts or is_too_late or server.is_relaunch_due:
            server.relaunch(partial(_start_again, self.setup, self.answers), hurry=is_narrowed)

    def cut_off(self) -> None:
        reason = "The server was stopped during this call and started again, because the user took a grant back."
        self._live.guard.abandon_forwarded(reason, set(self._server.working).__contains__)

    def failed(self, cause: str) -> None:
        last_words = self._server.current.explain("\n".join(self._live.output.stderr_tail), 1) or ""
        self._live.halt(
            f"The server's grants changed, and it could not be started again. {cause} {last_words} "
            "`mcpguard allow` lists its grants. Then start it again in the host."
        )

    def relaunched(self) -> None:
        server = self._server
        self.new = self.new if server.has_later_start else []
        self._live.scanner.add_given(server.given)
        details = {"walls": server.walls, "server_version": self.setup.identity.version}
        self._live.output.note("access", outcome="relaunched", detail="its grants changed", calls=[], **details)
        self._live.output.tell_user(f"started the server again. {server.current.summary}")
        self._questions.relaunched()

    def _report_left_out(self) -> None:
        for flag, obstacle in self._allowed.left_out.items():
            self._live.output.tell_user(f"left out `{flag}`, which you allowed earlier: {obstacle}")

    def log(self, outcome: str, flag: GrantFlag, calls: Sequence[Object], **details: str) -> None:
        self._live.output.note("access", outcome=outcome, grant=str(flag), calls=list(calls), **details)

    # What the user has said, and what could be granted

    @property
    def left_out(self) -> dict[GrantFlag, str]:
        return self._allowed.left_out

    def is_plain(self, flag: GrantFlag) -> bool:
        """A name that holds a secret is neither stored nor shown. A backtick would end the command's quotation."""
        return "`" not in flag.value and bool(self._live.scanner.scrub(flag.value) == flag.value)

    def is_allowed(self, flag: GrantFlag) -> bool:
        return any(each.covers(flag) for each in self._allowed.flags)

    def is_declined(self, flag: GrantFlag, *, by_choice: bool = False) -> bool:
        """`by_choice` counts only the form's own no, which no host gives by itself."""
        noes = (each for each in self.answers if each.until and each.until > time.time())
        return any(_is_about(each.flag, flag) for each in noes if each.scope == "no" or not by_choice)

    def obstacle_to(self, flags: Sequence[GrantFlag]) -> str | None:
        policy = self._live.policy
        files = PolicyFiles(policy.layers, policy.sources, policy.stamps)

        def bind(grants: Grants) -> Policy:
            return files.bind(grants, self.setup.identity, self.setup.principal)

        return obstacle_to(flags, self.setup.invocation.grants, bind)


def _start_again(setup: Setup, answers: Sequence[Answer]) -> ServerPeer:
    """The old process could plant a link until it ended, which was after the grants were checked."""
    for answer in answers:
        if setup.allowed and answer.flag in setup.allowed.flags and answer.is_yes and answer.has_moved:
            raise GuardError(f"`{answer.flag}` has come to lead elsewhere.")
    return start_server(setup)


def _is_about(declined: GrantFlag, flag: GrantFlag) -> bool:
    """A no also holds for what lies in or around the folder, for writing it, and for the host's other ports."""
    if declined.kind in PATH_KINDS and flag.kind in PATH_KINDS:
        first, second = declined._replace(kind="read"), flag._replace(kind="read")
        return flag.kind in (declined.kind, "write") and (first.covers(second) or second.covers(first))
    if declined.kind == flag.kind == "net":
        hosts = {HostGrant.parse(each.value).host for each in (declined, flag)}
        return declined == flag or (len(hosts) == 1 and hosts != {"localhost"})
    return declined == flag
