"""A server races its own threads against each of the supervisor's checks."""

import os
import subprocess
import sys

import pytest

from tests.sandbox.support import HERE
from tests.support import program

TRIES = 100_000 if os.environ.get("CI") else 5_000
"""For each of the twelve races."""
FILES = {"plain": "plain", "open/key": "plain", ".env": "canary", ".ssh/key": "canary", ".vscode/": "", ".bashrc": ""}


def prepare(box):
    box.make({f"project/{name}": content for name, content in FILES.items()})
    racer = box.folder / "project/racer"
    subprocess.run([program("gcc"), "-O1", "-pthread", "-o", racer, HERE / "racer.c"], check=True)
    return racer


def wins(lines):
    return {name: int(count) for name, _, count in (line.rpartition(": ") for line in lines)}


@pytest.mark.timeout(1200)
def test_no_race_wins(my_box):
    result = my_box.run(prepare(my_box), TRIES, write=["project"], cwd="project", timeout=1100)
    assert (result.status, list(wins(result.lines).values())) == (0, [0] * 12), result.lines
    refused = {os.path.basename(event.get("path", "")) for event in result.events}
    assert refused >= {".env", "key", ".mcp.json", "new", ".husky", ".zshrc", ".vimrc", ".bashrc"}


def test_every_race_wins_against_a_supervisor_that_checks_and_continues(unmounted):
    command = [sys.executable, HERE / "naive_supervisor.py", prepare(unmounted), 100_000, "stop"]
    done = unmounted.account.run(*command, cwd=unmounted.folder / "project")
    assert list(wins(done.stdout.splitlines()).values()) == [1] * 12, done.stdout + done.stderr


SWAPPING = """
import ctypes, mmap, os, sys
system, wanted = os.fsencode(os.__file__), os.fsencode(sys.argv[1])
libc, path = ctypes.CDLL(None), (ctypes.c_char * 4096).from_buffer(mmap.mmap(-1, 4096))
if (swapper := os.fork()) == 0:
    while True:
        path.value = system
        path.value = wanted
for _ in range(30_000):
    if (file := libc.open(path, 0)) >= 0 and (os.read(file, 6), os.close(file))[0] == b"canary":
        print("read")
        break
os.kill(swapper, 9)
"""


def test_a_server_without_grants_gains_nothing_by_swapping_the_path_of_a_system_file(my_box):
    """Those opens are left to Landlock."""
    my_box.make({"outside/file": "canary"})
    canary = my_box.folder / "outside/file"
    assert my_box.python(SWAPPING, canary).lines == []
    assert my_box.python(SWAPPING, canary, confined=False).lines == ["read"]
