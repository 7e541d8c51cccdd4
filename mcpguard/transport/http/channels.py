"""HTTP clients as the host's end of a relay. A channel knows on which response each message belongs."""

import itertools
import time
from abc import abstractmethod
from collections import deque
from dataclasses import dataclass

import anyio

from mcpguard.protocol import messages
from mcpguard.protocol.messages import Code, RequestId, is_id, member, replaced
from mcpguard.protocol.methods import CANCELLED
from mcpguard.protocol.wire import Json, Object, encode
from mcpguard.transport.http.mirror import HEADER_MISMATCH, MISSING_CAPABILITY, UNSUPPORTED_VERSION, Mirror
from mcpguard.transport.http.replies import Refused, Reply
from mcpguard.transport.peer import Inbox, Peer

_PROGRESS = "notifications/progress"
_SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"
_LOG_LEVEL = "io.modelcontextprotocol/logLevel"
_MODERN_STATUS = {Code.METHOD_NOT_FOUND: 404, HEADER_MISMATCH: 400, MISSING_CAPABILITY: 400, UNSUPPORTED_VERSION: 400}
_MAX_UNHEARD_BYTES = 2**20
_TIME_TO_FALL_SILENT = 5


@dataclass(frozen=True)
class _Asked:
    request: Object
    reply: Reply

    @property
    def meta(self) -> Object:
        return member(self.request, "params", "_meta")


class Channel(Peer):
    def __init__(self) -> None:
        self._asked: dict[RequestId, _Asked] = {}
        """By the id that the guard knows."""
        self._inbox: Inbox | None = None
        self._started = anyio.Event()
        self._ended: str | None = None
        self._left = anyio.Event()
        self.has_succeeded = False
        """Whether any request has had a result."""
        self._users = 0
        self._last_used = time.monotonic()

    async def __aenter__(self) -> Inbox:
        """Holds the channel for one HTTP request, once the guard can take it."""
        self._users += 1
        try:
            if not self._started.is_set():
                await self._started.wait()
            if self._inbox and not self._ended:
                await self._inbox.ready()
            if self._ended or not self._inbox:
                raise Refused(502, str(self._ended), code=Code.UNANSWERED)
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

    def idle_for(self) -> float:
        return 0 if self.is_in_use else time.monotonic() - self._last_used

    async def run(self, inbox: Inbox) -> None:
        self._inbox = inbox
        self._started.set()
        await self._left.wait()

    def leave(self) -> None:
        """Like a stdio host that closes its end: the server gets time to finish."""
        self._left.set()

    def end(self, reason: str) -> None:
        """After the relay, which has answered all that it could."""
        self._ended = reason
        self._started.set()
        for id in list(self._asked):
            answer = messages.error(id, Code.UNANSWERED, f"mcpguard: {reason}")
            self.send(encode(answer), answer)

    def send(self, line: bytes, message: Json) -> None:
        if type(message) is list:
            for part in message:
                self.send(encode(part), part)
        elif "method" in message:
            self._route(line, message)
        elif is_id(message.get("id")) and (asked := self._asked.pop(message["id"], None)):
            self.has_succeeded |= "result" in message
            self._answer(asked, line, message)

    @abstractmethod
    def _route(self, line: bytes, message: Object) -> None:
        """A request or notification for the host."""

    @abstractmethod
    def _answer(self, asked: _Asked, line: bytes, message: Object) -> None: ...


class SessionChannel(Channel):
    """One legacy session, which has a server process to itself."""

    def __init__(self) -> None:
        super().__init__()
        self._listener: Reply | None = None
        self._unheard: deque[bytes] = deque()
        self._unheard_bytes = 0

    def post(self, inbox: Inbox, line: bytes, parts: list[Object]) -> Reply | None:
        """None if no part is a request."""
        requests = {part["id"]: part for part in parts if "method" in part and "id" in part}
        if len(requests) < sum("method" in part and "id" in part for part in parts) or self._asked.keys() & requests:
            raise Refused(400, "A request with this id is still in flight.")
        reply = Reply(inbox.limit, due=len(requests), streams=line.startswith(b"["))
        self._asked.update((id, _Asked(request, reply)) for id, request in requests.items())
        inbox.message(line)
        for part in parts:
            id: Json = member(part, "params").get("requestId") if part.get("method") == CANCELLED else None
            if is_id(id) and (cancelled := self._asked.pop(id, None)):
                cancelled.reply.answer(None)
        return reply if requests else None

    def listen(self, limit: int) -> Reply:
        """A client that connects again may do so before we notice that its old stream is dead."""
        if self._listener:
            self._listener.close()
        self._listener = Reply(limit, due=0, streams=True)
        while self._unheard:
            self._listener.add(self._unheard.popleft())
        self._unheard_bytes = 0
        return self._listener

    def end(self, reason: str) -> None:
        super().end(reason)
        if self._listener:
            self._listener.close()

    def _answer(self, asked: _Asked, line: bytes, message: Object) -> None:
        asked.reply.answer(line)

    def _route(self, line: bytes, message: Object) -> None:
        """Stdio does not say which request a message is about. The latest is likeliest, and all are one client's."""
        method = message["method"]
        calls = (asked for asked in reversed(self._asked.values()) if asked.reply.is_open)
        if method == _PROGRESS:
            token = member(message, "params").get("progressToken")
            calls = (asked for asked in calls if asked.meta.get("progressToken") == token)
        listener = self._listener if self._listener and self._listener.is_open else None
        is_news = method.endswith(("/list_changed", "/updated"))
        if not (is_news and listener) and (asked := next(calls, None)):
            asked.reply.add(line)
        elif listener:
            listener.add(line)
        else:
            self._keep_for_listener(line)

    def _keep_for_listener(self, line: bytes) -> None:
        self._unheard.append(line)
        self._unheard_bytes += len(line)
        while self._unheard_bytes > _MAX_UNHEARD_BYTES and len(self._unheard) > 1:
            self._unheard_bytes -= len(self._unheard.popleft())


class SharedChannel(Channel):
    """Every modern request. Clients choose their ids and progress tokens alone, so the server gets ours instead."""

    def __init__(self, mirror: Mirror) -> None:
        super().__init__()
        self._mirror = mirror
        self._ids = itertools.count(1)
        self._logs_unclear_until = 0.0

    def post(self, inbox: Inbox, request: Object) -> tuple[int, Reply]:
        id = next(self._ids)
        asked = self._asked[id] = _Asked(request, Reply(inbox.limit))
        ours = {**request, "id": id}
        if "progressToken" in asked.meta:
            ours = replaced(ours, ("params", "_meta", "progressToken"), id)
        inbox.message(encode(ours))
        return id, asked.reply

    def withdraw(self, inbox: Inbox, id: int) -> None:
        """A client cancels by hanging up."""
        if asked := self._asked.pop(id, None):
            if _LOG_LEVEL in asked.meta:
                self._logs_unclear_until = time.monotonic() + _TIME_TO_FALL_SILENT
            inbox.message(encode(messages.notification(CANCELLED, {"requestId": id})))

    def _answer(self, asked: _Asked, line: bytes, message: Object) -> None:
        if asked.request["method"] == "tools/list":
            self._mirror.learn(member(message, "result"))
        if type(code := member(message, "error").get("code")) is int:
            asked.reply.status = _MODERN_STATUS.get(code, 200)
        if _SUBSCRIPTION in member(message, "result", "_meta"):
            message = replaced(message, ("result", "_meta", _SUBSCRIPTION), asked.request["id"])
        asked.reply.answer(encode({**message, "id": asked.request["id"]}))

    def _route(self, line: bytes, message: Object) -> None:
        """What cannot be traced to one request goes to none. It is still in the log."""
        method, params = message["method"], member(message, "params")
        if "id" in message:
            return
        if method == CANCELLED and (asked := self._find(params.get("requestId"))):
            del self._asked[params["requestId"]]
            asked.reply.answer(None)
        elif method == _PROGRESS and (asked := self._find(params.get("progressToken"))):
            if "progressToken" in asked.meta:
                asked.reply.add(encode(replaced(message, ("params", "progressToken"), asked.meta["progressToken"])))
        elif asked := self._find(member(params, "_meta").get(_SUBSCRIPTION)):
            asked.reply.add(encode(replaced(message, ("params", "_meta", _SUBSCRIPTION), asked.request["id"])))
        elif method == "notifications/message" and time.monotonic() >= self._logs_unclear_until:
            # A log line names no request, and a server may log only for those that ask.
            wanting = [asked for asked in self._asked.values() if _LOG_LEVEL in asked.meta]
            if len(wanting) == 1:
                wanting[0].reply.add(line)

    def _find(self, id: Json) -> _Asked | None:
        return self._asked.get(id) if type(id) is int else None
