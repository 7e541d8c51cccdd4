"""Looks at each call that creates a file or opens one for writing, since mounts and Landlock cannot go by a name.

Another thread can change the path after we have looked. For a write that would vanish, a server that does so only
fools itself. For a protected name, `Watch` notices the outcome.
"""

import errno
import os

from mcpguard.paths import CACHES, is_under, link_target, trace
from mcpguard.sandbox.linux.supervisor import kernel
from mcpguard.sandbox.linux.supervisor.calls import Call, Refusal, failure
from mcpguard.sandbox.linux.supervisor.events import Events
from mcpguard.sandbox.linux.supervisor.watch import Watch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from mcpguard.sandbox.linux.supervisor.orders import StandIns

_JOURNALS = ("-journal", "-wal", "-shm", ".wal")  # SQLite's and DuckDB's


class Writes:
    def __init__(self, stand_ins: "StandIns | None", watch: Watch | None, events: Events) -> None:
        self._stand_ins, self._watch, self._events = stand_ins, watch, events
        self._journals = {
            file + suffix: file for file in (stand_ins["files"] if stand_ins else ()) for suffix in _JOURNALS
        }

    def vet(self, call: Call) -> None:
        """Raises unless the call may proceed."""
        folder_at, path_at, flags_at = kernel.WRITING_CALLS[call.name]
        flags = call.integer(flags_at) if flags_at else os.O_CREAT
        if not flags & (os.O_CREAT | os.O_ACCMODE):
            return
        if self._watch:
            self._watch.before_write()
        try:
            spelled = call.string(call.arguments[path_at])
            path = _target(call, folder_at, spelled)
        except (OSError, Refusal):  # the kernel says what is wrong with it
            spelled = path = ""
        if self._watch and path in self._watch.writable_names:
            if call.name.startswith("mkdir") and os.path.lexists(path):
                raise failure(errno.EEXIST)
            self._refuse(path, f"which is protected. {_granting(path)}", path)
        if self._stand_ins and flags & os.O_CREAT:
            self._keep_from_vanishing(call, path, not spelled.startswith("/"), self._stand_ins)
        if self._watch:
            self._watch.note_writer(call.thread)

    def _keep_from_vanishing(self, call: Call, path: str, is_relative: bool, stand_ins: "StandIns") -> None:
        folder, name = os.path.split(path)
        is_in_home = folder == stand_ins["home"] and _is_meant_for_the_real_home(name, is_relative, stand_ins)
        is_users = is_in_home or path in self._journals or is_under(path, stand_ins["sealed"])
        if not is_users or os.path.lexists(f"{call.proc}/root{path}"):
            return
        path = os.path.join(stand_ins["real_home"], name) if is_in_home else path
        if path in self._journals or not (os.path.lexists(path) or call.name.startswith("mkdir")):
            advice = "Keep {} in a folder of its own, and grant that with --write"
        else:
            advice = _granting(path)
        self._refuse(path, f"which would not have reached your files. {advice}", self._journals.get(path, path))

    def _refuse(self, path: str, why: str, subject: str) -> None:
        import shlex  # brings `re`, which an idle supervisor does without

        notice = f"refused a write to {path}, {why.format(shlex.quote(subject))}"
        self._events.add({"kind": "refused_path", "path": path, "access": "write", "notice": notice})
        raise failure(errno.EROFS)


def _is_meant_for_the_real_home(name: str, is_relative: bool, stand_ins: "StandIns") -> bool:
    if name.startswith((".", *stand_ins["kept"])) or name in CACHES:
        return False
    is_pointed_there = stand_ins["names_home"] or (is_relative and stand_ins["starts_in_home"])
    return is_pointed_there or os.path.lexists(f"{stand_ins['real_home']}/{name}")


def _granting(path: str) -> str:
    return "To allow it: --write {}" if os.path.lexists(path) else "To allow it: create it, and add --write {}"


def _target(call: Call, folder_at: int | None, path: str) -> str:
    """As the server names it, without symlinks. Only opening follows one at the very end."""
    if not path.startswith("/"):
        start = call.folder(kernel.AT_FDCWD if folder_at is None else call.integer(folder_at))
        path = f"{os.readlink(start)}/{path}"
    path, last = (path, "") if call.name.startswith(("open", "creat")) else os.path.split(path.rstrip("/"))
    real = trace(path, lambda step: link_target(f"{call.proc}/root{step}"))[0]
    return os.path.normpath(os.path.join(real, last))
