"""Opens the outer half of a connection that has been admitted."""

import errno
import os
import socket
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from mcpguard.grants import WEB_PORTS
from mcpguard.network.evidence import Evidence, Target
from mcpguard.network.resolver import STAND_INS
from mcpguard.network.rules import Scope, scope
from mcpguard.network.upstream import Proxies, Proxy, ProxyError

_TIMEOUT = 30.0
_TIMEOUT_BEFORE_NEXT = 3.0


class Dialled(NamedTuple):
    connection: socket.socket
    target: Target
    forwarding: Proxy | None = None
    """The proxy, if it expects whole HTTP requests on this connection."""


def failure(code: int) -> OSError:
    return OSError(code, os.strerror(code))


def dial(targets: Sequence[Target], proxies: Proxies, evidence: Evidence) -> Dialled:
    """The first of one name's addresses that answers. Raises OSError with the errno that the server should see."""
    first = targets[0]
    try:
        remote = scope(first.address) in (Scope.PUBLIC, Scope.PRIVATE)
        if remote and (proxy := proxies.choose(first.host, first.address, first.port)):
            if first.port == 80:
                return Dialled(proxy.dial(_TIMEOUT), first, proxy)
            return Dialled(proxy.tunnel(first.host, first.port, _TIMEOUT), first)
    except OSError as error:
        # Web proxies seldom carry other ports, and a database client would not have asked one.
        if first.port in WEB_PORTS or first.address in STAND_INS:
            cause = error.strerror if isinstance(error, ProxyError) else "the proxy gave no answer"
            evidence.refused_connection(first, f"Could not connect to {first}: {cause}")
            raise failure(errno.ECONNREFUSED) from None
    for target in targets[:-1]:
        with suppress(OSError):
            return _directly(target, _TIMEOUT_BEFORE_NEXT)
    return _directly(targets[-1], _TIMEOUT)


def _directly(target: Target, timeout: float) -> Dialled:
    if target.address in STAND_INS:
        raise failure(errno.EHOSTUNREACH)
    try:
        return Dialled(socket.create_connection((str(target.address), target.port), timeout), target)
    except TimeoutError:
        raise failure(errno.ETIMEDOUT) from None
