"""Runs uvicorn in front of the sessions, until a signal ends both."""

import contextlib
import signal
import socket
import ssl
from collections.abc import Iterator

import anyio
import uvicorn

from mcpguard.errors import GuardError
from mcpguard.transport import memory
from mcpguard.transport.http_server.access import AccessRules
from mcpguard.transport.http_server.connection import KEEP_ALIVE, Connection
from mcpguard.transport.http_server.responses import slow_responses
from mcpguard.transport.http_server.routes import Application, SingleUser
from mcpguard.transport.http_server.sessions import Servers, Sessions

_TIME_TO_FINISH = 3


def listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise GuardError(f"Cannot listen on {host} port {port}: {error.strerror}.") from None
    # Connections inherit it. Without it, a stream's next event could wait 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def origin_of(listener: socket.socket, host: str, scheme: str = "http") -> str:
    return f"{scheme}://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"


def serve_http(
    servers: Servers, access: AccessRules, listener: socket.socket, *, max_sessions: int, idle_timeout: float
) -> None:
    async def main() -> None:
        async with anyio.create_task_group() as tasks:
            sessions = Sessions(servers, access, tasks, max_sessions=max_sessions, idle_timeout=idle_timeout)
            with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
                server = Uvicorn(SingleUser(sessions, access))
                tasks.start_soon(server.serve, [listener])
                await anext(signals)
                sessions.close()
                server.told_to_stop.set()

    memory.settle()
    anyio.run(main)


class Uvicorn(uvicorn.Server):
    def __init__(self, app: Application, tls: ssl.SSLContext | None = None) -> None:
        config = uvicorn.Config(
            app,
            interface="asgi3",
            http=Connection,
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="critical",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            date_header=False,
            timeout_keep_alive=KEEP_ALIVE,
            timeout_graceful_shutdown=_TIME_TO_FINISH,
        )
        config.load()
        config.ssl = tls
        super().__init__(config)
        self.told_to_stop = anyio.Event()

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals are ours: the sessions must answer their calls before the connections close."""
        yield

    async def main_loop(self) -> None:
        """Sleeps until told to stop. uvicorn's own loop would wake ten times a second."""
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(slow_responses.follow)
            await self.told_to_stop.wait()
            tasks.cancel_scope.cancel()
