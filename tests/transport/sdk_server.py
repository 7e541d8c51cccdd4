"""A server on the official SDK: over stdio, or with `TRANSPORT PORT` over HTTP."""

import sys
from typing import Annotated

from mcp.server.mcpserver import Context, MCPServer
from pydantic import Field

server = MCPServer("sdk")


@server.tool()
async def add(a: int, b: int, ctx: Context) -> int:
    """Adds two numbers."""
    await ctx.report_progress(1, 2)
    return a + b


@server.tool()
def locate(region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})]) -> str:
    """Names a region."""
    return region


if sys.argv[1:]:
    server.run(sys.argv[1], port=int(sys.argv[2]))
else:
    server.run()
