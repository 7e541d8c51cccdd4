"""Median latency added over a direct connection, ours against mcp-firewall's, in one run.

python -m tests.bench.latency [plain] [api] [dense]
"""

import json
import statistics
import sys
from itertools import islice
from pathlib import Path

from tests.bench.harness import Connection, print_table, scratch
from tests.bench.loads import DENSE_ROWS, FORMS, ROWS, SIZES, Chance, answer, source_code, text
from tests.support import MCPGUARD, TOOLS

SERVER = Path(__file__).with_name("server.py")
FIREWALL = """
defaultAction: allow
globalRateLimit: {enabled: false}
responseScanning: {detectSecrets: true}
audit: {enabled: true}
"""
ROUNDS = 10


def plain_loads():
    """Name, target, calls in a round, and the results that the server takes turns with."""
    image = {"type": "image", "mimeType": "image/png", "data": Chance(1).base64(750_000)}
    return [
        ("Small call", 0.33, 300, [text("The build passed.")]),
        ("10 KB of source code", 0.33, 200, list(map(text, source_code(10_000, 100)))),
        ("1 MB of source code", 0.25, 5, list(map(text, source_code(1_000_000, 5)))),
        ("1 MB image", 0.5, 5, [{"content": [image]}]),
    ]


def server_command(folder, results):
    encoded = {
        name: [json.dumps(result, separators=(",", ":"), ensure_ascii=False) for result in choices]
        for name, choices in results.items()
    }
    (folder / "results.json").write_text(json.dumps(encoded))
    return [sys.executable, SERVER, folder / "results.json"]


def guarded(server, *flags):
    return [MCPGUARD, "run", *flags, "--read", server[-1], "--", *server]


def medians(connections, tool, calls):
    """In milliseconds. The connections take turns, so that a noisy moment hits them all."""
    times = [[] for _ in connections]
    for _ in range(ROUNDS):
        for own, connection in zip(times, connections, strict=True):
            own += [connection.call(tool) for _ in range(calls)]
    return [statistics.median(own) * 1000 for own in times]


def measure(cases):
    """For each (calls in a round, results): the direct time, what we add, what the peer adds, and our share."""
    with scratch() as (folder, env):
        server = server_command(folder, {f"load{n}": results for n, (_, results) in enumerate(cases)})
        (folder / "firewall.yaml").write_text(FIREWALL)
        firewall = [TOOLS / "peers/bin/mcp-firewall", "wrap", "--config", "firewall.yaml", "--", *server]
        connections = [Connection(command, folder, env) for command in (server, guarded(server), firewall)]
        for n, (calls, _) in enumerate(cases):
            direct, ours, theirs = medians(connections, f"load{n}", calls)
            yield direct, ours - direct, theirs - direct, (ours - direct) / (theirs - direct)
        for connection in connections:
            connection.close()


def plain():
    cases = plain_loads()
    measured = list(measure([(calls, results) for _, _, calls, results in cases]))
    rows = [[name, *figures, target] for (name, target, _, _), figures in zip(cases, measured, strict=True)]
    print_table(["Load", "Direct, ms", "We add, ms", "mcp-firewall adds, ms", "Share", "Target"], rows)


def api_answers(shapes):
    """Each call gets another page than the one before, so that no memory of an earlier answer helps."""
    columns = [(size, form) for size in SIZES for form in FORMS]
    cases = [
        (calls, [FORMS[form](answer(shape, SIZES[size], seed)) for seed in range(pages)])
        for shape in shapes
        for size, form in columns
        for calls, pages in [(8, 8) if SIZES[size] < 100_000 else (1, 2)]
    ]
    measured = list(measure(cases))
    cells = iter(f"{share:.2f} ({ours:.1f} ms)" for _, ours, _, share in measured)
    print_table(
        ["Share (we add)", *map(", ".join, columns)], [[shape, *islice(cells, len(columns))] for shape in shapes]
    )
    return [share for *_, share in measured]


def ordinary_answers():
    shares = api_answers(ROWS)
    summary = [["Median", statistics.median(shares), 0.33], ["Worst", max(shares), 0.75]]
    print_table([f"Of {len(shares)} loads", "Share", "Target"], summary)


PARTS = {"plain": plain, "api": ordinary_answers, "dense": lambda: api_answers(DENSE_ROWS)}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
