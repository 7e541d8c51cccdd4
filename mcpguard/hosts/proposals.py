"""Proposes the guard's flags for a local server, from its recipe and from what its entry already says."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath

from mcpguard.errors import GuardError, UsageError
from mcpguard.hosts import paths
from mcpguard.hosts.entries import ServerEntry, Unsupported
from mcpguard.hosts.placeholders import Launch, fill, launch_of, listed_variables
from mcpguard.launch.command_line import CommandLine, entry_point, unwrap
from mcpguard.launch.packages.request import PackageCommand, is_registry_setting
from mcpguard.launch.parsing import container_image, parse_command
from mcpguard.network.named import hosts_in, named_hosts
from mcpguard.paths import is_under
from mcpguard.policy.recipes import Recipe, find_recipe, recipe_for
from mcpguard.sandbox.protect import is_protected, listed_name

# The guard uses these itself, and they may hold a password.
PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")

_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]*")
_ENV_FILE_LINE = re.compile(r"^[ \t]*(?:export[ \t]+)?([A-Za-z_]\w*)[ \t]*=", re.MULTILINE)
_FILE_URL = re.compile(r"(?:(?:sqlite3?|duckdb)(?:\+\w+)?://|file:(?://)?)(?P<path>[^\s\"'?#]+)")
_DATA_SUFFIXES = (".db", ".sqlite", ".sqlite3", ".duckdb", ".ddb", ".log")
_SAVES = re.compile(r"(?i)(^|[-_])(db|database|data|memory|stor(e|age)|state|cache|out(put)?|logs?|downloads?)($|[-_])")
_NAMES_A_PLACE = re.compile(r"(?i)(file|path|dir|directory|folder)$")
_ONLY_READ = re.compile(r"(?i)conf|cert|cred|key|token|spec|schema|\bca\b|executable|binary")
_READ_ONLY_FLAG = re.compile(r"--read-?only(=true)?")
_CONFIG_SUFFIXES = (".toml", ".yaml", ".yml", ".json", ".jsonc", ".ini", ".conf", ".cfg")
_NOT_A_SETTING = re.compile(r"^[ \t]*(#|;|//).*$|\"\$schema\"\s*:\s*\"[^\"]*\"|[ \t]#.*$", re.MULTILINE)
_LARGEST_CONFIG = 256 * 1024
_MOST_HOSTS_IN_A_CONFIG = 10
_LOGIN_OPTIONS = {"aws": ("--profile", "--aws-profile"), "kube": ("--context", "--kube-context")}

Flag = tuple[str, ...]


@dataclass(frozen=True)
class Server:
    """The server that an entry's command starts."""

    source: str
    """The package, image, module or program."""
    arguments: tuple[str, ...]
    """The server's own, without the launcher's."""
    recipe: Recipe | None
    variables: dict[str, str] = field(default_factory=dict)
    """Those that its line and its entry set."""
    unconfinable: str | None = None
    """Why it can run only under --no-sandbox."""

    @property
    def uses(self) -> dict[str, str]:
        """How it uses the path in each option or variable, as far as its recipe says."""
        return dict(self.recipe.details.paths or {}) if self.recipe else {}

    @property
    def settings(self) -> Iterator[tuple[str, str]]:
        """Each value that it is given, with its variable, the option before it, or else `arguments`."""
        for previous, word in zip(("", *self.arguments), self.arguments, strict=False):
            if not word.startswith("-"):
                yield previous if previous.startswith("-") and "=" not in previous else "arguments", word
            elif "=" in word:
                yield word.partition("=")[::2]
        yield from self.variables.items()


@dataclass
class Proposal:
    flags: list[Flag] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    guesses: list[Flag] = field(default_factory=list)
    """The flags that the entry gave no cause for, which can be dropped if a policy forbids them."""

    def words(self, *, with_guesses: bool = True) -> list[str]:
        kept = [flag for flag in dict.fromkeys(self.flags) if with_guesses or flag not in self.guesses]
        return [word for flag in kept for word in flag]

    def has(self, *names: str) -> bool:
        return any(flag[0] in names for flag in self.flags)


def propose(entry: ServerEntry, *, recipes: bool = True, inherited: Sequence[str] = ()) -> Proposal:
    """`inherited` are the variables that other layers of the host's config set for it. Raises Unsupported."""
    server = recognise(entry, recipes=recipes)
    proposal = Proposal([("-p", server.recipe.name)] if server.recipe else [])
    names = [*_variables(entry, proposal), *inherited]
    logins = [] if server.unconfinable else list(_logins(server))
    if any(login.startswith("kube") for login in logins) or (
        server.recipe and "kube" in (server.recipe.details.logins or ())
    ):
        names = [name for name in names if name != "KUBECONFIG"]  # the guard reads it, and hands over one context
    proposal.flags += [("--env", name) for name in names if _VARIABLE.fullmatch(name) and not _is_proxy(name)]
    for name in filter(entry.env.get, ("LD_PRELOAD", "LD_LIBRARY_PATH")):
        proposal.notes.append(f"{name} in `env` also loads code into the guard: move it to --env {name}=VALUE.")
    if server.unconfinable:
        proposal.flags.append(("--no-sandbox",))
        proposal.notes.append(f"NOT SANDBOXED: {server.unconfinable}. Rules, pins and the log still apply.")
        return proposal
    proposal.flags += [("--login", login) for login in logins]
    _Grants(entry, server, proposal).propose()
    proposal.notes += _still_needed(server, proposal, launch_of(entry), names)
    return proposal


def recognise(entry: ServerEntry, *, recipes: bool = True) -> Server:
    """Reads the line as `run` will. Raises Unsupported for one that the sandbox cannot hold."""
    launch = launch_of(entry)
    line = unwrap(CommandLine(tuple(entry.server_command), {}, launch.cwd))
    variables = {name: str(value) for name, value in (entry.env | dict(line.env)).items() if value is not None}
    variables = {name: value for name, value in variables.items() if not _is_for_the_launcher(name)}
    if image := container_image(line):
        why = f"{line.name} starts the server, so only its container can confine it"
        return Server(image, (), find_recipe("program", image) if recipes else None, variables, why)
    try:
        command = parse_command(entry.server_command, cwd=launch.cwd, env=launch.env)
    except (ValueError, OSError, UsageError) as error:
        raise Unsupported(f"its command cannot be read: {str(error).rstrip('.')}") from None
    except GuardError:  # the program is not installed here
        return Server(
            line.words[0], line.words[1:], find_recipe("program", line.words[0]) if recipes else None, variables
        )
    if command.refusal:
        raise Unsupported(str(command.refusal).rstrip("."))
    runs = command.runs
    arguments = (
        runs.arguments if isinstance(runs, PackageCommand) else runs.words[(entry_point(runs).position or 0) + 1 :]
    )
    unconfinable = None if sys.platform == "linux" else "the sandbox needs Linux"
    return Server(
        command.identity.source, arguments, recipe_for(command.identity) if recipes else None, variables, unconfinable
    )


def hosts_named_by(entry: ServerEntry, server: Server) -> list[str]:
    arguments = [fill(word, entry) for word in server.arguments]
    variables = {name: fill(value, entry) for name, value in server.variables.items()}
    return [str(host) for host in named_hosts(arguments, variables, os.path.basename(server.source))]


@dataclass
class _Grants:
    """Finds the files, folders and hosts that an entry names."""

    entry: ServerEntry
    server: Server
    proposal: Proposal

    def propose(self) -> None:
        recipe = self.server.recipe
        uses = self.server.uses
        for name, value in self.server.settings:
            if file := _FILE_URL.fullmatch(value.partition("?")[0]):
                self._file_url(file)
            elif value and "://" not in value and name != "KUBECONFIG":
                # A switch is followed by a plain argument as often as an option is by its value.
                is_argument = name.startswith("-") and paths.looks_like_path(value)
                self._setting(name, value, uses.get(name) or (uses.get("arguments") if is_argument else None))
        if not (recipe and recipe.policy.sandbox.named_hosts):
            self.proposal.flags += [("--net", host) for host in hosts_named_by(self.entry, self.server)]
        unknown = [value for _, value in self.server.settings if re.search(r"://[^/]*[${]", fill(value, self.entry))]
        if unknown and not recipe:
            self.proposal.notes.append("Cannot tell the host of one of its URLs: add --net HOST[:PORT] for it.")
        self._project(recipe.details.project if recipe else "read")
        output = recipe and recipe.details.quirks.output_folder
        if output and output.name and self.entry.project and not self.proposal.has("--write"):
            self.proposal.flags.append(("--write", str(self.entry.project / output.name)))

    def _project(self, use: str | None) -> None:
        project = self.entry.project
        names_its_own = any(self.server.uses.get(name) == use for name, _ in self.server.settings)
        if not use or not project or names_its_own or paths.danger(str(project)):
            return
        granted = [
            paths.absolute(flag[1], self.entry) for flag in self.proposal.flags if flag[0] in ("--read", "--write")
        ]
        if str(project) not in granted:
            start = len(self.proposal.flags)
            self._grant(str(project), use, is_known=True)
            self.proposal.guesses += self.proposal.flags[start:]

    def _setting(self, name: str, text: str, use: str | None) -> None:
        if use:
            self._grant(text, use, is_known=True)
            return
        path = self._place(text)
        exists = bool(path and os.path.exists(path))
        is_data = text.lower().endswith(_DATA_SUFFIXES)
        is_output = bool(_SAVES.search(name) or (not exists and _NAMES_A_PLACE.search(name))) and not _ONLY_READ.search(
            name
        )
        # A bare word is a file only if there is one, or if it is spelt like a database.
        is_named = (
            paths.looks_like_path(text)
            or is_data
            or (exists and bool(re.search(r"[./]", text) or _NAMES_A_PLACE.search(name)))
        )
        if not is_named or (path and is_under(path, paths.SYSTEM_PROGRAMS)):
            return
        saves = (is_data or is_output) and not any(map(_READ_ONLY_FLAG.fullmatch, self.server.arguments))
        if saves and path and is_protected(tuple(map(listed_name, PurePath(path).parts))):
            saves = False  # naming it in a grant would lift its protection
        self._grant(text, "write" if saves else "read", is_known=saves)

    def _file_url(self, url: re.Match[str]) -> None:
        text = url["path"]
        if not url[0].startswith("file:") and text.startswith("/"):
            # Libraries disagree on whether the third slash is part of the path.
            is_absolute = text.startswith("//") or (
                os.path.dirname(text) != "/" and os.path.isdir(os.path.dirname(text))
            )
            text = "/" + text.lstrip("/") if is_absolute else text[1:]
        if ":memory:" not in text and text:
            self._setting("--db" if not url[0].startswith("file:") else "", text, None)

    def _place(self, text: str) -> str | None:
        """Where a relative path has no fixed start, the folder that `wrap` runs in stands for the host's."""
        if (path := paths.absolute(text, self.entry)) or not paths.is_relative(text) or "$" in text or "\0" in text:
            return path
        return os.path.abspath(text) if ".." not in text and not os.path.isdir(text) else None

    def _grant(self, text: str, use: str, *, is_known: bool) -> None:
        """`is_known` is false if `text` might be no path at all."""
        notes, path = self.proposal.notes, self._place(text)
        follows_workspace = text.partition("/")[0] in paths.WORKSPACE and text.count("$") == 1 and ".." not in text
        if path is None and not follows_workspace:
            notes.append(f"Cannot tell where {text} leads: add --read or --write for it.")
            return
        if path and (danger := paths.danger(path)):
            notes.append(f"Did not grant {text}, which {danger}. Name what the server needs, with --read or --write.")
            return
        if path and not os.path.exists(path):
            folder = os.path.dirname(path)
            is_given_folder = self.server.recipe and use != "database" and not os.path.splitext(path)[1]
            if use == "read" or is_given_folder or folder == "/" or not os.path.isdir(folder):
                if is_known:  # otherwise it is as likely a route or a key as a path
                    notes.append(f"Did not grant {text}, which does not exist. Create it, and add --write for it.")
                return
        granted = paths.absolute(text, self.entry) or text if paths.is_relative(text) else text
        self.proposal.flags.append(("--read" if use == "read" else "--write", granted))
        if use == "repository" and (path is None or os.path.exists(f"{path}/.git")):  # read-only unless it is named
            self.proposal.flags.append(("--write", f"{granted.rstrip('/')}/.git"))
        if use == "read" and path and path.lower().endswith(_CONFIG_SUFFIXES):
            self._config_file(text, Path(path))

    def _config_file(self, name: str, path: Path) -> None:
        try:
            is_small = path.is_file() and path.stat().st_size <= _LARGEST_CONFIG
            text = _NOT_A_SETTING.sub("", path.read_text("utf-8-sig", "replace")) if is_small else ""
        except OSError:
            return
        hosts = hosts_in(fill(text, self.entry), os.path.basename(self.server.source))
        if len(hosts) > _MOST_HOSTS_IN_A_CONFIG:
            self.proposal.notes.append(f"{name} names {len(hosts)} hosts: add --net for those that the server needs.")
        else:
            self.proposal.flags += [("--net", str(host)) for host in hosts]
        for url in _FILE_URL.finditer(text):
            if not url[0].startswith("file:"):
                self._file_url(url)


def _variables(entry: ServerEntry, proposal: Proposal) -> list[str]:
    names = [name for name, value in entry.env.items() if value is not None] + listed_variables(entry)
    if isinstance(env_file := entry.value.get("envFile"), str):
        try:
            names += _ENV_FILE_LINE.findall(
                Path(paths.absolute(env_file, entry) or env_file).read_text("utf-8-sig", "replace")
            )
        except (OSError, ValueError):
            proposal.notes.append(f"Cannot read {env_file}: add --env NAME for each variable in it.")
    return names


def _is_proxy(name: str) -> bool:
    return name.lower() in PROXY_VARIABLES


def _is_for_the_launcher(name: str) -> bool:
    return name in ("PATH", "HOME") or _is_proxy(name) or is_registry_setting(name)


def _logins(server: Server) -> Iterator[str]:
    """A recipe already grants the current login of its kind, so only a choice in the line needs a flag."""
    settings = dict(server.settings)
    kinds = server.recipe.details.logins or () if server.recipe else ()
    for kind in kinds:
        yield from (f"{kind}:{settings[option]}" for option in _LOGIN_OPTIONS.get(kind, ()) if option in settings)
    if "AWS_PROFILE" in settings and "aws" not in kinds:
        yield f"aws:{settings['AWS_PROFILE']}"
    if "KUBECONFIG" in settings and "kube" not in kinds:
        yield "kube"


def _still_needed(server: Server, proposal: Proposal, launch: Launch, passed: Sequence[str]) -> Iterator[str]:
    if server.recipe is None:
        yield "It has no recipe, so it gets only this. If it needs more, you are asked or told how to allow it."
        return
    for name in server.recipe.details.needs or ():
        if name not in (*passed, *server.variables, *launch.inherited):
            yield f"It needs {name}, which is not set: add it to the entry's variables."
    if server.recipe.details.project and not proposal.has("--read", "--write"):
        yield "It has no folder to work in yet: you are asked at its first call, or add --read or --write FOLDER."
