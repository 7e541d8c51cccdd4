"""The page on which a person adds their own keys, answers held calls and clears their labels."""

import secrets
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Protocol
from urllib.parse import parse_qsl

import jinja2

from mcpguard.caller import Caller
from mcpguard.errors import GuardError
from mcpguard.network.broker.stand_ins import SHORTEST_KEY
from mcpguard.protocol.wire import Json
from mcpguard.state import consents, labels, people
from mcpguard.state.store import Store
from mcpguard.transport.http_server.responses import Headers, Receive, Scope, Send, respond
from mcpguard.transport.http_server.team.browser import ACCOUNT_PATH, CALLBACK_PATH, SignIn, Visitor, is_same
from mcpguard.transport.http_server.team.keys import is_usable_key
from mcpguard.transport.http_server.team.offers import Offer, OwnKey
from mcpguard.transport.http_server.team.visits import Team

_LARGEST_FORM = 64 * 1024
_SCOPES = {"once": "This once", "1h": "For an hour", "1d": "For a day"}


class Record(Protocol):
    """The gateway's own log."""

    def refused(self, caller: Caller | None, **fields: Json) -> None: ...
    def account(self, caller: Caller, action: str, **fields: Json) -> None: ...


class AccountPage:
    """Its address is the same for everyone. Whose things it shows depends only on who has signed in."""

    def __init__(self, team: Team, store: Store, log: Record) -> None:
        self._team = team
        self._store = store
        self._log = log
        self._sign_in = SignIn(team.issuer, team.resources.origin, store.key)
        environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
        self._template = environment.from_string(Path(__file__).with_suffix(".html").read_text())

    async def serve(
        self, scope: Scope, headers: Mapping[str, str], offers: Sequence[Offer], receive: Receive, send: Send
    ) -> None:
        visitor = self._sign_in.visitor(headers)
        try:
            if scope["path"] == CALLBACK_PATH:
                query = dict(parse_qsl(scope["query_string"].decode("latin-1")))
                caller, redirect = await self._sign_in.finish(query, headers)
                self._log.account(caller, "signed-in")
                await respond(send, 303, headers=redirect)
            elif scope["method"] == "POST":
                form = await _read_form(receive)
                if not visitor or not is_same(form.get("token"), visitor.form_token):
                    raise GuardError("Your sign-in has lapsed, so nothing was changed.")
                self._act(visitor.caller, form, offers)
                await respond(send, 303, headers=[(b"location", ACCOUNT_PATH.encode())])
            elif visitor:
                await self._show(send, 200, error=None, **self._contents(visitor, offers))
            else:
                await respond(send, 303, headers=self._sign_in.begin())
        except GuardError as error:
            address = (scope["client"] or [None])[0]
            self._log.refused(visitor and visitor.caller, status=400, reason=str(error), server=None, address=address)
            await self._show(send, 400, error=str(error))

    def _act(self, caller: Caller, form: Mapping[str, str], offers: Sequence[Offer]) -> None:
        action, name, person = form.get("action"), form.get("name", ""), caller.person_key
        if action in ("store-key", "remove-key"):
            self._change_key(caller, form, offers, is_removal=action == "remove-key")
        elif action in ("grant", "revoke") and name in [held.id for held in people.consents_of(self._store, person)]:
            if action == "revoke":
                self._log.account(caller, "consent-revoked", name=name)
                consents.revoke(self._store, name)
            elif form.get("scope") in _SCOPES:
                self._log.account(caller, "consent-granted", name=name, scope=form["scope"])
                consents.grant(self._store, name, form["scope"])
        elif action == "clear-labels":
            self._log.account(caller, "labels-cleared", name=name)
            for host, label, agent in people.labels_of(self._store, person):
                if agent == name:
                    labels.clear(self._store, host, label)
        else:
            raise GuardError("That is no longer there, so nothing was changed.")

    def _change_key(
        self, caller: Caller, form: Mapping[str, str], offers: Sequence[Offer], *, is_removal: bool
    ) -> None:
        server, name, value = (form.get(field, "").strip() for field in ("server", "name", "value"))
        keys = [key for offer in offers if offer.name == server for key in _stored_keys(offer) if key.name == name]
        if not keys:
            raise GuardError("No server asks for such a key.")
        shortest = SHORTEST_KEY if keys[0].is_stand_in else 1
        if not (is_removal or (is_usable_key(value) and len(value) >= shortest)):
            raise GuardError(f"This key must be one line of {shortest} to 16,384 ASCII characters. Nothing was stored.")
        self._log.account(caller, "key-removed" if is_removal else "key-stored", server=server, name=name)
        if is_removal:
            self._team.own_keys.remove(caller.person_key, server, name)
        else:
            self._team.own_keys.set(caller.person_key, server, name, value)
        for process in self._team.processes.all(caller.person_key):
            if process.offer.name == server:
                self._team.processes.retire(process)

    def _contents(self, visitor: Visitor, offers: Sequence[Offer]) -> dict[str, object]:
        person = visitor.caller.person_key
        by_agent: dict[str, list[str]] = {}
        for _, label, agent in people.labels_of(self._store, person):
            by_agent.setdefault(agent, []).append(label)
        return {
            "who": visitor.caller.display_name or visitor.caller.person,
            "token": visitor.form_token,
            "keys": [
                (offer.name, key, key.name in self._team.own_keys.of(person, offer.name))
                for offer in offers
                for key in _stored_keys(offer)
            ],
            "consents": [
                (held, consents.terminal_text(self._store, held.id)) for held in people.consents_of(self._store, person)
            ],
            "scopes": _SCOPES,
            "labels": by_agent,
        }

    async def _show(self, send: Send, status: int, **contents: object) -> None:
        nonce = secrets.token_urlsafe(16)
        policy = f"default-src 'none'; style-src 'nonce-{nonce}'; form-action 'self'; frame-ancestors 'none'"
        headers: Headers = [
            (b"content-type", b"text/html; charset=utf-8"),
            (b"content-security-policy", policy.encode()),
            (b"cache-control", b"no-store"),
            (b"referrer-policy", b"same-origin"),
        ]
        body = self._template.render(nonce=nonce, path=ACCOUNT_PATH, **contents).encode(errors="replace")
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body})


def _stored_keys(offer: Offer) -> list[OwnKey]:
    return [key for key in offer.every_own_key() if not key.exchange]


async def _read_form(receive: Receive) -> dict[str, str]:
    body = b""
    while len(body) <= _LARGEST_FORM and (event := await receive())["type"] == "http.request":
        body += event["body"]
        if not event["more_body"]:
            return dict(parse_qsl(body.decode("latin-1")))
    raise GuardError("The form is too large, or was cut short.")
