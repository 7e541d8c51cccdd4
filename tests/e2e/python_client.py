"""Plays a plan with the Python SDK's client: reads it from stdin and prints what happened."""

import json
import sys

import anyio
from mcp import Client, StdioServerParameters, types


async def play(plan):
    prompts = []

    async def answer(context, params):
        prompts.append(params.message)
        return types.ElicitResult(action=plan["answer"], content={} if plan["answer"] == "accept" else None)

    server = StdioServerParameters(command=plan["argv"][0], args=plan["argv"][1:], env=plan["env"])
    mode = "auto" if plan["modern"] else "legacy"
    async with Client(server, mode=mode, elicitation_callback=answer if plan["answer"] else None) as client:
        tools = [tool.name for tool in (await client.list_tools()).tools]
        results = [await client.call_tool(name, arguments) for name, arguments in plan["calls"]]
        revision = client.protocol_version
    results = [result.model_dump(mode="json", by_alias=True, exclude_none=True) for result in results]
    print(json.dumps({"tools": tools, "results": results, "prompts": prompts, "revision": revision}))


anyio.run(play, json.load(sys.stdin))
