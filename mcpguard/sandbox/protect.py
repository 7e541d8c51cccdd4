"""Finds what `sandbox.protect` covers inside granted folders."""

import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mcpguard.errors import GuardError
from mcpguard.paths import is_under, trace

CREDENTIALS = frozenset(
    {".ssh", ".gnupg", ".password-store", ".local/share/keyrings", ".pki", ".mozilla", ".thunderbird"}
    | {".config/google-chrome", ".config/chromium", ".config/BraveSoftware", ".config/microsoft-edge"}
    | {".aws", ".azure", ".kube", ".oci", ".config/gcloud", ".docker/config.json", ".config/rclone", ".s3cfg"}
    | {".netrc", ".git-credentials", ".config/git/credentials", ".config/gh", ".config/glab-cli", ".pypirc"}
    | {".cargo/credentials", ".cargo/credentials.toml", ".gem/credentials", ".pgpass", ".my.cnf", ".vault-token"}
    | {".terraformrc", ".terraform.d/credentials.tfrc.json", ".claude/.credentials.json", ".codex/auth.json"}
    | {".mcp-auth", ".envrc", ".bash_history", ".zsh_history"}
)
# Hosts and editors start the servers and hooks that these name, some as soon as the folder is opened.
_HOST_SETTINGS = frozenset(
    {".mcp.json", ".claude", ".cursor", ".codex", ".gemini", ".vscode", ".zed", ".windsurf", ".continue", ".roo"}
)
EXECUTED = _HOST_SETTINGS | frozenset(
    {".gitconfig", ".config/git", ".gitmodules", ".husky", ".githooks", ".pre-commit-config.yaml", ".hg"}
    | {".bashrc", ".bash_profile", ".bash_login", ".bash_logout", ".bash_aliases", ".profile", ".zshrc", ".zshenv"}
    | {".zprofile", ".zlogin", ".zlogout", ".config/fish", ".xprofile", ".xinitrc", ".pam_environment"}
    | {".config/autostart", ".config/systemd", ".config/environment.d", ".local/bin", ".local/share/applications"}
    | {".vimrc", ".vim", ".config/nvim", ".emacs", ".emacs.d", ".tmux.conf", ".npmrc"}
    | {".claude.json", ".config/Claude", ".agents", ".config/Code/User", ".idea", ".config/zed", ".codeium"}
    | {".devcontainer"}
)
_LISTED = CREDENTIALS | EXECUTED
_LAST_NAMES = frozenset(name.rpartition("/")[2] for name in _LISTED)
_ENV_TEMPLATES = (".example", ".sample", ".template", ".dist", ".defaults")
# Installed packages: large, and what they hold is neither the user's secret nor read by the user's tools.
_NOT_SEARCHED = frozenset({"node_modules", "site-packages", "__pycache__"})
_SYSTEM = frozenset({"/proc", "/sys", "/dev", "/usr"})
_MAX_ENTRIES = 5_000_000  # several seconds; past that a host gives up on the start anyway

_GIT_MARKS = frozenset({"HEAD", "objects", "refs"})
_GIT_CONTROLS = ("hooks", "config", "config.worktree", "commondir")
_GIT_POINTER = re.compile(r'^[ \t]*(hookspath|path)[ \t]*=[ \t]*"?([^"#;\r\n]+)', re.IGNORECASE | re.MULTILINE)


class Entry(NamedTuple):
    path: str
    """Real, with `route` the symlinks that lead to it."""
    hidden: bool
    """Unreadable; otherwise read-only."""
    route: tuple[str, ...] = ()
    ours: bool = False
    """Part of mcpguard, so that no setting lifts it."""


class Search:
    """Walks real, granted paths once. `skip` are folders that are out of the server's reach anyway."""

    def __init__(self, read: Sequence[str], write: Sequence[str], skip: Sequence[str]) -> None:
        self.entries: list[Entry] = []
        self.forbidden = _missing_settings(write)
        """Missing files that would make the user's host, shell or git run the server's code."""
        self._read, self._write = read, write
        self._seen = {*_SYSTEM, *skip}
        self._repositories: set[str] = set()
        self._budget = _MAX_ENTRIES
        for root in (*write, *read):
            if os.path.basename(root) == ".git":
                self._git(root)
            pending = [root]
            while pending:
                pending += self._visit(pending.pop(), root)

    def _visit(self, folder: str, root: str) -> list[str]:
        if folder in self._seen:
            return []
        self._seen.add(folder)
        try:
            listing = {item.name: item for item in os.scandir(folder)}
        except PermissionError:
            # What cannot be searched cannot be vouched for, if the server could still get in.
            can_unlock = is_under(folder, self._write) and os.stat(folder).st_uid == os.getuid()
            if can_unlock or os.access(folder, os.X_OK):
                self._add(folder, hidden=True)
            return []
        except (FileNotFoundError, NotADirectoryError):
            return []
        self._budget -= len(listing)
        if self._budget < 0:
            raise GuardError(
                f"{root} holds over {_MAX_ENTRIES:,} files, too many to search for credentials: grant a smaller "
                "folder, or set `sandbox: {protect: false}` in a policy"
            )
        if listing.keys() >= _GIT_MARKS:
            self._git_folder(folder)
        inner = []
        for name, item in listing.items():
            if (name in _LAST_NAMES or name.startswith((".env", ".git"))) and not self._judge(item):
                continue
            if name not in _NOT_SEARCHED and item.is_dir(follow_symlinks=False):
                inner.append(item.path)
        return inner

    def _judge(self, item: os.DirEntry[str]) -> bool:
        """Protect `item` if it is listed. Returns whether there may be more to find inside it."""
        if item.name == ".git":
            self._git(item.path)
            return False
        parts = item.path.split("/")
        names = {"/".join(parts[-count:]) for count in (1, 2, 3)}
        hidden = bool(names & CREDENTIALS) or _holds_secrets(item)
        if (hidden or names & EXECUTED) and not self._is_named(item.path):
            self._add_with_links(item.path, hidden=hidden)
        return not hidden

    def _is_named(self, path: str) -> bool:
        return os.path.realpath(path) in self._write

    def _add(self, path: str, *, hidden: bool = False) -> None:
        try:
            real, route = trace(path)
        except OSError:  # a loop of links leads nowhere
            return
        if os.path.exists(real) and real not in self._write:
            self.entries.append(Entry(real, hidden and real not in self._read, tuple(route)))

    def _add_with_links(self, path: str, *, hidden: bool = False) -> None:
        """A hook or a key is often a link to a file that lies unprotected among the rest."""
        self._add(path, hidden=hidden)
        if os.path.isdir(path) and os.access(path, os.R_OK):
            for item in os.scandir(path):
                if item.is_symlink():
                    self._add(item.path, hidden=hidden and os.path.realpath(path) not in self._read)

    def _git(self, path: str) -> None:
        self._add(path)
        checkout = os.path.dirname(path)
        if pointer := _text(path).removeprefix("gitdir:").strip():
            target = os.path.join(checkout, pointer)
            if not self._is_named(path):
                self._add(target)
            path = target
        self._git_folder(path, checkout)

    def _git_folder(self, folder: str, checkout: str | None = None) -> None:
        real = os.path.realpath(folder)
        if real in self._repositories or not os.path.isdir(real):
            return
        self._repositories.add(real)
        for name in _GIT_CONTROLS:
            if os.path.exists(f"{folder}/{name}"):
                self._add_with_links(f"{folder}/{name}")
            elif is_under(real, self._write):
                self.forbidden.append(f"{real}/{name}")
        for key, value in _GIT_POINTER.findall(_text(f"{folder}/config")):
            start = folder if key.lower() == "path" else checkout or folder
            self._add_with_links(os.path.join(start, os.path.expanduser(value.strip())))
        if common := _text(f"{folder}/commondir").strip():
            self._git_folder(os.path.join(folder, common))
        for inner in (*_inner_repositories(f"{real}/modules"), *_inner_repositories(f"{real}/worktrees")):
            self._git_folder(inner)


def _missing_settings(write: Sequence[str]) -> list[str]:
    """Only where programs look for them: at the top of a project, and in the home."""
    home = os.path.realpath(os.path.expanduser("~"))
    paths = [f"{root}/{name}" for root in write if os.path.isdir(root) for name in _HOST_SETTINGS]
    paths += [f"{home}/{name}" for name in EXECUTED if is_under(home, write)]
    return sorted({os.path.realpath(path) for path in paths if not os.path.lexists(path)})


def _inner_repositories(top: str) -> Iterator[str]:
    for folder, subfolders, files in os.walk(top):
        if "HEAD" in files:
            subfolders.clear()
            yield folder


def holds_registry_login(npmrc: str) -> bool:
    return any(key in _text(npmrc) for key in ("_auth", "_password"))


def _holds_secrets(item: os.DirEntry[str]) -> bool:
    if item.name == ".npmrc":  # a project's usually holds settings only, and npm needs those
        return holds_registry_login(item.path)
    is_env = item.name == ".env" or (item.name.startswith(".env.") and not item.name.endswith(_ENV_TEMPLATES))
    return is_env and not os.path.isfile(f"{item.path}/pyvenv.cfg")


def _text(path: str) -> str:
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return ""
    with open(path, "rb") as file:
        return os.fsdecode(file.read(1 << 20)).replace("\0", "")
