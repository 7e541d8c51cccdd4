"""A server that runs here, on pipes."""

import os
import select
import signal
from collections.abc import Sequence

import anyio
import anyio.to_thread

from mcpguard.protocol.framing import LineSplitter
from mcpguard.protocol.wire import Json
from mcpguard.sandbox import summary
from mcpguard.sandbox.call_paths import CallPaths
from mcpguard.sandbox.server import Event, Server
from mcpguard.transport import pipes
from mcpguard.transport.peer import Inbox, Observer, ServerPeer
from mcpguard.transport.readers import read_while
from mcpguard.transport.used_files import UsedFiles

# Hosts give us two seconds after closing stdin, and as little as one after SIGTERM.
_TIME_TO_FINISH = 1.0
_TIME_AFTER_TERM = 0.5
_TIME_AFTER_STDIN_ENDS = 2.5
_STDERR_LINE_LIMIT = 64 * 1024
_LEFT_OUT = "[a line over 64 KiB was left out]"


class ProcessPeer(ServerPeer):
    def __init__(self, server: Server) -> None:
        self._server = self.process = server
        self.given = server.plan.given
        self.walls = summary.describe(server)
        self.summary = summary.summarise(server)
        self.home = os.path.realpath(os.path.expanduser("~"))
        confinement = server.plan.confinement
        self.confined = confinement is not None
        self._call_paths = confinement and CallPaths(server, confinement)
        has_grants = bool(confinement and (confinement.read or confinement.write))
        self._used_files = UsedFiles(
            server.journal, self._record, has_grants=has_grants, open_for_writing=server.open_for_writing
        )
        server.tell_supervisor("read_journal")
        self._observer: Observer | None = None
        self._has_no_more_events = False
        self._event_poll = select.poll()
        if server.events is not None:
            self._event_poll.register(server.events, select.POLLIN)
        self._event_poll.register(server.journal, select.POLLIN)
        pipes.enlarge(server.stdout)
        self._stdin = pipes.PipeWriter(server.stdin)

    def send(self, line: bytes, message: Json) -> None:
        self._stdin.write(line)

    async def run(self, inbox: Inbox) -> None:
        async def write() -> None:
            await self._stdin.run()
            # No call can reach it any more. One that is exiting has time for its last words.
            tasks.cancel_scope.deadline = anyio.current_time() + _TIME_AFTER_STDIN_ENDS

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(write)
            await pipes.read_messages(self._server.stdout, inbox, before=self._take_events)
            tasks.cancel_scope.cancel()

    def is_behind(self) -> bool:
        return self._stdin.is_behind()

    async def drained(self) -> None:
        await self._stdin.drained()

    async def flush(self) -> None:
        await self._stdin.drained(0)

    def resolve(self, path: str) -> str | None:
        return self._server.resolve(path)

    def explain(self, stderr_tail: str, status: int) -> str | None:
        from mcpguard.sandbox.explain import explain

        return explain(self._server, stderr_tail, status)

    def begin_call(self, key: int, wire: bytes) -> None:
        self._used_files.end_period()
        if self._call_paths:
            self._call_paths.begin(key, wire)

    def end_call(self, key: int, wire: bytes | None) -> Sequence[str]:
        self._used_files.end_period()
        return self._call_paths.end(key, wire) if self._call_paths else ()

    async def observe(self, observer: Observer) -> None:
        self._observer = observer
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._follow_events)
            tasks.start_soon(self._used_files.follow)
            splitter = LineSplitter(_STDERR_LINE_LIMIT)

            def take(chunk: bytes) -> bool:
                for line in splitter.feed(chunk) if chunk else splitter.finish():
                    # A part of a line could hold half a secret, which nothing would recognise.
                    observer.stderr(line.decode(errors="replace") if isinstance(line, bytes) else _LEFT_OUT)
                return True

            await read_while(self._server.stderr, take, _STDERR_LINE_LIMIT)

    async def stop(self, *, hurry: bool = False) -> int:
        self._stdin.close()
        signalled = False

        async def insist() -> None:
            nonlocal signalled
            await anyio.sleep(0 if hurry else _TIME_TO_FINISH)
            signalled = True
            self._server.terminate()
            await anyio.sleep(_TIME_AFTER_TERM)
            self._server.kill()

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(insist)
            status = await anyio.to_thread.run_sync(self._server.wait)
            tasks.cancel_scope.cancel()
        self._used_files.end_period()
        self.was_killed = signalled and status - 128 in (signal.SIGTERM, signal.SIGKILL)
        return 0 if self.was_killed else status

    def close(self) -> None:
        self._server.close()
        os.close(self._server.stdout)
        os.close(self._server.stderr)

    async def _follow_events(self) -> None:
        while self._server.events is not None and not self._has_no_more_events:
            await anyio.wait_readable(self._server.events)
            self._take_events()

    def _take_events(self) -> None:
        """Also called before each message, so that an event is on record while its call is still in flight."""
        if self._observer and self._event_poll.poll(0):
            self._used_files.read()
            events = self._server.read_events()
            self._has_no_more_events = events is None
            for event in events or ():
                self._record(event)

    def _record(self, event: Event) -> None:
        if self._observer:
            self._observer.sandbox(dict(event))
