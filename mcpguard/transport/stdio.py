"""The host on our own stdin and stdout."""

import contextlib
import os
import signal
import sys

import anyio

from mcpguard.app.startup import Setup
from mcpguard.protocol.wire import Json
from mcpguard.sandbox.linux.supervisor import kernel
from mcpguard.transport import memory, pipes
from mcpguard.transport.peer import Inbox, Peer, ServerPeer
from mcpguard.transport.relay import relay


class StdioHost(Peer):
    def __init__(self, stdout: int) -> None:
        pipes.enlarge(0)
        self.writer = pipes.PipeWriter(stdout)

    def send(self, line: bytes, message: Json) -> None:
        self.writer.write(line)

    async def run(self, inbox: Inbox) -> None:
        await pipes.read_messages(0, inbox)

    def is_behind(self) -> bool:
        return self.writer.is_behind()

    async def drained(self) -> None:
        await self.writer.drained()

    async def flush(self) -> None:
        await self.writer.drained(0)


def relay_stdio(setup: Setup, server: ServerPeer) -> int:
    """Returns the exit status."""
    # From here on a stray print, ours or a library's, lands on stderr and not in the protocol.
    stdout = os.dup(1)
    os.dup2(2, 1)
    was_blocking = os.get_blocking(stdout)
    memory.settle()
    try:
        return anyio.run(_relay_until_told_to_stop, setup, server, stdout)
    finally:
        os.set_blocking(stdout, was_blocking)


async def _relay_until_told_to_stop(setup: Setup, server: ServerPeer, stdout: int) -> int:
    host = StdioHost(stdout)
    session = anyio.CancelScope()
    status, failure = 1, None

    async def stop_on_signal() -> None:
        nonlocal status
        with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
            async for number in signals:
                status = 128 + number
                session.cancel()

    async def stop_when_host_stops_reading() -> None:
        await host.writer.run()
        session.cancel()

    async def stop_when_host_dies() -> None:
        """Our stdin stays open if the host's other children inherited its end."""
        if sys.platform == "linux":
            with contextlib.suppress(OSError):
                await anyio.wait_readable(kernel.open_process(os.getppid()))
                session.cancel()

    async with anyio.create_task_group() as watchers:
        for watcher in (stop_on_signal, stop_when_host_stops_reading, stop_when_host_dies):
            watchers.start_soon(watcher)
        try:
            with session:
                status = await relay(setup, host, server)
        except Exception as error:  # not wrapped in a group, so that the command line can report it
            failure = error
        watchers.cancel_scope.cancel()
    if failure:
        raise failure
    return status
