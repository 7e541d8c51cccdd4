"""The commands as a user meets them, and what they do to the file."""

import json
import os
import secrets
import stat
from pathlib import Path

import pytest
from mcp import ClientSession, StdioServerParameters, stdio_client

from mcpguard.errors import GuardError
from tests.hosts.samples import FILES, entries, read, run, write, write_servers
from tests.support import NOBODY, program, require

SERVER = {"command": "server"}


def test_all_eight_hosts_are_found(scratch_home):
    for name, text in FILES.values():
        write(scratch_home / name, text)
    report = json.loads(run("wrap", "--check", "--json", status=1))
    assert [config["host"] for config in report["configs"]] == list(FILES)
    assert {server["status"] for config in report["configs"] for server in config["servers"]} == {"unguarded"}


def test_nothing_is_written_without_consent(project):
    config = write_servers(project / ".mcp.json", server=SERVER)
    run("wrap", input="n\n", status=1)
    run("wrap", input="", status=1)
    assert json.loads(run("wrap", "--json"))["configs"][0]["servers"][0]["proposed"] == "guarded"
    assert entries(config)["server"].value == SERVER
    run("wrap", input="y\n")
    assert entries(config)["server"].status == "guarded"


@pytest.mark.parametrize("flags", [["--yes"], ["--yes", "--json"]])
def test_no_secret_is_shown(flags, project):
    words = [secrets.token_hex(12) for _ in range(5)]
    local = {"command": "db", "args": ["--token", words[0], f"postgres://me:{words[1]}@db/x"], "env": {"A": words[2]}}
    remote = {"url": "https://a.example/mcp", "headers": {"X-Team": words[3]}}
    write(project / ".mcp.json", json.dumps({"other": words[4], "mcpServers": {"local": local, "remote": remote}}))
    for command in ("wrap", "unwrap"):
        output = run(command, *flags)
        assert "--token" in output
        assert [word for word in words if word in output] == []


def test_a_config_cannot_write_to_the_terminal(project):
    write_servers(project / ".mcp.json", **{"a\x1b[2J\n": {"command": "b\x9b", "args": ["\u202e"]}})
    assert set(run("wrap", "--yes")).isdisjoint("\x1b\x9b\u202e")


def test_symlink_and_mode_survive_and_the_backup_is_private(project, scratch_home):
    target = write_servers(scratch_home / "dotfiles/mcp.json", server=SERVER)
    target.chmod(0o640)
    original = target.read_bytes()
    (project / ".mcp.json").symlink_to(target)

    backup = Path(json.loads(run("wrap", "--yes", "--json"))["configs"][0]["backup"])

    assert (project / ".mcp.json").is_symlink()
    assert entries(target)["server"].status == "guarded"
    assert stat.S_IMODE(target.stat().st_mode) == 0o640
    assert (backup.read_bytes(), stat.S_IMODE(backup.stat().st_mode)) == (original, 0o600)
    assert (os.listdir(target.parent), os.listdir(project)) == (["mcp.json"], [".mcp.json"])


def test_the_owner_survives(project):
    require(os.getuid() == 0, "root")
    config = write_servers(project / ".mcp.json", server=SERVER)
    os.chown(config, NOBODY, NOBODY)
    run("wrap", "--yes")
    assert (entries(config)["server"].status, config.stat().st_uid, config.stat().st_gid) == ("guarded", NOBODY, NOBODY)


def test_a_change_made_meanwhile_is_not_overwritten(project):
    seen = read(write_servers(project / ".mcp.json", server=SERVER))
    write(seen.place.path, "{}")
    with pytest.raises(GuardError, match="changed meanwhile"):
        seen.replace_with(b"[]")
    assert seen.place.path.read_text() == "{}"


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b'{\n"a": }', "line 2"), (b"[]", "expected an object"), ("{}".encode("utf-16"), "Save the file as UTF-8")],
)
def test_a_broken_config_is_named_and_the_others_are_wrapped(content, cause, project, scratch_home):
    (scratch_home / ".claude.json").write_bytes(content)
    good = write_servers(project / ".mcp.json", server=SERVER)
    output = run("wrap", "--yes", status=2)
    assert ".claude.json" in output
    assert cause in output
    assert entries(good)["server"].status == "guarded"
    run("wrap", "--check", status=2)


@pytest.mark.parametrize(
    ("command", "status"),
    [
        ("mcpguard run -- server", 0),
        ("/venv/bin/python -m mcpguard run -- server", 0),
        ("./mcpguard run -- server", 1),
        ("uvx mcpguard run -- server", 1),
    ],
)
def test_check_knows_entries_wrapped_by_hand(command, status, project):
    first, *rest = command.split()
    write_servers(project / ".mcp.json", server={"command": first, "args": rest})
    run("wrap", "--check", status=status)


@pytest.mark.anyio
async def test_a_wrapped_entry_starts_from_an_sdk_client(me):
    (folder := me.folder / "documents").mkdir()
    (folder / "note.txt").write_text("remember the milk")
    entry = {"command": program("mcp-server-filesystem"), "args": [str(folder)]}
    config = write_servers(me.folder / ".mcp.json", files=entry)
    assert me.mcpguard("wrap", "--yes", config).returncode == 0
    command = entries(config)["files"].command

    # With no `env`, the SDK passes on only its few default variables.
    parameters = StdioServerParameters(command=command[0], args=command[1:], cwd="/")
    async with stdio_client(parameters) as streams, ClientSession(*streams) as session:
        await session.initialize()
        result = await session.call_tool("read_text_file", {"path": str(folder / "note.txt")})

    assert result.content[0].text == "remember the milk"
    assert list(Path.home().glob(".local/state/mcpguard/logs/**/*.jsonl"))
