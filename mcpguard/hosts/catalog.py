"""The hosts, and where each keeps its servers."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import platformdirs


@dataclass(frozen=True)
class Host:
    id: str
    title: str
    user_files: tuple[str, ...]
    """Patterns under a folder of `_folders`."""
    project_files: tuple[str, ...] = ()
    url_key: str = "url"


HOSTS = (
    Host("claude-desktop", "Claude Desktop", ("apps/Claude/claude_desktop_config.json",)),
    Host("claude-code", "Claude Code", ("claude/.claude.json",), (".mcp.json",)),
    Host("cursor", "Cursor", ("home/.cursor/mcp.json",), (".cursor/mcp.json",)),
    Host(
        "vscode",
        "VS Code",
        (
            "apps/Code*/User/mcp.json",
            "apps/Code*/User/profiles/*/mcp.json",
            "apps/Code*/User/settings.json",
            "apps/VSCodium/User/mcp.json",
            "home/.vscode-server/data/User/mcp.json",
            "copilot/mcp-config.json",
        ),
        (".vscode/mcp.json",),
    ),
    Host("windsurf", "Windsurf", ("home/.codeium/windsurf/mcp_config.json",), url_key="serverUrl"),
    Host("zed", "Zed", ("xdg/zed/settings.json",), (".zed/settings.json",)),
    Host("codex", "Codex", ("codex/config.toml",), (".codex/config.toml",)),
    Host("gemini", "Gemini CLI", ("home/.gemini/settings.json",), (".gemini/settings.json",), url_key="httpUrl"),
)
_OTHER = Host("other", "Another host", ())


@dataclass(frozen=True)
class Place:
    """A config file. `path` is absolute, and may be a symlink."""

    path: Path
    host: Host
    project: Path | None = None
    """The folder that it configures, unless it is the user's own."""


def find() -> list[Place]:
    """The configs of this user and of the project in the working directory, each file once."""
    places = [*_user_places(), *(place(Path(name)) for host in HOSTS for name in host.project_files)]
    by_target: dict[str, Place] = {}
    for found in places:
        if os.path.isfile(found.path):
            by_target.setdefault(os.path.realpath(found.path), found)
    return list(by_target.values())


def place(path: Path) -> Place:
    path = Path(os.path.abspath(path))
    for found in _user_places():
        if found.path == path:
            return found
    for host in HOSTS:
        for name in host.project_files:
            if path.match(name):
                return Place(path, host, path.parents[name.count("/")])
    return Place(path, _OTHER)


def _user_places() -> Iterator[Place]:
    folders = _folders()
    for host in HOSTS:
        for file in host.user_files:
            folder, _, pattern = file.partition("/")
            yield from (Place(path, host) for path in sorted(folders[folder].absolute().glob(pattern)))


def _folders() -> dict[str, Path]:
    home = Path.home()
    return {
        "home": home,
        "apps": platformdirs.user_config_path(roaming=True),
        "xdg": Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config"),
        "claude": Path(os.environ.get("CLAUDE_CONFIG_DIR") or home),
        "codex": Path(os.environ.get("CODEX_HOME") or home / ".codex"),
        "copilot": Path(os.environ.get("COPILOT_HOME") or home / ".copilot"),
    }
