"""The host's one conversation, carried over as many HTTP sessions as the server makes it take."""

import contextlib
import secrets
from collections.abc import Awaitable, Callable
from functools import partial

import anyio
from anyio.abc import TaskGroup

from mcpguard.protocol import messages, revisions
from mcpguard.protocol.messages import member, replaced, without
from mcpguard.protocol.wire import Object, encode
from mcpguard.transport.http.answers import Answers, Wait
from mcpguard.transport.http.endpoint import Endpoint, Failure, Rejection
from mcpguard.transport.http.link import Expired, Link
from mcpguard.transport.http.mirror import HEADER_MISMATCH, VERSION_HEADER, Mirror

INITIALIZED = "notifications/initialized"

_MAX_PAGES = 100
_HARMLESS = frozenset({"ping", "server/discover", "resources/read", "prompts/get", "completion/complete", "tasks/get"})


class Conversation:
    def __init__(self, endpoint: Endpoint, answers: Answers, tasks: TaskGroup, report: Callable[[str], None]) -> None:
        self._new_link = partial(Link, endpoint, answers, tasks)
        self._answers = answers
        self._report = report
        self._link = self._new_link()
        self._stateless = self._new_link()
        self._mirror = Mirror()
        self._renewing = anyio.Lock()
        self._hello: Object | None = None
        """The parameters of the host's `initialize`."""
        self._welcome: Object = {}
        """The server's result for it."""
        self._standing: dict[tuple[str, str], Object] = {}
        """Requests whose effect lasts as long as a session: subscriptions and the log level."""

    @property
    def has_session(self) -> bool:
        return bool(self._welcome)

    def expect(self, request: Object) -> Wait:
        review = None
        if request["method"] == "initialize":
            review = self._note_welcome
        elif request["method"] == "tools/list" and _is_modern(request):
            review = self._note_tools
        return self._answers.expect(request["id"], review)

    async def ask(self, line: bytes, request: Object, wait: Wait) -> None:
        method, params = request["method"], member(request, "params")
        repeatable = method in _HARMLESS or method.endswith("/list")
        if method == "initialize":
            self._link.abandon()
            self._link, self._hello = self._new_link(), params
            await self._link.initialize(line, wait)
        elif _is_modern(request):
            await self._ask_modern(line, request, wait, repeatable)
        else:
            await self._ask_in_session(line, wait, repeatable)
            self._note_standing(method, params)

    async def tell(self, line: bytes, message: Object) -> None:
        await (self._link if self._hello is not None else self._stateless).tell(line)
        if message.get("method") == INITIALIZED:
            self._link.listen()

    async def end(self) -> None:
        await self._link.end()

    # Legacy revisions

    def _note_welcome(self, answer: Object) -> Object:
        self._welcome = member(answer, "result")
        version = self._welcome.get("protocolVersion")
        if type(version) is str and version.isascii() and version.isprintable():
            self._link.headers[VERSION_HEADER] = version
        return answer

    def _note_standing(self, method: str, params: Object) -> None:
        uri = str(params.get("uri"))
        if method in ("resources/subscribe", "logging/setLevel"):
            self._standing[method, uri] = without(params, "_meta")
        elif method == "resources/unsubscribe":
            self._standing.pop(("resources/subscribe", uri), None)

    async def _ask_in_session(self, line: bytes, wait: Wait, repeatable: bool) -> None:
        link = self._link
        try:
            await link.call(line, wait, repeatable=repeatable)
        except Expired:
            async with self._renewing:
                if self._link is link:
                    await self._renew()
            await self._link.call(line, wait, repeatable=repeatable)

    async def _renew(self) -> None:
        """A stdio host knows nothing of sessions, so its handshake is repeated for it."""
        link = self._new_link()
        try:
            welcome = await self._ask_privately("initialize", self._hello or {}, link.initialize)
            version = self._welcome.get("protocolVersion")
            if welcome.get("protocolVersion") != version:
                raise Failure("The server ended the session and will not start another like it. Restart this server.")
            link.headers[VERSION_HEADER] = str(version)
            await link.tell(encode(messages.notification(INITIALIZED, {})))
            link.listen()
            for (method, _), params in list(self._standing.items()):
                await self._ask_privately(method, params, link.call)
        except BaseException:
            link.abandon()
            raise
        self._link.abandon()
        self._link = link
        self._report("the server ended the session, so a new one was started")
        for feature in ("tools", "prompts", "resources"):
            if member(self._welcome, "capabilities", feature).get("listChanged"):
                self._answers.deliver(encode(messages.notification(f"notifications/{feature}/list_changed", {})))

    async def _ask_privately(
        self, method: str, params: Object, send: Callable[[bytes, Wait], Awaitable[None]]
    ) -> Object:
        """The result of a request of our own, which the host never sees. Empty after an error."""
        answer: Object = {}
        wait = self._answers.expect(f"mcpguard-{secrets.token_hex(8)}", answer.update)
        try:
            await send(encode(messages.request(wait.id, method, params)), wait)
        finally:
            self._answers.cancel(wait.id)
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

    async def _ask_modern(self, line: bytes, request: Object, wait: Wait, repeatable: bool) -> None:
        headers = self._mirror.headers(request)
        self._stateless.headers[VERSION_HEADER] = headers.get(VERSION_HEADER, revisions.MODERN)
        try:
            await self._stateless.call(line, wait, headers, repeatable=repeatable)
        except Rejection as rejection:
            is_mismatch = rejection.status == 400 and rejection.error.get("code") == HEADER_MISMATCH
            if not is_mismatch or request["method"] != "tools/call":
                raise
            # The host had the tool from its cache, so we never saw which arguments go into headers.
            with contextlib.suppress(Failure):
                await self._list_tools(without(member(request, "params", "_meta"), "progressToken"))
            if self._mirror.headers(request) == headers:
                raise
            await self._stateless.call(line, wait, self._mirror.headers(request), repeatable=False)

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
