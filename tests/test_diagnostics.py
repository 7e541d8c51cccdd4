import os
import secrets
import subprocess
import sys
from pathlib import Path

import pytest

from mcpguard import diagnostics
from mcpguard.detect.scanner import Scanner


@pytest.fixture
def lines(monkeypatch):
    monkeypatch.setattr(diagnostics, "enabled", False)  # restored after the test
    written = []
    diagnostics.turn_on(Scanner(os.urandom(32)), written.append)
    return written


def test_every_kind_of_field_is_redacted(lines):
    token, password = secrets.token_hex(20), secrets.token_hex(4)
    diagnostics.add_secrets({"WIKI_TOKEN": token})
    diagnostics.debug(
        "step",
        path=Path("/srv", token),
        raw=token.encode(),
        nested={"a": (token,)},
        command=("x", "--password", password),
    )
    [line] = lines
    assert token not in line and password not in line
    assert "event='step'" in line and "/srv/" in line and "'--password'" in line


def test_a_field_cannot_act_on_the_terminal_or_forge_a_line(lines):
    diagnostics.debug("step", tool="a\x1b[2J\nmcpguard: fine\u202e\U000e0100")
    assert lines[0].isascii() and lines[0].isprintable()


def test_a_crash_is_located_without_its_text_or_locals(lines):
    def check(message):
        try:
            {}[message]
        except KeyError as error:
            raise ExceptionGroup(message, [ValueError(message)]) from error

    try:
        check("unchecked words")
    except ExceptionGroup as error:
        diagnostics.crash("check crashed", error, check="pins")
    [line] = lines
    assert "unchecked" not in line
    assert all(part in line for part in ("ExceptionGroup at", "ValueError", "KeyError", f"{__name__}:", "check='pins'"))


def test_fields_are_left_out_when_the_redactor_fails():
    class Broken:
        def scrub(self, value):
            raise RuntimeError

    record = diagnostics.redact(Broken(), None, "debug", {"event": "step", "path": "private"})
    assert record["event"] == "step" and "private" not in str(record)


def test_nothing_is_loaded_while_they_are_off():
    code = "import sys, mcpguard.diagnostics as d; d.debug('step'); sys.exit('structlog' in sys.modules)"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True)
    assert (result.returncode, result.stderr) == (0, b"")
