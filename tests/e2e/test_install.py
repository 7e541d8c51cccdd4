"""Installed outside the checkout, the command runs with its shipped policies and profiles."""

import subprocess
import sys

import pytest

from tests.support import ROOT, program, require


def run(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_fresh_install_guards_a_server(me, source):
    if source == "wheel":
        run(sys.executable, "-m", "build", "--outdir", me.folder / "dist", ROOT)
        (package,) = (me.folder / "dist").glob("*.whl")
    else:
        require((ROOT / ".git").exists(), "a git checkout")
        package = f"git+{ROOT.as_uri()}"
    run(sys.executable, "-m", "venv", me.folder / "venv")
    run(me.folder / "venv/bin/pip", "install", "--quiet", package)

    installed = me.folder / "venv/bin/mcpguard"
    call = ["call", "get_current_time", '{"timezone": "UTC"}', "-p", "time", "-p", "strict"]
    done = me.run(installed, *call, "--", program("mcp-server-time"))
    assert (done.returncode, "is_dst" in done.stdout) == (0, True), done.stderr
    assert me.run(installed, "log", "verify").returncode == 0
    assert me.run(installed, "log", "report", "-o", "report.html").returncode == 0
    for needs_extra in (["log", "sql", "SELECT 1"], ["serve", "--", program("mcp-server-time")]):
        stderr = me.run(installed, *needs_extra).stderr
        assert ("pip install" in stderr, "Traceback" in stderr) == (True, False), stderr


def test_the_demo_ends_as_it_says_without_bubblewrap(me):
    done = me.run(sys.executable, ROOT / "docs/demo.py", program("mcp-server-git"), env={"MCPGUARD_BUBBLEWRAP": "off"})
    assert (done.returncode, done.stdout.count("$ mcpguard call")) == (0, 5), done.stdout + done.stderr
