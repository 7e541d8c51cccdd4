"""Works out what `wrap` and `unwrap` would do to a config. Nothing is written until `ConfigChange.apply`."""

import itertools
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from mcpguard.errors import GuardError
from mcpguard.hosts import backups, catalog, remote
from mcpguard.hosts.config import Config
from mcpguard.hosts.entries import ServerEntry, Unsupported, Value
from mcpguard.hosts.proposals import propose


@dataclass(frozen=True)
class EntryChange:
    before: ServerEntry
    after: ServerEntry
    notes: Sequence[str] = ()

    @property
    def is_change(self) -> bool:
        return self.before.value != self.after.value


@dataclass(frozen=True)
class ConfigChange:
    before: Config
    after: Config
    outcomes: Sequence[EntryChange]
    wraps: bool = False

    @property
    def is_change(self) -> bool:
        return self.before.content != self.after.content

    def apply(self) -> Path:
        """Backs the config up, writes the new one, and returns the backup's path."""
        try:
            wrapped_as = self.after.content if self.wraps else None
            backup = backups.save(self.before.file.path, self.before.content, wrapped_as)
        except OSError as error:
            raise GuardError(f"Cannot back up {self.before.file.path}: {error.strerror}.") from None
        self.before.replace_with(self.after.content)
        return backup


@dataclass
class Wrapper:
    guard: str
    """The absolute path of the mcpguard command."""
    taken: set[str] = field(default_factory=set)

    def reserve_names(self, files: Iterable[catalog.ConfigFile]) -> None:
        """Notes the names in use in any config. Two servers of one name and program would share a home and pins."""
        for file in {*files, *catalog.find_configs(), *map(catalog.describe_file, backups.known_configs())}:
            with suppress(GuardError):
                for entry in Config.read(file).entries:
                    self.taken.update(entry.flag_values("--name"))

    def plan(self, config: Config) -> ConfigChange:
        outcomes = [_attempt(entry, self._wrap) for entry in config.entries]
        return ConfigChange(config, _changed(config, outcomes), outcomes, wraps=True)

    def _wrap(self, entry: ServerEntry) -> tuple[Value, Sequence[str]]:
        if entry.guard_line is not None:
            return entry.value, ()
        if "command" in entry.value and entry.url_key:
            raise Unsupported("it has both a command and a URL: remove the one that is not used")
        name = self._free_name(entry)
        guard = [self.guard, "run", "--name", name]
        if entry.url_key:
            value = remote.wrapped(entry, guard)
            notes = ["It is remote, so it has rules, pins and a log but no sandbox. You may have to sign in again."]
        elif entry.command:
            proposal = propose(entry)
            if any(flag[0] == "--env" and flag[1].startswith("PYTHON") for flag in proposal.flags):
                # The guard gets the entry's variables too, and must not import from the server's PYTHONPATH.
                guard[:1] = [sys.executable, "-EP", "-m", "mcpguard"]
            value, notes = entry.with_command([*guard, *proposal.words, "--", *entry.command]), proposal.notes
        elif "command" in entry.value:
            raise Unsupported("its `command` must be a string, and `args` a list of strings")
        else:
            raise Unsupported("it has no command or URL here: an extension or the host itself starts it")
        self.taken.add(name)
        return value, notes

    def _free_name(self, entry: ServerEntry) -> str:
        plain = _slug(entry.name)
        qualified = f"{plain}-{_slug(entry.project.name) if entry.project else entry.file.host.id}"
        numbered = (f"{qualified}-{number}" for number in itertools.count(2))
        return next(name for name in itertools.chain([plain, qualified], numbered) if name not in self.taken)


def check_plan(config: Config) -> ConfigChange:
    return ConfigChange(config, config, [EntryChange(entry, entry) for entry in config.entries])


def unwrap_plan(config: Config) -> ConfigChange:
    # A file that nobody has touched goes back byte for byte. What is still guarded after that is edited.
    restored = Config(config.file, backups.unwrapped(config.file.path, config.content))
    earlier = _unguarded_versions(config) if any(entry.guard_line for entry in restored.entries) else {}
    outcomes = [_attempt(entry, lambda one: _unwrap(one, earlier.get(one.location))) for entry in restored.entries]
    as_found = [replace(outcome, before=entry) for outcome, entry in zip(outcomes, config.entries, strict=True)]
    return ConfigChange(config, _changed(restored, outcomes), as_found)


def _unwrap(entry: ServerEntry, earlier: ServerEntry | None) -> tuple[Value, Sequence[str]]:
    if entry.guard_line is None:
        return entry.value, ()
    if entry.status == "remote":
        return remote.unwrapped(entry, earlier), ()
    if not (command := entry.guard_line[len(entry.guard_flags) + 1 :]):
        raise Unsupported("its line has no `--` before the server's command")
    settings = [setting.partition("=")[0] for setting in entry.flag_values("--env") if "=" in setting]
    notes = [f"The guard set {name} for it: set that in the entry's `env`." for name in settings]
    return entry.with_command(command, keep_empty_args=earlier is None or "args" in earlier.launch), notes


def _unguarded_versions(config: Config) -> dict[tuple[str, ...], ServerEntry]:
    """For each guarded entry, how it last looked without the guard, as far as the backups know."""
    wanted = {entry.location for entry in config.entries if entry.guard_line is not None}
    found: dict[tuple[str, ...], ServerEntry] = {}
    for content in backups.earlier(config.file.path):
        with suppress(GuardError):
            found = {e.location: e for e in Config(config.file, content).entries if e.guard_line is None} | found
        if wanted <= found.keys():
            break
    return found


def _attempt(entry: ServerEntry, change: Callable[[ServerEntry], tuple[Value, Sequence[str]]]) -> EntryChange:
    try:
        value, notes = change(entry)
    except Unsupported as reason:
        return EntryChange(entry, entry, [f"Left as it is, because {reason}."])
    return EntryChange(entry, replace(entry, value=value), notes)


def _changed(config: Config, outcomes: Sequence[EntryChange]) -> Config:
    return config.with_entries(
        {outcome.after.location: outcome.after.value for outcome in outcomes if outcome.is_change}
    )


def _slug(text: str) -> str:
    """Free of `$`, which hosts expand, and of a leading dash."""
    return re.sub(r"[^\w.-]+", "-", text).strip("-") or "server"
