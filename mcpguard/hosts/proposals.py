"""Proposes the guard's flags for a local server, from what its entry already says."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from urllib.parse import urlsplit

from mcpguard.errors import UsageError
from mcpguard.hosts.entries import ServerEntry, Unsupported, table
from mcpguard.launch.command_line import CommandLine, entry_point, shell_commands, shell_script, unwrap
from mcpguard.launch.packages import launchers
from mcpguard.launch.parsing import container_image, refuse_unsupported
from mcpguard.network.hosts import HostGrant
from mcpguard.sandbox.protect import CREDENTIALS

# The guard uses these itself, and they may hold a password.
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]*")
_ENV_FILE_LINE = re.compile(r"^[ \t]*(?:export[ \t]+)?([A-Za-z_]\w*)[ \t]*=", re.MULTILINE)

_POLICIES = {
    "@modelcontextprotocol/server-filesystem": "filesystem",
    "mcp-server-filesystem": "filesystem",
    "mcp-server-git": "git",
    "mcp-server-fetch": "fetch",
    "@modelcontextprotocol/server-memory": "memory",
    "mcp-server-memory": "memory",
    "mcp-server-time": "time",
    "mcp-server-sqlite": "sqlite",
    "github-mcp-server": "github",
    "@playwright/mcp": "playwright",
    "playwright-mcp": "playwright",
}
_WRITE_FOLDERS = ("filesystem", "git", "playwright")
_WRITE_BESIDE_A_FILE = ("memory", "sqlite")
_DEFAULT_PORTS = {"postgres": 5432, "postgresql": 5432, "mysql": 3306, "redis": 6379, "rediss": 6379, "mongodb": 27017}
_WEB_SCHEMES = ("http", "https", "ws", "wss")

_HOME = ("~", "${userHome}", "${HOME}", "${env:HOME}", "$HOME")
_WORKSPACE = ("${workspaceFolder}", "${workspaceRoot}")
_SYSTEM_PROGRAMS = ("/usr", "/bin", "/sbin", "/lib", "/lib64")
_SYSTEM_STATE = ("/etc", "/proc", "/sys", "/dev", "/run", "/var/run", "/boot")
_SHARED = ("/tmp", "/var", "/var/lib", "/home", "/Users", "/mnt", "/media")
_SHARED_IN_HOME = (".config", ".local", ".local/share", ".local/state", ".cache", "Library")


@dataclass(frozen=True)
class _EntryServer:
    """The server that an entry's command starts."""

    program: str
    """The package, image, module or program."""
    arguments: tuple[str, ...]
    """The server's own, without the launcher's."""
    unconfinable: str | None = None
    """Why it can run only under --no-sandbox."""


@dataclass
class Proposal:
    flags: list[tuple[str, ...]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def words(self) -> list[str]:
        return [word for flag in dict.fromkeys(self.flags) for word in flag]

    def has(self, name: str) -> bool:
        return any(flag[0] == name for flag in self.flags)


def propose(entry: ServerEntry) -> Proposal:
    """Raises Unsupported for a command that the guard would not start."""
    server = _recognise(entry.command)
    proposal = Proposal()
    policy = _POLICIES.get(server.program) or _POLICIES.get(PurePath(server.program).name.replace("_", "-"))
    if policy:
        proposal.flags.append(("-p", policy))
    proposal.flags += [("--env", name) for name in _variables(entry, proposal)]
    for name in filter(entry.env.get, ("LD_PRELOAD", "LD_LIBRARY_PATH")):
        proposal.notes.append(f"{name} in `env` also loads code into the guard: move it to --env {name}=VALUE.")
    if server.unconfinable:
        proposal.flags.append(("--no-sandbox",))
        proposal.notes.append(f"NOT SANDBOXED: {server.unconfinable}. Rules, pins and the log still apply.")
        return proposal
    values = [word.partition("=")[2] if word.startswith("-") else word for word in server.arguments]
    settings = [str(value) for name, value in entry.env.items() if not _is_search_path_or_proxy(name)]
    for value in (*values, *settings):
        if "://" in value:
            _propose_host(value, proposal)
        elif _is_path(value) or (value in values and policy in _WRITE_FOLDERS and "$" in value):
            _propose_path(value, entry, policy, proposal)
    proposal.notes += _still_needed(policy, proposal)
    return proposal


def _recognise(command: Sequence[str]) -> _EntryServer:
    """Reads the line as `run` will, but looks nothing up: the host's PATH and placeholders are not ours."""
    line = unwrap(CommandLine(tuple(command)))
    if image := container_image(line):
        return _EntryServer(image, (), f"{line.name} starts the server, so only its container can confine it")
    try:
        refuse_unsupported(line)
        launch = launchers.parse(line)
        if any(map(launchers.parse, shell_commands(line, shell_script(line) or ""))):
            raise UsageError("its package launcher is inside a shell script: make the launcher the entry's command")
    except UsageError as error:
        raise Unsupported(str(error).rstrip(".")) from None
    runs = entry_point(line)
    program = launch.request.without_credentials().package if launch else runs.module or line.words[runs.index or 0]
    arguments = launch.arguments if launch else line.words[(runs.index or 0) + 1 :]
    return _EntryServer(program, arguments, None if sys.platform == "linux" else "the sandbox needs Linux")


def _variables(entry: ServerEntry, proposal: Proposal) -> Iterator[str]:
    listed = entry.value.get("env_vars")
    names = [name for name, value in entry.env.items() if value is not None]
    names += [str(table(item).get("name", item)) for item in (listed if isinstance(listed, list) else [])]
    if isinstance(env_file := entry.value.get("envFile"), str):
        path = _expand(env_file if _is_path(env_file) else f"./{env_file}", entry)
        try:
            names += _ENV_FILE_LINE.findall(Path(path or env_file).read_text("utf-8-sig", "replace"))
        except (OSError, ValueError):
            proposal.notes.append(f"Cannot read {env_file}: add --env NAME for each variable in it.")
    return (name for name in names if _VARIABLE.fullmatch(name) and name.lower() not in _PROXY_VARIABLES)


def _is_search_path_or_proxy(name: str) -> bool:
    return name in ("PATH", "HOME") or name.lower() in _PROXY_VARIABLES


def _propose_host(url: str, proposal: Proposal) -> None:
    try:
        parts = urlsplit(url)
        scheme = parts.scheme.partition("+")[0]
        port = parts.port or _DEFAULT_PORTS.get(scheme)
        host = f"[{parts.hostname}]" if ":" in (parts.hostname or "") else parts.hostname
        if host and "*" not in host and (port or scheme in _WEB_SCHEMES):
            proposal.flags.append(("--net", str(HostGrant.parse(f"{host}:{port}" if port else host))))
    except (ValueError, UsageError):
        proposal.notes.append("Cannot tell the host of one of its URLs: add --net HOST[:PORT] for it.")


def _is_path(text: str) -> bool:
    return bool(text) and text.partition("/")[0] in ("", ".", "..", *_HOME, *_WORKSPACE) and "\0" not in text


def _expand(text: str, entry: ServerEntry) -> str | None:
    """The absolute path, if it can be known before the host starts the server."""
    first, _, rest = text.partition("/")
    base: Path | str | None = None
    if not first:
        base = "/"
    elif first in _HOME:
        base = Path.home()
    elif first in (".", ".."):
        base, rest = _working_directory(entry), text
    elif first in _WORKSPACE:  # for Cursor's global file, that is the folder that holds .cursor
        base = entry.project or (Path.home() if entry.file.host.id == "cursor" else None)
    return os.path.normpath(os.path.join(base, rest.lstrip("/"))) if base and "$" not in rest else None


def _working_directory(entry: ServerEntry) -> Path | str | None:
    cwd = str(entry.value.get("cwd") or ".")
    if cwd.startswith(("/", "~", "$")):
        return _expand(cwd, entry)
    return entry.project and entry.project / cwd


def _propose_path(text: str, entry: ServerEntry, policy: str | None, proposal: Proposal) -> None:
    if policy in _WRITE_BESIDE_A_FILE:  # a journal or a draft is made beside it
        text = os.path.dirname(text) or text
    path = _expand(text, entry)
    follows_workspace = text.partition("/")[0] in _WORKSPACE and text.count("$") == 1 and ".." not in text
    if path is None and not follows_workspace:
        proposal.notes.append(f"Cannot tell where {text} leads: add --read or --write for it.")
        return
    if path and _is_under(path, _SYSTEM_PROGRAMS) and not policy:
        return
    if path and (danger := _danger(path) or _danger(os.path.realpath(path))):
        proposal.notes.append(
            f"Did not grant {text}, which {danger}. Name what the server needs, with --read or --write."
        )
        return
    writes = policy in _WRITE_BESIDE_A_FILE or (policy in _WRITE_FOLDERS and not (path and os.path.isfile(path)))
    if path and not os.path.exists(path):
        if policy:  # for other servers it is as likely a route or a key as a path
            proposal.notes.append(f"Did not grant {text}, which does not exist. Create it, and add --write for it.")
        return
    granted = path if path and text.startswith(".") else text
    proposal.flags.append(("--write" if writes else "--read", granted))
    if policy == "git" and (path is None or os.path.exists(f"{path}/.git")):  # read-only unless it is named
        proposal.flags.append(("--write", f"{granted.rstrip('/')}/.git"))


def _is_under(path: str, folders: tuple[str, ...]) -> bool:
    return any(PurePath(path).is_relative_to(folder) for folder in folders)


def _danger(path: str) -> str | None:
    homes = (str(Path.home()), os.path.realpath(Path.home()))
    if any(PurePath(home).is_relative_to(path) for home in homes):
        return "holds your whole home folder"
    if any(f"/{name}/" in f"{path}/" for name in CREDENTIALS):
        return "holds credentials"
    shared = (*_SHARED, *(os.path.join(home, folder) for home in homes for folder in _SHARED_IN_HOME))
    if path in shared or _is_under(path, _SYSTEM_STATE + _SYSTEM_PROGRAMS):
        return "is shared with other programs"
    return None


def _still_needed(policy: str | None, proposal: Proposal) -> Iterator[str]:
    if policy is None:
        yield (
            "It gets no other folders, hosts or variables. If it needs them, add --read, --write, --net or --env"
            + ("; change --read to --write where it saves files." if proposal.has("--read") else ".")
        )
    elif policy in ("filesystem", "git", "sqlite") and not proposal.has("--write"):
        yield "It has no folder to work in yet: add --write FOLDER or --read FOLDER."
