"""Time to the first `tools/list`, the time that `--help` takes, and an idle guard's memory.

`python -m tests.bench.startup OTHER` also times another mcpguard command's starts.
"""

import json
import random
import statistics
import subprocess
import sys
import time
from pathlib import Path

from tests.bench.harness import Connection, print_table, scratch
from tests.bench.scaling import private_memory
from tests.support import MCPGUARD, PYTHON_TOOLS, TOOLS

RUNS = 31
# Each with its flags, and its target as a share of what sandbox-runtime adds.
STARTS = {
    "default policy": ([], 0.5),
    "with a policy file": (["-p", "policy.yaml"], 0.75),
    "with a write grant": (["--write", "files"], ""),
}
POLICY = "version: 1\ndeny: [{tool: convert_time, arguments: {time: {glob: '23:*'}}}]"
SRT_SETTINGS = {
    "network": {"allowedDomains": [], "deniedDomains": []},
    "filesystem": {"denyRead": [], "allowWrite": [], "denyWrite": []},
}


def first_listing(commands, folder, env):
    """Median milliseconds of each, after one run that warms the caches.

    They take turns in a changing order, since the kernel is still clearing away one sandbox when the next starts.
    """
    times, generator = [[] for _ in commands], random.Random(1)
    for _ in range(RUNS + 1):
        for own, command in generator.sample(list(zip(times, commands, strict=True)), len(commands)):
            started = time.perf_counter()
            connection = Connection(command, folder, env)
            own.append(time.perf_counter() - started)
            connection.close()
    return [statistics.median(own[1:]) * 1000 for own in times]


def own_processes(pid):
    """The guard and its own processes: all below it that do not run the server."""
    children = [
        int(child) for task in Path(f"/proc/{pid}/task").glob("*/children") for child in task.read_text().split()
    ]
    is_server = (
        Path(f"/proc/{pid}/cmdline").read_bytes().startswith((bytes(PYTHON_TOOLS), bytes(PYTHON_TOOLS.resolve())))
    )
    return [] if is_server else [pid, *(own for child in children for own in own_processes(child))]


def main(*others):
    with scratch() as (folder, env):
        (folder / "srt.json").write_text(json.dumps(SRT_SETTINGS))
        (folder / "files").mkdir()
        clock = [PYTHON_TOOLS / "mcp-server-time"]
        srt = [TOOLS / "peers/node_modules/.bin/srt", "--settings", "srt.json", *clock]
        (folder / "policy.yaml").write_text(POLICY)
        guard = [MCPGUARD, "run"]
        lines = [[each, "run", *flags, "--", *clock] for each in (MCPGUARD, *others) for flags, _ in STARTS.values()]
        direct, theirs, *guarded = first_listing([clock, srt, *lines], folder, env)
        headings = ["mcp-server-time", "Direct, ms", "sandbox-runtime adds, ms", "Share", "Target", "We add, ms"]
        rows = []
        for index, (name, (_, target)) in enumerate(STARTS.items()):
            added = [each - direct for each in guarded[index :: len(STARTS)]]
            rows.append([name, direct, theirs - direct, added[0] / (theirs - direct), target, *added])
        print_table([*headings, *(f"{other} adds, ms" for other in others)], rows)

        npx = ["npx", "-y", "@modelcontextprotocol/server-filesystem", folder / "files"]
        direct, own = first_listing([npx, [*guard, "--read", npx[-1], "--", *npx]], folder, env)
        print_table(["Warm npx, direct, ms", "Guarded, ms", "Ratio", "Target"], [[direct, own, own / direct, "< 1"]])

        times = []
        for _ in range(RUNS):
            started = time.perf_counter()
            subprocess.run([MCPGUARD, "--help"], env=env, stdout=subprocess.DEVNULL, check=True)
            times.append((time.perf_counter() - started) * 1000)
        print_table(["--help, ms", "Target"], [[statistics.median(times), 100]])

        rows = []
        for name, command in zip(STARTS, lines, strict=False):
            idle = Connection(command, folder, env)
            time.sleep(3)
            processes = own_processes(idle.process.pid)
            sums = [sum(private_memory(pid, kind) for pid in processes) for kind in ("Private_Dirty", "Private_")]
            rows.append([name, *sums, 80])
            idle.close()
        print_table(
            ["Idle guard and supervisor", "Written pages, MB", "With unshared library pages, MB", "Target"], rows
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
