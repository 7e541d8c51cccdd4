"""What the sandbox adds to work on files. `python -m tests.bench.files OTHER...` times other mcpguard commands too."""

import json
import os
import random
import statistics
import subprocess
import sys
import tarfile

from tests.bench.harness import Connection, print_table, scratch
from tests.support import MCPGUARD

ROUNDS = 41
FILES = 2000
# Each tool is a kind of work, and answers with the microseconds that it took for one file or commit.
SERVER = """
import json, os, shutil, sqlite3, subprocess, sys, time
def opens(path, flags):
    for _ in range(500): os.close(os.open(path, flags))
    return 500
def creates():
    for number in range(500): os.close(os.open(f"out/{number}", os.O_WRONLY | os.O_CREAT))
    return 500
def untar():
    subprocess.run(["tar", "-xf", "files.tar", "-C", "out"], check=True)
    return int(sys.argv[1])
def commits(mode, sync):
    database = sqlite3.connect(f"out/{mode}.db", isolation_level=None)
    database.executescript(f"pragma journal_mode={mode}; pragma synchronous={sync}; create table t(x)")
    for _ in range(100): database.execute("insert into t values (1)")
    return 100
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
def timed(name):
    os.mkdir("out")
    started = time.perf_counter()
    count = work[name]()
    elapsed = time.perf_counter() - started
    shutil.rmtree("out")
    return {"content": [{"type": "text", "text": str(elapsed / count * 1e6)}]}
results = {
    "initialize": lambda _: {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}},
    "tools/list": lambda _: {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in work]},
    "tools/call": lambda params: timed(params["name"]),
}
for request in map(json.loads, sys.stdin):
    if "id" in request:
        result = results[request["method"]](request["params"])
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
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


def microseconds(connection, work):
    os.sync()  # or this turn would wait for what the last one wrote
    connection.request("tools/call", {"name": work})
    return float(json.loads(connection.answer)["result"]["content"][0]["text"])


def measure(connections, work):
    """The time outside, and what each guard adds. The disk's speed drifts, so only neighbouring turns are compared."""
    generator, rounds = random.Random(1), []
    for _ in range(ROUNDS):
        times = {each: microseconds(each, work) for each in generator.sample(connections, len(connections))}
        outside, *guarded = map(times.get, connections)
        rounds.append([outside, *(time - outside for time in guarded)])
    return map(statistics.median, zip(*rounds, strict=True))


def main(*others):
    with scratch() as (folder, env):
        make_project(project := folder / "project")
        server = [os.path.realpath(sys.executable), "-I", "-c", SERVER, str(FILES)]
        commands = [server, *([guard, "run", "--write", ".", "--", *server] for guard in (MCPGUARD, *others))]
        connections = [Connection(command, project, env) for command in commands]
        works = [tool["name"] for tool in json.loads(connections[0].answer)["result"]["tools"]]
        print_table(
            ["Work", "Outside, µs", "We add, µs", *(f"{other} adds, µs" for other in others)],
            [[work, *measure(connections, work)] for work in works],
        )
        for connection in connections:
            connection.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
