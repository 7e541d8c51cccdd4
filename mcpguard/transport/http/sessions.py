"""The guarded server processes behind `serve`: started on demand, capped, and ended when idle."""

import secrets
from dataclasses import dataclass, field
from typing import TypeVar

import anyio
import anyio.to_thread
from anyio.abc import TaskGroup

from mcpguard.app.startup import Setup, prepare, start_server
from mcpguard.errors import GuardError
from mcpguard.notices import redactor, tell_user
from mcpguard.protocol.messages import Code
from mcpguard.transport.http.access import Access
from mcpguard.transport.http.channels import Channel, SessionChannel, SharedChannel
from mcpguard.transport.http.mirror import Mirror
from mcpguard.transport.http.replies import Refused
from mcpguard.transport.process import ProcessPeer
from mcpguard.transport.relay import relay

# Many clients leave without a word. When all places are taken, a session unused for this long gives up its own.
_IDLE_WHEN_FULL = 60

_Kind = TypeVar("_Kind", bound=Channel)


@dataclass(frozen=True)
class _Running:
    channel: Channel
    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)


class Sessions:
    def __init__(self, setup: Setup, access: Access, tasks: TaskGroup, *, most: int, idle_timeout: float) -> None:
        self.setup = setup
        self.mirror = Mirror()
        self.failures = 0
        """Servers that could not start, or ended by themselves."""
        self._access = access
        self._tasks = tasks
        self._most = most
        self._idle_timeout = idle_timeout
        self._running: dict[str, _Running] = {}
        self._shared_id = ""
        self._is_closed = False

    def __len__(self) -> int:
        return len(self._running)

    def open(self) -> tuple[str, SessionChannel]:
        return self._start(SessionChannel())

    def find(self, id: str) -> SessionChannel:
        running = self._running.get(id)
        if not running or not isinstance(running.channel, SessionChannel):
            raise Refused(404, "This session has ended. Start a new one with `initialize`.")
        return running.channel

    def shared(self) -> SharedChannel:
        running = self._running.get(self._shared_id)
        if running and isinstance(running.channel, SharedChannel):
            return running.channel
        self._shared_id, channel = self._start(SharedChannel(self.mirror))
        return channel

    def end(self, id: str) -> None:
        if running := self._running.pop(id, None):
            running.channel.leave()

    def end_if_useless(self, channel: Channel) -> None:
        """After a handshake, which may have failed."""
        if not channel.has_succeeded and not channel.is_in_use:
            for id in [id for id, running in self._running.items() if running.channel is channel]:
                self.end(id)

    def close(self) -> None:
        self._is_closed = True
        for running in self._running.values():
            running.scope.cancel()

    def _start(self, channel: _Kind) -> tuple[str, _Kind]:
        if self._is_closed:
            raise Refused(503, "This service is shutting down.", code=Code.UNANSWERED)
        if len(self._running) >= self._most:
            self._make_room()
        id = secrets.token_hex(16)
        self._running[id] = running = _Running(channel)
        self._tasks.start_soon(self._run, id, running)
        return id, channel

    def _make_room(self) -> None:
        idle, id = max((running.channel.idle_for(), id) for id, running in self._running.items())
        if idle < _IDLE_WHEN_FULL:
            reason = f"All {self._most} sessions are in use. End one, or raise --max-sessions."
            raise Refused(503, reason, code=Code.REFUSED, headers=[(b"retry-after", b"%d" % _IDLE_WHEN_FULL)])
        self.end(id)

    async def _run(self, id: str, running: _Running) -> None:
        reason = "The session has ended."
        async with anyio.create_task_group() as reaper:
            reaper.start_soon(self._end_when_idle, id, running.channel)
            try:
                with running.scope:
                    setup = await self._current_setup()
                    await relay(setup, running.channel, ProcessPeer(start_server(setup)))
                    self.failures += id in self._running
            except Exception as error:  # the other sessions go on
                cause = error if isinstance(error, GuardError | OSError) else type(error).__name__
                reason = redactor().scrub(f"The server could not be run: {cause}")
                self.failures += 1
                tell_user(reason)
            finally:
                self._running.pop(id, None)
                running.channel.end(reason)
                reaper.cancel_scope.cancel()

    async def _current_setup(self) -> Setup:
        """A new server gets the grants of today's policy, however long ago the service started."""
        if self.setup.policy.stale():
            setup = await anyio.to_thread.run_sync(prepare, self.setup.invocation)
            self._access.keep_from(setup)
            self.setup = setup
        return self.setup

    async def _end_when_idle(self, id: str, channel: Channel) -> None:
        while (left := self._idle_timeout - channel.idle_for()) > 0:
            await anyio.sleep(left)
        self.end(id)
