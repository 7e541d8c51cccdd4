"""Lists and calls tools in a graph. Takes a connection and calls as JSON, and prints what a model would get."""

import asyncio
import json
import sys

from langchain_core.messages import AIMessage
from langchain_mcp_adapters.client import MultiServerMCPClient
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode


async def main(connection, calls):
    transport = "streamable_http" if "url" in connection else "stdio"
    tools = await MultiServerMCPClient({"guarded": {"transport": transport, **connection}}).get_tools()
    graph = StateGraph(MessagesState).add_node("tools", ToolNode(tools)).add_edge(START, "tools").compile()
    wanted = [{"id": str(id), "name": name, "args": arguments} for id, (name, arguments) in enumerate(calls)]
    state = await graph.ainvoke({"messages": [AIMessage("", tool_calls=wanted)]})
    print(json.dumps([[tool.name for tool in tools], [message.text for message in state["messages"][1:]]]))


asyncio.run(main(*json.load(sys.stdin)))
