"""Works out what `wrap` and `unwrap` would do to a config. Nothing is written until `Plan.apply`."""

import itertools
import re
import sys
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from mcpguard.errors import GuardError
from mcpguard.hosts import backups, catalog, remote
from mcpguard.hosts.config import Config
from mcpguard.hosts.entries import Entry, Unsupported, Value
from mcpguard.hosts.proposals import Recognised, propose


@dataclass(frozen=True)
class Outcome:
    before: Entry
    after: Entry
    notes: Sequence[str] = ()

    @property
    def is_change(self) -> bool:
        return self.before.value != self.after.value


@dataclass(frozen=True)
class Plan:
    before: Config
    after: Config
    outcomes: Sequence[Outcome]
    wraps: bool = False

    @property
    def is_change(self) -> bool:
        return self.before.content != self.after.content

    def apply(self) -> Path:
        """Returns where the backup is."""
        try:
            wrapped_as = self.after.content if self.wraps else None
            backup = backups.save(self.before.place.path, self.before.content, wrapped_as)
        except OSError as error:
            raise GuardError(f"Cannot back up {self.before.place.path}: {error.strerror}.") from None
        self.before.replace_with(self.after.content)
        return backup


@dataclass
class Wrapper:
    guard: str
    """The absolute path of the mcpguard command."""
    recognise: Callable[[Sequence[str]], Recognised]
    """Raises Unsupported for a command that the guard would not start."""
    check_url: Callable[[str], None]
    """Likewise for a URL."""
    credentials: Collection[str]
    taken: set[str] = field(default_factory=set)

    def reserve_names(self, places: Iterable[catalog.Place]) -> None:
        """Two servers of one name and program would share a home and pins, even from different configs."""
        for place in {*places, *catalog.find(), *map(catalog.place, backups.known_configs())}:
            with suppress(GuardError):
                for entry in Config.read(place).entries:
                    self.taken.update(entry.flag_values("--name"))

    def plan(self, config: Config) -> Plan:
        outcomes = [_attempt(entry, self._wrap) for entry in config.entries]
        return Plan(config, _changed(config, outcomes), outcomes, wraps=True)

    def _wrap(self, entry: Entry) -> tuple[Value, Sequence[str]]:
        if entry.guard_line is not None:
            return entry.value, ()
        if "command" in entry.value and entry.url_key:
            raise Unsupported("it has both a command and a URL: remove the one that is not used")
        name = self._free_name(entry)
        guard = [self.guard, "run", "--name", name]
        if entry.url_key:
            value = remote.wrapped(entry, guard, self.check_url)
            notes = ["It is remote, so it has rules, pins and a log but no sandbox. You may have to sign in again."]
        elif entry.command:
            proposal = propose(entry, self.recognise(entry.command), self.credentials)
            if any(flag[0] == "--env" and flag[1].startswith("PYTHON") for flag in proposal.flags):
                # The guard gets the entry's variables too, and must not import from the server's PYTHONPATH.
                guard[:1] = [sys.executable, "-EP", "-m", "mcpguard"]
            value, notes = entry.launching([*guard, *proposal.words, "--", *entry.command]), proposal.notes
        elif "command" in entry.value:
            raise Unsupported("its `command` must be a string, and `args` a list of strings")
        else:
            raise Unsupported("it has no command or URL here: an extension or the host itself starts it")
        self.taken.add(name)
        return value, notes

    def _free_name(self, entry: Entry) -> str:
        plain = _slug(entry.name)
        qualified = f"{plain}-{_slug(entry.project.name) if entry.project else entry.place.host.id}"
        numbered = (f"{qualified}-{number}" for number in itertools.count(2))
        return next(name for name in itertools.chain([plain, qualified], numbered) if name not in self.taken)


def check_plan(config: Config) -> Plan:
    return Plan(config, config, [Outcome(entry, entry) for entry in config.entries])


def unwrap_plan(config: Config) -> Plan:
    # A file that nobody has touched goes back byte for byte. What is still guarded after that is edited.
    restored = Config(config.place, backups.unwrapped(config.place.path, config.content))
    earlier = _unguarded_versions(config) if any(entry.guard_line for entry in restored.entries) else {}
    outcomes = [_attempt(entry, lambda one: _unwrap(one, earlier.get(one.location))) for entry in restored.entries]
    as_found = [replace(outcome, before=entry) for outcome, entry in zip(outcomes, config.entries, strict=True)]
    return Plan(config, _changed(restored, outcomes), as_found)


def _unwrap(entry: Entry, earlier: Entry | None) -> tuple[Value, Sequence[str]]:
    if entry.guard_line is None:
        return entry.value, ()
    if entry.status == "remote":
        return remote.unwrapped(entry, earlier), ()
    if not (command := entry.guard_line[len(entry.guard_flags) + 1 :]):
        raise Unsupported("its line has no `--` before the server's command")
    settings = [setting.partition("=")[0] for setting in entry.flag_values("--env") if "=" in setting]
    notes = [f"The guard set {name} for it: set that in the entry's `env`." for name in settings]
    return entry.launching(command, keep_empty_args=earlier is None or "args" in earlier.launch), notes


def _unguarded_versions(config: Config) -> dict[tuple[str, ...], Entry]:
    """For each guarded entry, how it last looked without the guard, as far as the backups know."""
    wanted = {entry.location for entry in config.entries if entry.guard_line is not None}
    found: dict[tuple[str, ...], Entry] = {}
    for content in backups.earlier(config.place.path):
        with suppress(GuardError):
            found = {e.location: e for e in Config(config.place, content).entries if e.guard_line is None} | found
        if wanted <= found.keys():
            break
    return found


def _attempt(entry: Entry, change: Callable[[Entry], tuple[Value, Sequence[str]]]) -> Outcome:
    try:
        value, notes = change(entry)
    except Unsupported as reason:
        return Outcome(entry, entry, [f"Left as it is, because {reason}."])
    return Outcome(entry, replace(entry, value=value), notes)


def _changed(config: Config, outcomes: Sequence[Outcome]) -> Config:
    return config.changing({outcome.after.location: outcome.after.value for outcome in outcomes if outcome.is_change})


def _slug(text: str) -> str:
    """Free of `$`, which hosts expand, and of a leading dash."""
    return re.sub(r"[^\w.-]+", "-", text).strip("-") or "server"
