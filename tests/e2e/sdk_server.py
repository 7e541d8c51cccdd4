"""A server on the Python SDK, which speaks both eras."""

import os

from mcp.server import MCPServer
from pydantic import BaseModel, Field

server = MCPServer("notes")


class Account(BaseModel):
    key: str = Field(pattern="^sk-")


@server.tool()
def send(to: str) -> str:
    """Sends a note."""
    return f"sent to {to}"


@server.tool()
def account() -> Account:
    """Shows the account."""
    return Account(key=os.environ["SERVICE_KEY"])


server.run()
