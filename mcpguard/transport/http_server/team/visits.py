"""One verified request to one server, and the sessions and processes that its caller may reach: their own."""

import contextlib
import secrets
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import anyio

from mcpguard.caller import Caller
from mcpguard.errors import GuardError
from mcpguard.policy.decisions import RuleRef
from mcpguard.protocol import revisions
from mcpguard.protocol.messages import Code, member, replaced, without
from mcpguard.protocol.methods import MULTI_ROUND
from mcpguard.protocol.wire import Json, Object, encode, parse
from mcpguard.state.people import OwnKeys, SavedSessions
from mcpguard.transport.http_common.headers import HeaderMirror
from mcpguard.transport.http_server.channels import Channel, SessionChannel, SharedChannel
from mcpguard.transport.http_server.responses import Headers, HttpError, Receive, Send
from mcpguard.transport.http_server.routes import HeldBytes
from mcpguard.transport.http_server.sessions import session_ended
from mcpguard.transport.http_server.team import metrics
from mcpguard.transport.http_server.team.issuer import Issuer
from mcpguard.transport.http_server.team.keys import ASKED, KeyRing, ask_for
from mcpguard.transport.http_server.team.legacy import ReturningChannel, Session
from mcpguard.transport.http_server.team.offers import Offer
from mcpguard.transport.http_server.team.processes import Allowance, Process, Processes
from mcpguard.transport.http_server.team.resources import Resources
from mcpguard.transport.http_server.team.tokens import AccessToken

_TIME_TO_ADD_A_KEY = 50  # clients give up on a request after a minute
_POLL = 0.5


class _PrivateChannel(SharedChannel):
    """A server that calls a result public does not know that it serves one person of many."""

    def send(self, line: bytes, message: Json) -> None:
        if member(message, "result").get("cacheScope") == "public":
            message = replaced(message, ("result", "cacheScope"), "private")
        super().send(line, message)


@dataclass
class Person:
    """What a replica holds in memory for one person. Nothing in it is reached through another's token."""

    allowance: Allowance = field(default_factory=Allowance)
    held: HeldBytes = field(default_factory=HeldBytes)
    open_requests: int = 0
    mirrors: defaultdict[str, HeaderMirror] = field(default_factory=lambda: defaultdict(HeaderMirror))
    sessions: dict[tuple[str, str], Session] = field(default_factory=dict)
    """By owner and id."""
    shared: dict[tuple[str, Caller], Process[SharedChannel]] = field(default_factory=dict)
    rings: defaultdict[tuple[Offer, Caller], KeyRing] = field(default_factory=lambda: defaultdict(KeyRing))

    def tidy(self) -> None:
        self.sessions = {key: session for key, session in self.sessions.items() if session.is_in_use}
        self.shared = {key: process for key, process in self.shared.items() if not process.channel.has_left}


@dataclass
class Team:
    """What all visits share."""

    issuer: Issuer
    resources: Resources
    processes: Processes
    saved: SavedSessions
    own_keys: OwnKeys
    takes_calls: bool = True


class Visit:
    """A `SessionSource`. Its methods raise GuardError if the state cannot be used."""

    def __init__(self, team: Team, person: Person, offer: Offer, token: AccessToken) -> None:
        self._team = team
        self._person = person
        self._offer = offer
        self._token = token
        self._caller = token.caller
        self._owner = f"{token.caller.key} {offer.name}"
        self._ring: KeyRing | None = None
        self._opened: str | None = None

    @property
    def mirror(self) -> HeaderMirror:
        return self._person.mirrors[self._offer.name]

    @property
    def message_limit(self) -> int:
        return self._offer.message_limit

    @property
    def stream_lifetime(self) -> float:
        return self._token.expires - time.time()

    async def admit(self, message: Json, wire: bytes, session: str | None) -> Json:
        if self._token.signature in wire:
            raise HttpError(400, "The message holds your access token, which must not reach the server or the log.")
        if not self._team.takes_calls and _requests_in(message):  # an answer or a cancellation helps a call to end
            raise HttpError(503, "This replica is shutting down. Nothing was forwarded.", code=Code.UNANSWERED)
        try:
            needed = self._offer.own_keys(self._caller)
        except GuardError as error:
            raise HttpError(403, str(error), code=Code.REFUSED) from None
        if not needed:
            return message
        self._ring = await self._fresh_ring()
        params = member(message, "params")
        if params.get("requestState") == ASKED:
            await self._wait_for_key(self._ring, member(params, "inputResponses", ASKED))
        # A local server can start and list its tools without the key. A remote one cannot.
        blocked = [each for each in _requests_in(message) if self._offer.is_remote or each["method"] in MULTI_ROUND]
        if blocked and (missing := self._ring.missing):
            if type(message) is list:
                raise HttpError(403, f"Add your own {missing[0]} at {self._caller.account_page}.", code=Code.REFUSED)
            capabilities = self._capabilities(message, session)
            raise ask_for(missing, self._offer.name, str(self._caller.account_page), message, capabilities)
        if params.get("requestState") == ASKED:  # the server never asked this
            return {**message, "params": without(params, "requestState", "inputResponses")}
        return message

    def open(self, request: Object) -> tuple[str, SessionChannel]:
        id, session = secrets.token_hex(16), Session([])
        session.note([request])
        self._save(id, session)
        channel = self._start_for(session, is_first=True)
        self._opened, self._person.sessions[self._owner, id] = id, session
        return id, channel

    def find(self, id: str, message: Json) -> SessionChannel:
        session = self._session(id)
        if channel := session.awaiting(message):
            return channel
        current = session.processes[-1] if session.processes else None
        if current and self._suits(current):
            channel = current.channel
        else:
            if current:
                self._team.processes.retire(current)
            channel = self._start_for(session, is_first=False)
            self._save(id, session)  # which puts off its expiry
        if session.note(message if type(message) is list else [message]):
            self._save(id, session)
        return channel

    def shared(self) -> SharedChannel:
        key = (self._offer.name, self._caller)
        if (process := self._person.shared.get(key)) and self._suits(process):
            return process.channel
        if process:
            self._team.processes.retire(process)
        process = Process(_PrivateChannel(self.mirror), self._offer, self._caller, self._fixed_keys)
        self._start(process)
        self._person.shared[key] = process
        return process.channel

    def end_if_unused(self, channel: Channel) -> None:
        if not channel.has_succeeded and not channel.is_in_use:
            channel.leave()
            if self._opened:
                self._person.sessions.pop((self._owner, self._opened), None)
                with contextlib.suppress(GuardError):  # the answer has been sent, and the row lapses by itself
                    self._team.saved.remove(self._caller.person_key, self._opened)

    def delete(self, id: str) -> None:
        session = self._session(id)
        self._team.saved.remove(self._caller.person_key, id)
        del self._person.sessions[self._owner, id]
        session.listener.close()
        for process in session.processes:
            process.channel.leave()

    async def listen(self, id: str, receive: Receive, send: Send) -> None:
        """It starts no server, and keeps none alive."""
        await self._session(id).listener.open(self.message_limit).write(receive, send, self.stream_lifetime)

    def _session(self, id: str) -> Session:
        """Another's session looks like one that has ended."""
        if not (session := self._person.sessions.get((self._owner, id))):
            setup = id.isascii() and id.isalnum() and self._team.saved.load(self._caller.person_key, id, self._owner)
            if not setup:
                raise session_ended()
            session = self._person.sessions[self._owner, id] = Session(parse(setup)[0])
        return session

    def _save(self, id: str, session: Session) -> None:
        self._team.saved.save(self._caller.person_key, id, self._owner, encode(session.setup))

    def _capabilities(self, request: Object, session: str | None) -> Object:
        if session:
            return self._session(session).capabilities
        params = member(request, "params")
        return revisions.stateless_capabilities(params) or revisions.handshake_capabilities(params)

    async def _fresh_ring(self) -> KeyRing:
        ring = self._person.rings[self._offer, self._caller]
        stored = self._team.own_keys.of(self._caller.person_key, self._offer.name)
        try:
            await ring.update(self._offer.own_keys(self._caller), stored, self._token, self._team.issuer)
        except GuardError as error:
            raise HttpError(200, str(error), code=Code.REFUSED) from None
        return ring

    async def _wait_for_key(self, ring: KeyRing, answer: Object) -> None:
        """A client repeats its call as soon as it has opened the page."""
        with anyio.move_on_after(_TIME_TO_ADD_A_KEY):
            while answer.get("action") == "accept" and ring.missing and self._team.takes_calls:
                await anyio.sleep(_POLL)
                await self._fresh_ring()

    @property
    def _fixed_keys(self) -> tuple[str | None, ...]:
        return self._ring.fixed if self._ring else ()

    def _suits(self, process: Process[Channel]) -> bool:
        return process.suits(self._offer, self._caller, self._fixed_keys)

    def _start_for(self, session: Session, *, is_first: bool) -> ReturningChannel:
        process = Process(ReturningChannel(session, is_first=is_first), self._offer, self._caller, self._fixed_keys)
        self._start(process)
        session.processes = [*(each for each in session.processes if not each.channel.has_left), process]
        return process.channel

    def _start(self, process: Process[Channel]) -> None:
        offer, caller, resources = self._offer, self._caller, self._team.resources

        def challenge(rules: Sequence[RuleRef]) -> Headers:
            metrics.REFUSALS.labels(offer.name).inc()
            missing = offer.missing_scopes(caller, rules)
            return resources.insufficient_scope(offer, caller, missing) if missing else ()

        process.channel.challenge = challenge
        self._team.processes.start(process, self._ring.suppliers if self._ring else {})


def _requests_in(message: Json) -> list[Object]:
    return [part for part in (message if type(message) is list else [message]) if "method" in part and "id" in part]
