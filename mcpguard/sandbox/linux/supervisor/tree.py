"""The server's processes. The supervisor adopts orphans, so all of them are its descendants."""

import contextlib
import os
from signal import SIGKILL


def read(path: str) -> bytes:
    """A file in /proc, or nothing once its process is gone."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return b""


def listing(path: str) -> list[str]:
    try:
        return os.listdir(path)
    except OSError:
        return []


def fields(path: str) -> dict[bytes, bytes]:
    """The first word after each `name:` in a file in /proc."""
    rows = (line.split(None, 2) for line in read(path).split(b"\n"))
    return {row[0].rstrip(b":"): row[1] for row in rows if len(row) > 1}


def children(pid: int) -> list[int]:
    tasks = f"/proc/{pid}/task"
    return [int(child) for thread in listing(tasks) for child in read(f"{tasks}/{thread}/children").split()]


def descendants() -> list[int]:
    found = children(os.getpid())
    for pid in found:
        found += children(pid)
    return found


def is_descendant(thread: int) -> bool:
    while thread > 1:
        thread = int(fields(f"/proc/{thread}/status").get(b"PPid", 0))
        if thread == os.getpid():
            return True
    return False


def is_running(thread: int) -> bool:
    """One that sleeps or has ended is through with the call that we let it make."""
    return fields(f"/proc/{thread}/status").get(b"State") in (b"R", b"D")


def send(pid: int, signal: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.kill(pid, signal)


def end(server: int | None) -> None:
    """Kill generation by generation: the id of a child that is not yet reaped cannot have passed to a stranger."""
    if server:  # its group is all that we know of where there is no /proc
        send(-server, SIGKILL)
    while True:
        generation = children(os.getpid())
        for child in generation:
            send(child, SIGKILL)
        try:
            os.wait()
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        except ChildProcessError:
            return
