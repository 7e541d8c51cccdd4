"""Takes a server's command line apart, once, and says which server it starts. Uses no network and writes nothing."""

import hashlib
import os
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from mcpguard.errors import UsageError
from mcpguard.identity import Identity
from mcpguard.launch.command_line import (
    CommandLine,
    entry_point,
    is_interpreter,
    reads_profile,
    shell_commands,
    shell_script,
    unwrap,
)
from mcpguard.launch.packages import launchers
from mcpguard.launch.packages.request import PackageCommand
from mcpguard.launch.runtimes.shims import locate, on_path
from mcpguard.regexes import lazy_re

_GENERIC_NAMES = frozenset({"", "index", "main", "__main__", "cli", "dist", "build", "out", "src", "lib", "bin"})
_CONTAINER_ENGINES = ("docker", "podman", "nerdctl", "docker-compose")
_DOCKER_FLAG_WITHOUT_VALUE = lazy_re(
    r"-[dit]+|--(rm|init|interactive|tty|detach|privileged|read-only|quiet)|-[qP]|-.*=.*|-[a-z].+"
)


class ServerCommand(NamedTuple):
    identity: Identity
    runs: PackageCommand | CommandLine
    """A package to fetch, or the program behind any `env` and `sh -c`."""
    refusal: UsageError | None = None
    """Why the sandbox cannot hold this command. Under --no-sandbox it runs as it was typed."""


def parse_command(
    words: Sequence[str], name: str | None = None, *, cwd: str | None = None, env: Mapping[str, str] | None = None
) -> ServerCommand:
    """`name` is the user's `--name`. `cwd` and `env` are a host entry's, for a line that we did not get from a host."""
    if not words or not words[0]:
        raise UsageError("give the server's command after --")
    typed = CommandLine(tuple(words), env or {}, cwd or os.getcwd())
    line = unwrap(typed)
    try:
        runs, refusal = _classify(line), None
        identity = _identify(runs)
    except UsageError as error:
        runs, refusal = typed, error
        identity = Identity(container_image(line) or _name_by_digest(line), "program", next(on_path(line), line.name))
    return ServerCommand(identity._replace(name=name or identity.name, command=typed.words), runs, refusal)


def refuse_unsupported(line: CommandLine) -> None:
    """Raises UsageError, with the reason and the fix, for a line that the sandbox cannot hold."""
    if line.name in _CONTAINER_ENGINES:
        raise UsageError(
            f"a {line.name} line cannot be confined from outside: the container engine, not this command, starts the "
            "server and decides what it may reach. Add --no-sandbox to keep the rules, pins and log, "
            "and let the container confine it"
        )
    if (line.name, *line.words[1:2]) == ("yarn", "dlx"):
        raise UsageError(
            f"{line.name} would fetch packages inside the sandbox, which has no registry: write the line with npx"
        )
    if line.name == "env" and any(word.startswith("-") for word in line.words[1:2]):
        raise UsageError(
            f"env's flag {line.words[1]} hides which program runs: drop it, as the server's environment starts clean"
        )
    if reads_profile(line):
        raise UsageError(
            f"{line.name} cannot read its start-up files in the sandbox, so it might find another version of the "
            "program than you meant: give the program's full path as the command"
        )


def container_image(line: CommandLine) -> str | None:
    """The image of a `docker run` line, without its tag. It tells one such server from another."""
    if line.name not in _CONTAINER_ENGINES or "run" not in line.words:
        return None
    words = iter(line.words[line.words.index("run") + 1 :])
    for word in words:
        if not word.startswith("-"):
            return re.sub(r"(:[\w.-]+)?(@.*)?$", "", word)
        if not _DOCKER_FLAG_WITHOUT_VALUE.fullmatch(word):
            next(words, None)
    return None


def _classify(line: CommandLine) -> PackageCommand | CommandLine:
    refuse_unsupported(line)
    for command in map(unwrap, shell_commands(line, shell_script(line) or "")):
        if _classify(command) != command:
            raise UsageError(
                f"mcpguard has to run {command.name}'s part itself, and cannot when a shell script does more than "
                "set plain variables first: give that line as the command, and pass variables with --env"
            )
    if line.name == "uv":
        from mcpguard.launch.packages import uv_run  # it reads projects, which most starts need not load

        return launchers.parse(line) or uv_run.parse(line) or line
    return launchers.parse(line) or line


def _identify(runs: PackageCommand | CommandLine) -> Identity:
    if isinstance(runs, PackageCommand):
        return _identify_package(runs)
    if script := _identify_script(runs):
        return script
    # For `sh -c` or `node -e`, only the text tells one server from another.
    is_inline = is_interpreter(runs.name) and len(runs.words) > 1
    return Identity(_name_by_digest(runs) if is_inline else runs.name, "program", locate(runs))


def _identify_package(runs: PackageCommand) -> Identity:
    package = runs.request.without_credentials().package
    if not package:  # `uv run`, whose program is the same one whoever has made its environment
        line = runs.line.with_words([runs.command or "", *runs.arguments])
        line = line.with_path_first(f"{runs.venv}/bin") if runs.venv else line
        if runs.request.project and not (is_interpreter(line.name) or "/" in line.words[0]):
            return _identify_script(line) or Identity(line.name, "program", f"{runs.venv}/bin/{line.name}")
        return _identify(line)
    name = package.partition("#")[0].rstrip("/").rpartition("/")[2]
    if package.startswith("@") and name in ("mcp", "server", "mcp-server"):
        name = package[1:].replace("/", "-")
    program = runs.command or name  # a package's programs are different servers
    script = _identify_script(runs.line.with_words([program, *runs.arguments]))
    return script or Identity(program, "npm" if runs.request.is_node else "pypi", package)


def _identify_script(line: CommandLine) -> Identity | None:
    entry = entry_point(line)
    if entry.position is None:
        return Identity(entry.module, "program", entry.module) if entry.module else None
    path = line.absolute(line.words[entry.position])
    # Nearly every Node server is a dist/index.js, so the name is the last part of the path that is not generic.
    parts = reversed(os.path.splitext(path)[0].split("/"))
    return Identity(next((part for part in parts if part not in _GENERIC_NAMES), "server"), "program", path)


def _name_by_digest(line: CommandLine) -> str:
    return f"{line.name}-{hashlib.sha256(ascii(line.words[1:]).encode()).hexdigest()[:8]}"
