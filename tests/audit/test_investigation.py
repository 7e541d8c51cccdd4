"""Runs the commands in docs/investigation.md on the incident that it describes."""

import re

from tests.audit import incident
from tests.support import ROOT, program, require


def test_every_command_prints_what_the_page_shows(me):
    program("mcp-server-git")
    require(me.run(*incident.NAMESPACES, "true").returncode == 0, "namespaces")
    incident.stage(me.folder)
    page = (ROOT / "docs" / "investigation.md").read_text()
    steps = re.findall(r"^\$ (.*)\n((?:[^$`].*\n)*)", page, re.MULTILINE)
    assert len(steps) == page.count("\n$ ") >= 10
    for command, shown in steps:
        run = me.run("sh", "-c", f"({command}) 2>&1")
        assert run.returncode == 0, run.stdout
        printed = iter(run.stdout.splitlines())
        for line in shown.splitlines():
            pattern = ".*".join(map(re.escape, line.split("…")))
            assert any(re.fullmatch(pattern, candidate) for candidate in printed), f"{line}\nis not in\n{run.stdout}"
