"""The official conformance suite must not be able to tell that the guard is there."""

import json
import subprocess
import sys

import pytest
import yaml

from tests.support import MCPGUARD, TOOLS, require
from tests.transport.harness import LEGACY, MODERN, Serve, listening

NODE = TOOLS / "node22" / "bin" / "node"
SUITE = TOOLS / "conformance" / "node_modules" / "@modelcontextprotocol" / "conformance"
REFERENCE = TOOLS / "reference"
ALLOW_EVERYTHING = "methods: {allow: ['*']}\npins: false"

pytestmark = [pytest.mark.parametrize(("revision", "count"), [(LEGACY, 30), (MODERN, 37)]), pytest.mark.timeout(600)]


@pytest.fixture(autouse=True)
def _installed():
    require(SUITE.exists() and (REFERENCE / "ready").exists(), "the conformance suite: Node 22, then `make tools`")


def assert_conforms(url, revision, count, folder):
    command = [NODE, SUITE / "dist" / "index.js", "server", "--url", url, "--requirements", revision, "-o", folder]
    run = subprocess.run(command, capture_output=True, text=True)
    scored = yaml.safe_load((SUITE / "requirements" / f"{revision}.yaml").read_text())["server"]
    failures = {}
    for scenario in scored:
        [report] = folder.glob(f"server-{scenario}-20*/checks.json")
        checks = json.loads(report.read_text())
        failed = [check.get("errorMessage", check["id"]) for check in checks if check["status"] == "FAILURE"]
        if failed or not any(check["status"] == "SUCCESS" for check in checks):
            failures[scenario] = failed
    assert failures == {}
    assert (len(scored), run.returncode) == (count, 0), run.stdout[-3000:]


def test_serve(revision, count, policy, tmp_path):
    grants = ["--read", REFERENCE, "--env", f"PYTHONPATH={REFERENCE}"]
    command = [sys.executable, "-c", "from mcp_everything_server.server import mcp; mcp.run()"]
    with Serve("--no-auth", *policy(ALLOW_EVERYTHING), *grants, command=command) as serve:
        assert_conforms(serve.url, revision, count, tmp_path / "results")


def test_serve_in_front_of_run_url(revision, count, policy, tmp_path):
    flags = policy(ALLOW_EVERYTHING)
    reference = [sys.executable, "-m", "mcp_everything_server", "--log-level", "ERROR", "--port"]
    with (
        listening(lambda port: [*reference, port], cwd=REFERENCE) as origin,
        Serve(
            "--no-auth", "--no-sandbox", *flags, command=[MCPGUARD, "run", *flags, "--url", f"{origin}/mcp"]
        ) as serve,
    ):
        assert_conforms(serve.url, revision, count, tmp_path / "results")
