"""Median latency added over a direct connection, ours against mcp-firewall's, in one run."""

import base64
import json
import random
import statistics
import sys
import sysconfig
import uuid
from pathlib import Path

from tests.bench.harness import Connection, print_table, scratch
from tests.support import MCPGUARD, TOOLS

SERVER = Path(__file__).with_name("server.py")
FIREWALL = """
defaultAction: allow
globalRateLimit: {enabled: false}
responseScanning: {detectSecrets: true}
audit: {enabled: true}
"""
ROUNDS = 10


def text(words):
    return {"content": [{"type": "text", "text": words}]}


def table(rows):
    return {**text(f"{len(rows):,} rows"), "structuredContent": {"rows": rows}}


def source_code(size, count, seed=1):
    """Stretches of this Python's own library, from seeded random places."""
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    library = "".join(file.read_text(errors="replace") for file in files)
    starts = random.Random(seed).sample(range(len(library) - size), count)
    return [library[start : start + size] for start in starts]


def loads():
    """Name, target, calls in a round, and the results that the server takes turns with."""
    chance = random.Random(1)
    image = {"type": "image", "mimeType": "image/png", "data": base64.b64encode(chance.randbytes(750_000)).decode()}
    rows = [
        {"id": n, "name": f"Customer {n}", "city": "Lisbon", "balance": round(chance.random() * 1e4, 2), "active": True}
        for n in range(12_500)
    ]
    records = [
        {
            "id": str(uuid.UUID(int=chance.getrandbits(128))),
            "created": f"2026-03-01T10:{n % 60:02}:00Z",
            "user": {"email": f"user{n}@example.com", "name": f"Customer {n}"},
            "tags": ["new", "web"],
            "score": chance.random(),
            "note": None if n % 9 else "Called twice.\nNo answer.",
        }
        for n in range(5_000)
    ]
    return [
        ("small call", 0.33, 300, [text("The build passed.")]),
        ("10 KB of source code", 0.33, 200, list(map(text, source_code(10_000, 100)))),
        ("1 MB of source code", 0.25, 5, list(map(text, source_code(1_000_000, 5)))),
        ("1 MB image", 0.5, 5, [{"content": [image]}]),
        ("1 MB of structured rows", 0.75, 5, [table(rows)]),
        ("1 MB of nested records", 0.75, 5, [table(records)]),
        ("The same with \\u escapes", 0.75, 5, [table([record | {"tags": ["café", "web"]} for record in records])]),
    ]


def server_command(folder, results):
    encoded = {
        name: [json.dumps(result, separators=(",", ":")) for result in choices] for name, choices in results.items()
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


def main():
    cases = loads()
    with scratch() as (folder, env):
        server = server_command(folder, {f"load{n}": case[3] for n, case in enumerate(cases)})
        (folder / "firewall.yaml").write_text(FIREWALL)
        firewall = [TOOLS / "peers/bin/mcp-firewall", "wrap", "--config", "firewall.yaml", "--", *server]
        connections = [Connection(command, folder, env) for command in (server, guarded(server), firewall)]
        rows = []
        for n, (name, target, calls, _) in enumerate(cases):
            direct, ours, theirs = medians(connections, f"load{n}", calls)
            rows.append([name, direct, ours - direct, theirs - direct, (ours - direct) / (theirs - direct), target])
        for connection in connections:
            connection.close()
    print_table(["Load", "Direct, ms", "We add, ms", "mcp-firewall adds, ms", "Share", "Target"], rows)


if __name__ == "__main__":
    main()
