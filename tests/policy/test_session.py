"""Budgets, observing and reloading, with the real SDK client and a real server."""

import json

import anyio
import pytest
from mcp import Client, StdioServerParameters

from tests.support import MCPGUARD, program


@pytest.mark.anyio
async def test_a_session_counts_observes_and_takes_up_an_edit(me):
    rules, trial, logs = me.folder / "rules.yaml", me.folder / "trial.yaml", me.folder / "logs"
    rules.write_text("deny:\n  - {id: twice, tool: get_current_time, max_calls: 2}\n")
    trial.write_text("{mode: observe, deny: [{id: trial, tool: '*', arguments: {timezone: UTC}}]}")
    flags = ["run", "-p", rules, "-p", trial, "--log-dir", logs, "--", program("mcp-server-time")]
    server = StdioServerParameters(command=MCPGUARD, args=list(map(str, flags)), env=me.env)

    async with Client(server) as client:

        async def now():
            return (await client.call_tool("get_current_time", {"timezone": "UTC"})).content[0].text

        assert ["datetime" in await now() for _ in range(2)] == [True, True]
        assert "budget (max_calls: 2) is used up" in await now()
        rules.write_text("\n\ndeny:\n  - {id: twice, tool: get_current_time, max_calls: 3}\n")
        with anyio.fail_after(30):
            while "max_calls: 2" in (answer := await now()):
                await anyio.sleep(0.2)
        assert "datetime" in answer
        assert "budget (max_calls: 3) is used up" in await now()  # the edit did not refill it

    records = [json.loads(line) for log in logs.glob("*.jsonl") for line in log.read_text().splitlines()]
    first = next(record for record in records if record.get("method") == "tools/call")
    assert (first["decision"], "trial" in json.dumps(first["observed"])) == ("allow", True)
