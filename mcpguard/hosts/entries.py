"""The servers in a parsed config."""

import itertools
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from mcpguard.hosts.catalog import ConfigFile
from mcpguard.hosts.formats import Location

URL_KEYS = ("httpUrl", "serverUrl", "url")
_TABLES: tuple[Location, ...] = (
    ("mcpServers",),
    ("servers",),
    ("context_servers",),
    ("mcp_servers",),
    ("mcp", "servers"),
)

Value = dict[str, Any]


class Unsupported(Exception):
    """An entry that has to stay as it is. The message says why, and what the user can do."""


@dataclass(frozen=True)
class ServerEntry:
    file: ConfigFile
    location: Location
    value: Value

    @property
    def name(self) -> str:
        return self.location[-1]

    @property
    def is_codex(self) -> bool:
        return self.location[0] == "mcp_servers"

    @property
    def project(self) -> Path | None:
        """The entry's project, if any. Claude Code keeps each project's servers in the user's file, by path."""
        return Path(self.location[1]) if self.location[0] == "projects" else self.file.project

    @property
    def is_nested(self) -> bool:
        """Zed's older form: `"command": {"path": ..., "args": ..., "env": ...}`."""
        return isinstance(self.value.get("command"), dict)

    @property
    def launch(self) -> Value:
        """The object that holds the program, `args` and `env`."""
        holder: Value = self.value["command"] if self.is_nested else self.value
        return holder

    @property
    def program_key(self) -> str:
        return "path" if self.is_nested else "command"

    @property
    def command(self) -> list[str]:
        """Empty if the entry starts no program, or one that its host would reject."""
        program, arguments = self.launch.get(self.program_key), self.launch.get("args") or []
        words: list[Any] = [program, *arguments] if isinstance(arguments, list) else []
        return words if program and all(isinstance(word, str) for word in words) else []

    @property
    def env(self) -> Value:
        return table(self.launch.get("env"))

    @property
    def url_key(self) -> str | None:
        return next((key for key in URL_KEYS if self.value.get(key) and isinstance(self.value[key], str)), None)

    @property
    def guard_line(self) -> list[str] | None:
        """The words after `mcpguard run`, if that is what the entry starts."""
        match self.command:
            case [program, "run", *rest] if _is_installed(program) and os.path.basename(program) == "mcpguard":
                pass
            case [program, "-m", "mcpguard", "run", *rest] | [program, "-EP", "-m", "mcpguard", "run", *rest] if (
                _is_installed(program) and "python" in os.path.basename(program)
            ):
                pass
            case _:
                return None
        return None if self.url_key else rest

    @property
    def guard_flags(self) -> list[str]:
        line = self.guard_line or []
        return line[: line.index("--")] if "--" in line else line

    def flag_values(self, flag: str) -> list[str]:
        words = self.guard_flags
        separate = [value for word, value in itertools.pairwise(words) if word == flag]
        return separate + [word.partition("=")[2] for word in words if word.startswith(f"{flag}=")]

    @property
    def status(self) -> Literal["guarded", "remote", "unsandboxed", "unguarded"]:
        """`remote` and `unsandboxed` servers are guarded too: they have rules and a log, but no sandbox."""
        if self.guard_line is None:
            return "unguarded"
        if self.flag_values("--url"):
            return "remote"
        return "unsandboxed" if "--no-sandbox" in self.guard_flags else "guarded"

    def with_command(self, command: list[str], *, keep_empty_args: bool = True) -> Value:
        """The entry's value with another command."""
        arguments = {"args": command[1:]} if command[1:] or keep_empty_args else {}
        if "args" in self.launch:
            launch = replacing(self.launch, {self.program_key: {self.program_key: command[0]}, "args": arguments})
        else:
            launch = replacing(self.launch, {self.program_key: {self.program_key: command[0], **arguments}})
        return {**self.value, "command": launch} if self.is_nested else launch


def entries_in(file: ConfigFile, config: Value) -> Iterator[ServerEntry]:
    projects = [("projects", path, "mcpServers") for path in table(config.get("projects"))]
    for location in (*_TABLES, *projects):
        servers = config
        for key in location:
            servers = table(servers.get(key))
        yield from (
            ServerEntry(file, (*location, name), value) for name, value in servers.items() if isinstance(value, dict)
        )


def table(value: object) -> Value:
    return value if isinstance(value, dict) else {}


def replacing(value: Value, replacements: dict[str, Value]) -> Value:
    """A copy in which each named key gives its place to the keys, if any, of its replacement."""
    return {name: item for key in value for name, item in replacements.get(key, {key: value[key]}).items()}


def _is_installed(program: str) -> bool:
    """A relative path does not count, since a project could ship a `./mcpguard` of its own."""
    return os.path.isabs(program) or "/" not in program or program.startswith(("~/", "${userHome}/", "${HOME}/"))
