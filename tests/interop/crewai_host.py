"""Lists and calls tools as a crew would. Takes a connection and calls as JSON, and prints what a model would get."""

import json
import sys

from crewai_tools import MCPServerAdapter
from mcp import StdioServerParameters

connection, calls = json.load(sys.stdin)
server = {"transport": "streamable-http", **connection} if "url" in connection else StdioServerParameters(**connection)
with MCPServerAdapter(server) as tools:
    print(json.dumps([[tool.name for tool in tools], [tools[name].run(**arguments) for name, arguments in calls]]))
