"""Hosts for end-to-end tests: the real SDK clients, and a bare one that sends any bytes."""

import contextlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path

from tests.protocol.values import read
from tests.support import MCPGUARD, TOOLS, program, require

HERE = Path(__file__).parent
SCRIPTED = [sys.executable, str(HERE / "scripted_server.py")]
SERVER = ["--", *SCRIPTED]
MEGABYTE = 2**20
CLIENTS = ["python-legacy", "python-modern", "typescript-legacy", "typescript-modern"]


def play(client, account, guard_arguments, calls, *, answer=None, env=None):
    """One session of an SDK client through `mcpguard run`. `answer` is the user's to every prompt."""
    language, era = client.split("-")
    plan = {
        "argv": [MCPGUARD, "run", *map(str, guard_arguments)],
        "env": env or {},
        "calls": calls,
        "answer": answer,
        "modern": era == "modern",
        "modules": f"{TOOLS}/node/",
    }
    if language == "python":
        command = [sys.executable, HERE / "python_client.py"]
    else:
        require((TOOLS / "node/ready").exists(), "the TypeScript SDKs")
        command = [program("node"), HERE / "node_client.mjs"]
    done = account.run(*command, input=json.dumps(plan))
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout) | {"stderr": done.stderr}


def text_of(result):
    return "\n".join(block.get("text", "") for block in result["content"])


def with_policy(account, text):
    (account.folder / "policy.yaml").write_text(text)
    return ["-p", account.folder / "policy.yaml", *SERVER]


class BareHost:
    def __init__(self, account, *guard_arguments, env=None, stderr=None, launcher=(), cwd=None):
        account.own()
        self._stderr = account.folder / f"stderr-{id(self)}"
        with self._stderr.open("wb") as file:
            self.process = subprocess.Popen(
                [*launcher, *account.prefix, MCPGUARD, "run", *map(str, guard_arguments)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr or file,
                env=account.env | (env or {}),
                cwd=cwd or account.folder,
            )
        self.last_id = 0

    def __enter__(self):
        return self

    def __exit__(self, *details):
        self.process.kill()
        with contextlib.suppress(BrokenPipeError), self.process:
            pass

    @property
    def stderr(self):
        return self._stderr.read_text()

    def write(self, data):
        self.process.stdin.write(data)
        self.process.stdin.flush()

    def send(self, method, params=None):
        self.last_id += 1
        self.write(
            json.dumps({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params or {}}).encode()
            + b"\n"
        )

    def start_call(self, tool, /, **arguments):
        self.send("tools/call", {"name": tool, "arguments": arguments})

    def receive(self):
        line = self.process.stdout.readline()
        assert line.endswith(b"}\n"), self.stderr
        return read(line)

    def call(self, tool, /, **arguments):
        self.start_call(tool, **arguments)
        return self.receive()

    def close(self):
        self.process.stdin.close()
        return self.process.wait(30)


def logs_of(account):
    files = sorted((account.home / ".local/state/mcpguard/logs").glob("*.jsonl"), key=os.path.getmtime)
    return list(map(whole_records, files))


def whole_records(file):
    """A live log may be read in the middle of its last line."""
    return [json.loads(line) for line in file.read_bytes().split(b"\n")[:-1] if line.strip(b"\0 ")]


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (outcome := condition()) and time.monotonic() < deadline:
        time.sleep(0.02)
    return outcome
