"""One HTTP session with a remote server: Streamable HTTP, or the older SSE transport once that is found."""

import contextlib
import math
from collections.abc import AsyncIterator, Mapping

import anyio
import httpx2
from anyio.abc import TaskGroup, TaskStatus

from mcpguard.protocol.framing import LineSplitter
from mcpguard.protocol.messages import Code
from mcpguard.transport.http.answers import Answers, Wait
from mcpguard.transport.http.endpoint import MAY_HAVE_RUN, Endpoint, Failure, Rejection
from mcpguard.transport.http.events import EVENT_STREAM, EventReader
from mcpguard.transport.http.mirror import HEADER_MISMATCH, MISSING_CAPABILITY, UNSUPPORTED_VERSION

_POST = {"accept": f"application/json, {EVENT_STREAM}", "content-type": "application/json"}
_SESSION = "mcp-session-id"
_DROPPED = f"The server closed the stream before it answered. {MAY_HAVE_RUN}"

_MAX_FRUITLESS_RESUMPTIONS = 3
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.1, 60
# A stream that ends this soon after its answer leaves a connection for the next call.
_LINGER = 0.2
_ENDPOINT_TIMEOUT = 10


class Expired(Failure):
    """The server has forgotten the session, and so did not act on this message."""

    def __init__(self) -> None:
        super().__init__("The server ended the session.")


class Link:
    def __init__(self, endpoint: Endpoint, answers: Answers, tasks: TaskGroup) -> None:
        self._endpoint = endpoint
        self._answers = answers
        self._tasks = tasks
        self.headers: dict[str, str] = {}
        """The session's id and revision."""
        self._sse_target: httpx2.URL | None = None
        self._sse_waits: set[Wait] = set()
        self._listening = anyio.CancelScope()

    async def initialize(self, line: bytes, wait: Wait) -> None:
        try:
            await self.call(line, wait, opens=True)
        except Rejection as rejection:
            is_modern = rejection.error.get("code") in (HEADER_MISMATCH, MISSING_CAPABILITY, UNSUPPORTED_VERSION)
            if rejection.status not in (400, 404, 405) or is_modern:
                raise
            target = await self._tasks.start(self._follow_sse)
            if not isinstance(target, bytes):
                raise target or rejection from None
            self._sse_target = self._endpoint.within_origin(target.decode(errors="replace").strip(), self._endpoint.url)
            await self.call(line, wait)

    async def call(
        self, line: bytes, wait: Wait, mirrored: Mapping[str, str] = {}, *, opens: bool = False, repeatable: bool = True
    ) -> None:
        """Posts a request, and returns once it has been answered."""
        if self._sse_target:
            await self._call_over_sse(line, wait, repeatable)
            return
        events = None
        try:
            async with self._post(line, mirrored, repeatable) as response:
                if opens and _SESSION in response.headers:
                    self.headers[_SESSION] = response.headers[_SESSION]
                if _media_type(response) == EVENT_STREAM:
                    events = EventReader(self._answers.inbox.limit)
                    await self._read_events(response, events, wait)
                else:
                    await self._read_json(response, wait)
        except Failure:
            if not (events and events.last_id) or mirrored:
                raise
        if events and events.last_id and not mirrored:
            await self._resume(events, wait)
        if not wait.over.is_set():
            raise Failure(_DROPPED)

    async def tell(self, line: bytes, *, repeatable: bool = True) -> None:
        """Posts a message whose answer, if any, comes another way."""
        async with self._post(line, {}, repeatable) as response:
            with anyio.move_on_after(_LINGER):
                async for _ in response.aiter_raw():
                    pass

    def listen(self) -> None:
        """Opens the stream for what the server says unasked."""
        if not self._sse_target:
            self._tasks.start_soon(self._listen)

    def abandon(self) -> None:
        self._listening.cancel()

    async def end(self) -> None:
        self.abandon()
        if _SESSION in self.headers:
            with contextlib.suppress(Failure):  # a server need not allow it
                async with self._endpoint.open("DELETE", self._endpoint.url, self.headers, repeatable=False):
                    pass

    @contextlib.asynccontextmanager
    async def _post(self, line: bytes, mirrored: Mapping[str, str], repeatable: bool) -> AsyncIterator[httpx2.Response]:
        if self._sse_target and self._listening.cancel_called:
            raise Expired
        url, headers = self._sse_target or self._endpoint.url, {**_POST, **self.headers, **mirrored}
        try:
            async with self._endpoint.open("POST", url, headers, line, repeatable=repeatable) as response:
                yield response
        except Rejection as rejection:
            if (self._sse_target or _SESSION in self.headers) and _means_expired(rejection):
                raise Expired from None
            raise

    def _get(self, events: EventReader) -> contextlib.AbstractAsyncContextManager[httpx2.Response]:
        events.restart()
        resumed = {"last-event-id": events.last_id.decode(errors="replace")} if events.last_id else {}
        return self._endpoint.open("GET", self._endpoint.url, {"accept": EVENT_STREAM, **self.headers, **resumed})

    async def _read_json(self, response: httpx2.Response, wait: Wait) -> None:
        if _media_type(response) != "application/json":
            raise Failure(f"The server answered HTTP {response.status_code} without JSON. Is --url its MCP endpoint?")
        limit = self._answers.inbox.limit
        body = LineSplitter(limit)
        async for chunk in response.aiter_raw():
            body.feed(chunk.replace(b"\n", b"\r"))  # the same to JSON
            if body.pending > limit:
                raise Failure(f"The server's answer is larger than limits.message_size ({limit:,} bytes).")
        await self._answers.inbox.ready()
        for data in body.finish():
            self._answers.deliver(data, about=wait)
        if not wait.over.is_set():
            raise Failure(f"What the server sent back does not answer the request. {MAY_HAVE_RUN}")

    async def _read_events(self, response: httpx2.Response, events: EventReader, wait: Wait | None) -> None:
        if _media_type(response) != EVENT_STREAM:
            raise _NoStream
        with anyio.CancelScope() as reading:
            async for chunk in response.aiter_raw():
                for kind, data in events.feed(chunk):
                    if kind == b"message":
                        await self._answers.inbox.ready()
                        self._answers.deliver(data, about=wait)
                if wait and wait.over.is_set():
                    reading.deadline = min(reading.deadline, anyio.current_time() + _LINGER)

    async def _resume(self, events: EventReader, wait: Wait) -> None:
        """Asks for the rest of a dropped stream, which does not run the request again."""
        fruitless = 0
        while not wait.over.is_set() and fruitless < _MAX_FRUITLESS_RESUMPTIONS:
            await anyio.sleep(_pause(events.retry))
            reached, started = events.last_id, anyio.current_time()
            with contextlib.suppress(Failure):
                async with self._get(events) as response:
                    await self._read_events(response, events, wait)
            fruitless = 0 if events.last_id != reached or _has_lasted(started) else fruitless + 1

    async def _listen(self) -> None:
        events = EventReader(self._answers.inbox.limit)
        backoff = 1
        with self._listening:
            while True:
                started = anyio.current_time()
                try:
                    async with self._get(events) as response:
                        await self._read_events(response, events, None)
                except Failure as failure:
                    if _offers_no_stream(failure):
                        return
                backoff = 1 if _has_lasted(started) else min(2 * backoff, 1024)
                await anyio.sleep(_pause(events.retry * backoff))

    # The older transport: one stream carries all that the server says, and names where to post.

    async def _follow_sse(self, task_status: TaskStatus[bytes | Failure | None]) -> None:
        """Starts with the place to post to, with the reason why there is none, or with None for no such stream."""
        events = EventReader(self._answers.inbox.limit)
        is_found, reason = False, None
        try:
            with self._listening:
                async with self._get(events) as response:
                    self._listening.deadline = anyio.current_time() + _ENDPOINT_TIMEOUT
                    async for chunk in response.aiter_raw():
                        for kind, data in events.feed(chunk):
                            if kind == b"message" and is_found:
                                await self._answers.inbox.ready()
                                self._answers.deliver(data)
                            elif kind == b"endpoint" and not is_found and isinstance(data, bytes):
                                is_found, self._listening.deadline = True, math.inf
                                task_status.started(data)
        except Failure as failure:
            reason = None if _offers_no_stream(failure) else failure
        self.abandon()
        if not is_found:
            task_status.started(reason)
        for wait in list(self._sse_waits):
            self._answers.fail(wait, Failure(_DROPPED))

    async def _call_over_sse(self, line: bytes, wait: Wait, repeatable: bool) -> None:
        self._sse_waits.add(wait)
        try:
            await self.tell(line, repeatable=repeatable)
            await wait.over.wait()
        finally:
            self._sse_waits.remove(wait)


class _NoStream(Failure):
    pass


def _offers_no_stream(failure: Failure) -> bool:
    return isinstance(failure, _NoStream) or (isinstance(failure, Rejection) and failure.status in (400, 404, 405, 406))


def _means_expired(rejection: Rejection) -> bool:
    """404 is the protocol's way to say so. Many servers copy a 400 from the TypeScript SDK's examples."""
    code = rejection.error.get("code")
    if rejection.status == 400:
        return code == -32000 and "session" in rejection.error["message"].lower()
    return rejection.status == 404 and code not in (Code.METHOD_NOT_FOUND, Code.LEGACY_RESOURCE_NOT_FOUND)


def _media_type(response: httpx2.Response) -> str:
    return str(response.headers.get("content-type", "")).partition(";")[0].strip().lower()


def _pause(seconds: float) -> float:
    return min(max(seconds, _SHORTEST_PAUSE), _LONGEST_PAUSE)


def _has_lasted(started: float) -> bool:
    return anyio.current_time() - started > 5
