"""A client that does as little as it can between two readings of the clock."""

import contextlib
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path


@contextlib.contextmanager
def scratch():
    """A folder, and an environment whose state lives in it. Bytecode is cached, as in any install."""
    with tempfile.TemporaryDirectory(prefix="mcpguard-bench-") as name:
        state = {f"XDG_{kind}_HOME": f"{name}/{kind.lower()}" for kind in ("STATE", "DATA", "CACHE")}
        inherited = {key: value for key, value in os.environ.items() if not key.startswith("PYTHON")}
        yield Path(name), inherited | state


class Connection:
    def __init__(self, command, folder, env):
        self.process = subprocess.Popen(
            list(map(str, command)),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd=folder,
            env=env,
            bufsize=65536,
        )
        self._id = 0
        hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "bench", "version": "1"}}
        self.request("initialize", hello)
        self.process.stdin.write(b'{"jsonrpc":"2.0","method":"notifications/initialized"}\n')
        self.request("tools/list", {})

    def request(self, method, params):
        """Seconds until the whole answer had arrived."""
        self._id += 1
        line = json.dumps({"jsonrpc": "2.0", "id": self._id, "method": method, "params": params}).encode() + b"\n"
        started = time.perf_counter()
        self.process.stdin.write(line)
        self.process.stdin.flush()
        self.answer = self.process.stdout.readline()
        elapsed = time.perf_counter() - started
        assert b'"result"' in self.answer[:60] and b"Refused by" not in self.answer[:200], self.answer[:500]
        return elapsed

    def call(self, tool):
        return self.request(
            "tools/call", {"name": tool, "arguments": {"path": "/srv/project/src/main.py", "limit": 200}}
        )

    def close(self):
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.communicate(timeout=5)
        self.process.kill()


def print_table(headings, rows):
    for row in (headings, ["---"] * len(headings), *rows):
        print("| " + " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row) + " |")
    print(flush=True)
