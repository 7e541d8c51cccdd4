"""What a launcher's command line asks for: the packages to install, and the program to run from them."""

from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, Self

from mcpguard.launch.command_line import CommandLine
from mcpguard.regexes import lazy_re

Installer = Literal["npm", "bun", "pnpm", "uv", "pip"]

_URL = lazy_re(r"(?<=://)(?:[^/\s]*@)?([^\s?]*+)(?:\?[^\s#]*+)?")


def without_credentials(text: str) -> str:
    """Drop the user, password and query of each URL."""
    return _URL.sub(r"\1", text)


@dataclass(frozen=True)
class PackageRequest:
    """All that decides what gets installed."""

    installer: Installer
    package: str
    """A name in the registry, or a URL. Empty where `project` says what to install, or nothing is installed."""
    version: str = ""
    """A version, range or tag, as the installer spells it. Empty means the newest."""
    extras: str = ""
    others: tuple[str, ...] = ()
    """More packages to install beside it."""
    python: str = ""
    options: tuple[str, ...] = ()
    """The installer's own flags, each one word."""
    scripts: bool = False
    """Whether a policy lets install scripts and source builds run."""
    project: str = ""
    """The folder or script whose environment `uv run` would make."""
    project_settings: str = ""
    """What the project's own files say: the registries in its .npmrc, or a digest of uv's files."""
    latest: bool = field(default=False, compare=False)
    """The line says `@latest`. Launchers then take the newest release even if it wants a newer Node or Python."""

    @property
    def is_node(self) -> bool:
        return self.installer in ("npm", "bun", "pnpm")

    @property
    def is_release(self) -> bool:
        """Whether its name and version tell what was installed, as they do for a package from a registry."""
        return not (self.is_url or self.project)

    @property
    def label(self) -> str:
        return self.project or without_credentials(self.specs[0])

    @property
    def is_url(self) -> bool:
        return ":" in self.package

    @property
    def specs(self) -> tuple[str, ...]:
        if self.project:
            return self.others
        if self.is_url:
            return (self.package + self.version, *self.others)
        version = self.version or ("latest" if self.latest and self.is_node else "")
        return (f"{self.package}{self.extras}{'@' if self.is_node and version else ''}{version}", *self.others)

    def at_version(self, version: str) -> Self:
        """The same request for exactly that version. A URL is its own version."""
        return replace(self, version=version if self.is_node else f"=={version}") if self.is_release else self

    def without_credentials(self) -> Self:
        """The form that may be stored and shown."""
        return replace(
            self,
            package=without_credentials(self.package),
            others=tuple(map(without_credentials, self.others)),
            options=tuple(map(without_credentials, self.options)),
        )


class PackageCommand(NamedTuple):
    """A parsed line of a package launcher."""

    request: PackageRequest
    line: CommandLine
    command: str | None
    """The program to run. None means the package's own program."""
    arguments: tuple[str, ...]
    may_fetch: bool = True
    isolated: bool = False
    """Whether the launcher passes over what the user has installed."""
    directory: str = ""
    """The folder whose uv settings apply. `uvx` obeys none."""
    venv: str = ""
    """The user's environment for a `uv run` line. Packages from `--with` lie on top of it."""
    env_files: tuple[str, ...] = ()
    runs_on_bun: bool = False


def is_registry_setting(name: str) -> bool:
    """Whether a variable is for the package manager. It goes to the fetch, and never on to the server."""
    return name.upper().startswith(("NPM_CONFIG_", "UV_", "PIP_", "PIPX_", "PNPM_CONFIG_", "BUN_CONFIG_"))
