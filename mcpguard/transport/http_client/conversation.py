"""Keeps the host's one MCP session going, by starting a new HTTP session whenever the server ends the last."""

import contextlib
import secrets
from collections.abc import Awaitable, Callable
from functools import partial

import anyio
from anyio.abc import TaskGroup

from mcpguard.protocol import messages, revisions
from mcpguard.protocol.messages import member, replaced, without
from mcpguard.protocol.wire import Object, encode
from mcpguard.transport.http_client.endpoint import DeliveryError, Endpoint, StatusError
from mcpguard.transport.http_client.pending import PendingRequest, PendingRequests
from mcpguard.transport.http_client.session import HttpSession, SessionExpired
from mcpguard.transport.http_common.headers import HEADER_MISMATCH, VERSION_HEADER, HeaderMirror

INITIALIZED = "notifications/initialized"

_MAX_PAGES = 100
_HARMLESS = frozenset({"ping", "server/discover", "resources/read", "prompts/get", "completion/complete", "tasks/get"})


class Conversation:
    def __init__(
        self, endpoint: Endpoint, requests: PendingRequests, tasks: TaskGroup, report: Callable[[str], None]
    ) -> None:
        self._new_session = partial(HttpSession, endpoint, requests, tasks)
        self._requests = requests
        self._report = report
        self._session = self._new_session()
        self._stateless = self._new_session()
        self._mirror = HeaderMirror()
        self._renewing = anyio.Lock()
        self._initialize_params: Object | None = None
        """The parameters of the host's `initialize`."""
        self._initialize_result: Object = {}
        """The server's result for `initialize`."""
        self._lasting: dict[tuple[str, str], Object] = {}
        """Requests whose effect lasts as long as a session: subscriptions and the log level."""

    @property
    def has_session(self) -> bool:
        return bool(self._initialize_result)

    def expect(self, request: Object) -> PendingRequest:
        review = None
        if request["method"] == "initialize":
            review = self._note_initialize_result
        elif request["method"] == "tools/list" and _is_modern(request):
            review = self._note_tools
        return self._requests.expect(request["id"], review)

    async def ask(self, line: bytes, request: Object, pending: PendingRequest) -> None:
        method, params = request["method"], member(request, "params")
        repeatable = method in _HARMLESS or method.endswith("/list")
        if method == "initialize":
            self._session.abandon()
            self._session, self._initialize_params = self._new_session(), params
            await self._session.initialize(line, pending)
        elif _is_modern(request):
            await self._ask_modern(line, request, pending, repeatable)
        else:
            await self._ask_in_session(line, pending, repeatable)
            self._note_lasting(method, params)

    async def notify(self, line: bytes, message: Object) -> None:
        await (self._session if self._initialize_params is not None else self._stateless).notify(line)
        if message.get("method") == INITIALIZED:
            self._session.listen()

    async def end(self) -> None:
        await self._session.end()

    # Legacy revisions

    def _note_initialize_result(self, answer: Object) -> Object:
        self._initialize_result = member(answer, "result")
        version = self._initialize_result.get("protocolVersion")
        if type(version) is str and version.isascii() and version.isprintable():
            self._session.headers[VERSION_HEADER] = version
        return answer

    def _note_lasting(self, method: str, params: Object) -> None:
        uri = str(params.get("uri"))
        if method in ("resources/subscribe", "logging/setLevel"):
            self._lasting[method, uri] = without(params, "_meta")
        elif method == "resources/unsubscribe":
            self._lasting.pop(("resources/subscribe", uri), None)

    async def _ask_in_session(self, line: bytes, pending: PendingRequest, repeatable: bool) -> None:
        session = self._session
        try:
            await session.call(line, pending, repeatable=repeatable)
        except SessionExpired:
            async with self._renewing:
                if self._session is session:
                    await self._renew()
            await self._session.call(line, pending, repeatable=repeatable)

    async def _renew(self) -> None:
        """A stdio host knows nothing of sessions, so its handshake is repeated for it."""
        session = self._new_session()
        try:
            result = await self._ask_privately("initialize", self._initialize_params or {}, session.initialize)
            version = self._initialize_result.get("protocolVersion")
            if result.get("protocolVersion") != version:
                raise DeliveryError(
                    "The server ended the session and will not start another like it. Restart this server."
                )
            session.headers[VERSION_HEADER] = str(version)
            await session.notify(encode(messages.notification(INITIALIZED, {})))
            session.listen()
            for (method, _), params in list(self._lasting.items()):
                await self._ask_privately(method, params, session.call)
        except BaseException:
            session.abandon()
            raise
        self._session.abandon()
        self._session = session
        self._report("the server ended the session, so a new one was started")
        for feature in ("tools", "prompts", "resources"):
            if member(self._initialize_result, "capabilities", feature).get("listChanged"):
                self._requests.deliver(encode(messages.notification(f"notifications/{feature}/list_changed", {})))

    async def _ask_privately(
        self, method: str, params: Object, send: Callable[[bytes, PendingRequest], Awaitable[None]]
    ) -> Object:
        """The result of a request of our own, which the host never sees. Empty after an error."""
        answer: Object = {}
        pending = self._requests.expect(f"mcpguard-{secrets.token_hex(8)}", answer.update)
        try:
            await send(encode(messages.request(pending.id, method, params)), pending)
        finally:
            self._requests.cancel(pending.id)
        return member(answer, "result")

    # The modern revision

    def _note_tools(self, answer: Object) -> Object:
        listing = member(answer, "result")
        invalid = {id(tool) for tool in self._mirror.learn(listing)}
        if not invalid:
            return answer
        names = ", ".join(str(tool.get("name")) for tool in listing["tools"] if id(tool) in invalid)
        self._report(f"left out for an invalid x-mcp-header in their schemas: {names}")
        return replaced(answer, ("result", "tools"), [tool for tool in listing["tools"] if id(tool) not in invalid])

    async def _ask_modern(self, line: bytes, request: Object, pending: PendingRequest, repeatable: bool) -> None:
        headers = self._mirror.headers(request)
        self._stateless.headers[VERSION_HEADER] = headers.get(VERSION_HEADER, revisions.MODERN)
        try:
            await self._stateless.call(line, pending, headers, repeatable=repeatable)
        except StatusError as rejection:
            is_mismatch = rejection.status == 400 and rejection.error.get("code") == HEADER_MISMATCH
            if not is_mismatch or request["method"] != "tools/call":
                raise
            # The host had the tool from its cache, so we never saw which arguments go into headers.
            with contextlib.suppress(DeliveryError):
                await self._list_tools(without(member(request, "params", "_meta"), "progressToken"))
            if self._mirror.headers(request) == headers:
                raise
            await self._stateless.call(line, pending, self._mirror.headers(request), repeatable=False)

    async def _list_tools(self, meta: Object) -> None:
        params = {"_meta": meta}
        send = partial(self._stateless.call, mirrored=self._mirror.headers({"method": "tools/list", "params": params}))
        for _ in range(_MAX_PAGES):
            page = await self._ask_privately("tools/list", params, send)
            self._mirror.learn(page)
            if "nextCursor" not in page:
                return
            params["cursor"] = page["nextCursor"]


def _is_modern(request: Object) -> bool:
    return revisions.stateless_capabilities(member(request, "params")) is not None
