"""Every server that the hosts on this machine load, and whether each is guarded. Nothing is started."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from pathlib import Path
from typing import Literal

from mcpguard.errors import GuardError
from mcpguard.hosts import catalog, discovery, scripts
from mcpguard.hosts.catalog import ConfigFile, HostProgram, Scope, Value
from mcpguard.hosts.config import Config
from mcpguard.hosts.entries import ServerEntry, guard_line_of
from mcpguard.hosts.lists import HostList, host_lists
from mcpguard.hosts.placeholders import Launch, launch_of
from mcpguard.launch.command_line import SCRIPT_SUFFIXES, CommandLine, entry_point, unwrap
from mcpguard.launch.runtimes.shims import on_path

Status = Literal["guarded", "remote", "unsandboxed", "inactive", "unguarded", "broken"]

Objection = Callable[[Launch], str | None]
"""Why `run` would refuse a guard's launch, if it would."""


@dataclass(frozen=True)
class ServerState:
    entry: ServerEntry
    """With the keys that it takes over from the host's other layers."""
    status: Status
    reason: str | None = None
    guard: Launch | None = None
    """The guard's own launch, also where a script stands before it."""

    @property
    def passes(self) -> bool:
        return self.status not in ("unguarded", "broken")


@dataclass(frozen=True)
class Inventory:
    configs: Sequence[Config] = ()
    errors: dict[ConfigFile, GuardError] = field(default_factory=dict)
    """The files that could not be read."""
    lists: Sequence[HostList] = ()
    chosen: ConfigFile | None = None
    """The one file to work on, if the user named one. The others still bear on it."""

    @classmethod
    def load(cls, path: Path | None = None) -> "Inventory":
        projects = discovery.known_projects()
        chosen = catalog.describe_file(path) if path else None
        if chosen and chosen.project and chosen.project not in projects:
            projects.append(chosen.project)
        files = discovery.find_configs(projects)
        if chosen:
            same = [file for file in files if os.path.realpath(file.path) == os.path.realpath(chosen.path)]
            chosen, files = (same[0], files) if same else (chosen, [*files, chosen])
        configs, errors = [], {}
        for file in files:
            try:
                config = Config.read(file)
                if config.entries or not file.declaration:
                    configs.append(config)
            except GuardError as error:
                errors[file] = error
        return cls(configs, errors, host_lists(projects), chosen)

    def includes(self, file: ConfigFile) -> bool:
        """Whether the command is about this file."""
        return self.chosen is None or self.chosen.path == file.path

    def with_configs(self, changed: Iterable[Config]) -> "Inventory":
        by_file = {config.file: config for config in changed}
        return replace(self, configs=[by_file.get(config.file, config) for config in self.configs])

    def states(self, objection: Objection) -> list[ServerState]:
        entries = [entry for config in self.configs if self.includes(config.file) for entry in config.entries]
        return [self.state(entry, objection) for entry in entries]

    def state(self, entry: ServerEntry, objection: Objection) -> ServerState:
        entry = self.merged(entry)
        if reason := self.why_inactive(entry):
            return ServerState(entry, "inactive", reason)
        launch = launch_of(entry)
        guard = scripts.inner_guard(launch) if entry.command and not entry.url_key else None
        if guard is None:
            return ServerState(entry, "unguarded")
        inner = replace(
            entry, location=("mcpServers", entry.name), value={"command": guard.argv[0], "args": guard.argv[1:]}
        )
        problem = (
            missing_program(guard) or self._hidden_denial(entry, inner) or (guard.is_line_known and objection(guard))
        )
        return (
            ServerState(entry, "broken", problem, guard) if problem else ServerState(entry, inner.status, None, guard)
        )

    def layered_with(self, entry: ServerEntry) -> list[ServerEntry]:
        """The entries that the host may merge with this one, and itself, the lowest layer first."""
        if not entry.file.host.merges_keys or entry.file.declaration:
            return [entry]
        namesakes = [other for other in self._namesakes(entry) if not other.file.declaration]
        related = [other for other in namesakes if other.file != entry.file and _can_meet(entry, other)]
        order = self._order
        return sorted([*related, entry], key=lambda each: order.get(each.file, (each.file.scope, 0, 0)))

    def merged(self, entry: ServerEntry) -> ServerEntry:
        """The entry as the host sees it wherever its file is loaded."""
        layers = [each for each in self.layered_with(entry) if each is entry or _always_with(entry, each)]
        return replace(entry, value=reduce(_merge, (each.value for each in layers)))

    def lists_for(self, entry: ServerEntry) -> list[HostList]:
        """The lists that hold for the entry anywhere."""
        readers = entry.file.readers if self.lists else []
        return [
            each
            for each in self.lists
            if each.host in readers
            and not (each.project and entry.project and not each.project.is_relative_to(entry.project))
        ]

    def why_inactive(self, entry: ServerEntry) -> str | None:
        """Why no host starts it, if that is certain."""
        if any(entry.value.get(key) is value for key, value in entry.file.host.off_switches):
            return "it is switched off"
        for other in self._namesakes(entry):
            if other.file != entry.file and _replaces(other, entry):
                return f"the entry in {other.file.path} takes its place"
        reasons = [self._why_blocked(entry, host) for host in entry.file.readers]
        return reasons[0] if all(reasons) else None

    def _why_blocked(self, entry: ServerEntry, host: HostProgram) -> str | None:
        if host is catalog.CLAUDE and self._exclusive and entry.file.scope is not Scope.MANAGED:
            return f"{host.title} loads only the servers in {self._exclusive.path}"
        lists = [each for each in self.lists_for(entry) if each.host is host]
        # A project's own allow list can let in what the others do not list.
        is_let_in = any(each.project and each.allowed and each.verdict(entry) != "not listed" for each in lists)
        for each in lists:
            verdict = each.verdict(entry) if each.project in (None, entry.project) else "allowed"
            if verdict == "denied" or (verdict == "not listed" and not is_let_in):
                return f"{host.title} does not load it: it is {verdict} in {each.place}"
        return None

    def _hidden_denial(self, entry: ServerEntry, guard: ServerEntry) -> str | None:
        command, urls = guard.server_command, guard.flag_values("--url")
        plain = replace(
            guard, value={"url": urls[-1]} if urls else {"command": "".join(command[:1]), "args": command[1:]}
        )
        for each in self.lists_for(entry):
            if each.verdict(plain) == "denied" and each.verdict(entry) != "denied":
                return f"{each.place} denies this server, and the guard hides it from that list. Remove the entry"
        return None

    def _namesakes(self, entry: ServerEntry) -> list[ServerEntry]:
        return self._by_name.get((entry.file.host, entry.name), [])

    @cached_property
    def _by_name(self) -> dict[tuple[HostProgram, str], list[ServerEntry]]:
        by_name = defaultdict(list)
        for config in self.configs:
            for entry in config.entries:
                by_name[config.file.host, entry.name].append(entry)
        return by_name

    @cached_property
    def _order(self) -> dict[ConfigFile, tuple[Scope, int, int]]:
        files = [config.file for config in self.configs]
        return {file: (file.scope, len(file.project.parts) if file.project else 0, n) for n, file in enumerate(files)}

    @cached_property
    def _exclusive(self) -> ConfigFile | None:
        files = (config.file for config in self.configs if config.file.host is catalog.CLAUDE)
        return next((file for file in files if file.scope is Scope.MANAGED and not file.declaration), None)


def missing_program(launch: Launch) -> str | None:
    program = launch.argv[0]
    if any(placeholder in program for placeholder in launch.unknown):
        return None
    line = unwrap(CommandLine((os.path.expanduser(program), *launch.argv[1:]), launch.env, launch.cwd))
    if "\0" in line.words[0] or not any(on_path(line)):
        what = "program" if guard_line_of(line.words) is None else "guard"
        return f"its {what}, {line.words[0]}, is not installed"
    script = entry_point(line).position
    is_missing = (
        script
        and line.words[script].endswith(SCRIPT_SUFFIXES)
        and not os.path.exists(line.absolute(line.words[script]))
    )
    return f"its script, {line.words[script]}, does not exist" if script and is_missing else None


def _can_meet(one: ServerEntry, other: ServerEntry) -> bool:
    first, second = one.project, other.project
    return not (first and second) or first.is_relative_to(second) or second.is_relative_to(first)


def _always_with(entry: ServerEntry, other: ServerEntry) -> bool:
    if other.project:
        return (
            bool(entry.project and entry.project.is_relative_to(other.project))
            and other.file.path.parent.name != "agents"
        )
    return other.file.scope is not Scope.PROFILE


def _replaces(other: ServerEntry, entry: ServerEntry) -> bool:
    """Whether `other` is used instead of `entry` in every project."""
    host, scope = entry.file.host, entry.file.scope
    if other.file.declaration or other.project or not (other.command or other.url_key):
        return False
    if scope is Scope.PLUGIN:
        return host in (catalog.CODEX, catalog.GEMINI) and other.file.scope is not Scope.PROFILE
    return host is catalog.GEMINI and not entry.file.declaration and other.file.scope > scope


def _merge(lower: Value, upper: Value) -> Value:
    both = {key for key in upper if isinstance(upper[key], dict) and isinstance(lower.get(key), dict)}
    return lower | {key: _merge(lower[key], value) if key in both else value for key, value in upper.items()}
