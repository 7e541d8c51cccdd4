"""From a command line to a running server."""

import re
import subprocess
import sys

import pytest

from mcpguard.app import startup
from mcpguard.launch import parsing
from mcpguard.policy.files import PolicyFiles
from tests.e2e.hosts import SCRIPTED
from tests.guard.conversation import fake_key
from tests.launch.support import write
from tests.support import program

STEPS = ["server identified", "policy loaded", "program resolved", "server started"]


@pytest.mark.parametrize(
    ("words", "variables", "steps"),
    [
        (["run", "--verbose"], {}, STEPS),
        (["--verbose", "run"], {}, STEPS),
        (["run"], {"MCPGUARD_LOG": "DEBUG"}, STEPS),
        (["run"], {}, []),
    ],
)
def test_diagnostics_name_the_steps_of_a_start_and_no_secret(me, words, variables, steps):
    key = fake_key(1)
    done = me.mcpguard(*words, "--", *SCRIPTED, "--password", "tr0ub4dor", key, env=variables)
    assert done.stdout == "", done.stderr
    assert [event for event in re.findall(r"event='([^']+)'", done.stderr) if event in STEPS] == steps
    assert key not in done.stderr and "tr0ub4dor" not in done.stderr


def test_a_package_whose_version_is_learnt_late_is_parsed_once_and_its_policy_read_once(tmp_path, monkeypatch):
    manifest = '{"name": "local", "version": "1.2.3", "bin": {"local": "cli.js"}}'
    write(tmp_path / "node_modules/local/package.json", manifest)
    script = write(tmp_path / "node_modules/local/cli.js", "#!/usr/bin/env node\n", executable=True)
    (tmp_path / "node_modules/.bin").mkdir()
    (tmp_path / "node_modules/.bin/local").symlink_to(script)
    monkeypatch.chdir(tmp_path)
    calls = []
    for owner, name in [(parsing, "_classify"), (PolicyFiles, "read")]:

        def counted(*arguments, real=getattr(owner, name), name=name, **options):  # noqa: B008 - bound for this turn
            calls.append(name)
            return real(*arguments, **options)

        monkeypatch.setattr(owner, name, counted)
    setup = startup.prepare(startup.Invocation((program("npx"), "local"), policies=("default",)))
    assert (setup.identity.version, calls) == ("1.2.3", ["_classify", "read"])


def test_what_a_start_waits_for_loads_no_large_library():
    code = "import sys, mcpguard.cli.run; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"anyio", "structlog", "rich", "pydantic", "yaml", "hyperscan", "cryptography"} & set(loaded)
