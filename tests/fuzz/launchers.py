"""Launcher lines: each is identified or refused, and gives a key that is safe as a file name. Nothing is started."""

import os
import re

from mcpguard.errors import GuardError
from mcpguard.launch.parsing import parse_command
from tests.fuzz.mutation import dump, load

IS_JSON = True

_LINES = [
    "npx -y --registry=https://registry.example -p @scope/server@^1.2 server --flag",
    "npm exec --package=a@latest -- a",
    "npx github:owner/name#main",
    "uvx --from git+https://user@git.example/a.git@v1 --with b[c]>=1 --python 3.12 a",
    "uv tool run --directory /nowhere a@1.0",
    "pipx run --spec a==1 --pip-args=--pre a",
    "uv --directory . run --with a server.py",
    "env -i -u B -C /nowhere A=b python3 -W ignore -um package.server",
    "node --require a dist/index.js",
    "docker run -i --rm -e A registry.example/a:1",
    "pnpm dlx a",
]
_SCRIPTS = ['cd "$HOME/a" && export A=\'b c\'; source .venv/bin/activate\nexec npx -y a "b\\"c"', "a | uvx b > c"]


def seeds():
    lines = [*map(str.split, _LINES), *(["sh", "-c", script] for script in _SCRIPTS), ["env", "-S", "A=b npx a"]]
    return list(map(dump, lines))


def check(data):
    if not isinstance(words := load(data), list):
        return
    # Only what can stand in a process's arguments.
    command = [os.fsdecode(str(word).encode(errors="surrogatepass").replace(b"\0", b"")) for word in words]
    try:
        identity = parse_command(command).identity
    except GuardError:
        return
    assert identity.command == tuple(command)
    assert re.fullmatch(r"\w[\w-]{0,80}", identity.key, re.ASCII)
    assert parse_command(command, "other").identity.source == identity.source
