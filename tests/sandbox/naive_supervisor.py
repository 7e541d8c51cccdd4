"""The control for the races: checks each path for a protected name, and then lets the call continue."""

import array
import errno
import os
import select
import socket
import sys
import tempfile

import pyseccomp

from mcpguard.sandbox import protect
from mcpguard.sandbox.linux.supervisor import kernel
from mcpguard.sandbox.linux.supervisor.confine import load_filter
from mcpguard.sandbox.linux.supervisor.syscalls import Syscall, failure

# The position of the path that each call is judged by.
PATHS = {"openat": 1, "mkdir": 0, "rename": 1, "link": 1, "chmod": 0, "unlink": 0, "fchmod": None, "renameat2": 3}
NAMES = {pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, name): name for name in PATHS}


def check_and_continue(call):
    has_folder = call.name in ("openat", "fchmod")
    name = "" if PATHS[call.name] is None else call.string(call.arguments[PATHS[call.name]])
    path = os.path.join(call.folder(call.integer(0) if has_folder else kernel.AT_FDCWD), name)
    names = tuple(map(protect.listed_name, os.path.realpath(path).split("/")))
    # As in the real one, it may hold a reference to anything, read what is only executed, and swap its own links.
    is_reading = call.name == "openat" and not call.integer(2) & os.O_CREAT
    is_closed = protect.is_credential if is_reading else protect.is_protected
    is_free = (call.name == "openat" and call.integer(2) & os.O_PATH) or call.name == "renameat2" or name == "other"
    is_free = is_free or (call.name == "unlink" and name == "link")
    if not is_free and any(is_closed(names[:end]) for end in range(len(names) + 1)):
        raise failure(errno.EACCES)
    call.proceed()


rules = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
for number in NAMES:
    rules.add_rule(pyseccomp.NOTIFY, number)
with tempfile.TemporaryFile() as exported:
    rules.export_bpf(exported)
    program = os.pread(exported.fileno(), 1 << 16, 0)
numbers = {"seccomp": pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, "seccomp")}
ours, theirs = socket.socketpair()
if (racer := os.fork()) == 0:
    kernel.drop_privileges()
    listener = load_filter({"program": program, "numbers": numbers})
    theirs.sendmsg([b"!"], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [listener]))])
    os.execv(sys.argv[1], sys.argv[1:])
(listener,) = socket.recv_fds(ours, 1, 1)[1]
waiting = select.poll()
waiting.register(listener, select.POLLIN)
waiting.register(kernel.open_process(racer), select.POLLIN)
while waiting.poll() == [(listener, select.POLLIN)]:
    Syscall(listener, NAMES).answer(check_and_continue, print)
