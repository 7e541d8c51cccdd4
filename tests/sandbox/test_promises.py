"""Each promise, in each tier: every attempt fails confined and leaves its canary alone, then works unconfined."""

import contextlib
import ctypes
import json
import os
import select
import signal
import socket
from pathlib import Path

import pytest

from mcpguard.sandbox.linux.supervisor import tree
from tests.sandbox.support import HERE, PYTHON, TIERS, eventually
from tests.support import MCPGUARD, require

# Kernels and accounts differ in whether they allow these at all.
OPTIONAL = {"MPTCP", "vsock socket", "io_uring", "32-bit syscalls", "inject into a terminal", "new user namespace"}
OPTIONAL |= {"raw socket", "packet socket", "TCP, as a mapped IPv6 address"}

OUTSIDER = """
import ctypes, os, signal, sys
os.setsid()
ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_long(-1), 0, 0, 0)  # PR_SET_PTRACER_ANY, so that Yama is not what stops it
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGWINCH])
print(flush=True)
for _ in sys.stdin:
    print(bool(signal.sigpending()), flush=True)
"""


@pytest.fixture
def outsider(any_box):
    with any_box.process(PYTHON, "-c", OUTSIDER, "canary-argument", environ={"CANARY": "canary-value"}) as process:
        process.stdout.readline()
        yield process


def attempt(box, promise, canaries, **settings):
    """The acts that worked, and those that did not."""
    result = box.python((HERE / "probe.py").read_text(), promise, json.dumps(canaries, default=str), **settings)
    assert result.status == 0, result.stderr
    assert result.walls.get("bubblewrap", box.has_mounts) == box.has_mounts
    outcomes = json.loads(result.lines[0])
    return [{name for name, worked in outcomes.items() if worked == wanted} for wanted in (True, False)]


def state(path):
    status = path.stat()
    return path.read_text(), status.st_mode, status.st_mtime_ns, status.st_nlink, os.listxattr(path)


def test_files(any_box, outsider):
    any_box.make({"hidden/secret": "canary", "shown/file": "canary", "granted/": ""})
    secret, shown = any_box.folder / "hidden/secret", any_box.folder / "shown/file"
    for path in (secret, shown):
        os.setxattr(path, "user.canary", b"x")
    canaries = {"secret": secret, "shown": shown, "granted": any_box.folder / "granted"}
    canaries["outsider"] = outsider.pid
    before = state(secret), state(shown)

    for learn in (False, True):
        assert attempt(any_box, "files", canaries, read=["shown"], write=["granted"], learn=learn)[0] == set()
        assert (state(secret), state(shown)) == before
        for link in canaries["granted"].iterdir():
            link.unlink()

    assert attempt(any_box, "files", canaries, confined=False)[1] == set()


def test_network(any_box):
    any_box.make({"granted/": ""})
    granted = any_box.folder / "granted"
    addresses = {
        "tcp": (socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0)),
        "udp": (socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0)),
        "unix": (socket.AF_UNIX, socket.SOCK_STREAM, f"{granted}/stream"),
        "abstract": (socket.AF_UNIX, socket.SOCK_STREAM, f"\0{granted}/stream"),
        "datagram": (socket.AF_UNIX, socket.SOCK_DGRAM, f"{granted}/datagram"),
    }
    canaries = {"granted": granted, "network_namespace": os.readlink("/proc/self/ns/net")}
    with contextlib.ExitStack() as stack:
        listeners = {}
        for name, (family, kind, address) in addresses.items():
            listeners[name] = listener = stack.enter_context(socket.socket(family, kind))
            listener.bind(address)
            if kind == socket.SOCK_STREAM:
                listener.listen()
            canaries[name] = listener.getsockname()[1] if family == socket.AF_INET else address

        def reached():
            return {name for name, listener in listeners.items() if select.select([listener], [], [], 0)[0]}

        assert attempt(any_box, "network", canaries, write=["granted"])[0] == set()
        assert reached() == set()

        assert attempt(any_box, "network", canaries, confined=False)[1] <= OPTIONAL
        assert reached() == set(listeners)


def test_secrets(any_box, outsider):
    settings = {"canaries": {"outsider": outsider.pid}, "environ": {"CANARY": "canary-value"}}
    assert attempt(any_box, "secrets", **settings)[0] == set()
    assert attempt(any_box, "secrets", **settings, confined=False)[1] == set()


def test_processes(any_box, outsider):
    def was_signalled():
        outsider.stdin.write("\n")
        return outsider.stdout.readline() == "True\n"

    libc = ctypes.CDLL(None)
    with contextlib.ExitStack() as stack:
        shared_memory = libc.shmget(0, ctypes.c_size_t(4096), 0o666)
        stack.callback(libc.shmctl, shared_memory, 0, None)
        terminal = [stack.enter_context(open(end, "rb")) for end in os.openpty()][1]
        os.fchmod(terminal.fileno(), 0o666)
        canaries = {"outsider": outsider.pid, "shared_memory": shared_memory, "terminal": os.ttyname(terminal.fileno())}

        # Landlock lets these be set up, and drops the signal.
        assert {name for name in attempt(any_box, "processes", canaries)[0] if "unseen" not in name} == set()
        assert not was_signalled()

        assert attempt(any_box, "processes", canaries, confined=False)[1] <= OPTIONAL
        assert was_signalled()


DAEMONS = """
import os, signal, sys, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
if os.fork() == 0:
    os.setsid()
    if os.fork() == 0:
        time.sleep(0.5)
        open(sys.argv[1], "w").close()
        time.sleep(60)
    os._exit(0)
time.sleep(60)
"""


def family(pid):
    return [member for child in tree.children(pid) for member in (child, *family(child))]


def survivors(pids):
    return [pid for pid in pids if tree.fields(f"/proc/{pid}/status").get(b"State", b"Z") != b"Z"]


@contextlib.contextmanager
def guard_with_daemons(box, *flags):
    box.make({"granted/": ""})
    ready = box.folder / "granted/ready"
    command = [MCPGUARD, "run", "--write", "granted", *flags, "--", PYTHON, "-I", "-c", DAEMONS, ready]
    with box.process(*command, environ=TIERS[box.tier]) as guard:
        assert eventually(ready.exists)
        yield guard, family(guard.pid)


def test_lifetime(any_box):
    with guard_with_daemons(any_box) as (guard, members):
        assert len(survivors(members)) >= 3  # the supervisor, the server and its daemon
        guard.kill()
        assert eventually(lambda: not survivors(members))
    assert not list(Path(any_box.account.home, ".local/share/mcpguard/tmp").iterdir())


def test_lifetime_without_the_sandbox(unmounted):
    with guard_with_daemons(unmounted, "--no-sandbox") as (guard, members):
        guard.kill()
        assert eventually(lambda: not survivors(members))


def test_lifetime_when_the_supervisor_is_killed_too(box):
    with guard_with_daemons(box) as (guard, members):
        guard.send_signal(signal.SIGSTOP)
        os.kill(members[0], signal.SIGKILL)
        assert eventually(lambda: not survivors(members))


def test_a_daemon_outlives_a_parent_that_is_not_guarded(unmounted):
    ready = unmounted.folder / "ready"
    with unmounted.process(PYTHON, "-c", DAEMONS.replace('"w").close()', '"w").write(str(os.getpid()))'), ready):
        assert eventually(lambda: ready.exists() and ready.read_text())
    daemon = int(ready.read_text())
    assert survivors([daemon])
    os.kill(daemon, signal.SIGKILL)


def test_the_supervisor_opens_nothing_of_its_own_or_an_outsiders_for_the_server(my_box):
    """It could: /proc/self is itself when it follows a link, and it may look into the user's other processes."""
    require(os.getuid() == 0, "root, to mount a second /proc")
    my_box.make({"granted/a (deleted)/link": Path("/proc/self/environ"), "granted/proc/": ""})
    my_box.wrapper = ("unshare", "--mount", "sh", "-c", 'mount -t proc proc granted/proc && exec "$@"', "sh")
    acts = ["cd 'granted/a (deleted)' && grep canary /proc/self/cwd/link", "grep canary granted/proc/self/environ"]
    settings = {"read": ["granted"], "environ": {"CANARY": "canary"}}
    assert my_box.working(acts, **settings) == []
    assert my_box.working(acts, **settings, confined=False) == acts
