"""Launcher lines, and the wrappers around them, as pure functions."""

import contextlib
import os
import shlex
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcpguard.errors import GuardError, UsageError
from mcpguard.grants import Grants
from mcpguard.launch.command_line import CommandLine, EntryPoint, entry_point, unwrap
from mcpguard.launch.packages import flags, launchers
from mcpguard.launch.packages.request import PackageRequest, without_credentials
from mcpguard.launch.parsing import parse_command
from mcpguard.launch.programs import refusal, resolve_program
from tests.launch.support import write


def line(text):
    return CommandLine(tuple(shlex.split(text)), {}, cwd="/project")


@pytest.mark.parametrize(
    ("text", "request_", "command", "arguments"),
    [
        ("npx -y @org/server /data", PackageRequest("npm", "@org/server"), None, ["/data"]),
        ("/usr/bin/npx --yes server@latest -y", PackageRequest("npm", "server"), None, ["-y"]),
        ("npx -q --yes=true @org/server@v1.2.3", PackageRequest("npm", "@org/server", "1.2.3"), None, []),
        ("npx server@^1.2 -- x", PackageRequest("npm", "server", "^1.2"), None, ["--", "x"]),
        ("npx server@beta", PackageRequest("npm", "server", "beta"), None, []),
        ("npx -p a@1 --package=b@2 run-it x", PackageRequest("npm", "a", "1", others=("b@2",)), "run-it", ["x"]),
        ("npx --registry http://r.test s", PackageRequest("npm", "s", options=("--registry=http://r.test",)), None, []),
        ("npx org/repo#main", PackageRequest("npm", "github:org/repo#main"), None, []),
        ("npm exec -y -- server --port 1", PackageRequest("npm", "server"), None, ["--port", "1"]),
        ("npm --silent x server --yes one -- --two", PackageRequest("npm", "server"), None, ["one", "--two"]),
        ("bunx --bun server@1 --bun", PackageRequest("bun", "server", "1"), None, ["--bun"]),
        ("bun x -p a run-it", PackageRequest("bun", "a"), "run-it", []),
        ("pnpm --package a --silent dlx run-it dlx", PackageRequest("pnpm", "a"), "run-it", ["dlx"]),
        ("pnpx server@latest", PackageRequest("pnpm", "server"), None, []),
        ("uvx My_Server --from x", PackageRequest("uv", "my-server"), None, ["--from", "x"]),
        ("uvx server@1.2", PackageRequest("uv", "server", "==1.2"), None, []),
        ("uvx server@latest", PackageRequest("uv", "server"), None, []),
        ("uvx 'server[a, b] >= 1, < 2'", PackageRequest("uv", "server", ">=1,<2", "[a,b]"), None, []),
        ("uvx --from server==1 -p 3.12 go", PackageRequest("uv", "server", "==1", python="3.12"), "go", []),
        ("uvx --with 'a>1,<3,b[x,y]' -w c s", PackageRequest("uv", "s", others=("a>1,<3", "b[x,y]", "c")), None, []),
        ("uvx -c pins.txt s", PackageRequest("uv", "s", options=("--constraints=/project/pins.txt",)), None, []),
        ("uvx --from git+https://g.test/o/r go", PackageRequest("uv", "git+https://g.test/o/r"), "go", []),
        ("uv -q tool run --refresh server x", PackageRequest("uv", "server"), None, ["x"]),
        ("pipx run --no-cache server==2 x", PackageRequest("pip", "server", "==2"), None, ["x"]),
        ("pipx run --spec s --pip-args='--pre' go", PackageRequest("pip", "s", options=("--pre",)), "go", []),
    ],
)
def test_launcher_lines(text, request_, command, arguments):
    launch = launchers.parse(line(text))
    assert (launch.request, launch.command, list(launch.arguments)) == (request_, command, arguments)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("npx --frobnicate server", "flag --frobnicate is not one"),
        ("npx -c 'server x'", "flag -c is not one"),
        ("npx --yes=false server", "flag --yes=false is not one"),
        ("npm exec server --port 1", "flag --port is not one"),
        ("uvx --env-file /none/.env server", "cannot read the environment file"),
        ("pipx run --pip-args=--target=/x server", "flag --target is not one"),
        ('pipx run "--pip-args=\'" server', "cannot read"),
        ("npx -y", "names nothing to run"),
        ("uvx --from", "needs a value"),
        ("npx ./server", "neither a package"),
        ("npx server.tgz", "neither a package"),
        ("npx a@file:../b", "neither a package"),
        ("uvx --from /src/server go", "neither a package"),
        ("uvx --with=-e. server", "neither a package"),
        ("docker run -i --rm image", "cannot be confined from outside.*--no-sandbox"),
        ("env A=1 podman run image", "cannot be confined from outside.*--no-sandbox"),
        ("sh -c 'echo; docker run $IMAGE'", "cannot be confined from outside"),
        ("sh -c 'npx -y server $TOKEN'", "give that line as the command"),
        ("bash -lc 'node server.js'", "start-up files"),
        ("env -i node server.js", "flag -i hides"),
        ("yarn dlx server", "write the line with npx"),
    ],
)
def test_what_cannot_be_carried_is_refused_with_the_cause(text, cause):
    parsed = parse_command(shlex.split(text))
    with pytest.raises(UsageError, match=cause):
        resolve_program(parsed, Grants(), confined=True, report=print)


def test_a_container_line_runs_as_typed_without_the_sandbox(tmp_path):
    docker = tmp_path / "docker"
    docker.touch(0o755)
    command = [str(docker), "run", "-i", "--rm", "-e", "TOKEN", "--network=none", "org/server:1.2", "stdio"]
    parsed = parse_command(command)
    assert parsed.identity.name == "org/server"
    assert resolve_program(parsed, Grants(), confined=False, report=print).argv == tuple(command)


@pytest.mark.parametrize(
    ("text", "name", "kind", "source"),
    [
        ("npx -y @org/server-x@1 /data", "server-x", "npm", "@org/server-x"),
        ("npx @playwright/mcp --init-script a.js", "playwright-mcp", "npm", "@playwright/mcp"),
        ("env A=1 sh -c 'exec uvx Server_X'", "server-x", "pypi", "server-x"),
        ("python3 -u -X utf8 -m weather.server --x", "weather.server", "program", "weather.server"),
        ("python3 /srv/weather.py", "weather", "program", "/srv/weather.py"),
        ("sh -c 'cd /srv/weather && node dist/index.js'", "weather", "program", "/srv/weather/dist/index.js"),
        ("uv run --no-project --with mcp mcp run /srv/notes.py", "notes", "program", "/srv/notes.py"),
        ("npx -y tsx /srv/notes.ts", "notes", "program", "/srv/notes.ts"),
    ],
)
def test_identity(text, name, kind, source):
    identity = parse_command(shlex.split(text)).identity
    assert (identity.name, identity.kind, identity.source) == (name, kind, source)


def test_a_key_follows_the_package_and_name_only():
    def key(text, name=None):
        return parse_command(shlex.split(text), name).identity.key

    assert key("npx -y server /a") == key("npm exec server@2 /b") != key("npx -y other /a")
    assert key("npx server") != key("npx server", "second")
    assert key("sh -c 'one | two'") != key("sh -c 'three | four'")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("python -W ignore -u s.py a", EntryPoint(4)),
        ("python3.12 -umserver", EntryPoint(module="server")),
        ("python -c 'import s' s.py", EntryPoint()),
        ("node -r dotenv/config --no-warnings s.js t.js", EntryPoint(4)),
        ("node -e 1 s.js", EntryPoint()),
        ("bash -e s.sh", EntryPoint(2)),
        ("bash -ec s.sh", EntryPoint()),
        ("java -Xmx1g -jar s.jar", EntryPoint(3)),
        ("server --config s.py", EntryPoint()),
    ],
)
def test_what_an_interpreter_runs(text, expected):
    assert entry_point(line(text)) == expected


def test_wrappers_come_off():
    inner = unwrap(line("""env A=1 bash -c 'cd sub && export B="x y"; C=3 exec server "$HOME/a" ~/b'"""))
    assert (inner.cwd, inner.env) == ("/project/sub", {"A": "1", "B": "x y", "C": "3"})
    assert inner.words == ("server", inner.environ["HOME"] + "/a", inner.environ["HOME"] + "/b")


def test_credentials_leave_urls():
    assert without_credentials("-i=https://me:p@ss@r.test/a@1?key=1#x y") == "-i=https://r.test/a@1#x y"


texts = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=12)
known = st.sampled_from(
    sorted({*flags.NPX, *flags.UVX, *flags.UV_RUN, *flags.PIPX, "--", "-c", "-m", "run", "tool", "exec", "a@1", "s.py"})
)
programs = st.sampled_from(
    ["npx", "npm", "bunx", "pnpm", "uvx", "uv", "pipx", "env", "sh", "python3", "node", "docker"]
)


@given(programs, st.lists(known | texts, max_size=6))
def test_any_line_has_an_identity_or_a_clear_error(launcher, words):
    with contextlib.suppress(GuardError):
        assert parse_command([launcher, *words]).identity.command == (launcher, *words)


@given(
    st.sampled_from(["npx -y", "npm exec --", "uvx", "uv tool run", "pipx run", "bunx", "pnpm dlx"]),
    st.lists(known | texts),
)
def test_the_servers_arguments_are_never_read_as_the_launchers(launcher, arguments):
    launch = launchers.parse(CommandLine((*launcher.split(), "server", *arguments), {}, "/project"))
    assert (launch.request.specs, launch.request.options) == (("server",), ())
    assert list(launch.arguments) == arguments


@given(st.sampled_from(["npx -p", "uvx --with", "uvx --from", "pipx run --spec"]), texts)
def test_no_package_becomes_a_flag_or_a_local_path(launcher, spec):
    with contextlib.suppress(UsageError):
        request = launchers.parse(CommandLine((*launcher.split(), spec, "server"), {}, "/project")).request
        assert all(spec[0] not in "-./~" for spec in request.specs)


@given(st.text("ab '\"\\$~/;&#*=\n{}!", max_size=10))
def test_a_script_that_is_unwrapped_means_what_it_means_to_the_shell(text):
    script = f"printf '<%s>' x {text}"
    inner = unwrap(CommandLine(("sh", "-c", script), {}, "/project"))
    if inner.name == "printf":
        by_shell = subprocess.run(["sh", "-c", script], capture_output=True, text=True).stdout
        assert by_shell == "".join(f"<{word}>" for word in inner.words[2:])


@pytest.mark.parametrize(
    ("text", "cause", "is_build"),
    [
        ("uvx some-server", None, False),
        ("uv run s.py", None, False),
        ("uvx --from git+https://g.test/o/r go", "mcpguard pins build go", True),
        ("uv run --env-file missing.env s.py", "cannot read the environment file", False),
        ("npx --no-install some-server", "says not to fetch it", False),
        ("uv run --directory odd s.py", "names a Python by its path", False),
    ],
)
def test_a_refusal_is_foreseen_without_a_fetch(tmp_path, monkeypatch, text, cause, is_build):
    write(tmp_path / "odd/.python-version", "./python")
    monkeypatch.setattr(subprocess, "Popen", None)
    command = parse_command(text.split(), cwd=str(tmp_path), env={"PATH": os.path.dirname(sys.executable)})
    found = refusal(command, Grants(), builds=True)
    assert cause in str(found) if cause else found is None
    assert (refusal(command, Grants()) is None) == (is_build or not cause)
