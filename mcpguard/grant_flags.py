"""One grant, as it is typed after `mcpguard allow NAME`."""

import os
import shlex
from collections.abc import Callable, Iterable
from typing import NamedTuple, Self

from mcpguard.errors import UsageError
from mcpguard.grants import Grants, parse_login
from mcpguard.network.hosts import HostGrant
from mcpguard.paths import is_under
from mcpguard.regexes import lazy_re

KINDS = ("read", "write", "net", "env", "login", "profile")
PATH_KINDS = ("read", "write")

_VARIABLE = lazy_re(r"[A-Za-z_][A-Za-z0-9_.-]*")


class GrantFlag(NamedTuple):
    kind: str
    """One of KINDS."""
    value: str

    @classmethod
    def parse(cls, text: str) -> Self:
        """The inverse of `str`. Raises ValueError."""
        option, value = shlex.split(text)
        if option.removeprefix("--") not in KINDS:
            raise ValueError(f"{option} gives no grant")
        return cls(option[2:], value)

    @classmethod
    def typed(cls, kind: str, value: str) -> Self:
        """A value as the user gave it, in the form that is stored. Raises UsageError."""
        if kind in PATH_KINDS:
            if not value:  # an unset shell variable must not grant the working directory
                raise UsageError("A path on the command line is empty.")
            return cls(kind, os.path.abspath(os.path.expanduser(value)))
        if kind == "env" and not _VARIABLE.fullmatch(value.partition("=")[0]):
            raise UsageError("--env takes NAME or NAME=VALUE")
        forms: dict[str, Callable[[str], object]] = {"net": HostGrant.parse, "login": parse_login, "profile": str.lower}
        return cls(kind, str(forms.get(kind, str)(value)))

    def __str__(self) -> str:
        return f"--{self.kind} {shlex.quote(self.value)}"

    def covers(self, other: "GrantFlag") -> bool:
        """Whether it gives all that `other` would."""
        if self.kind in PATH_KINDS:
            return other.kind in (self.kind, "read") and is_under(other.value, [self.value])
        if self.kind == other.kind == "net":
            ours, theirs = HostGrant.parse(self.value), HostGrant.parse(other.value)
            return ours.includes(theirs) and all(map(ours.has_port, theirs.ports or (0,)))
        return self == other


def with_flags(grants: Grants, flags: Iterable[GrantFlag]) -> Grants:
    for kind, value in flags:
        match kind:
            case "read":
                grants = grants._replace(read=(*grants.read, value))
            case "write":
                grants = grants._replace(write=(*grants.write, value))
            case "net":
                grants = grants._replace(network=(*grants.network, HostGrant.parse(value)))
            case "env" if "=" in value:
                name, _, setting = value.partition("=")
                grants = grants._replace(settings={**grants.settings, name: setting})
            case "env":
                grants = grants._replace(env=(*grants.env, value))
            case "login":
                grants = grants._replace(logins=(*grants.logins, value))
            case "profile":
                grants = grants._replace(profile=value)
    return grants


def outermost(flags: Iterable[GrantFlag]) -> list[GrantFlag]:
    """Without those that another of them covers."""
    distinct = list(dict.fromkeys(flags))
    return [flag for flag in distinct if not any(each != flag and each.covers(flag) for each in distinct)]


def as_words(flags: Iterable[GrantFlag]) -> str:
    return " ".join(map(str, flags))
