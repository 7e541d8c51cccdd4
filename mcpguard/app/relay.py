"""The one driver behind every transport: feeds a session from two peers, and ends it in good order."""

import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

import anyio
import anyio.to_thread
from anyio.abc import TaskGroup

from mcpguard import notices
from mcpguard.app.refusals import with_refusals
from mcpguard.app.sandbox_events import SandboxEvents
from mcpguard.app.session import LiveSession
from mcpguard.app.startup import Setup
from mcpguard.guard.message import TO_HOST, TO_SERVER, Direction
from mcpguard.protocol.wire import Json, Object
from mcpguard.transport import memory
from mcpguard.transport.peer import Peer, ServerPeer

_TICK = 0.25
_TICKS_PER_CHECKPOINT = 8
_POLICY_CHECK_INTERVAL = 0.05
_BROKEN_POLICY_INTERVAL = 0.5
# A script that pipes in its requests closes stdin before the server has booted.
_TIME_FOR_LAST_ANSWERS = 5.0
_TIME_FOR_LAST_OUTPUT = 1.0
_CUT_OFF = "The server gave up its stdin or stdout without exiting, so it was stopped."
_BACKGROUND_THREADS = 2  # a second large result need not wait for the first; more would only compete for the GIL

_Result = TypeVar("_Result")


async def relay(setup: Setup, host: Peer, server: ServerPeer) -> int:
    """One guarded session with its own log. Returns the exit status. Cancelling it ends the session at once."""
    server = with_refusals(server)
    try:
        try:
            session = _Relay(setup, host, server)
        except BaseException:
            with anyio.CancelScope(shield=True):
                await server.stop(hurry=True)
            raise
        return await session.run()
    finally:
        server.close()
        notices.flush()


class _Relay:
    _tasks: TaskGroup

    def __init__(self, setup: Setup, host: Peer, server: ServerPeer) -> None:
        self._host = host
        self._server = server
        self._ending = anyio.Event()
        self._host_left = False
        self._server_left = anyio.Event()
        self._observed = anyio.Event()
        self._failure: str | None = None
        self._activity = anyio.Event()
        self._is_idle = False
        self._next_policy_check = 0.0
        self._threads = anyio.CapacityLimiter(_BACKGROUND_THREADS)
        self._in_background = 0
        self._background_progress = anyio.Event()
        self.live = LiveSession(setup, host, server, self)
        self._sandbox_events = SandboxEvents(
            self.live.guard.with_server, self.live.output.note, is_learning=setup.invocation.learn is not None
        )

    async def run(self) -> int:
        status, reason = None, "mcpguard was told to stop."
        try:
            async with anyio.create_task_group() as self._tasks:
                for task in (self._read_host, self._read_server, self._observe, self._run_timers):
                    self._tasks.start_soon(task)
                if self.live.grants:
                    self._tasks.start_soon(self.live.grants.follow)
                await self._ending.wait()
                status, reason = await self._wind_down()
                self._tasks.cancel_scope.cancel()
            return status or 0
        finally:
            with anyio.CancelScope(shield=True):
                self.live.guard.close(reason)
                if status is None:
                    await self._server.stop(hurry=True)
                if status is None or self._host_left:
                    self.live.labels.closed_by_host()
                self._sandbox_events.flush()
                self.live.close(status, reason)
                with anyio.move_on_after(_TIME_FOR_LAST_OUTPUT if status is None else _TIME_FOR_LAST_ANSWERS):
                    await self._host.flush()

    async def _wind_down(self) -> tuple[int, str]:
        guard = self.live.guard
        if self._host_left:
            with anyio.move_on_after(_TIME_FOR_LAST_ANSWERS):
                await self._finish_background()
                await self._server.flush()
                while guard.waiting() and not self._server_left.is_set() and not self._failure:
                    await anyio.sleep(0.01)
        if self._server_left.is_set() and not self._failure:
            await self._finish_background()  # an answer that has arrived is delivered, though its server has gone
        died = self._server_left.is_set() and (not self._host_left or bool(guard.waiting()))
        with anyio.CancelScope(shield=True):
            status = await self._server.stop(hurry=self._failure is not None)
        with anyio.move_on_after(_TIME_FOR_LAST_OUTPUT):
            await self._server_left.wait()
            await self._observed.wait()
            await self._finish_background()

        if self._failure:
            self.live.output.tell_user(f"stopped the server. {self._failure}")
            return 1, self._failure
        if not died and (not status or guard.has_answered):
            return status, "The host closed the session."
        reason = _CUT_OFF if self._server.was_killed else f"The server exited with status {status}."
        if not guard.has_answered and (cause := self._server.explain("\n".join(self.live.output.stderr_tail), status)):
            reason = self.live.scanner.scrub(f"{reason} {cause}")
        self.live.output.tell_user(reason)
        if not guard.has_answered and not self._host_left:
            self._host.start_failed(reason)
        return status or int(bool(guard.waiting())), reason

    def stop(self, reason: str) -> None:
        self._failure = self._failure or reason
        self._ending.set()

    def run_in_background(self, work: Callable[[], _Result], done: Callable[[_Result], None]) -> None:
        async def run() -> None:
            result = await anyio.to_thread.run_sync(work, abandon_on_cancel=True, limiter=self._threads)
            self._in_background -= 1
            self.wake()
            done(result)
            self._background_progress.set()
            self._background_progress = anyio.Event()

        self._in_background += 1
        self._tasks.start_soon(run)

    async def _finish_background(self) -> None:
        while self._in_background:
            await self._background_progress.wait()

    async def wait_for_room(self, direction: Direction) -> None:
        """Wait while the guard holds too much from one side for its deferred checks."""
        while self.live.guard.is_full(direction):
            await self._background_progress.wait()

    async def _read_host(self) -> None:
        await self._host.run(_Inbox(self, TO_SERVER, self._server.is_behind, self._wait_for_server))
        self._host_left = True
        self._ending.set()

    async def _wait_for_server(self) -> None:
        """Wait for the server to read its input. This has a timeout of its own, since unread calls cannot expire."""
        while self._server.is_behind():
            timeout = self.live.policy.limits.call_timeout
            with anyio.move_on_after(timeout):
                await self._server.drained()
                return
            if not self._host.is_behind():  # otherwise the server is waiting for us to read
                self.live.halt(f"The server did not read its input within limits.call_timeout ({timeout:g} s).")
                return

    async def _read_server(self) -> None:
        await self._server.run(_Inbox(self, TO_HOST, self._host.is_behind, self._host.drained))
        self._server_left.set()
        self._ending.set()

    async def _observe(self) -> None:
        await self._server.observe(self)
        self._observed.set()

    def stderr(self, line: str) -> None:
        self.wake()
        self.live.output.stderr(line)

    def sandbox(self, event: Object) -> None:
        self.wake()
        self._sandbox_events.add(event)
        if notice := event.get("notice"):
            self.live.output.tell_user(notice)

    def wake(self) -> None:
        """Call before handling any input. It reloads a changed policy, and restarts the timers of an idle session."""
        if (now := time.monotonic()) >= self._next_policy_check:
            is_usable = self.live.refresh_policy()
            self._next_policy_check = now + (_POLICY_CHECK_INTERVAL if is_usable else _BROKEN_POLICY_INTERVAL)
        if self._is_idle:
            self._is_idle = False
            self._activity.set()

    async def _run_timers(self) -> None:
        """Expire calls and sign the log. An idle session waits here without a timer, so it never wakes."""
        while True:
            for _ in range(_TICKS_PER_CHECKPOINT):
                await anyio.sleep(_TICK)
                self.live.guard.expire()
            self._sandbox_events.flush()
            self.live.output.checkpoint()
            if not self.live.guard.waiting() and not self._in_background:
                self._activity, self._is_idle = anyio.Event(), True
                with anyio.move_on_after(_TICK):
                    await self._activity.wait()
                if self._is_idle:
                    memory.give_back()
                await self._activity.wait()


class _Inbox:
    """Hands one peer's lines to the guard. `is_behind` and `drained` are those of the peer that they go to."""

    def __init__(
        self, relay: _Relay, direction: Direction, is_behind: Callable[[], bool], drained: Callable[[], Awaitable[None]]
    ) -> None:
        self._relay = relay
        self._guard = relay.live.guard
        self._direction = direction
        self._grants = relay.live.grants if direction is TO_SERVER else None
        self._is_receiver_behind = is_behind
        self._drained = drained

    def is_behind(self) -> bool:
        return self._is_receiver_behind() or self._guard.is_full(self._direction)

    async def ready(self) -> None:
        await self._relay.wait_for_room(self._direction)
        await self._drained()

    @property
    def limit(self) -> int:
        return self._relay.live.policy.limits.message_size

    def message(self, line: bytes, value: Json = None) -> None:
        self._relay.wake()
        if self._grants:
            self._grants.catch_up()
        self._guard.receive(self._direction, line, value)

    def oversized(self, head: bytes, tail: bytes) -> None:
        self._relay.wake()
        self._guard.oversized(self._direction, head, tail)
