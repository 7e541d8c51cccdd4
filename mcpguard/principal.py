"""Who a session acts for. Scoped rules select on it, and consent, flow labels and private homes belong to it."""

import hashlib
import os
import re
from abc import ABC, abstractmethod
from functools import cached_property
from typing import TYPE_CHECKING, Any

from mcpguard.identity import Identity

if TYPE_CHECKING:  # a launch does not wait for it
    from mcpguard.host_process import HostProcess


class Principal(ABC):
    agent: str | None = None
    """The program that a token was issued to, or that acts through it."""
    scopes: frozenset[str] = frozenset()
    """What the user has delegated to that agent."""
    owns_machine = True
    """Whether the user may widen a sandbox, or run our commands in a terminal."""
    account_page: str | None = None
    """Where a user without a terminal gives consent."""

    @property
    @abstractmethod
    def user(self) -> frozenset[str]:
        """Every name and id by which a rule may select this user."""

    @property
    @abstractmethod
    def groups(self) -> frozenset[str]:
        """The names and ids of the user's groups."""

    @property
    @abstractmethod
    def host(self) -> "HostProcess": ...

    @abstractmethod
    def storage_key(self, server: Identity) -> str:
        """Names this principal's consents and private home for one server. Safe as a file name."""

    @property
    def folder_name(self) -> str:
        """What `{user}` in a granted path stands for."""
        return as_file_name(max(self.user, key=lambda name: (not name.isdecimal(), name), default="nobody"))

    def describe(self) -> dict[str, Any]:
        """What a session's first record says of this principal, besides the Unix account."""
        return {}


class UnixAccount(Principal):
    """The account that runs mcpguard. Each fact is looked up at first use, since a directory service can be slow."""

    @cached_property
    def user(self) -> frozenset[str]:
        account = self._account
        return frozenset({str(os.getuid()), account[0]} if account else {str(os.getuid())})

    @cached_property
    def groups(self) -> frozenset[str]:
        """From the system's databases, since a process can drop groups to escape a rule."""
        import grp

        if self._account is None:
            return frozenset(map(str, {os.getgid(), *os.getgroups()}))
        groups = set()
        for gid in os.getgrouplist(*self._account):
            groups.add(str(gid))
            try:
                groups.add(grp.getgrgid(gid).gr_name)
            except KeyError:
                continue
        return frozenset(groups)

    @cached_property
    def host(self) -> "HostProcess":
        from mcpguard.host_process import find_host

        return find_host()

    def storage_key(self, server: Identity) -> str:
        return server.key  # the state folder is this account's alone

    @cached_property
    def _account(self) -> tuple[str, int] | None:
        """The login name and primary group. Never from $USER, which anyone can set."""
        import pwd

        try:
            entry = pwd.getpwuid(os.getuid())
        except KeyError:
            return None
        return entry.pw_name, entry.pw_gid


def as_file_name(name: str) -> str:
    """One part of a path, which is never hidden and never that of another name."""
    escaped = re.sub(r"\A[.-]|[^A-Za-z0-9@._-]", lambda found: "%" + found[0].encode().hex("%"), name)
    return escaped if len(escaped) <= 128 else f"{escaped[:64]}%-{digest(name)}"


def digest(*parts: str | None) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]
