"""One client's connection: uvicorn's own protocol, with bounds on a request's head and with fewer writes."""

from collections.abc import Callable
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

# Longer than clients keep an idle connection, so that none sends a call into one that we are closing.
KEEP_ALIVE = 120
_LARGEST_HEAD = 128 * 1024


class _GatheredWrites:
    """A connection that sends all writes of one turn of the event loop together.

    uvicorn writes a response's head and its body apart, and each would wake the client.
    """

    def __init__(self, transport: Any, soon: Callable[[Callable[[], None]], object]) -> None:
        self._transport, self._soon = transport, soon
        self._gathered: list[bytes] = []
        self.is_closing = transport.is_closing

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if not self._gathered:
            self._soon(self._flush)
        self._gathered.append(data)

    def close(self) -> None:
        self._flush()
        self._transport.close()

    def _flush(self) -> None:
        gathered, self._gathered = self._gathered, []
        if gathered and not self.is_closing():
            self._transport.write(b"".join(gathered))


class Connection(HttpToolsProtocol):
    """Bounds a request's head in size and time. Anyone can send one, and uvicorn would keep an endless one."""

    _head: int | None = None
    """While a head is incomplete, the bytes that have followed its first chunk."""
    _timer: Any = None

    def connection_made(self, transport: Any) -> None:
        transport = _GatheredWrites(transport, self.loop.call_soon)
        super().connection_made(transport)
        self._timer = self.loop.call_later(KEEP_ALIVE, transport.close)

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_timer()
        super().connection_lost(exc)

    def data_received(self, data: bytes | memoryview) -> None:
        if self._head is not None:
            self._head += len(data)
        super().data_received(data)
        if self._head is not None:
            self._timer = self._timer or self.loop.call_later(KEEP_ALIVE, self.transport.close)
            if self._head > _LARGEST_HEAD:
                self.send_400_response("The request's headers are too large.")

    def on_message_begin(self) -> None:
        self._head = 0
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._head = None
        self._stop_timer()
        super().on_headers_complete()

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
