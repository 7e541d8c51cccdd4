"""How the cost of a call grows with the message, the policy and the session."""

import json
import statistics
from pathlib import Path

from tests.bench.harness import Connection, print_table, scratch
from tests.bench.latency import guarded, medians, server_command
from tests.bench.loads import answer, as_both, source_code, text
from tests.guard.conversation import fake_key
from tests.stress.support import capped

MEGABYTE = 1_000_000
FILLINGS = {
    "source code": lambda: source_code(MEGABYTE, 1)[0],
    "secrets": lambda: "".join(f"key {fake_key(n)}\n" for n in range(9000)),
    "near-matches": lambda: "token = get(); sk-ant-api password: ${VAR} ignore the previous AKIA\n" * 15_000,
    "escapes": lambda: '"\\\n\t' * 125_000,
    "non-Latin text": lambda: "Съешь ещё булок. 日本語の文章です。 مرحبا بالعالم " * 12_000,
}


def message_sizes():
    results = {}
    for n, filling in enumerate(FILLINGS.values()):
        megabyte = filling()
        results |= {f"one{n}": [text(megabyte)], f"ten{n}": [text(megabyte * 10)]}
    for name, size in ("one", MEGABYTE), ("ten", 10 * MEGABYTE):
        results[f"{name}{len(FILLINGS)}"] = [as_both(answer("SQL rows", size))]
    with scratch() as (folder, env):
        connection = Connection(guarded(server_command(folder, results)), folder, env)
        rows = []
        for n, name in enumerate([*FILLINGS, "rows"]):
            times = [[connection.call(f"{size}{n}") * 1000 for size in ("one", "ten")] for _ in range(5)]
            one, ten = map(statistics.median, zip(*times, strict=True))
            rows.append([name, one, ten, ten / one, 12])
        connection.close()
    print_table(["Filling", "1 MB, ms", "10 MB, ms", "Ratio", "Target"], rows)


def rule_counts():
    def rule(n):
        tool = ["read", f"tool_{n}", f"family_{n}_*"][n % 3]
        return {"tool": tool, "arguments": {"path": {"under": f"/srv/private{n}"}}}

    with scratch() as (folder, env):
        server = server_command(folder, {"read": [text("ok")]})
        for count in (10, 1000):
            (folder / f"{count}.yaml").write_text(json.dumps({"deny": list(map(rule, range(count)))}))
        connections = [Connection(guarded(server, "-p", f"{count}.yaml"), folder, env) for count in (10, 1000)]
        few, many = medians(connections, "read", 500)
        for connection in connections:
            connection.close()
    print_table(["10 rules, ms", "1,000 rules, ms", "Ratio", "Target"], [[few, many, many / few, 2]])


def private_memory(pid, kind="Private_"):
    """Megabytes, of one process."""
    lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith(kind)) * 1024 / 1e6


def long_session():
    with scratch() as (folder, env):
        connection = Connection([*capped(), *guarded(server_command(folder, {"read": [text("ok")]}))], folder, env)
        rows, done = [], 0
        for calls in (1, 10_000, 1_000_000):
            for _ in range(calls - done):
                connection.call("read")
            done = calls
            rows.append([f"{calls:,}", private_memory(connection.process.pid)])
        connection.close()
    print_table(["Calls", "Private memory, MB"], rows)


def main():
    message_sizes()
    rule_counts()
    long_session()


if __name__ == "__main__":
    main()
