"""Who a session acts for. Scoped rules select on it, and consent, flow labels and private homes belong to it."""

import os
from abc import ABC, abstractmethod
from functools import cached_property
from typing import NamedTuple

from mcpguard.identity import Identity

_SHELLS = {"sh", "bash", "dash", "zsh", "fish"}
_WRAPPERS = {"uv", "uvx", "pipx", "sudo", "timeout", "strace"}


class HostProcess(NamedTuple):
    """The MCP host through which a principal works. All sessions under one host share flow labels."""

    program: str
    id: str
    """Never that of another host, even after a reboot."""


class Principal(ABC):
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
    def host(self) -> HostProcess: ...

    @abstractmethod
    def storage_key(self, server: Identity) -> str:
        """Names this principal's consents and private home for one server. Safe as a file name."""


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
    def host(self) -> HostProcess:
        """The nearest ancestor process that is more than a wrapper around our command line."""
        pid = os.getppid()
        try:
            while True:
                argv = _read(f"/proc/{pid}/cmdline").split("\0")
                status = _read(f"/proc/{pid}/stat").rpartition(")")[2].split()
                parent, start_time = int(status[1]), status[19]
                if not _is_wrapper(argv) or parent <= 1:
                    boot = _read("/proc/sys/kernel/random/boot_id").strip()
                    return HostProcess(argv[0], f"{boot} {pid} {start_time}")
                pid = parent
        except OSError:  # this system has no /proc
            return HostProcess("", str(pid))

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


def _is_wrapper(argv: list[str]) -> bool:
    program = os.path.basename(argv[0])
    runs_command_line = program in _SHELLS and argv[1].startswith("-") and "c" in argv[1]
    return runs_command_line or program in _WRAPPERS


def _read(path: str) -> str:
    with open(path, errors="replace") as file:
        return file.read()
