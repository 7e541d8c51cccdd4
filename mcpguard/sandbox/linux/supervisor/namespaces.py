"""Starts bubblewrap, and joins the namespaces that it has made."""

import fcntl
import os

from mcpguard.sandbox.linux.supervisor import kernel

_KINDS = ("cgroup", "ipc", "uts", "net", "pid", "mnt")
_NS_GET_USERNS = 0xB701


class Namespaces:
    def __init__(self, command: list[str | bytes]) -> None:
        """Returns once bubblewrap has made every mount."""
        inputs = {index: _descriptor_of(word) for index, word in enumerate(command) if isinstance(word, bytes)}
        argv = [str(inputs.get(index, word)) for index, word in enumerate(command)]
        (holder_input, self._hold), (ready, holder_output) = os.pipe(), os.pipe()
        redirections = [(os.POSIX_SPAWN_DUP2, holder_input, 0), (os.POSIX_SPAWN_DUP2, holder_output, 1)]
        self.bubblewrap = os.posix_spawn(argv[0], argv, {}, file_actions=redirections)
        for descriptor in (*inputs.values(), holder_input, holder_output):
            os.close(descriptor)
        if not os.read(ready, 1):
            raise OSError("bubblewrap failed")
        os.close(ready)
        self.init = _only_child(self.bubblewrap)
        self.own_processes = {self.bubblewrap, self.init, _only_child(self.init)}

    def join(self) -> None:
        """Only the children of the caller get the new process ids."""
        foreign = [kind for kind in _KINDS if not os.path.samefile(self._path(kind), f"/proc/self/ns/{kind}")]
        handles = {kind: os.open(self._path(kind), os.O_RDONLY) for kind in (*foreign, "user")}
        # bubblewrap may mount as root of one user namespace, and nest another in it for the server's own user id.
        owner = fcntl.ioctl(handles["mnt"], _NS_GET_USERNS)
        kernel.libc("setns", owner, 0)
        for kind in foreign:
            kernel.libc("setns", handles[kind], 0)
        if not os.path.sameopenfile(owner, handles["user"]):
            kernel.libc("setns", handles["user"], 0)

    def _path(self, kind: str) -> str:
        return f"/proc/{self.init}/ns/{kind}"


def _descriptor_of(content: bytes) -> int:
    descriptor = kernel.memory_file(is_inherited=True)
    os.pwrite(descriptor, content, 0)
    return descriptor


def _only_child(pid: int) -> int:
    with open(f"/proc/{pid}/task/{pid}/children", "rb") as file:
        return int(file.read())
