"""wrap, then unwrap, for every host."""

import json
import re
import shutil

import pytest

from mcpguard import folders
from tests.hosts.samples import FILES, entries, read, run, write, write_servers
from tests.support import MCPGUARD

SAVED_AS = {
    "plain": lambda text: text,
    "crlf-and-bom": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
}


@pytest.fixture(params=[(host, style) for host in FILES for style in SAVED_AS], ids="-".join)
def config(request, scratch_home):
    name, text = FILES[request.param[0]]
    return write(scratch_home / name, SAVED_AS[request.param[1]](text))


def comments(path):
    return re.findall(r"(?<![:\w])(?://|#|/\*) [a-zA-Z ]+", path.read_text())


def test_every_server_is_guarded_and_the_bytes_come_back(config):
    original, remarks = config.read_bytes(), comments(config)
    run("wrap", "--check", status=1)

    run("wrap", "--yes")
    wrapped = config.read_bytes()
    assert {entry.command[0] for entry in entries(config).values()} == {MCPGUARD}
    assert comments(config) == remarks
    assert config.suffix != ".toml" or "\n\n# remote\n[mcp_servers.wiki]" in config.read_text()
    assert wrapped.startswith("\ufeff".encode()) == original.startswith("\ufeff".encode())
    assert b"\r\n" not in original or wrapped.count(b"\n") == wrapped.count(b"\r\n")
    run("wrap", "--check")

    assert "Nothing to change" in run("wrap", "--yes")
    assert config.read_bytes() == wrapped

    run("unwrap", "--yes")
    assert config.read_bytes() == original
    assert "Nothing to change" in run("unwrap", "--yes")


def test_entries_come_back_after_the_file_was_edited(config):
    original, meaning, remarks = config.read_bytes(), read(config).data, comments(config)
    run("wrap", "--yes")
    config.write_bytes(config.read_bytes() + b"  ")

    run("unwrap", "--yes")

    assert read(config).data == meaning
    assert comments(config) == remarks
    if config.suffix == ".json" and b"\\u" not in original:
        assert config.read_bytes() == original + b"  "


def test_entries_come_back_after_the_host_rewrote_the_file(scratch_home):
    config = write(scratch_home / FILES["claude-code"][0], FILES["claude-code"][1])
    expected = read(config).data
    run("wrap", "--yes")
    rewritten = read(config).data
    for data in (expected, rewritten):
        data["numStartups"] = 2
        data["mcpServers"]["time"]["args"].append("--local-timezone=UTC")
    config.write_text(json.dumps(rewritten, indent=8, sort_keys=True))

    run("unwrap", "--yes")

    assert read(config).data == expected


@pytest.mark.parametrize("host", ["cursor", "vscode", "windsurf", "zed"])
def test_unwrap_needs_no_backup(host, scratch_home):
    config = write(scratch_home / FILES[host][0], FILES[host][1])
    run("wrap", "--yes")
    shutil.rmtree(folders.state())

    run("unwrap", "--yes")

    assert config.read_text() == FILES[host][1]


def test_a_server_added_between_two_wraps(project):
    config = write_servers(project / ".mcp.json", first={"command": "one"})
    run("wrap", "--yes")
    write_servers(config, first=entries(config)["first"].value, second={"command": "two", "args": []})
    run("wrap", "--yes")

    run("unwrap", "--yes")

    assert read(config).data["mcpServers"] == {"first": {"command": "one"}, "second": {"command": "two", "args": []}}


@pytest.mark.parametrize(
    "text",
    [
        'mcp_servers.a.command = "one"\nmodel = "x"\nmcp_servers.a.args = ["b"]\n',
        'mcp_servers.a.command = "one"\n[tui]\nx = 1\n',
        '[mcp_servers]\na = { command = "one" }\nb = { url = "https://b.example/mcp", http_headers = { K = "v" } }\n',
        '[mcp_servers.a]\ncommand = "one"\n[tui]\nx = 1\n[mcp_servers.b]\ncommand = "b"\n[mcp_servers.a.env]\nK = "v"',
        '[mcp_servers.a]\ncommand = "one"\n[mcp_servers.a.env]\nK = "v"',
        '[mcp_servers.a]\nurl = "https://a.example/mcp"\n\n[mcp_servers.a.http_headers]\nK = "v"\n\n[tui]\nx = 1\n',
        '[mcp_servers.a]\r\ncommand = "one"\nargs = ["""x\r\ny"""]',
        '[mcp_servers.a]\ncommand = "one"',
    ],
)
def test_toml_layouts(text, project):
    config = write(project / ".codex/config.toml", text)
    meaning = read(config).data
    run("wrap", "--yes")
    run("wrap", "--check")
    config.write_bytes(config.read_bytes() + b"\n")
    run("unwrap", "--yes")
    assert read(config).data == meaning


@pytest.mark.parametrize("other", ["https://b.example/mcp", "", None])
def test_an_entry_with_two_url_keys_is_left(other, project):
    config = write_servers(project / ".mcp.json", wiki={"serverUrl": "https://a.example/mcp", "url": other})
    original = config.read_bytes()

    assert "it has `serverUrl` and `url`: keep only" in run("wrap", "--yes")

    assert config.read_bytes() == original
    run("wrap", "--check", status=1)
