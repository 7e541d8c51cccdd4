"""Guarded sessions for the commands that talk to a server themselves, such as `call` and `inspect`."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

import anyio

from mcpguard.app.invocation import Invocation
from mcpguard.app.relay import relay
from mcpguard.app.startup import Setup, prepare, start_server
from mcpguard.errors import GuardError
from mcpguard.protocol.wire import Object
from mcpguard.transport.client import Client

Outcome = TypeVar("Outcome")


def converse(setup: Setup, script: Callable[[Client], Awaitable[Outcome]]) -> Outcome:
    """Starts the server, guarded, and runs `script` against it."""
    server = start_server(setup)
    outcomes: list[Outcome] = []

    async def play(client: Client) -> None:
        outcomes.append(await script(client))

    async def session() -> GuardError | None:
        client = Client(play, server)
        await relay(setup, client, server)
        return client.failure

    if failure := anyio.run(session):
        raise failure
    return outcomes[0]


def list_tools(invocation: Invocation) -> list[Object]:
    """The server's tool definitions, those that the guard would hide included."""

    async def script(client: Client) -> list[Object]:
        await client.list_all("tools/list")
        return [entry.definition.value for entry in client.entries if entry.kind == "tool"]

    return converse(prepare(invocation), script)
