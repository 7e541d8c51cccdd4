"""The ASGI application of a gateway. It authenticates each request, and holds each person to their limits."""

import time
from collections import defaultdict
from collections.abc import Iterable

from mcpguard.caller import Caller
from mcpguard.errors import GuardError
from mcpguard.protocol.messages import Code
from mcpguard.protocol.wire import encode
from mcpguard.state.store import Store
from mcpguard.transport.http_server.access import AccessRules
from mcpguard.transport.http_server.responses import HttpError, Receive, Scope, Send, respond
from mcpguard.transport.http_server.routes import Application, Exchange
from mcpguard.transport.http_server.team import metrics
from mcpguard.transport.http_server.team.account import AccountPage, Record
from mcpguard.transport.http_server.team.browser import ACCOUNT_PATH
from mcpguard.transport.http_server.team.offers import Offer
from mcpguard.transport.http_server.team.resources import METADATA_PATH
from mcpguard.transport.http_server.team.tokens import AccessToken, InvalidToken, Verifier
from mcpguard.transport.http_server.team.visits import Person, Team, Visit

_MAX_OPEN_REQUESTS = 500
_RETRY = [(b"retry-after", b"5")]


class TeamApplication(Application):
    def __init__(
        self, team: Team, verifier: Verifier, site: AccessRules, store: Store, log: Record, page: AccountPage | None
    ) -> None:
        self.is_draining = False
        self.is_probed = False
        """Whether anyone watches /ready."""
        self._team = team
        self._verifier = verifier
        self._site = site
        self._store = store
        self._log = log
        self._page = page
        self._offers: dict[str, Offer] = {}
        self._people: defaultdict[str, Person] = defaultdict(Person)

    def offer(self, offers: Iterable[Offer]) -> None:
        """The processes of any other offer finish their calls, and end."""
        self._offers = {offer.path: offer for offer in offers}
        for process in self._team.processes.all():
            if process.offer not in self._offers.values():
                self._team.processes.retire(process)

    def tidy(self) -> None:
        """Forgets the people who have gone, and with them their keys."""
        processes = self._team.processes
        for key, person in list(self._people.items()):
            person.tidy()
            is_rested = person.allowance.unused_for() > processes.limits.requests_within
            if is_rested and not (person.open_requests or processes.all(key)):
                del self._people[key]
        metrics.PEOPLE.set(len(self._people))

    def close_streams(self) -> None:
        for person in self._people.values():
            for session in person.sessions.values():
                session.listener.close()

    async def route(self, scope: Scope, headers: dict[str, str], receive: Receive, send: Send) -> None:
        path = scope["path"].removesuffix("/")
        if offer := self._offers.get(path):
            await self._serve(offer, scope, headers, receive, send)
        elif path == "/ready":  # a balancer's probe may have no Host
            await self._report_readiness(send)
        elif path == "/health":
            processes = self._team.processes
            state = {"status": "ok", "sessions": len(processes.all()), "failed_servers": processes.failures}
            await respond(send, 200, encode(state))
        elif path.startswith(METADATA_PATH) and (offer := self._offers.get(path.removeprefix(METADATA_PATH) or "/mcp")):
            await respond(send, 200, encode(self._team.resources.metadata(offer)))
        elif self._page and path.startswith(ACCOUNT_PATH):
            self._site.check_site(headers)
            await self._page.serve(scope, headers, list(self._offers.values()), receive, send)
        else:
            raise HttpError(404, "No server is offered at this path.")

    async def _report_readiness(self, send: Send) -> None:
        self.is_probed = True
        faults = {
            "draining": self.is_draining,
            "the issuer's keys are not known": not self._team.issuer.keys,
            "the state cannot be reached": self._store.fault,
        }
        cause = next((cause for cause, holds in faults.items() if holds), None)
        await respond(send, 503 if cause else 200, encode({"status": cause or "ready"}))

    async def _serve(self, offer: Offer, scope: Scope, headers: dict[str, str], receive: Receive, send: Send) -> None:
        began = time.monotonic()

        async def count_and_send(event: Scope) -> None:
            if "status" in event:
                metrics.count_response(offer.name, event["status"], time.monotonic() - began)
            await send(event)

        caller = None
        try:
            self._site.check_site(headers)
            token = await self._authenticate(offer, scope, headers)
            caller = token.caller
            person = self._admit(offer, caller)
            person.open_requests += 1
            try:
                visit = Visit(self._team, person, offer, token)
                await Exchange(visit, person.held, headers, receive, count_and_send).run(scope["method"])
            except GuardError as error:
                raise HttpError(503, str(error), code=Code.UNANSWERED, headers=_RETRY) from None
            finally:
                person.open_requests -= 1
        except HttpError as error:
            if error.status != 405:  # which is how a client learns that there is no stream
                fields = {"status": error.status, "reason": error.error["message"].removeprefix("mcpguard: ")}
                self._log.refused(caller, **fields, server=offer.name, address=(scope["client"] or [None])[0])
            await error.write(count_and_send)

    async def _authenticate(self, offer: Offer, scope: Scope, headers: dict[str, str]) -> AccessToken:
        resources = self._team.resources
        if b"access_token=" in scope["query_string"]:
            reason = "A token must not travel in the query."
            raise HttpError(400, reason, headers=resources.sign_in(offer, "invalid_request"))
        scheme, _, text = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            raise HttpError(401, "Sign in, and send `Authorization: Bearer TOKEN`.", headers=resources.sign_in(offer))
        try:
            return await self._verifier.verify(text.strip(), resources.audience(offer))
        except InvalidToken as error:
            reason = f"The token was refused. {error}"
            raise HttpError(401, reason, headers=resources.sign_in(offer, "invalid_token")) from None

    def _admit(self, offer: Offer, caller: Caller) -> Person:
        resources, limits = self._team.resources, self._team.processes.limits
        if not caller.scopes.issuperset(resources.required_scopes):
            reason = f"The token needs the scope {' and '.join(resources.required_scopes)}."
            raise HttpError(403, reason, code=Code.REFUSED, headers=resources.insufficient_scope(offer, caller, ()))
        person = self._people[caller.person_key]
        if not person.allowance.take(limits.requests, limits.requests_within):
            reason = f"You have sent more than {limits.requests:,} requests in {limits.requests_within:g} s."
            raise HttpError(429, reason, code=Code.REFUSED, headers=_RETRY)
        if person.open_requests >= _MAX_OPEN_REQUESTS:
            raise HttpError(429, f"You have {_MAX_OPEN_REQUESTS} requests open.", code=Code.REFUSED, headers=_RETRY)
        if self._store.fault:
            reason = "The gateway's shared state cannot be reached. Nothing was forwarded."
            raise HttpError(503, reason, code=Code.UNANSWERED, headers=_RETRY)
        return person
