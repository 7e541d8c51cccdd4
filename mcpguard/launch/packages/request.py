"""What a launcher's command line asks for: the packages to install, and the program to run from them."""

import re
from dataclasses import dataclass, replace
from typing import Literal, Self

from mcpguard.launch.command_line import CommandLine

Installer = Literal["npm", "uv", "pip"]

_URL = re.compile(r"(?<=://)(?:[^/\s]*@)?([^\s?]*+)(?:\?[^\s#]*+)?")


def without_credentials(text: str) -> str:
    """Drop the user, password and query of each URL."""
    return _URL.sub(r"\1", text)


@dataclass(frozen=True)
class PackageRequest:
    """All that decides what gets installed."""

    installer: Installer
    package: str
    """A name in the registry, or a URL."""
    version: str = ""
    """A version, range or tag, as the installer spells it. Empty means the newest."""
    extras: str = ""
    others: tuple[str, ...] = ()
    """More packages to install beside it."""
    python: str = ""
    options: tuple[str, ...] = ()
    """The installer's own flags, each one word."""
    scripts: bool = False
    """Whether install scripts and source builds may run."""

    @property
    def is_url(self) -> bool:
        return ":" in self.package

    @property
    def specs(self) -> tuple[str, ...]:
        if self.is_url:
            return (self.package + self.version, *self.others)
        separator = "@" if self.installer == "npm" and self.version else ""
        return (f"{self.package}{self.extras}{separator}{self.version}", *self.others)

    def at_version(self, version: str) -> Self:
        """The same request for exactly that version. A URL is its own version."""
        return self if self.is_url else replace(self, version=version if self.installer == "npm" else f"=={version}")

    def without_credentials(self) -> Self:
        """The form that may be stored and shown."""
        return replace(
            self,
            package=without_credentials(self.package),
            others=tuple(map(without_credentials, self.others)),
            options=tuple(map(without_credentials, self.options)),
        )


@dataclass(frozen=True)
class PackageCommand:
    """A parsed `npx`, `uvx`, `pipx run` or `uv run --with` line."""

    request: PackageRequest
    line: CommandLine
    command: str | None
    """The program to run. None means the package's own program."""
    arguments: tuple[str, ...]
    may_fetch: bool = True


def is_registry_setting(name: str) -> bool:
    """Whether a variable is for the package manager. It goes to the fetch, and never on to the server."""
    return name.upper().startswith(("NPM_CONFIG_", "UV_", "PIP_", "PIPX_"))
