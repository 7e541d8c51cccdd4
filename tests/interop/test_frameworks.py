"""The ecosystem's own clients list and call a real server's tools through the guard, and can read a denial."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.support import MCPGUARD, TOOLS, program, require
from tests.transport.harness import Serve

pytestmark = pytest.mark.interop

POLICY = """
version: 1
deny:
  - tool: convert_time
  - tool: get_current_time
    arguments: {timezone: Asia/Tokyo}
    reason: Ask about Europe only.
"""
CALLS = [("get_current_time", {"timezone": "Europe/Lisbon"}), ("get_current_time", {"timezone": "Asia/Tokyo"})]
NO_TELEMETRY = {
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_DISABLE_TRACKING": "true",
    "CREWAI_DISABLE_VERSION_CHECK": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "OTEL_SDK_DISABLED": "true",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "true",
    "ANONYMIZED_TELEMETRY": "false",
    "NO_UPDATE_NOTIFIER": "1",
    "DO_NOT_TRACK": "1",
}


@pytest.fixture(params=["run", "serve"])
def connection(request, tmp_path):
    (tmp_path / "policy.yaml").write_text(POLICY)
    flags, server = ["-p", str(tmp_path / "policy.yaml")], [program("mcp-server-time")]
    if request.param == "run":
        yield {"command": MCPGUARD, "args": ["run", *flags, "--", *server]}
    else:
        with Serve(*flags, command=server) as serve:
            yield {"url": serve.url, "headers": serve.auth}


def run(tool, argv, folder, input=""):
    require((TOOLS / tool / "ready").exists(), f"{tool} from `make interop`")
    path = {"PATH": f"{TOOLS / 'node22' / 'bin'}{os.pathsep}{os.environ['PATH']}"}
    env = {**os.environ, **NO_TELEMETRY, **path}
    done = subprocess.run(argv, input=input, env=env, cwd=folder, capture_output=True, text=True)
    assert done.stdout, done.stderr
    return done.stdout


def assert_guarded(names, answers):
    allowed, denied = answers
    assert names == ["get_current_time"]
    assert json.loads(allowed)["timezone"] == "Europe/Lisbon"
    assert "mcpguard" in denied and "Ask about Europe only." in denied


@pytest.mark.parametrize("framework", ["langgraph", "crewai"])
def test_python_frameworks(framework, connection, tmp_path):
    argv = [TOOLS / framework / "bin" / "python", Path(__file__).with_name(f"{framework}_host.py")]
    printed = run(framework, argv, tmp_path, json.dumps([connection, CALLS]))
    assert_guarded(*json.loads(printed.splitlines()[-1]))


def test_inspector(connection, tmp_path):
    entry = {"type": "http" if "url" in connection else "stdio", **connection}
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"time": entry}}))

    def inspect(method, *flags):
        inspector = TOOLS / "inspector" / "node_modules" / ".bin" / "mcp-inspector"
        argv = [inspector, "--cli", "--config", "mcp.json", "--server", "time", "--method", method, *flags]
        return json.loads(run("inspector", argv, tmp_path))

    names = [tool["name"] for tool in inspect("tools/list")["tools"]]
    results = [
        inspect("tools/call", "--tool-name", name, "--tool-arg", f"timezone={arguments['timezone']}")
        for name, arguments in CALLS
    ]
    assert_guarded(names, [result["content"][0]["text"] for result in results])
