"""Streamable HTTP in both eras, and the ASGI application that offers it to one user at /mcp."""

import io
import math
from abc import ABC, abstractmethod
from functools import lru_cache
from typing import Protocol

from msgspec import Struct

from mcpguard import diagnostics
from mcpguard.notices import tell_user
from mcpguard.protocol import batches, revisions
from mcpguard.protocol.messages import Code, Remains, classify, member
from mcpguard.protocol.methods import LEGACY_SETUP, SUBSCRIPTION
from mcpguard.protocol.wire import Json, Malformed, Object, encode, parse
from mcpguard.transport.http_common.headers import SESSION_HEADER, VERSION_HEADER, HeaderMirror
from mcpguard.transport.http_common.sse import EVENT_STREAM
from mcpguard.transport.http_server.access import AccessRules
from mcpguard.transport.http_server.channels import Channel, SessionChannel, SharedChannel
from mcpguard.transport.http_server.responses import HttpError, Receive, Scope, Send, respond
from mcpguard.transport.http_server.sessions import Sessions

_MAX_HELD, _SMALL = 128 * 2**20, 64 * 1024
_LEGACY_VERSIONS = ("2024-11-05", "2025-03-26", "2025-06-18", revisions.LATEST_LEGACY)


class SessionSource(Protocol):
    """The sessions that the sender of one request may use. Each method may raise HttpError."""

    @property
    def mirror(self) -> HeaderMirror: ...
    @property
    def message_limit(self) -> int: ...
    @property
    def stream_lifetime(self) -> float:
        """The seconds for which a subscription may stay open."""

    async def admit(self, message: Json, wire: bytes, session: str | None) -> Json:
        """Returns the message for the guard, and leaves `message` as it is. Comes before the methods below."""

    def open(self, request: Object) -> tuple[str, SessionChannel]: ...
    def find(self, id: str, message: Json) -> SessionChannel: ...
    def shared(self) -> SharedChannel: ...
    def end_if_unused(self, channel: Channel) -> None: ...
    def delete(self, id: str) -> None: ...
    async def listen(self, id: str, receive: Receive, send: Send) -> None: ...


class Application(ABC):
    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await self.route(scope, _headers(scope), receive, send)
        except HttpError as error:
            await error.write(send)
        except Exception as error:  # uvicorn answers 500, but would print text that could quote an unchecked message
            diagnostics.crash("an HTTP request crashed", error)
            tell_user(f"an HTTP request failed with {type(error).__name__}")

    @abstractmethod
    async def route(self, scope: Scope, headers: dict[str, str], receive: Receive, send: Send) -> None: ...


class SingleUser(Application):
    def __init__(self, sessions: Sessions, access: AccessRules) -> None:
        self._sessions = sessions
        self._access = access
        self._held = HeldBytes()

    async def route(self, scope: Scope, headers: dict[str, str], receive: Receive, send: Send) -> None:
        self._access.check_site(headers)
        if scope["path"] == "/health" and scope["method"] in ("GET", "HEAD"):
            state = {"status": "ok", "sessions": len(self._sessions), "failed_servers": self._sessions.failures}
            await respond(send, 200, encode(state))
            return
        if scope["path"] not in ("/mcp", "/mcp/"):
            raise HttpError(404, "The endpoint is /mcp.")
        self._access.check_token(headers)
        await Exchange(self._sessions, self._held, headers, receive, send).run(scope["method"])


class HeldBytes(Struct):
    """The size of the bodies of all open requests of one user."""

    count: int = 0


class Exchange(Struct, frozen=True):
    """One request to an MCP endpoint, from a sender who may use it."""

    _sessions: SessionSource
    _held: HeldBytes
    _headers: dict[str, str]
    _receive: Receive
    _send: Send

    async def run(self, method: str) -> None:
        headers = self._headers
        if method == "POST":
            await self._post()
        elif method not in ("GET", "DELETE") or SESSION_HEADER not in headers or _names_modern(headers):
            raise HttpError(405, "Use POST. Only a session has GET and DELETE.", headers=[(b"allow", b"POST")])
        elif method == "GET":
            await self._receive()  # the empty body
            await self._sessions.listen(headers[SESSION_HEADER], self._receive, self._send)
        else:
            self._sessions.delete(headers[SESSION_HEADER])
            await respond(self._send, 200)

    async def _post(self) -> None:
        _check_media_types(self._headers.get("content-type", ""), self._headers.get("accept", "*/*"))
        limit = self._sessions.message_limit
        body = io.BytesIO()
        try:
            while True:
                event = await self._receive()
                if event["type"] != "http.request":
                    raise HttpError(400, "The body was cut short.")
                self._held.count += body.write(event["body"])
                _check_size(body.tell(), limit, self._held.count)
                if not event["more_body"]:
                    break
            await self._deliver(*_parse(body.getvalue()))
        finally:
            self._held.count -= body.tell()

    async def _deliver(self, message: Json, wire: bytes) -> None:
        session = self._headers.get(SESSION_HEADER)
        is_modern = _names_modern(self._headers) or (session is None and _is_stateless(message))
        try:
            admitted = await self._sessions.admit(message, wire, None if is_modern else session)
            if admitted is not message:
                message, wire = admitted, encode(admitted)
            if is_modern:
                await self._post_modern(message)
            elif session is not None:
                await self._post_legacy(session, message, wire)
            elif _is_initialize(message):
                await self._initialize(message, wire)
            else:
                raise HttpError(400, "Send `initialize` first, and then its Mcp-Session-Id with every message.")
        except HttpError as error:
            error.id = message.get("id") if "method" in member(message) else None
            raise

    async def _initialize(self, request: Object, wire: bytes) -> None:
        id, channel = self._sessions.open(request)
        try:
            async with channel as inbox:
                response = channel.post(inbox, wire, request)
                assert response is not None
                response.headers = [*response.headers, (SESSION_HEADER.encode(), id.encode())]
                await response.write(self._receive, self._send)
        finally:
            self._sessions.end_if_unused(channel)

    async def _post_legacy(self, id: str, message: Json, wire: bytes) -> None:
        channel = self._sessions.find(id, message)
        async with channel as inbox:
            response = channel.post(inbox, wire, message)
            await (response.write(self._receive, self._send) if response else respond(self._send, 202))

    async def _post_modern(self, request: Json) -> None:
        if "method" not in member(request):
            raise HttpError(400, "In this revision, the body must be one request or notification.")
        if "id" not in request:
            # The revision has none for a server, and a cancellation could name another client's request.
            await respond(self._send, 202)
            return
        if fault := self._sessions.mirror.fault(request, self._headers):
            raise HttpError(400, fault)
        if request["method"] in LEGACY_SETUP:  # on the shared server, it would hold for everyone
            raise HttpError(404, f"This revision has no `{request['method']}`.", code=Code.METHOD_NOT_FOUND)
        lifetime = self._sessions.stream_lifetime if request["method"] == SUBSCRIPTION else math.inf
        channel = self._sessions.shared()
        async with channel as inbox:
            id, response = channel.post(inbox, request)
            try:
                await response.write(self._receive, self._send, lifetime)
            finally:
                channel.withdraw(inbox, id)
        if request["method"] == "server/discover":  # a legacy server refuses it, and the client starts a session
            self._sessions.end_if_unused(channel)


def _headers(scope: Scope) -> dict[str, str]:
    """A repeated header is joined, as HTTP says, and then matches nothing that we expect."""
    headers: dict[str, str] = {}
    for raw_name, raw_value in scope["headers"]:
        name, value = raw_name.decode("latin-1"), raw_value.decode("latin-1")
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    return headers


def _names_modern(headers: dict[str, str]) -> bool:
    return headers.get(VERSION_HEADER, revisions.LATEST_LEGACY) not in _LEGACY_VERSIONS


def _is_stateless(message: Json) -> bool:
    return revisions.stateless_capabilities(member(message, "params")) is not None and not _is_initialize(message)


def _is_initialize(message: Json) -> bool:
    return member(message).get("method") == "initialize" and "id" in message


@lru_cache(maxsize=16)
def _check_media_types(content_type: str, accept: str) -> None:
    # A page can post any other type across sites without asking first.
    if content_type.partition(";")[0].strip().lower() != "application/json":
        raise HttpError(415, "Send Content-Type: application/json.")
    accepted = {item.partition(";")[0].strip() for item in accept.lower().split(",")}
    for needed in ("application/json", EVENT_STREAM):
        if accepted.isdisjoint({needed, f"{needed.partition('/')[0]}/*", "*/*"}):
            raise HttpError(406, f"Send Accept: application/json, {EVENT_STREAM}.")


def _check_size(size: int, limit: int, held: int) -> None:
    if size > limit:
        raise HttpError(413, f"The message is larger than limits.message_size ({limit:,} bytes).", code=Code.REFUSED)
    # Small messages always pass: a cancellation or the user's answer is what ends an open request.
    if size > _SMALL and held - size > _MAX_HELD:
        reason = f"Requests of more than {_MAX_HELD // 2**20} MiB in all are still open. Wait for their answers."
        raise HttpError(503, reason, code=Code.REFUSED)


def _parse(body: bytes) -> tuple[Json, bytes]:
    code = Code.PARSE_ERROR
    try:
        message, wire = parse(body)
        code = Code.INVALID_REQUEST
        is_batch = type(message) is list and 0 < len(message) <= batches.MAX_MEMBERS
        for part in message if is_batch else (message,):
            classify(part)
    except Malformed as fault:
        error = HttpError(400, f"The message was refused: {fault}.", code=code)
        remains = Remains.of_bytes(body[:1024], body[-1024:])
        error.id = None if remains.is_response else remains.id
        raise error from None
    return message, wire
