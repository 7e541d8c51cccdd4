"""The server's end of a relay. The launch comes before every import that can wait."""

from typing import TYPE_CHECKING

from mcpguard.app.startup import Setup, start_server
from mcpguard.sandbox.standby import Standby

if TYPE_CHECKING:
    from mcpguard.transport.peer import ServerPeer


def start(setup: Setup, standby: Standby | None = None) -> "ServerPeer":
    invocation = setup.invocation
    process = None if invocation.url else start_server(setup, standby)
    if process:
        from mcpguard.transport.process import ProcessPeer

        return ProcessPeer(process)
    from mcpguard.transport.http.remote import connect

    return connect(str(invocation.url), invocation.header_env, invocation.header_files)
