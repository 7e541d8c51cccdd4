"""What the sandbox adds to work on files. `python -m tests.bench.files OTHER...` times other mcpguard commands too."""

import json
import os
import random
import statistics
import subprocess
import sys
import tarfile

from tests.bench.harness import print_table, scratch
from tests.support import MCPGUARD

ROUNDS = 7
FILES = 2000
# Prints the microseconds that each kind of work takes for one file or commit.
SERVER = """
import json, os, shutil, sqlite3, subprocess, sys, time
def opens(path, flags):
    for _ in range(2000): os.close(os.open(path, flags))
    return 2000
def creates():
    for number in range(2000): os.close(os.open(f"out/{number}", os.O_WRONLY | os.O_CREAT))
    return 2000
def untar():
    subprocess.run(["tar", "-xf", "files.tar", "-C", "out"], check=True)
    return int(sys.argv[1])
def commits(mode, sync):
    database = sqlite3.connect(f"out/{mode}.db", isolation_level=None)
    database.executescript(f"pragma journal_mode={mode}; pragma synchronous={sync}; create table t(x)")
    for _ in range(300): database.execute("insert into t values (1)")
    return 300
work = {
    "Open in a grant": lambda: opens("src/lib/file", os.O_RDONLY),
    "Open for writing": lambda: opens("src/lib/file", os.O_WRONLY),
    "Open of a system file": lambda: opens(os.__file__, os.O_RDONLY),
    "New file": creates,
    "untar, a file": untar,
    "SQLite commit": lambda: commits("delete", "full"),
    "SQLite commit, without waiting for the disk": lambda: commits("delete", "off"),
    "SQLite commit, WAL": lambda: commits("wal", "full"),
}
times = {}
for name, act in work.items():
    os.mkdir("out")
    started = time.perf_counter()
    count = act()
    times[name] = (time.perf_counter() - started) / count * 1e6
    shutil.rmtree("out")
json.dump(times, open("times.json", "w"))
"""


def make_project(folder):
    generator = random.Random(1)
    for number in range(FILES):
        path = folder / f"src/{generator.randrange(10)}/{generator.randrange(10)}/module_{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(generator.randbytes(generator.randrange(8000)))
    with tarfile.open(folder / "files.tar", "w") as archive:
        archive.add(folder / "src", "src")
    (folder / "src/lib").mkdir()
    for name in ("src/lib/file", ".env"):
        (folder / name).touch()
    subprocess.run(["git", "init", "--quiet", folder], check=True)


def main(*others):
    with scratch() as (folder, env):
        make_project(project := folder / "project")
        server = [os.path.realpath(sys.executable), "-I", "-c", SERVER, str(FILES)]
        commands = [server, *([guard, "run", "--write", ".", "--", *server] for guard in (MCPGUARD, *others))]
        rounds = [[] for _ in commands]
        for _ in range(ROUNDS):
            for own, command in zip(rounds, commands, strict=True):
                quiet = {"stdin": subprocess.PIPE, "stderr": subprocess.DEVNULL}
                with subprocess.Popen(command, cwd=project, env=env, **quiet) as process:
                    process.wait()
                own.append(json.loads((project / "times.json").read_text()))
                (project / "times.json").unlink()
        outside, *guarded = ({name: statistics.median(r[name] for r in own) for name in own[0]} for own in rounds)
        print_table(
            ["Work", "Outside, µs", "We add, µs", *(f"{other} adds, µs" for other in others)],
            [[name, time, *(each[name] - time for each in guarded)] for name, time in outside.items()],
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
