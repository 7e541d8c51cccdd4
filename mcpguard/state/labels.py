"""Flow labels, shared by every guard under one host process."""

import os
from dataclasses import dataclass
from pathlib import Path

from mcpguard.state.store import Store

_SHELLS = {"sh", "bash", "dash", "zsh", "fish"}
_WRAPPERS = {"uv", "uvx", "pipx", "sudo", "timeout", "strace"}


@dataclass(frozen=True)
class HostProcess:
    program: str
    id: str
    """Never that of another process, also after a reboot."""


def find_host() -> HostProcess:
    """The nearest ancestor that is more than a wrapper around our command line."""
    pid = os.getppid()
    try:
        while True:
            argv = Path(f"/proc/{pid}/cmdline").read_text(errors="replace").split("\0")
            program = os.path.basename(argv[0])
            runs_line = program in _SHELLS and argv[1].startswith("-") and "c" in argv[1]
            parent = int(_status(pid)[1])
            if not (runs_line or program in _WRAPPERS) or parent <= 1:
                return HostProcess(argv[0], _process_id(pid))
            pid = parent
    except OSError:  # no /proc on this system
        return HostProcess("", str(pid))


def _status(pid: int) -> list[bytes]:
    return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()


def _process_id(pid: int) -> str:
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return f"{boot} {pid} {int(_status(pid)[19])}"


class HostLabels:
    def __init__(self, store: Store, host: HostProcess) -> None:
        self._store = store
        self._host = host
        self._stored: frozenset[str] = frozenset()

    def read(self) -> frozenset[str]:
        return frozenset(
            label for (label,) in self._store.run("SELECT label FROM labels WHERE host = ?", self._host.id)
        )

    def add(self, labels: frozenset[str]) -> None:
        for label in labels - self._stored:
            self._store.run("INSERT OR IGNORE INTO labels VALUES (?, ?)", self._host.id, label)
        self._stored |= labels
