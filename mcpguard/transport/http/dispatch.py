"""Gives each message for a remote server its own task and POST, in an order that the server can accept."""

from collections.abc import Callable

import anyio
from anyio.abc import TaskGroup

from mcpguard.protocol.messages import member
from mcpguard.protocol.methods import CANCELLED
from mcpguard.protocol.wire import Object
from mcpguard.transport.http.answers import Answers, Wait
from mcpguard.transport.http.conversation import INITIALIZED, Conversation
from mcpguard.transport.http.endpoint import Endpoint, Failure
from mcpguard.transport.peer import Inbox

# Each takes a connection, and a process commonly has 1,024 descriptors. The rest wait their turn.
_MAX_CALLS = 200
_MAX_NOTICES = 20
_NOTICE_TIMEOUT = 30


class Dispatcher:
    def __init__(self, endpoint: Endpoint, inbox: Inbox, tasks: TaskGroup, report: Callable[[str], None]) -> None:
        self._tasks = tasks
        self._report = report
        self._answers = Answers(inbox)
        self._conversation = Conversation(endpoint, self._answers, tasks, report)
        self._calls = anyio.Semaphore(_MAX_CALLS, fast_acquire=True)
        self._notices = anyio.Semaphore(_MAX_NOTICES, fast_acquire=True)
        self._handshake: anyio.Event | None = None
        """The last step of the handshake so far. Hosts may send ahead, but a server needs it done first."""
        self._untold: set[anyio.Event] = set()

    def send(self, line: bytes, message: Object) -> None:
        if self._tasks.cancel_scope.cancel_called:
            return
        method = message.get("method")
        if method == CANCELLED:
            self._answers.cancel(member(message, "params").get("requestId"))
            if not self._conversation.has_session:  # closing the request's stream has said it
                return
        after = self._handshake if method else None  # the server may wait for a response to finish the handshake
        if method and "id" in message:
            wait = self._conversation.expect(message)
            done = wait.over
            self._tasks.start_soon(self._ask, line, message, wait, after)
        else:
            done = anyio.Event()
            self._untold.add(done)
            self._tasks.start_soon(self._tell, line, message, done, after)
        if method in ("initialize", INITIALIZED):
            self._handshake = done

    def is_behind(self) -> bool:
        """The guard caps the requests in flight, but not the notifications and responses."""
        return not self._notices.value

    async def drained(self) -> None:
        async with self._notices:
            pass

    async def flush(self) -> None:
        for told in list(self._untold):
            await told.wait()

    async def end(self) -> None:
        self._tasks.cancel_scope.cancel()
        await self._conversation.end()

    async def _ask(self, line: bytes, request: Object, wait: Wait, after: anyio.Event | None) -> None:
        with wait.scope:
            if after and not after.is_set():
                await after.wait()
            try:
                async with self._calls:
                    await self._conversation.ask(line, request, wait)
            except Failure as failure:
                self._answers.fail(wait, failure)

    async def _tell(self, line: bytes, message: Object, done: anyio.Event, after: anyio.Event | None) -> None:
        try:
            if after:
                await after.wait()
            async with self._notices:
                with anyio.fail_after(_NOTICE_TIMEOUT):
                    await self._conversation.tell(line, message)
        except (Failure, TimeoutError) as failure:
            cause = str(failure) or "The server did not take it in time."
            self._report(f"could not deliver {message.get('method', 'a response')}. {cause}")
        finally:
            self._untold.remove(done)
            done.set()
