"""HTTP clients as the host's end of a relay. A channel knows on which response each message belongs."""

import itertools
import time
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Sequence

import anyio
from msgspec import Struct

from mcpguard.policy.decisions import RuleRef
from mcpguard.protocol import messages
from mcpguard.protocol.messages import Code, RequestId, is_id, member, replaced
from mcpguard.protocol.methods import CANCELLED, SUBSCRIPTION
from mcpguard.protocol.wire import Json, Object, encode
from mcpguard.transport.http_common.headers import (
    HEADER_MISMATCH,
    MISSING_CAPABILITY,
    UNSUPPORTED_VERSION,
    HeaderMirror,
)
from mcpguard.transport.http_server.responses import Headers, HttpError, Response
from mcpguard.transport.peer import Inbox, Peer

_PROGRESS = "notifications/progress"
_SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"
_LOG_LEVEL = "io.modelcontextprotocol/logLevel"
_MODERN_STATUS = {Code.METHOD_NOT_FOUND: 404, HEADER_MISMATCH: 400, MISSING_CAPABILITY: 400, UNSUPPORTED_VERSION: 400}
_MAX_UNSENT_BYTES = 2**20
_TIME_TO_FALL_SILENT = 5


class _OpenRequest(Struct, frozen=True):
    request: Object
    response: Response

    @property
    def meta(self) -> Object:
        return member(self.request, "params", "_meta")


class Channel(Peer):
    def __init__(self) -> None:
        self._pending: dict[RequestId, _OpenRequest] = {}
        """The requests in flight, by the id that the guard knows."""
        self._inbox: Inbox | None = None
        self._started = anyio.Event()
        self._ended: str | None = None
        self._left = anyio.Event()
        self.has_left = False
        """Whether it was told to leave, or its relay has ended."""
        self.has_succeeded = False
        """Whether any request has had a result."""
        self.challenge: Callable[[Sequence[RuleRef]], Headers] = lambda rules: ()
        """The headers of a 403, if a wider token would pass the rules that refused a request."""
        self._users = 0
        self._last_used = time.monotonic()

    async def __aenter__(self) -> Inbox:
        """Holds the channel for one HTTP request, once the guard can take it."""
        self._users += 1
        try:
            if not self._inbox:
                await self._started.wait()
            if self._inbox and not self._ended and self._inbox.is_behind():
                await self._inbox.ready()
            if self._ended or not self._inbox:
                raise HttpError(502, str(self._ended), code=Code.UNANSWERED)
        except BaseException:
            await self.__aexit__()
            raise
        return self._inbox

    async def __aexit__(self, *_: object) -> None:
        self._users -= 1
        self._last_used = time.monotonic()

    @property
    def is_in_use(self) -> bool:
        return self._users > 0

    @property
    def is_busy(self) -> bool:
        """Whether a call is under way. A subscription is none, since it never ends."""
        subscriptions = sum(pending.request["method"] == SUBSCRIPTION for pending in self._pending.values())
        return max(self._users, len(self._pending)) > subscriptions

    def idle_for(self) -> float:
        return 0 if self.is_in_use else time.monotonic() - self._last_used

    async def run(self, inbox: Inbox) -> None:
        self._inbox = inbox
        self._started.set()
        await self._left.wait()

    def leave(self) -> None:
        """Ends the session as a stdio host does by closing its pipe, so the server gets time to finish."""
        self.has_left = True
        self._left.set()

    def end(self, reason: str) -> None:
        """Call this once the relay has ended. Each request that is still open gets an error."""
        self._ended, self.has_left = reason, True
        self._started.set()
        for id in list(self._pending):
            answer = messages.error(id, Code.UNANSWERED, f"mcpguard: {reason}")
            self.send(encode(answer), answer)

    def refused(self, id: Json, rules: Sequence[RuleRef]) -> None:
        if (pending := self._pending.get(id)) and (headers := self.challenge(rules)):
            pending.response.status, pending.response.headers = 403, headers

    def send(self, line: bytes, message: Json) -> None:
        if type(message) is list:
            for part in message:
                self.send(encode(part), part)
        elif "method" in message:
            self._route(line, message)
        elif is_id(message.get("id")) and (pending := self._pending.pop(message["id"], None)):
            self.has_succeeded |= "result" in message
            self._answer(pending, line, message)

    @abstractmethod
    def _route(self, line: bytes, message: Object) -> None:
        """Puts a server's request or notification on the response where it belongs."""

    @abstractmethod
    def _answer(self, pending: _OpenRequest, line: bytes, message: Object) -> None: ...


class Listener:
    """A legacy session's GET stream, and what waits for it while there is none."""

    def __init__(self) -> None:
        self._response: Response | None = None
        self._unsent: deque[bytes] = deque()
        self._unsent_bytes = 0

    @property
    def is_open(self) -> bool:
        return self._response is not None and self._response.is_open

    def open(self, limit: int) -> Response:
        """Takes the place of any earlier stream, which may be dead without our knowing."""
        self.close()
        self._response = Response(limit, due=0, streams=True)
        while self._unsent:
            self._response.add(self._unsent.popleft())
        self._unsent_bytes = 0
        return self._response

    def add(self, line: bytes) -> None:
        if self._response and self._response.is_open:
            self._response.add(line)
            return
        self._unsent.append(line)
        self._unsent_bytes += len(line)
        while self._unsent_bytes > _MAX_UNSENT_BYTES and len(self._unsent) > 1:
            self._unsent_bytes -= len(self._unsent.popleft())

    def close(self) -> None:
        if self._response:
            self._response.close()


class SessionChannel(Channel):
    """One legacy session, which has a server process to itself."""

    def __init__(self, listener: Listener) -> None:
        super().__init__()
        self.listener = listener

    def post(self, inbox: Inbox, line: bytes, message: Json) -> Response | None:
        """Hands a message or batch to the guard. Returns the response to write, or None if no part is a request."""
        requests: dict[RequestId, Object] = {}
        cancelled: list[Json] = []
        for part in message if type(message) is list else (message,):
            if "method" in part and "id" in part:
                if part["id"] in requests or part["id"] in self._pending:
                    raise HttpError(400, "A request with this id is still in flight.")
                requests[part["id"]] = part
            elif part.get("method") == CANCELLED:
                cancelled.append(member(part, "params").get("requestId"))
        response = Response(inbox.limit, due=len(requests), streams=type(message) is list)
        for id, request in requests.items():
            self._pending[id] = _OpenRequest(request, response)
        inbox.message(line, message)
        for id in cancelled:
            if is_id(id) and (pending := self._pending.pop(id, None)):
                pending.response.answer(None)
        return response if requests else None

    def _answer(self, pending: _OpenRequest, line: bytes, message: Object) -> None:
        pending.response.answer(line)

    def _route(self, line: bytes, message: Object) -> None:
        """Stdio does not say which request a message is about. The latest is likeliest, and all are one client's."""
        method = message["method"]
        calls = (pending for pending in reversed(self._pending.values()) if pending.response.is_open)
        if method == _PROGRESS:
            token = member(message, "params").get("progressToken")
            calls = (pending for pending in calls if pending.meta.get("progressToken") == token)
        is_news = method.endswith(("/list_changed", "/updated"))
        if not (is_news and self.listener.is_open) and (pending := next(calls, None)):
            pending.response.add(line)
        else:
            self.listener.add(line)


class SharedChannel(Channel):
    """Carries all modern requests. Clients' ids and progress tokens may collide, so the server gets ours instead."""

    def __init__(self, mirror: HeaderMirror) -> None:
        super().__init__()
        self._mirror = mirror
        self._ids = itertools.count(1)
        self._logs_unclear_until = 0.0

    def post(self, inbox: Inbox, request: Object) -> tuple[int, Response]:
        id = next(self._ids)
        pending = self._pending[id] = _OpenRequest(request, Response(inbox.limit))
        ours = {**request, "id": id}
        if "progressToken" in pending.meta:
            ours = replaced(ours, ("params", "_meta", "progressToken"), id)
        inbox.message(encode(ours), ours)
        return id, pending.response

    def withdraw(self, inbox: Inbox, id: int) -> None:
        """Cancels the request if it is still open, since a modern client cancels by hanging up."""
        if pending := self._pending.pop(id, None):
            if _LOG_LEVEL in pending.meta:
                self._logs_unclear_until = time.monotonic() + _TIME_TO_FALL_SILENT
            inbox.message(encode(messages.notification(CANCELLED, {"requestId": id})))

    def _answer(self, pending: _OpenRequest, line: bytes, message: Object) -> None:
        if pending.request["method"] == "tools/list":
            self._mirror.learn(member(message, "result"))
        if "error" in message and type(code := member(message, "error").get("code")) is int:
            pending.response.status = _MODERN_STATUS.get(code, pending.response.status)
        if _SUBSCRIPTION in member(message, "result", "_meta"):
            message = replaced(message, ("result", "_meta", _SUBSCRIPTION), pending.request["id"])
        pending.response.answer(encode({**message, "id": pending.request["id"]}))

    def _route(self, line: bytes, message: Object) -> None:
        """A message that cannot be traced to one request goes to no client. It is still in the log."""
        method, params = message["method"], member(message, "params")
        if "id" in message:
            return
        if method == CANCELLED and (pending := self._find(params.get("requestId"))):
            del self._pending[params["requestId"]]
            pending.response.answer(None)
        elif method == _PROGRESS and (pending := self._find(params.get("progressToken"))):
            if "progressToken" in pending.meta:
                pending.response.add(
                    encode(replaced(message, ("params", "progressToken"), pending.meta["progressToken"]))
                )
        elif pending := self._find(member(params, "_meta").get(_SUBSCRIPTION)):
            pending.response.add(encode(replaced(message, ("params", "_meta", _SUBSCRIPTION), pending.request["id"])))
        elif method == "notifications/message" and time.monotonic() >= self._logs_unclear_until:
            # A log line names no request, and a server may log only for those that ask.
            wanting = [pending for pending in self._pending.values() if _LOG_LEVEL in pending.meta]
            if len(wanting) == 1:
                wanting[0].response.add(line)

    def _find(self, id: Json) -> _OpenRequest | None:
        return self._pending.get(id) if type(id) is int else None
