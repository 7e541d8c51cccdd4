"""A small host of our own, for the commands that talk to a server themselves."""

import itertools
from collections.abc import Awaitable, Callable, Sequence

import anyio

from mcpguard import __version__
from mcpguard.errors import GuardError
from mcpguard.guard.checks.definitions import LISTINGS
from mcpguard.guard.ports import CatalogEntry
from mcpguard.protocol import messages, revisions
from mcpguard.protocol.messages import member
from mcpguard.protocol.wire import Json, Object, encode
from mcpguard.transport.peer import Inbox, Peer, ServerPeer

_ABOUT_US = {"name": "mcpguard", "version": __version__}
_MAX_PAGES = 1000


class RequestFailed(GuardError):
    """The answer was an error."""


class Client(Peer):
    def __init__(self, script: Callable[["Client"], Awaitable[None]], server: ServerPeer) -> None:
        self._script = script
        self.server = server
        self._ids = itertools.count(1)
        self._meta: Object = {}
        self._awaited: int | None = None
        self._answer: Object = {}
        self._answered = anyio.Event()
        self.handshake: Object = {}
        self.entries: list[CatalogEntry] = []
        self.failure: GuardError | None = GuardError("The server ended before it had answered.")

    async def run(self, inbox: Inbox) -> None:
        self._inbox = inbox
        try:
            await self._shake_hands()
            await self._script(self)
            self.failure = None
        except GuardError as error:
            self.failure = error

    def send(self, line: bytes, message: Json) -> None:
        for item in message if isinstance(message, list) else [message]:
            if "method" not in item and item["id"] == self._awaited:
                self._answer = item
                self._answered.set()
            elif item.get("method") == "ping":
                self._inbox.message(encode(messages.result(item["id"], {})))
            elif "method" in item and "id" in item:
                self._inbox.message(encode(messages.error(item["id"], messages.Code.METHOD_NOT_FOUND, "Not offered.")))

    def listed(self, entries: Sequence[CatalogEntry]) -> None:
        self.entries += entries

    async def request(self, method: str, params: Object) -> Object:
        self._awaited, self._answered = next(self._ids), anyio.Event()
        self._inbox.message(encode(messages.request(self._awaited, method, params | self._meta)))
        await self._answered.wait()
        if "error" in self._answer:
            raise RequestFailed(f"{method}: {member(self._answer, 'error').get('message')}")
        return member(self._answer, "result")

    async def list_all(self, method: str) -> list[Json]:
        """The items of every page. A feature that the server lacks, or the policy denies, gives an empty list."""
        items: list[Json] = []
        params: Object = {}
        for _ in range(_MAX_PAGES):
            try:
                page = await self.request(method, params)
            except RequestFailed:
                if member(self._answer, "error").get("code") == messages.Code.METHOD_NOT_FOUND:
                    return items
                raise
            items += page.get(LISTINGS[method].key, [])
            if not page.get("nextCursor"):
                return items
            params = {"cursor": page["nextCursor"]}
        raise GuardError(f"{method} has more than {_MAX_PAGES:,} pages.")

    async def _shake_hands(self) -> None:
        """Try `initialize` first, since some servers never answer a method that they do not know."""
        hello = {"protocolVersion": revisions.LATEST_LEGACY, "capabilities": {}, "clientInfo": _ABOUT_US}
        try:
            self.handshake = await self.request("initialize", hello)
        except RequestFailed:
            if member(self._answer, "error").get("code") in (messages.Code.REFUSED, messages.Code.UNANSWERED):
                raise
            meta = {revisions.VERSION: revisions.MODERN, revisions.CAPABILITIES: {}, revisions.CLIENT_INFO: _ABOUT_US}
            self._meta = {"_meta": meta}
            self.handshake = await self.request("server/discover", {})
        else:
            self._inbox.message(encode(messages.notification("notifications/initialized", {})))
