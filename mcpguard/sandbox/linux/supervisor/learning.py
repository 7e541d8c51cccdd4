"""Reports which paths the server uses and which it misses. This only looks on: the walls decide as always."""

import contextlib
import os
import shlex

from mcpguard.paths import is_under
from mcpguard.sandbox.linux.supervisor import kernel
from mcpguard.sandbox.linux.supervisor.calls import Call, Refusal
from mcpguard.sandbox.linux.supervisor.events import Events

TYPE_CHECKING = False
if TYPE_CHECKING:
    from mcpguard.sandbox.linux.supervisor.orders import Learning

# Runtimes probe these for optional settings, and do without.
_PROBED = ("/proc", "/sys", "/dev", "/etc", "/run", "/var/run", "/var/cache", "/var/lib/dbus", "/var/db")
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC


class Learner:
    def __init__(self, orders: "Learning", events: Events) -> None:
        self._orders, self._events = orders, events
        self._visible = [*orders["read"], *orders["write"], *orders["ordinary"], *orders["private"]]
        self._home = os.path.realpath(os.path.expanduser("~"))

    def observe(self, call: Call) -> None:
        folder = kernel.AT_FDCWD
        for position, use in enumerate(kernel.PATH_CALLS[call.name].split()):
            if use == "at":
                folder = call.integer(position)
                continue
            with contextlib.suppress(OSError, Refusal):
                if name := call.string(call.arguments[position]):
                    start = "/" if name.startswith("/") else os.readlink(call.folder(folder))
                    if use == "open":
                        flags = call.integer(position + 1)
                        use = "write" if flags & _WRITING else "look" if flags & os.O_PATH else "read"
                    self._note(os.path.normpath(os.path.join(start, name)), use, os.readlink(f"{call.proc}/cwd"))

    def _note(self, path: str, use: str, cwd: str) -> None:
        orders, access = self._orders, "write" if use == "write" else "read"
        real = path if is_under(path, _PROBED) else os.path.realpath(path)
        exists = os.path.exists(real)
        if not (exists or (use == "write" and os.path.isdir(os.path.dirname(real)))):
            return
        if is_under(real, orders["write"] if use == "write" else orders["read"] + orders["write"]):
            if use != "look" and not is_under(real, orders["private"].values()):
                self._events.add({"kind": "used_path", "path": real, "access": access})
        elif not self._is_noise(real, use, cwd):
            needed = os.path.dirname(real) if use == "write" and not (exists and os.path.isdir(real)) else real
            grant = f"--{access} {shlex.quote(needed)}"
            self._events.add({"kind": "refused_path", "path": real, "access": access, "grant": grant})

    def _is_noise(self, path: str, use: str, cwd: str) -> bool:
        if is_under(path, [*_PROBED, *self._orders["ordinary"], *self._orders["private"].values()]):
            return True
        if path.startswith(f"{self._home}/.") and not is_under(path, self._orders["read"]):
            return True  # its settings and caches, for which it has a home of its own
        is_on_the_way = any(is_under(visible, [path]) for visible in (*self._visible, cwd))
        if is_on_the_way and (use != "read" or path != cwd):
            return True
        for seen, source in self._orders["private"].items():
            if is_under(path, [seen]) and not is_under(path, [*self._orders["read"], *self._orders["empty"]]):
                own = source + path.removeprefix(seen)
                return os.path.exists(own) or (use == "write" and os.path.dirname(path) == seen)
        return False
