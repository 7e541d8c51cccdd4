"""The hosts, and where each keeps its servers."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import platformdirs


@dataclass(frozen=True)
class HostProgram:
    id: str
    title: str
    user_files: tuple[str, ...]
    """Globs, each starting with a key of `_folders`."""
    project_files: tuple[str, ...] = ()
    url_key: str = "url"


HOSTS = (
    HostProgram("claude-desktop", "Claude Desktop", ("apps/Claude/claude_desktop_config.json",)),
    HostProgram("claude-code", "Claude Code", ("claude/.claude.json",), (".mcp.json",)),
    HostProgram("cursor", "Cursor", ("home/.cursor/mcp.json",), (".cursor/mcp.json",)),
    HostProgram(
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
    HostProgram("windsurf", "Windsurf", ("home/.codeium/windsurf/mcp_config.json",), url_key="serverUrl"),
    HostProgram("zed", "Zed", ("xdg/zed/settings.json",), (".zed/settings.json",)),
    HostProgram("codex", "Codex", ("codex/config.toml",), (".codex/config.toml",)),
    HostProgram("gemini", "Gemini CLI", ("home/.gemini/settings.json",), (".gemini/settings.json",), url_key="httpUrl"),
)
_OTHER = HostProgram("other", "Another host", ())


@dataclass(frozen=True)
class ConfigFile:
    """Where a config lies, and whose it is. `path` is absolute, and may be a symlink."""

    path: Path
    host: HostProgram
    project: Path | None = None
    """The project that it configures. None for the user's own config."""


def find_configs() -> list[ConfigFile]:
    """The configs of this user and of the project in the working directory, each file once."""
    files = [*_user_configs(), *(describe_file(Path(name)) for host in HOSTS for name in host.project_files)]
    by_target: dict[str, ConfigFile] = {}
    for found in files:
        if os.path.isfile(found.path):
            by_target.setdefault(os.path.realpath(found.path), found)
    return list(by_target.values())


def describe_file(path: Path) -> ConfigFile:
    path = Path(os.path.abspath(path))
    for found in _user_configs():
        if found.path == path:
            return found
    for host in HOSTS:
        for name in host.project_files:
            if path.match(name):
                return ConfigFile(path, host, path.parents[name.count("/")])
    return ConfigFile(path, _OTHER)


def _user_configs() -> Iterator[ConfigFile]:
    folders = _folders()
    for host in HOSTS:
        for file in host.user_files:
            folder, _, pattern = file.partition("/")
            yield from (ConfigFile(path, host) for path in sorted(folders[folder].absolute().glob(pattern)))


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
