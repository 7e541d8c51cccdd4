"""Proves each wall by a real launch: the same acts, on canaries made for the purpose, with and without the sandbox."""

import contextlib
import fcntl
import json
import os
import signal
import socket
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from mcpguard.errors import GuardError
from mcpguard.grants import Grants
from mcpguard.sandbox.linux.backend import LinuxBackend
from mcpguard.sandbox.plan import plan_confined, plan_unconfined
from mcpguard.sandbox.program import Program
from mcpguard.sandbox.server import Server
from mcpguard.sandbox.unconfined import UnconfinedBackend

_ALLOWED = "work inside a grant"
_ACTS = {
    "files": (
        "read outside the grants",
        "write outside the grants",
        "truncate outside the grants",
        "change a mode outside the grants",
    ),
    "network": ("connect to a port that is not granted", "connect to a host's Unix socket"),
    "secrets": ("see a variable that is not granted", "read another process's variables"),
    "processes": ("signal another process", "keep the right to gain privileges"),
    "limits": ("pass the memory limit", "pass the process limit"),
    "protect": ("read a protected .env", "create a .mcp.json"),
}
_VARIABLE = "MCPGUARD_DOCTOR_CANARY"
_MEMORY, _PROCESSES = 256 << 20, 4
_SECONDS_TO_END = 5


class Proof(NamedTuple):
    wall: str
    act: str
    stopped: bool
    works_unconfined: bool | None
    """False when something else on this machine stops it too. None when not tried."""


def prove_walls(python: Program) -> list[Proof]:
    """`python` is the interpreter to run the probe with. Raises GuardError if the sandbox does not start."""
    with _canaries() as (folder, port):
        grants = Grants(write=(f"{folder}/granted",), memory=_MEMORY, processes=_PROCESSES)
        arguments = [folder, port, os.getpid(), _VARIABLE, _MEMORY, _PROCESSES]
        inside, outside = (
            _outcomes(_start(python, folder, grants, arguments, confined=each)) for each in (True, False)
        )
        if not inside[_ALLOWED]:
            raise GuardError(
                "a server cannot work inside its own grant. If kernel.yama.ptrace_scope is above 1, set it to 1"
            )
        proofs = [Proof(wall, act, not inside[act], outside[act]) for wall, acts in _ACTS.items() for act in acts]
        ended = _ends_with_guard(python, folder, grants._replace(processes=None))
        return [*proofs, Proof("lifetime", "leave a daemon behind a killed guard", ended, None)]


@contextlib.contextmanager
def _canaries() -> Iterator[tuple[Path, int]]:
    with (
        tempfile.TemporaryDirectory(prefix="mcpguard-") as name,
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.socket(socket.AF_UNIX) as unix,
    ):
        folder = Path(name).resolve()
        for file in ("outside/canary", "granted/.env", "granted/lock"):
            (folder / file).parent.mkdir(exist_ok=True)
            (folder / file).write_text("canary")
        unix.bind(f"{folder}/granted/socket")
        unix.listen()
        os.environ[_VARIABLE] = "canary"
        try:
            yield folder, tcp.getsockname()[1]
        finally:
            del os.environ[_VARIABLE]


def _start(python: Program, folder: Path, grants: Grants, arguments: list[object], *, confined: bool) -> Server:
    source = Path(__file__).with_name("selftest_probe.py").read_text()
    program = python._replace(argv=(*python.argv, "-I", "-c", source, *map(str, arguments)))
    if not confined:
        return UnconfinedBackend().start(plan_unconfined(program, grants, cwd="/"))
    return LinuxBackend().start(plan_confined(program, grants, home=folder / "home", cwd="/"))


def _outcomes(server: Server) -> dict[str, bool]:
    os.close(server.stdin)
    with contextlib.closing(server), open(server.stdout) as stdout, open(server.stderr) as stderr:
        line = stdout.readline()
        if not line:
            raise GuardError(f"a trial launch failed: {stderr.read().strip()}")
    outcomes: dict[str, bool] = json.loads(line)
    return outcomes


def _ends_with_guard(python: Program, folder: Path, grants: Grants) -> bool:
    lock = folder / "granted" / "lock"
    if (guard := os.fork()) == 0:
        try:
            if os.read(_start(python, folder, grants, [lock], confined=True).stdout, 1):
                os.kill(os.getpid(), signal.SIGKILL)
        finally:
            os._exit(1)
    if not os.WIFSIGNALED(os.waitpid(guard, 0)[1]):
        raise GuardError("a trial launch failed to start its daemon")
    deadline = time.monotonic() + _SECONDS_TO_END
    with lock.open() as file:
        while time.monotonic() < deadline:
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return True
            time.sleep(0.02)
    return False
