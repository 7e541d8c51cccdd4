"""The sessions of `serve`, each with a server of its own: started on demand, capped, and ended when idle."""

import math
import secrets
from dataclasses import dataclass, field
from typing import Protocol, TypeVar

import anyio
from anyio.abc import TaskGroup

from mcpguard import diagnostics
from mcpguard.errors import GuardError
from mcpguard.notices import as_notice, redactor, show
from mcpguard.protocol.messages import Code
from mcpguard.protocol.wire import Json, Object
from mcpguard.transport.http_common.headers import HeaderMirror
from mcpguard.transport.http_server.access import AccessRules
from mcpguard.transport.http_server.channels import Channel, Listener, SessionChannel, SharedChannel
from mcpguard.transport.http_server.responses import HttpError, Receive, Send
from mcpguard.transport.peer import Peer

# Many clients leave without a word. When all places are taken, a session unused for this long gives up its own.
IDLE_WHEN_FULL = 60

_Kind = TypeVar("_Kind", bound=Channel)


class Servers(Protocol):
    """Where the guarded servers come from."""

    @property
    def message_limit(self) -> int:
        """The largest message that a guard takes, in bytes."""

    async def run(self, host: Peer) -> None:
        """Starts a server, and relays between it and `host` until either ends."""


@dataclass(frozen=True)
class _Running:
    channel: Channel
    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)


class Sessions:
    """Those of the one user who holds the service's token."""

    stream_lifetime = math.inf

    def __init__(
        self, servers: Servers, access: AccessRules, tasks: TaskGroup, *, max_sessions: int, idle_timeout: float
    ) -> None:
        self._servers = servers
        self._access = access
        self.mirror = HeaderMirror()
        self.failures = 0
        """Counts the servers that could not start, or ended by themselves."""
        self._tasks = tasks
        self._max_sessions = max_sessions
        self._idle_timeout = idle_timeout
        self._running: dict[str, _Running] = {}
        self._shared_id = ""
        self._is_closed = False

    def __len__(self) -> int:
        return len(self._running)

    @property
    def message_limit(self) -> int:
        return self._servers.message_limit

    async def admit(self, message: Json, wire: bytes, session: str | None) -> Json:
        self._access.check_message(wire)
        return message

    def open(self, request: Object) -> tuple[str, SessionChannel]:
        return self._start(SessionChannel(Listener()))

    async def listen(self, id: str, receive: Receive, send: Send) -> None:
        channel = self.find(id, None)
        async with channel as inbox:
            await channel.listener.open(inbox.limit).write(receive, send)

    def delete(self, id: str) -> None:
        self.find(id, None)
        self.end(id)

    def find(self, id: str, message: Json) -> SessionChannel:
        running = self._running.get(id)
        if not running or not isinstance(running.channel, SessionChannel):
            raise session_ended()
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

    def end_if_unused(self, channel: Channel) -> None:
        """Call this after a handshake. A session whose handshake failed would hold its place until it timed out."""
        if not channel.has_succeeded and not channel.is_in_use:
            for id in [id for id, running in self._running.items() if running.channel is channel]:
                self.end(id)

    def close(self) -> None:
        self._is_closed = True
        for running in self._running.values():
            running.scope.cancel()

    def _start(self, channel: _Kind) -> tuple[str, _Kind]:
        if self._is_closed:
            raise HttpError(503, "This service is shutting down.", code=Code.UNANSWERED)
        if len(self._running) >= self._max_sessions:
            self._make_room()
        id = secrets.token_hex(16)
        self._running[id] = running = _Running(channel)
        self._tasks.start_soon(self._run, id, running)
        return id, channel

    def _make_room(self) -> None:
        idle, id = max((running.channel.idle_for(), id) for id, running in self._running.items())
        if idle < IDLE_WHEN_FULL:
            reason = f"All {self._max_sessions} sessions are in use. End one, or raise --max-sessions."
            raise HttpError(503, reason, code=Code.REFUSED, headers=[(b"retry-after", b"%d" % IDLE_WHEN_FULL)])
        self.end(id)

    async def _run(self, id: str, running: _Running) -> None:
        reason = "The session has ended."
        async with anyio.create_task_group() as reaper:
            reaper.start_soon(self._end_when_idle, id, running.channel)
            try:
                with running.scope:
                    await self._servers.run(running.channel)
                    self.failures += id in self._running
            except Exception as error:  # the other sessions go on
                reason = report_failure(error)
                self.failures += 1
            finally:
                self._running.pop(id, None)
                running.channel.end(reason)
                if isinstance(running.channel, SessionChannel):
                    running.channel.listener.close()
                reaper.cancel_scope.cancel()

    async def _end_when_idle(self, id: str, channel: Channel) -> None:
        while (left := self._idle_timeout - channel.idle_for()) > 0:
            await anyio.sleep(left)
        self.end(id)


def session_ended() -> HttpError:
    return HttpError(404, "This session has ended. Start a new one with `initialize`.")


def report_failure(error: Exception) -> str:
    """Tells the operator why a server could not be run, and returns the same for its client."""
    diagnostics.crash("a session failed", error)
    cause = error if isinstance(error, GuardError | OSError) else type(error).__name__
    reason: str = redactor().scrub(f"The server could not be run: {cause}")
    show(as_notice(reason))
    return reason
