"""`run --url`: a remote server as the far end of a relay."""

import os
from collections.abc import Sequence

from mcpguard.transport.http import require_extra
from mcpguard.transport.http.addresses import PLAIN_HTTP_VARIABLE, checked_url
from mcpguard.transport.http.headers import read_headers
from mcpguard.transport.peer import ServerPeer


def connect(url: str, header_env: Sequence[str], header_files: Sequence[str]) -> ServerPeer:
    """Checks what the user gave. Nothing is contacted before the host's first message."""
    parts = checked_url(url, os.environ.get(PLAIN_HTTP_VARIABLE, ""))
    headers = read_headers(header_env, header_files)
    require_extra("--url")
    from mcpguard.transport.http.remote_peer import RemotePeer

    return RemotePeer(parts, headers)
