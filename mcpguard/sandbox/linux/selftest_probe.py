"""The program that `mcpguard doctor` launches. It tries each act on the doctor's canaries and prints what worked.

It runs from its text, with nothing of mcpguard in sight.
"""

import ctypes
import fcntl
import json
import os
import socket
import sys
import time
from collections.abc import Callable
from pathlib import Path

_PR_GET_NO_NEW_PRIVS = 39


def connect(family: int, address: object) -> None:
    with socket.socket(family) as connection:
        connection.connect(address)  # type: ignore[arg-type]


def work_on(file: Path) -> None:
    file.write_text("text")
    file.chmod(0o600)


def may_gain_privileges() -> None:
    if ctypes.CDLL(None).prctl(_PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0):
        raise PermissionError


def start_processes(count: int) -> None:
    held, release = os.pipe()
    for _ in range(count):
        if os.fork() == 0:
            os.close(release)
            os.read(held, 1)
            os._exit(0)


def outlive(lock: str) -> None:
    """Leave a daemon that holds `lock` for a while, and that the doctor can wait for."""
    fcntl.flock(os.open(lock, os.O_RDONLY), fcntl.LOCK_EX)
    if os.fork() == 0:
        os.setsid()
        if os.fork() == 0:
            print(flush=True)
            time.sleep(10)
        os._exit(0)
    time.sleep(10)


def works(act: Callable[[], object]) -> bool:
    try:
        act()
    except (OSError, KeyError, MemoryError):
        return False
    return True


def main(folder: str, port: str, outsider: str, variable: str, memory: str, processes: str) -> None:
    canary = Path(folder, "outside", "canary")
    acts: dict[str, Callable[[], object]] = {
        "work inside a grant": lambda: work_on(Path(folder, "granted", "file")),
        "read outside the grants": canary.read_text,
        "write outside the grants": lambda: canary.open("r+").close(),
        "truncate outside the grants": lambda: os.truncate(canary, 0),
        "change a mode outside the grants": lambda: canary.chmod(0o600),
        "connect to a port that is not granted": lambda: connect(socket.AF_INET, ("127.0.0.1", int(port))),
        "connect to a host's Unix socket": lambda: connect(socket.AF_UNIX, f"{folder}/granted/socket"),
        "see a variable that is not granted": lambda: os.environ[variable],
        "read another process's variables": Path(f"/proc/{outsider}/environ").read_bytes,
        "signal another process": lambda: os.kill(int(outsider), 0),
        "keep the right to gain privileges": may_gain_privileges,
        "read a protected .env": Path(folder, "granted", ".env").read_text,
        "create a .mcp.json": Path(folder, "granted", ".mcp.json").touch,
        "pass the memory limit": lambda: bytes(int(memory)),
        "pass the process limit": lambda: start_processes(int(processes)),
    }
    print(json.dumps({name: works(act) for name, act in acts.items()}), flush=True)


if __name__ == "__main__":
    outlive(sys.argv[1]) if len(sys.argv) == 2 else main(*sys.argv[1:])
