"""Carries one connection between the sandbox and the outside."""

import fcntl
import os
import select
import socket
import struct
import threading
from collections.abc import Callable
from contextlib import suppress

from mcpguard.network.inspection import Inspector, Refused

_CHUNK = 64 * 1024
_PIPE = 1024 * 1024


def tcp_pair(family: int) -> tuple[socket.socket, socket.socket]:
    """The server's end, of `family`, and ours. Real TCP, so that every option that a client sets works."""
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.socket(family) as theirs:
        if family == socket.AF_INET6:
            theirs.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        theirs.connect(("::ffff:127.0.0.1" if family == socket.AF_INET6 else "127.0.0.1", listener.getsockname()[1]))
        while True:
            ours, peer = listener.accept()
            if peer == ("127.0.0.1", theirs.getsockname()[1]):
                break
            ours.close()  # another local process got in first
        for end in (theirs, ours):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return theirs.dup(), ours


def reset_on_close(end: socket.socket) -> None:
    end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


class Relay:
    """A blocking thread for each direction: an idle connection costs no CPU, and a slow reader holds up its writer."""

    def __init__(
        self,
        inner: socket.socket,
        outer: socket.socket,
        inspector: Inspector | None,
        refused: Callable[[Refused], None],
    ) -> None:
        self._inner, self._outer = inner, outer
        self._inspector = inspector
        self._refused = refused
        self._broken = False

    def run(self) -> None:
        """Returns when both directions are over, with both sockets closed."""
        with self._inner, self._outer:
            self._outer.settimeout(None)
            self._outer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            for end in (self._inner, self._outer):
                _keep_alive(end)
            inbound = threading.Thread(target=self._carry_in, daemon=True)
            inbound.start()
            self._carry_out()
            inbound.join()
            if self._broken:  # a reset, so that neither side takes a cut stream for a whole one
                for end in (self._inner, self._outer):
                    reset_on_close(end)

    def _carry_in(self) -> None:
        try:
            _copy(self._outer, self._inner)
            self._pass_on_end(self._inner)
        except OSError:
            self._break()

    def _carry_out(self) -> None:
        try:
            while self._inspector and not self._inspector.finished and (data := self._inner.recv(_CHUNK)):
                self._outer.sendall(self._inspector.feed(data))
            _copy(self._inner, self._outer)
            self._pass_on_end(self._outer)
        except Refused as refusal:
            self._refused(refusal)
            self._break()
        except OSError:
            # If it is the far end that stopped listening, its last words are still to be delivered.
            if _has_hung_up(self._inner, 0):
                self._break()
        else:
            # A server that has closed its socket is not waiting for the far end to close too.
            if not self._broken and _has_hung_up(self._inner, None):
                _stop_reading(self._outer)

    def _pass_on_end(self, target: socket.socket) -> None:
        if not self._broken:
            target.shutdown(socket.SHUT_WR)

    def _break(self) -> None:
        self._broken = True
        _stop_reading(self._inner)
        with suppress(OSError):
            self._outer.shutdown(socket.SHUT_RDWR)


def _copy(source: socket.socket, target: socket.socket) -> None:
    """Until the end of the stream. Only bulk transfers are worth the two descriptors that splicing takes."""
    while data := source.recv(_CHUNK):
        target.sendall(data)
        if len(data) == _CHUNK:
            _splice(source.fileno(), target.fileno())
            return


def _splice(source: int, target: int) -> None:
    drain, fill = os.pipe()
    try:
        with suppress(PermissionError):  # past the user's allowance, the default size has to do
            fcntl.fcntl(fill, fcntl.F_SETPIPE_SZ, _PIPE)
        while waiting := os.splice(source, fill, _PIPE):
            while waiting:
                waiting -= os.splice(drain, target, waiting)
    finally:
        os.close(drain)
        os.close(fill)


def _keep_alive(end: socket.socket) -> None:
    """The server's own keep-alives stop at us, and a peer that has vanished must not hold a relay for ever."""
    end.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 30)
    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 15)


def _has_hung_up(end: socket.socket, timeout: int | None) -> bool:
    poller = select.poll()
    poller.register(end, 0)
    return bool(poller.poll(timeout))


def _stop_reading(end: socket.socket) -> None:
    """Wakes the thread that is reading it."""
    with suppress(OSError):
        end.shutdown(socket.SHUT_RD)
