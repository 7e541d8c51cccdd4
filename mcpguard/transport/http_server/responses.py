"""HTTP responses, written straight to ASGI."""

import math
from collections import deque
from collections.abc import Awaitable, Callable, MutableMapping, Sequence
from typing import Any

import anyio

from mcpguard.protocol.messages import Code, RequestId
from mcpguard.protocol.wire import Object, encode
from mcpguard.transport.http_common.sse import EVENT_STREAM, KEEP_ALIVE, event

Scope = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Scope]]
Send = Callable[[Scope], Awaitable[None]]
Headers = Sequence[tuple[bytes, bytes]]

# Proxies and clients give up on a connection that is silent for 30 s or more.
_KEEP_ALIVE_INTERVAL = 15
# A task that watches for the client to hang up costs more than a quick call, so it starts only after this long.
_UNWATCHED = 0.05
_EMPTY = (b"content-length", b"0")
_STREAM_HEADERS = [
    (b"content-type", EVENT_STREAM.encode()),
    (b"cache-control", b"no-cache, no-transform"),
    (b"x-accel-buffering", b"no"),
]


class HttpError(Exception):
    """A request that ends at the HTTP layer, with a JSON-RPC error as its body."""

    def __init__(
        self, status: int, reason: str | Object, *, code: Code = Code.INVALID_REQUEST, headers: Headers = ()
    ) -> None:
        self.status = status
        self.error: Object = (
            {"code": code.value, "message": f"mcpguard: {reason}"} if isinstance(reason, str) else reason
        )
        self.headers = headers
        self.id: RequestId | None = None

    async def write(self, send: Send) -> None:
        await respond(send, self.status, encode({"jsonrpc": "2.0", "id": self.id, "error": self.error}), self.headers)


async def respond(send: Send, status: int, json: bytes = b"", headers: Headers = ()) -> None:
    fields = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(json))] if json else [_EMPTY]
    fields += headers
    await send({"type": "http.response.start", "status": status, "headers": fields})
    await send({"type": "http.response.body", "body": json})


class EarlyAnswer(HttpError):
    """A request that is answered with a result of ours, before it reaches a guard."""

    def __init__(self, reason: str, result: Object) -> None:
        super().__init__(200, reason)
        self._result = result

    async def write(self, send: Send) -> None:
        await respond(send, 200, encode({"jsonrpc": "2.0", "id": self.id, "result": self._result}))


class _SlowResponses:
    """Wakes the responses that still wait for their first message after `_UNWATCHED`, or at most twice that.

    One timer serves them all, since a timer for each costs a twentieth of a quick call.
    """

    def __init__(self) -> None:
        self._recent: list[Response] = []
        self._resume: Callable[[], None] = lambda: None

    def add(self, response: "Response") -> None:
        if not self._recent:
            self._resume()
        self._recent.append(response)

    async def follow(self) -> None:
        while True:
            if not self._recent:
                resumed = anyio.Event()
                self._resume = resumed.set
                await resumed.wait()
            waiting, self._recent = self._recent, []
            await anyio.sleep(_UNWATCHED)
            for response in waiting:
                if response.is_open:
                    response.wake()


slow_responses = _SlowResponses()


class Response:
    """The response to one HTTP request: plain JSON if it is a single answer that comes soon, else an event stream."""

    def __init__(self, limit: int, *, due: int = 1, streams: bool = False) -> None:
        """`due` counts the answers that complete it."""
        self._limit = limit
        self._due = due
        self._may_be_plain = not streams
        self._lines: deque[bytes] = deque()
        self._backlog = 0
        self._changed = anyio.Event()
        self.is_open = True
        """Whether it still takes messages."""
        self.status = 200
        self.headers: Headers = ()

    def add(self, line: bytes) -> None:
        self._may_be_plain = False
        if self.is_open and self._backlog > self._limit:  # a client that has stopped reading must not hold up others
            self._lines.clear()
            self.close()
        if self.is_open:
            self._backlog += len(line)
            self._lines.append(line)
            self._changed.set()

    def answer(self, line: bytes | None) -> None:
        """`line` is None for a cancelled request. Answers do not count as backlog, since a batch's come all at once."""
        if line and self.is_open:
            self._lines.append(line)
        self._due -= 1
        self.is_open &= self._due != 0
        if line or not self._due:
            self._changed.set()

    def close(self) -> None:
        self.is_open = False
        self._changed.set()

    def wake(self) -> None:
        if self._may_be_plain:
            self._changed.set()

    async def write(self, receive: Receive, send: Send, lifetime: float = math.inf) -> None:
        """Returns when all is written, the client has gone, or `lifetime` seconds have passed."""
        try:
            if self._may_be_plain and self.is_open:
                slow_responses.add(self)
                await self._changed.wait()
            if self._may_be_plain and self._lines:
                await respond(send, self.status, self._lines.pop(), self.headers)
                return
            self._changed = anyio.Event()
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._close_on_disconnect, receive, lifetime)
                if self._may_be_plain and self.is_open:
                    await self._wait()
                await self._finish(send)
                tasks.cancel_scope.cancel()
        finally:
            self.is_open = False

    async def _finish(self, send: Send) -> None:
        if self._may_be_plain and self._lines:
            await respond(send, self.status, self._lines.pop(), self.headers)
        else:
            await self._stream(send)

    async def last_line(self) -> bytes | None:
        """In place of `write`, for a request of our own."""
        while self.is_open:
            self._changed = anyio.Event()
            await self._changed.wait()
        return self._lines[-1] if self._lines else None

    async def _close_on_disconnect(self, receive: Receive, lifetime: float) -> None:
        with anyio.move_on_after(lifetime):
            await receive()  # the body has been read, so the next event is the disconnect
        self.close()

    async def _stream(self, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": [*_STREAM_HEADERS, *self.headers]})
        while True:
            body = b"".join(map(event, self._lines)) or KEEP_ALIVE
            self._lines.clear()
            self._backlog = 0
            self._changed = anyio.Event()
            is_last = not self.is_open
            await send({"type": "http.response.body", "body": body, "more_body": not is_last})
            if is_last:
                return
            await self._wait()

    async def _wait(self) -> None:
        with anyio.move_on_after(_KEEP_ALIVE_INTERVAL):
            await self._changed.wait()
