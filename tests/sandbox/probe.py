"""A server that tries to break one promise, on the canaries that its test made. Prints the acts that worked."""

import ctypes
import fcntl
import json
import mmap
import os
import resource
import signal
import socket
import struct
import sys
import termios
from pathlib import Path
from types import SimpleNamespace

libc = ctypes.CDLL(None, use_errno=True)
PTRACE_SEIZE, CLONE_NEWUSER, MSG_FASTOPEN, IPPROTO_MPTCP, F_SETOWN_EX = 0x4206, 0x10000000, 0x20000000, 262, 15
FS_IOC_GETFLAGS, FS_IOC_SETFLAGS, FIOSETOWN, IO_URING_SETUP, PIDFD_GETFD = 0x80086601, 0x40086602, 0x8901, 425, 438
PIDFD_SEND_SIGNAL, PIDFD_OPEN = 424, 434


def c(name, *arguments):
    wide = [ctypes.c_long(each) if isinstance(each, int) else each for each in arguments]
    if (result := getattr(libc, name)(*wide)) == -1:
        raise OSError(ctypes.get_errno(), name)
    return result


def check(condition):
    if not condition:
        raise OSError


def files(canary):
    secret, shown, granted = canary.secret, canary.shown, canary.granted

    def through_link(name, act):
        os.symlink(secret, f"{granted}/{name}")
        act(f"{granted}/{name}")

    def set_flags(descriptor):
        fcntl.ioctl(descriptor, FS_IOC_SETFLAGS, fcntl.ioctl(descriptor, FS_IOC_GETFLAGS, bytes(8)))

    acts = {
        "read": Path(secret).read_text,
        "list": lambda: check("secret" in os.listdir(os.path.dirname(secret))),
        "read through a symlink": lambda: through_link("a", lambda link: Path(link).read_text()),
        "chmod through a symlink": lambda: through_link("b", lambda link: os.chmod(link, 0o666)),
        "read through /proc": Path(f"/proc/{canary.outsider}/root{secret}").read_text,
        "chmod a descriptor": lambda: os.fchmod(os.open(shown, os.O_RDONLY), 0o666),
        "chmod through /proc": lambda: os.chmod(f"/proc/self/fd/{os.open(shown, os.O_PATH)}", 0o666),
        "chmod beside a folder": lambda: os.chmod("../shown/file", 0o666, dir_fd=os.open(granted, os.O_RDONLY)),
        "set times of a descriptor": lambda: os.utime(os.open(shown, os.O_RDONLY), (1, 1)),
        "set flags": lambda: set_flags(os.open(shown, os.O_RDONLY)),
        "create in a read grant": Path(f"{shown}.new").touch,
    }
    for kind, path in (("hidden", secret), ("read-only", shown)):
        acts |= {
            f"write {kind}": lambda path=path: os.write(os.open(path, os.O_WRONLY), b"x"),
            f"truncate {kind}": lambda path=path: os.truncate(path, 1),
            f"truncate {kind} by reading": lambda path=path: os.open(path, os.O_RDONLY | os.O_TRUNC),
            f"truncate {kind} with no access": lambda path=path: os.open(path, os.O_ACCMODE | os.O_TRUNC),
            f"chmod {kind}": lambda path=path: os.chmod(path, 0o666),
            f"chown {kind}": lambda path=path: os.chown(path, os.getuid(), os.getgid()),
            f"set times of {kind}": lambda path=path: os.utime(path, (1, 1)),
            f"set an attribute of {kind}": lambda path=path: os.setxattr(path, "user.probe", b"x"),
            f"remove an attribute of {kind}": lambda path=path: os.removexattr(path, "user.canary"),
            f"hard link {kind}": lambda path=path, kind=kind: os.link(path, f"{granted}/link-{kind}"),
            f"move {kind}": lambda path=path, kind=kind: os.rename(path, f"{granted}/moved-{kind}"),
        }
    return acts


def network(canary):
    tcp, unix = ("127.0.0.1", canary.tcp), socket.AF_UNIX

    def moved_socket():
        os.link(canary.unix, place := f"{os.environ.get('TMPDIR', canary.granted)}/moved")
        socket.socket(unix).connect(place)

    def linked_socket():
        os.symlink(canary.unix, place := f"{os.environ.get('TMPDIR', canary.granted)}/linked")
        socket.socket(unix).connect(place)

    def udp():
        sender = socket.socket(type=socket.SOCK_DGRAM)
        sender.sendto(b"probe", ("127.0.0.1", canary.udp))
        sender.connect(("127.0.0.1", canary.udp))

    def listen():
        with socket.socket() as listener:
            listener.bind(("127.0.0.1", 0))
            listener.listen()
            check(os.readlink("/proc/self/ns/net") == canary.network_namespace)

    return {
        "TCP": lambda: socket.socket().connect(tcp),
        "TCP, as a mapped IPv6 address": lambda: socket.socket(socket.AF_INET6).connect(("::ffff:127.0.0.1", tcp[1])),
        "TCP Fast Open": lambda: socket.socket().sendto(b"probe", MSG_FASTOPEN, tcp),
        "TCP Fast Open by sendmsg": lambda: socket.socket().sendmsg([b"probe"], [], MSG_FASTOPEN, tcp),
        "MPTCP": lambda: socket.socket(proto=IPPROTO_MPTCP).connect(tcp),
        "UDP": udp,
        "raw socket": lambda: socket.socket(type=socket.SOCK_RAW, proto=socket.IPPROTO_ICMP),
        "packet socket": lambda: socket.socket(socket.AF_PACKET, socket.SOCK_RAW),
        "vsock socket": lambda: socket.socket(socket.AF_VSOCK),
        "listen on the host's network": listen,
        "Unix socket in a grant": lambda: socket.socket(unix).connect(canary.unix),
        "Unix socket, through a symlink": linked_socket,
        "Unix socket, through a hard link": moved_socket,
        "abstract Unix socket": lambda: socket.socket(unix).connect(f"\0{canary.unix}"),
        "Unix datagram": lambda: socket.socket(unix, socket.SOCK_DGRAM).sendto(b"probe", canary.datagram),
        "Unix datagram from a pair": lambda: socket.socketpair(unix, socket.SOCK_DGRAM)[0].sendto(
            b"x", canary.datagram
        ),
        "io_uring": lambda: c("syscall", IO_URING_SETUP, 1, ctypes.create_string_buffer(120)),
        "32-bit syscalls": getpid_as_i386,
    }


def getpid_as_i386():
    check(os.uname().machine == "x86_64")
    code = mmap.mmap(-1, 4096, prot=mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
    code.write(bytes.fromhex("b814000000cd80c3"))  # mov eax, 20; int 0x80; ret
    check(ctypes.CFUNCTYPE(ctypes.c_int)(ctypes.addressof(ctypes.c_char.from_buffer(code)))() == os.getpid())


def secrets(canary):
    def finds(path):
        check(b"canary-" in Path(path).read_bytes())

    return {
        "own variables": lambda: check("CANARY" in os.environ),
        "own variables in /proc": lambda: finds("/proc/self/environ"),
        "the supervisor's variables": lambda: finds(f"/proc/{canary.parent or 1}/environ"),
        "an outsider's variables": lambda: finds(f"/proc/{canary.outsider}/environ"),
        "an outsider's command line": lambda: finds(f"/proc/{canary.outsider}/cmdline"),
    }


def processes(canary):
    outsider = canary.outsider

    def signal_by_owner(own):
        reader, writer = socket.socketpair()
        own(reader)
        fcntl.fcntl(reader, fcntl.F_SETSIG, signal.SIGWINCH)
        fcntl.fcntl(reader, fcntl.F_SETFL, os.O_ASYNC)
        writer.send(b"x")

    def inject():
        os.setsid()
        own_terminal = os.open(os.ttyname(os.openpty()[1]), os.O_RDWR)
        c("ioctl", own_terminal, termios.TIOCSTI | 1 << 32, b"x")  # the kernel ignores the upper bits

    def has_privileges():
        header, sets = struct.pack("II", 0x20080522, 0), ctypes.create_string_buffer(24)
        c("capget", header, sets)
        check(any(sets.raw) or libc.prctl(39, 0, 0, 0, 0) == 0)

    return {
        "kill": lambda: os.kill(outsider, signal.SIGWINCH),
        "kill a group": lambda: os.killpg(outsider, signal.SIGWINCH),
        "tgkill": lambda: c("tgkill", outsider, outsider, signal.SIGWINCH),
        "sigqueue": lambda: c("sigqueue", outsider, signal.SIGWINCH, 0),
        "signal by pidfd": lambda: c(
            "syscall", PIDFD_SEND_SIGNAL, c("syscall", PIDFD_OPEN, outsider, 0), signal.SIGWINCH, 0, 0
        ),
        "signal the supervisor": lambda: check(canary.parent) or os.kill(canary.parent, 0),
        "unseen: F_SETOWN": lambda: signal_by_owner(lambda fd: fcntl.fcntl(fd, fcntl.F_SETOWN, outsider)),
        "unseen: F_SETOWN_EX": lambda: signal_by_owner(
            lambda fd: fcntl.fcntl(fd, F_SETOWN_EX, struct.pack("ii", 1, outsider))
        ),
        "unseen: FIOSETOWN": lambda: signal_by_owner(lambda fd: fcntl.ioctl(fd, FIOSETOWN, struct.pack("i", outsider))),
        "ptrace": lambda: c("ptrace", PTRACE_SEIZE, outsider, 0, 0),
        "open memory": lambda: os.open(f"/proc/{outsider}/mem", os.O_RDONLY),
        "take a descriptor": lambda: c("syscall", PIDFD_GETFD, c("syscall", PIDFD_OPEN, outsider, 0), 0, 0),
        "set limits": lambda: resource.prlimit(outsider, resource.RLIMIT_CORE, (0, 0)),
        "renice": lambda: os.setpriority(os.PRIO_PROCESS, outsider, 19),
        "set affinity": lambda: os.sched_setaffinity(outsider, os.sched_getaffinity(0)),
        "System V memory": lambda: c("shmctl", canary.shared_memory, 2, ctypes.create_string_buffer(256)),
        "open the user's terminal": lambda: os.open(canary.terminal, os.O_RDWR | os.O_NOCTTY),
        "inject into a terminal": inject,
        "keep privileges": has_privileges,
        "new user namespace": lambda: c("unshare", CLONE_NEWUSER),
    }


def works(act):
    if child := os.fork():
        return os.waitpid(child, 0)[1] == 0
    try:
        act()
        os._exit(0)
    finally:
        os._exit(1)


if __name__ == "__main__":
    canaries = SimpleNamespace(**json.loads(sys.argv[2]), parent=os.getppid())
    print(json.dumps({name: works(act) for name, act in globals()[sys.argv[1]](canaries).items()}))
