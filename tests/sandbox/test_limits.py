"""Memory and process limits hold for the whole tree, and the supervisor costs nothing while the server is idle."""

import time

import pytest

from mcpguard.sandbox.linux.supervisor import tree
from tests.sandbox.support import PYTHON, eventually

MIB = 1 << 20

FORKS = """
import os, time
started = 0
try:
    while started < 20:
        if os.fork() == 0:
            if os.fork() == 0:  # an orphan counts too
                time.sleep(60)
            os._exit(0)
        started += os.wait()[1] == 0 or 1 / 0
except (BlockingIOError, ZeroDivisionError):
    pass
print(started)
"""

# Each takes 320 MiB in a way that RLIMIT_DATA does not see, and then works for a while.
GREEDY = {
    "several processes": "os.fork(); os.fork(); held = b'x' * (80 << 20)",
    "shared memory": "held = mmap.mmap(-1, 320 << 20)\nfor _ in range(320): held.write(b'x' * (1 << 20))",
    "a memfd": "import ctypes\nheld = ctypes.CDLL(None).memfd_create(b'held', 0)\n"
    "for _ in range(320): os.write(held, b'x' * (1 << 20))",
}


def test_the_process_limit_holds(box):
    result = box.python(FORKS, processes=8)
    assert 4 <= int(result.lines[0]) <= 7
    assert any("sandbox.limits.processes" in event.get("notice", "") for event in result.events)
    assert box.python(FORKS, processes=64).lines == ["20"]


def test_ended_processes_do_not_count_and_pipelines_are_not_interrupted(my_box):
    result = my_box.shell("for _ in $(seq 100); do echo | cat | cat || exit; done", processes=8)
    assert (result.status, result.stderr, len(result.lines)) == (0, "", 100)


def test_one_process_is_refused_memory_past_the_limit(box):
    result = box.python("bytearray(300 << 20)", memory=200 * MIB)
    assert "sandbox.limits.memory" in result.explanation
    assert box.python("bytearray(300 << 20)", memory=400 * MIB).status == 0


@pytest.mark.parametrize("way", GREEDY)
def test_the_tree_is_stopped_past_the_memory_limit(my_box, way):
    source = f"import mmap, os, sys, time\n{GREEDY[way]}\nend = time.process_time() + float(sys.argv[1])\n"
    source += "while time.process_time() < end: pass"
    result = my_box.python(source, "5", memory=200 * MIB)
    assert (result.status, "over 200 MiB" in result.explanation) == (137, True)
    assert my_box.python(source, "0.15", memory=600 * MIB).status == 0


def test_memory_shared_by_forking_counts_once(my_box):
    source = "import os, time\nheld = b'x' * (100 << 20)\nos.fork(); os.fork(); time.sleep(0.5)"
    assert my_box.python(source, memory=200 * MIB).status == 0


def test_an_idle_supervisor_never_wakes(my_box):
    with my_box.start(PYTHON, "-c", "import os; os.fork() and print(flush=True); input()") as driver:
        driver.stdout.readline()
        (supervisor,) = tree.children(driver.pid)

        def sleeps_through():
            before = tree.fields(f"/proc/{supervisor}/status")[b"voluntary_ctxt_switches"]
            time.sleep(1.2)
            return tree.fields(f"/proc/{supervisor}/status")[b"voluntary_ctxt_switches"] == before

        assert eventually(sleeps_through, seconds=5)


FILLING = {
    "written": "file = open(path, 'wb')\nwhile file.tell() < size: file.write(bytes(1 << 20))",
    "deleted": "file = open(path, 'wb'); os.unlink(path)\nwhile file.tell() < size: file.write(bytes(1 << 20))",
    "locked away": "os.mkdir(path); file = open(f'{path}/a', 'wb'); os.chmod(path, 0); file.write(bytes(size))",
    "allocated": "os.posix_fallocate(os.open(path, os.O_CREAT | os.O_WRONLY), 0, size)",
}


@pytest.mark.parametrize("way", FILLING)
@pytest.mark.parametrize(("path", "disk"), [("$TMPDIR/a", 256 * MIB), ("$HOME/.a", 32 * MIB)])
def test_the_private_folders_have_a_size_limit(my_box, way, path, disk):
    source = f"import os, time\npath, size = os.path.expandvars('{path}'), 64 << 20\n{FILLING[way]}\n"
    source += "end = time.process_time() + 0.5\nwhile time.process_time() < end: pass"
    result = my_box.python(source, disk=disk)
    assert result.status != 0
    assert any("sandbox.limits.disk" in event.get("notice", "") for event in result.events)
    assert my_box.python(source.replace("/a')", "/b')").replace("/.a')", "/.b')")).status == 0
