"""Keeps signals and scheduling calls inside the tree, where no process namespace does."""

import contextlib
import errno
import os

from mcpguard.sandbox.linux.supervisor import kernel, tree
from mcpguard.sandbox.linux.supervisor.syscalls import Denial, Syscall, failure

_ONE_PROCESS = {"setpriority": 0, "ioprio_set": 1}  # their other modes name a whole group or user

PROCESS_CALLS = (*kernel.SIGNAL_CALLS, *kernel.TUNING_CALLS, *_ONE_PROCESS, "fcntl")


def keep_within_tree(call: Syscall) -> None:
    if call.name in _ONE_PROCESS:
        if call.integer(0) != _ONE_PROCESS[call.name]:
            raise Denial
        target = call.integer(1)
    elif call.name == "fcntl":
        if call.integer(1) != kernel.F_SETOWN:
            raise Denial
        target = call.integer(2)
    else:
        target = call.integer(0)
    if target == -1:
        raise Denial
    if target and not (tree.is_descendant(target) if target > 0 else _is_own_group(-target)):
        # Gone is not refused: programs signal their ended children all the time.
        raise Denial if os.path.exists(f"/proc/{abs(target)}") else failure(errno.ESRCH)
    call.proceed()


def _is_own_group(group: int) -> bool:
    """A group lies within one session, and the server's sessions hold no outsider."""
    for pid in tree.descendants():
        with contextlib.suppress(ProcessLookupError):
            if os.getpgid(pid) == group:
                return True
    return False
