"""Gives each message for a remote server its own POST, in an order that the server can accept."""

import contextlib
import math
from collections.abc import Mapping
from urllib.parse import SplitResult, parse_qsl

import anyio
import httpx2
from anyio.abc import TaskGroup

from mcpguard.content.judging import looks_random
from mcpguard.errors import UsageError
from mcpguard.protocol.messages import member
from mcpguard.protocol.methods import CANCELLED
from mcpguard.protocol.wire import Json, Object, encode
from mcpguard.transport.http.answers import Answers, Wait
from mcpguard.transport.http.conversation import INITIALIZED, Conversation
from mcpguard.transport.http.endpoint import Endpoint, Failure
from mcpguard.transport.peer import Inbox, Observer, ServerPeer

# Each takes a connection, and a process commonly has 1,024 descriptors. The rest wait their turn.
_MAX_CALLS = 200
_MAX_NOTICES = 20
_NOTICE_TIMEOUT = 30
_GOODBYE_TIMEOUT = 1
_SHORTEST_KEY = 16


class RemotePeer(ServerPeer):
    def __init__(self, url: SplitResult, headers: Mapping[str, str]) -> None:
        try:
            self._endpoint = Endpoint(url._replace(fragment="").geturl(), headers, self._add_given)
        except (httpx2.InvalidURL, UnicodeError):
            raise UsageError("--url does not name a valid host") from None
        self.given = _credentials(url, headers)
        self.walls = {"sandbox": None, "remote": True}
        self.summary = (
            f"{url.scheme}://{url.netloc} is a remote server and is NOT sandboxed: "
            "the policy, the pins and the log apply to its messages, but nothing limits what it does with them"
        )
        self._queue, self._queued = anyio.create_memory_object_stream[tuple[bytes, Object]](math.inf)
        self._calls = anyio.Semaphore(_MAX_CALLS, fast_acquire=True)
        self._notices = anyio.Semaphore(_MAX_NOTICES, fast_acquire=True)
        self._handshake: anyio.Event | None = None
        """The last step of the handshake so far. Hosts may send ahead, but a server needs it done first."""
        self._untold: set[anyio.Event] = set()
        self._conversation: Conversation | None = None
        self._observer: Observer | None = None

    def send(self, line: bytes, message: Json) -> None:
        # Few servers take batches, and the guard gathers the answers anyway.
        for item in [(encode(part), part) for part in message] if type(message) is list else [(line, message)]:
            with contextlib.suppress(anyio.ClosedResourceError):  # after `stop`
                self._queue.send_nowait(item)

    async def run(self, inbox: Inbox) -> None:
        answers = Answers(inbox)
        async with anyio.create_task_group() as tasks:
            conversation = self._conversation = Conversation(self._endpoint, answers, tasks, self._report)
            async for line, message in self._queued:
                if message.get("method") == CANCELLED:
                    answers.cancel(member(message, "params").get("requestId"))
                    if not conversation.has_session:  # closing the request's stream has said it
                        continue
                self._dispatch(conversation, answers, tasks, line, message)
            tasks.cancel_scope.cancel()

    async def drained(self) -> None:
        async with self._notices:
            pass

    async def flush(self) -> None:
        await anyio.lowlevel.checkpoint()
        for told in list(self._untold):
            await told.wait()

    async def observe(self, observer: Observer) -> None:
        self._observer = observer

    async def stop(self, *, hurry: bool = False) -> int:
        with anyio.move_on_after(_GOODBYE_TIMEOUT, shield=True):
            await self.flush()
            if self._conversation:
                await self._conversation.end()
            await self._endpoint.close()
        self._queue.close()
        return 0

    def _dispatch(
        self, conversation: Conversation, answers: Answers, tasks: TaskGroup, line: bytes, message: Object
    ) -> None:
        method = message.get("method")
        after = self._handshake if method else None  # the server may wait for a response to finish the handshake
        if method and "id" in message:
            wait = conversation.expect(message)
            done = wait.over
            tasks.start_soon(self._ask, conversation, answers, line, message, wait, after)
        else:
            done = anyio.Event()
            self._untold.add(done)
            tasks.start_soon(self._tell, conversation, line, message, done, after)
        if method in ("initialize", INITIALIZED):
            self._handshake = done

    async def _ask(
        self,
        conversation: Conversation,
        answers: Answers,
        line: bytes,
        request: Object,
        wait: Wait,
        after: anyio.Event | None,
    ) -> None:
        with wait.scope:
            if after and not after.is_set():
                await after.wait()
            try:
                async with self._calls:
                    await conversation.ask(line, request, wait)
            except Failure as failure:
                answers.fail(wait, failure)

    async def _tell(
        self, conversation: Conversation, line: bytes, message: Object, done: anyio.Event, after: anyio.Event | None
    ) -> None:
        what = message.get("method", "a response")
        try:
            if after:
                await after.wait()
            async with self._notices:
                with anyio.fail_after(_NOTICE_TIMEOUT):
                    await conversation.tell(line, message)
        except (Failure, TimeoutError) as failure:
            self._report(f"could not deliver {what}: {str(failure) or 'The server did not take it in time.'}")
        finally:
            self._untold.remove(done)
            done.set()

    def _add_given(self, secrets: Mapping[str, str]) -> None:
        if self.on_given:
            self.on_given(secrets)

    def _report(self, text: str) -> None:
        # As the server's stderr, so that it is redacted and logged.
        if self._observer:
            self._observer.stderr(f"connection: {text}")


def _credentials(url: SplitResult, headers: Mapping[str, str]) -> dict[str, str]:
    """The redactor goes by names. Here a random word is a credential under any name, and in the URL's path too."""
    named = {**dict(parse_qsl(url.query)), **headers}
    words = [word for value in named.values() for word in value.split()] + url.path.split("/")
    keys = [word for word in words if len(word) >= _SHORTEST_KEY and looks_random(word.encode())]
    return named | {f"{number} token": key for number, key in enumerate(keys)}
