"""A running server, as the guard holds it."""

import contextlib
import marshal
import os
from collections.abc import Mapping, Sequence
from typing import Any

from mcpguard.paths import link_target, trace
from mcpguard.sandbox.linux.supervisor import tree
from mcpguard.sandbox.linux.supervisor.main import KILL, TERMINATE
from mcpguard.sandbox.linux.supervisor.orders import Event, Orders
from mcpguard.sandbox.plan import host_path
from mcpguard.sandbox.report import Confinement, describe, summarise
from mcpguard.sandbox.standby import Standby


class Server:
    """`stdin`, `stdout` and `stderr` are our ends of its pipes, and the caller's to close."""

    def __init__(self, orders: Orders, confinement: Confinement | None, standby: Standby | None = None) -> None:
        standby = standby or Standby()
        self.stdin, self.stdout, self.stderr = standby.stdin, standby.stdout, standby.stderr
        self._supervisor, self._control, events = standby.process, standby.control, standby.events
        packed = marshal.dumps(orders)  # type: ignore[arg-type]
        self._tell(len(packed).to_bytes(4) + packed)
        os.set_blocking(events, False)
        self._unread = b""
        self._refused: list[Event] = []
        self._temp = orders["temp"]
        self._confinement = confinement

        self.events: int | None = events
        self.confined = confinement is not None
        self.walls: dict[str, Any] = describe(confinement)
        self.summary = summarise(confinement)
        self.given: Mapping[str, str] = confinement.environment.given if confinement else orders["env"]
        real_home = confinement.survey.real_home if confinement else os.path.expanduser("~")
        self.home = real_home if confinement is None or confinement.plan.home == real_home else None

    def read_events(self) -> list[Event] | None:
        """Never blocks. None once the supervisor is gone."""
        try:
            chunk = b"" if self.events is None else os.read(self.events, 1 << 20)
        except BlockingIOError:
            return []
        if not chunk:
            return None
        data, start, events = self._unread + chunk, 0, []
        while (end := start + 4 + int.from_bytes(data[start : start + 4])) <= len(data):
            events.append(marshal.loads(data[start + 4 : end]))
            start = end
        self._unread = data[start:]
        self._refused = [*self._refused, *(event for event in events if event["kind"] != "connection")][-32:]
        return events

    def wait(self) -> int:
        """Blocks until the whole tree is gone."""
        status = self._supervisor.wait()
        return status if status >= 0 else 128 - status

    def terminate(self) -> None:
        self._tell(TERMINATE)

    def kill(self) -> None:
        self._tell(KILL)

    def close(self) -> None:
        """End the tree if it still runs, and free its temp folder."""
        if self.events is None:
            return
        self.kill()
        os.close(self.events)
        self.wait()
        os.close(self._control)
        self.events = None
        if self._temp:
            tree.remove_folder(self._temp)

    def _tell(self, message: bytes) -> None:
        if self._supervisor.returncode is None:
            with contextlib.suppress(BrokenPipeError), open(self._control, "wb", closefd=False) as control:
                control.write(message)

    def resolve(self, path: str) -> str | None:
        """An absolute path with its symlinks resolved as the server would see them."""
        try:
            return trace(path, self._link_target)[0]
        except (OSError, ValueError):
            return None

    def _link_target(self, path: str) -> str | None:
        if path.startswith("/proc/"):
            raise ValueError("where /proc leads depends on who looks")
        # Beyond the mounts the server finds nothing, and the host's links say what the caller meant.
        return link_target(host_path(self._confinement.plan.mounts if self._confinement else (), path) or path)

    def explain(self, stderr_tail: str, status: int) -> str | None:
        """The likely cause of a death at start, and the flag that fixes it."""
        from mcpguard.sandbox.explain import explain

        return self._confinement and explain(self._confinement, stderr_tail, status, self._refused)

    def explain_failed_call(self, paths: Sequence[str], error: str) -> str | None:
        from mcpguard.sandbox.explain import explain_failed_call

        return self._confinement and explain_failed_call(self._confinement, paths, error)
