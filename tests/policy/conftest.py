import itertools
import os
import textwrap

import pytest
from click.testing import CliRunner

from mcpguard.cli import cli
from mcpguard.errors import GuardError
from mcpguard.grants import Grants
from mcpguard.policy.files import load_policy


@pytest.fixture(autouse=True)
def strict_umask():
    """Under a umask of 002, no organisation's file would be trusted."""
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.fixture
def write(tmp_path):
    """Saves a policy's text and returns its path."""
    numbers = itertools.count(1)

    def write(text, name=None):
        path = tmp_path / (name or f"policy-{next(numbers)}.yaml")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).lstrip("\n").encode())
        return str(path)

    return write


@pytest.fixture
def load(write, tmp_path):
    """Loads each text as a layer, under the organisation's files in `etc`, if the test wrote any."""

    def load(*texts, flags=None, **options):
        return load_policy(list(map(write, texts)), flags or Grants(), organisation=tmp_path / "etc", **options)

    return load


@pytest.fixture
def policy_command(tmp_path, monkeypatch):
    """Runs `mcpguard policy ...` in this process. Returns its exit status and all that it printed."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        result = CliRunner().invoke(cli, ["policy", *map(str, arguments)])
        if isinstance(result.exception, GuardError):
            return result.exception.exit_status, result.output + str(result.exception)
        if not isinstance(result.exception, SystemExit | None):
            raise result.exception
        return result.exit_code, result.output

    return run
