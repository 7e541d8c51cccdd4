"""Says which servers and which people a part of a policy is about."""

import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from mcpguard.identity import Identity
from mcpguard.policy.globs import Names
from mcpguard.policy.model import RuleRef
from mcpguard.policy.spelling import climbs, fold, plain_uri, uri_readings
from mcpguard.policy.urls import parse_url

_HARMLESS = frozenset({"-y", "--yes", "-q", "--quiet", "--", "exec", "x", "dlx", "tool", "run"})
_END_OF_NAME = re.compile(r"(?<=.)[@\[=<>~!]")


def _matches(globs: Sequence[str], text: str, star: str = ".") -> bool:
    return bool(Names(globs, star=star, guard_host=True).matching(text))


def _package(kind: str, name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower() if kind == "pypi" else name


def _is_launched_plainly(identity: Identity) -> bool:
    """With `--with`, `--package` or `--registry` before it, a package's name no longer says what runs."""
    first = next((word for word in identity.command[1:] if word not in _HARMLESS), identity.source)
    return _package(identity.kind, _END_OF_NAME.split(first)[0]) == _package(identity.kind, identity.source)


@dataclass(frozen=True)
class ServerPattern:
    """Never `--name`, which the user picks."""

    kind: str
    """npm, pypi, command or url."""
    words: Sequence[str]
    versions: Sequence[str] = ()

    def __str__(self) -> str:
        return " ".join([self.kind, *self.words, *(f"version {version}" for version in self.versions)])

    def matches(self, identity: Identity) -> bool:
        if self.kind == "command":
            return self._starts(identity.command)
        if self.kind != identity.kind:
            return False
        if self.kind == "url":
            url = parse_url(identity.source)
            if url is None or plain_uri(identity.source) is None:
                return False
            return _matches([glob.rstrip("/") for glob in self.words], str(url).rstrip("/"))
        if not self._names_package(identity.source) or not _is_launched_plainly(identity):
            return False
        # Before a package is fetched its version is open, and it is judged again afterwards.
        return not self.versions or identity.version is None or _matches(self.versions, identity.version)

    def resembles(self, identity: Identity) -> bool:
        """Also a package installed by hand, and a program behind a wrapper. A server's rules should follow it there."""
        is_program = identity.kind == "program"
        if self.kind == "url":
            globs = Names([fold(glob) for glob in self.words], guard_host=True)
            return identity.kind == "url" and any(map(globs.matching, uri_readings(identity.source)))
        if self.kind == "command":
            return self.matches(identity) or (len(self.words) == 1 and _matches(self.words, identity.source, "[^/]"))
        if self.kind == "npm" and is_program:
            return _matches([f"**/node_modules/{glob}/**" for glob in self.words], os.path.realpath(identity.source))
        if is_program:
            return self._names_package(os.path.basename(identity.source))
        return self.kind == identity.kind and self._names_package(identity.source)

    def _names_package(self, name: str) -> bool:
        return _matches([_package(self.kind, glob) for glob in self.words], _package(self.kind, name))

    def _starts(self, command: Sequence[str]) -> bool:
        if len(command) < len(self.words):
            return False
        program = command[0] if "/" in command[0] else shutil.which(command[0])
        if program is None:
            return False
        folder, name = os.path.split(program)
        spellings = [os.path.join(os.path.realpath(folder), name), os.path.realpath(program)]
        if not climbs(program):
            spellings.append(os.path.abspath(program))
        return any(_matches(self.words[:1], path, "[^/]") for path in spellings) and all(
            glob == word or (_matches([glob], word) and not climbs(word))
            for glob, word in zip(self.words[1:], command[1:], strict=False)
        )


@dataclass(frozen=True)
class ServerList:
    patterns: Sequence[ServerPattern]
    rule: RuleRef


@dataclass(frozen=True)
class Person:
    """Names and numeric ids."""

    user: frozenset[str]
    groups: frozenset[str]

    @classmethod
    def current(cls) -> Self:
        """From the user id and the system databases, since a process can drop groups and set variables."""
        import grp
        import pwd

        uid = os.getuid()
        try:
            account = pwd.getpwuid(uid)
        except KeyError:
            return cls(frozenset({str(uid)}), frozenset(map(str, {os.getgid(), *os.getgroups()})))
        groups = set()
        for gid in os.getgrouplist(account.pw_name, account.pw_gid):
            groups.add(str(gid))
            try:
                groups.add(grp.getgrgid(gid).gr_name)
            except KeyError:
                continue
        return cls(frozenset({account.pw_name, str(uid)}), frozenset(groups))


@dataclass(frozen=True)
class Audience:
    """A `when` or an `unless`. Every key that it states must match."""

    servers: Sequence[ServerPattern] = ()
    users: frozenset[str] = frozenset()
    groups: frozenset[str] = frozenset()

    def includes(self, identity: Identity | None, person: Person, *, loosely: bool = False) -> bool:
        names = ServerPattern.resembles if loosely else ServerPattern.matches
        if self.servers and not (identity and any(names(server, identity) for server in self.servers)):
            return False
        return bool((not self.users or self.users & person.user) and (not self.groups or self.groups & person.groups))


@dataclass(frozen=True)
class Scope:
    when: Audience
    unless: Audience | None

    def applies(self, identity: Identity | None, person: Person) -> bool:
        is_exempt = self.unless and self.unless.includes(identity, person)
        return self.when.includes(identity, person, loosely=True) and not is_exempt
