"""One HTTP session with a remote server: Streamable HTTP, or the older SSE transport once that is found."""

import contextlib
import math
from collections.abc import AsyncIterator, Mapping

import anyio
import httpx2
from anyio.abc import TaskGroup, TaskStatus

from mcpguard.protocol.framing import LineSplitter
from mcpguard.protocol.messages import Code
from mcpguard.transport.http_client.endpoint import MAY_HAVE_RUN, DeliveryError, Endpoint, StatusError
from mcpguard.transport.http_client.pending import PendingRequest, PendingRequests
from mcpguard.transport.http_common.headers import (
    HEADER_MISMATCH,
    MISSING_CAPABILITY,
    SESSION_HEADER,
    UNSUPPORTED_VERSION,
)
from mcpguard.transport.http_common.sse import EVENT_STREAM, EventReader

_POST = {"accept": f"application/json, {EVENT_STREAM}", "content-type": "application/json"}
_DROPPED = f"The server closed the stream before it answered. {MAY_HAVE_RUN}"

_MAX_FRUITLESS_RESUMPTIONS = 3
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.1, 60
# A stream that ends this soon after its answer leaves a connection for the next call.
_LINGER = 0.2
_ENDPOINT_TIMEOUT = 10


class SessionExpired(DeliveryError):
    """The server has forgotten the session, and so did not act on this message."""

    def __init__(self) -> None:
        super().__init__("The server ended the session.")


class HttpSession:
    def __init__(self, endpoint: Endpoint, requests: PendingRequests, tasks: TaskGroup) -> None:
        self._endpoint = endpoint
        self._requests = requests
        self._tasks = tasks
        self.headers: dict[str, str] = {}
        """The session's id and revision."""
        self._sse_target: httpx2.URL | None = None
        self._sse_pending: set[PendingRequest] = set()
        self._listening = anyio.CancelScope()

    async def initialize(self, line: bytes, pending: PendingRequest) -> None:
        try:
            await self.call(line, pending, opens=True)
        except StatusError as rejection:
            is_modern = rejection.error.get("code") in (HEADER_MISMATCH, MISSING_CAPABILITY, UNSUPPORTED_VERSION)
            if rejection.status not in (400, 404, 405) or is_modern:
                raise
            target = await self._tasks.start(self._follow_sse)
            if not isinstance(target, bytes):
                raise target or rejection from None
            self._sse_target = self._endpoint.within_origin(target.decode(errors="replace").strip(), self._endpoint.url)
            await self.call(line, pending)

    async def call(
        self,
        line: bytes,
        pending: PendingRequest,
        mirrored: Mapping[str, str] = {},
        *,
        opens: bool = False,
        repeatable: bool = True,
    ) -> None:
        """Posts a request, and returns once it has been answered."""
        if self._sse_target:
            await self._call_over_sse(line, pending, repeatable)
            return
        events = None
        try:
            async with self._post(line, mirrored, repeatable) as response:
                if opens and SESSION_HEADER in response.headers:
                    self.headers[SESSION_HEADER] = response.headers[SESSION_HEADER]
                if _media_type(response) == EVENT_STREAM:
                    events = EventReader(self._requests.inbox.limit)
                    await self._read_events(response, events, pending)
                else:
                    await self._read_json(response, pending)
        except DeliveryError:
            if not (events and events.last_id) or mirrored:
                raise
        if events and events.last_id and not mirrored:
            await self._resume(events, pending)
        if not pending.done.is_set():
            raise DeliveryError(_DROPPED)

    async def notify(self, line: bytes, *, repeatable: bool = True) -> None:
        """Posts a message whose answer, if any, comes another way."""
        async with self._post(line, {}, repeatable) as response:
            with anyio.move_on_after(_LINGER):
                async for _ in response.aiter_raw():
                    pass

    def listen(self) -> None:
        """Opens the GET stream, which carries the server's own requests and notifications."""
        if not self._sse_target:
            self._tasks.start_soon(self._listen)

    def abandon(self) -> None:
        self._listening.cancel()

    async def end(self) -> None:
        self.abandon()
        if SESSION_HEADER in self.headers:
            with contextlib.suppress(DeliveryError):  # a server need not allow it
                async with self._endpoint.open("DELETE", self._endpoint.url, self.headers, repeatable=False):
                    pass

    @contextlib.asynccontextmanager
    async def _post(self, line: bytes, mirrored: Mapping[str, str], repeatable: bool) -> AsyncIterator[httpx2.Response]:
        if self._sse_target and self._listening.cancel_called:
            raise SessionExpired
        url, headers = self._sse_target or self._endpoint.url, {**_POST, **self.headers, **mirrored}
        try:
            async with self._endpoint.open("POST", url, headers, line, repeatable=repeatable) as response:
                yield response
        except StatusError as rejection:
            if (self._sse_target or SESSION_HEADER in self.headers) and _means_expired(rejection):
                raise SessionExpired from None
            raise

    def _get(self, events: EventReader) -> contextlib.AbstractAsyncContextManager[httpx2.Response]:
        events.restart()
        resumed = {"last-event-id": events.last_id.decode(errors="replace")} if events.last_id else {}
        return self._endpoint.open("GET", self._endpoint.url, {"accept": EVENT_STREAM, **self.headers, **resumed})

    async def _read_json(self, response: httpx2.Response, pending: PendingRequest) -> None:
        if _media_type(response) != "application/json":
            raise DeliveryError(
                f"The server answered HTTP {response.status_code} without JSON. Is --url its MCP endpoint?"
            )
        limit = self._requests.inbox.limit
        body = LineSplitter(limit)
        async for chunk in response.aiter_raw():
            body.feed(chunk.replace(b"\n", b"\r"))  # the same to JSON
            if body.pending > limit:
                raise DeliveryError(f"The server's answer is larger than limits.message_size ({limit:,} bytes).")
        await self._requests.inbox.ready()
        for data in body.finish():
            self._requests.deliver(data, about=pending)
        if not pending.done.is_set():
            raise DeliveryError(f"What the server sent back does not answer the request. {MAY_HAVE_RUN}")

    async def _read_events(
        self, response: httpx2.Response, events: EventReader, pending: PendingRequest | None
    ) -> None:
        if _media_type(response) != EVENT_STREAM:
            raise _NoStream
        with anyio.CancelScope() as reading:
            async for chunk in response.aiter_raw():
                for kind, data in events.feed(chunk):
                    if kind == b"message":
                        await self._requests.inbox.ready()
                        self._requests.deliver(data, about=pending)
                if pending and pending.done.is_set():
                    reading.deadline = min(reading.deadline, anyio.current_time() + _LINGER)

    async def _resume(self, events: EventReader, pending: PendingRequest) -> None:
        """Asks for the rest of a dropped stream, which does not run the request again."""
        fruitless = 0
        while not pending.done.is_set() and fruitless < _MAX_FRUITLESS_RESUMPTIONS:
            await anyio.sleep(_pause(events.retry))
            reached, started = events.last_id, anyio.current_time()
            with contextlib.suppress(DeliveryError):
                async with self._get(events) as response:
                    await self._read_events(response, events, pending)
            fruitless = 0 if events.last_id != reached or _has_lasted(started) else fruitless + 1

    async def _listen(self) -> None:
        events = EventReader(self._requests.inbox.limit)
        backoff = 1
        with self._listening:
            while True:
                started = anyio.current_time()
                try:
                    async with self._get(events) as response:
                        await self._read_events(response, events, None)
                except DeliveryError as failure:
                    if _offers_no_stream(failure):
                        return
                backoff = 1 if _has_lasted(started) else min(2 * backoff, 1024)
                await anyio.sleep(_pause(events.retry * backoff))

    # The older transport: one stream carries all that the server says, and names where to post.

    async def _follow_sse(self, task_status: TaskStatus[bytes | DeliveryError | None]) -> None:
        """Reads the stream. Starts with the URL to post to, with a failure, or with None if there is no such stream."""
        events = EventReader(self._requests.inbox.limit)
        is_found, reason = False, None
        try:
            with self._listening:
                async with self._get(events) as response:
                    self._listening.deadline = anyio.current_time() + _ENDPOINT_TIMEOUT
                    async for chunk in response.aiter_raw():
                        for kind, data in events.feed(chunk):
                            if kind == b"message" and is_found:
                                await self._requests.inbox.ready()
                                self._requests.deliver(data)
                            elif kind == b"endpoint" and not is_found and isinstance(data, bytes):
                                is_found, self._listening.deadline = True, math.inf
                                task_status.started(data)
        except DeliveryError as failure:
            reason = None if _offers_no_stream(failure) else failure
        self.abandon()
        if not is_found:
            task_status.started(reason)
        for pending in list(self._sse_pending):
            self._requests.fail(pending, DeliveryError(_DROPPED))

    async def _call_over_sse(self, line: bytes, pending: PendingRequest, repeatable: bool) -> None:
        self._sse_pending.add(pending)
        try:
            await self.notify(line, repeatable=repeatable)
            await pending.done.wait()
        finally:
            self._sse_pending.remove(pending)


class _NoStream(DeliveryError):
    pass


def _offers_no_stream(failure: DeliveryError) -> bool:
    return isinstance(failure, _NoStream) or (
        isinstance(failure, StatusError) and failure.status in (400, 404, 405, 406)
    )


def _means_expired(rejection: StatusError) -> bool:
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
