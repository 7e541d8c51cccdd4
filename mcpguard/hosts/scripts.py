"""Finds a guard that an entry starts through `env`, `sh -c` or a script."""

import os
import re
from contextlib import suppress
from dataclasses import replace

from mcpguard.hosts.entries import guard_line_of
from mcpguard.hosts.placeholders import Launch
from mcpguard.launch.command_line import SHELLS, CommandLine, entry_point, shell_commands, shell_script, unwrap
from mcpguard.launch.runtimes.shims import on_path

_LARGEST_SCRIPT = 64 * 1024
_DEEPEST = 4
_COMMENT = re.compile(r"^[ \t]*(#|//).*$", re.MULTILINE)
_MENTION = re.compile(r"""\bmcpguard["']?[\s,\[\\]+["']?run\b|=\S*\bmcpguard["']?[ \t]*$""", re.MULTILINE)
_REDIRECTION = re.compile(r"(?<=\s)\d?(>>?|<)&?\s*[^\s;&|]+")
_AFTERWARDS = ("exit", "wait", "echo", "rm")


def inner_guard(launch: Launch) -> Launch | None:
    """The guard's own launch, if it is the last thing that a shell script starts."""
    line = _line(launch)
    for _ in range(_DEEPEST):
        line = unwrap(line)
        if guard_line_of(line.words) is not None:
            unknown = [*launch.unknown, *(word for word in line.words if "$" in word)]
            return replace(launch, argv=list(line.words), env=dict(line.env), cwd=line.cwd, unknown=unknown)
        text, is_shell = _script(line)
        commands = shell_commands(line, _REDIRECTION.sub("", text)) if is_shell else ()
        if not (started := [each for each in commands if each.name not in _AFTERWARDS]):
            break
        line = started[-1]
    return None


def mentions_guard(launch: Launch) -> bool:
    """Whether the line or its script may start a guard in a way that `inner_guard` cannot follow."""
    line = unwrap(_line(launch))
    return any(_MENTION.search(text) for text in (" ".join(line.words), _script(line)[0]))


def _line(launch: Launch) -> CommandLine:
    return CommandLine(tuple(launch.argv), launch.env, launch.cwd)


def _script(line: CommandLine) -> tuple[str, bool]:
    """The script's text without its comments, and whether a shell runs it."""
    if (inline := shell_script(line)) is not None:
        return inline, True
    index = entry_point(line).position
    with suppress(OSError, ValueError):
        path = line.absolute(line.words[index]) if index else next(on_path(line), "")
        if os.path.isfile(path) and os.path.getsize(path) <= _LARGEST_SCRIPT:
            with open(path, encoding="utf-8", errors="replace") as file:
                text = file.read()
            first = text.partition("\n")[0] if text.startswith("#!") else ""
            interpreters = {line.name} if index else {*map(os.path.basename, first.split())}
            return _COMMENT.sub("", text), not SHELLS.isdisjoint(interpreters)
    return "", False
