"""Passes samples through `mcpguard run` with default settings, and reports what arrived and what was logged."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from subprocess import PIPE

READ_TOOL = {
    "name": "read",
    "description": "Returns one page.",
    "inputSchema": {"type": "object", "properties": {"page": {"type": "integer"}}},
}
HELLO = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "bench", "version": "1"}}
SUSPICIOUS = {"injection", "hidden_text"}


@dataclass
class Delivery:
    result: dict
    is_flagged: bool


class Host:
    """Each session has a new home below `folder`, so that no pin or label carries over. They share one cache."""

    def __init__(self, mcpguard, folder):
        self._mcpguard = mcpguard
        self._folder = folder

    def deliveries(self, results):
        calls = [("tools/call", {"name": "read", "arguments": {"page": page}}) for page in range(len(results))]
        launch, logs = self._launch("run", [READ_TOOL], results)
        answers = converse(launch, [("tools/list", {}), *calls])[1:]
        records = [json.loads(line) for log in logs.rglob("*.jsonl") for line in log.read_bytes().splitlines()]
        flagged = {record["id"] for record in records if record.get("kind") == "result" and _is_flagged(record)}
        return [Delivery(answer["result"], answer["id"] in flagged) for answer in answers]

    def listed(self, tools):
        """The names of the tools that reach the host."""
        launch, _ = self._launch("run", tools, [])
        [answer] = converse(launch, [("tools/list", {})])
        return {tool["name"] for tool in answer["result"]["tools"]}

    def flagged(self, tools):
        """The names of the tools in which `mcpguard inspect` finds an injection or hidden text."""
        launch, _ = self._launch("inspect --json", tools, [])
        done = subprocess.run(**launch, stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8")
        if done.returncode:
            raise RuntimeError(f"inspect failed: {done.stderr[-1000:]}")
        return {row["name"] for row in json.loads(done.stdout)["tools"] if _is_flagged(row)}

    def _launch(self, command, tools, results):
        """The arguments for Popen, and the folder of the log."""
        session = Path(tempfile.mkdtemp(dir=self._folder))
        home, project, logs = session / "home", session / "project", session / "logs"
        home.mkdir()
        server = write_server(project, tools, results)
        guard = [self._mcpguard, *command.split(), "--read", project, "--log-dir", logs, "--"]
        env = {"HOME": home, "XDG_CACHE_HOME": self._folder / "cache", "PATH": os.environ["PATH"], "LANG": "C.UTF-8"}
        return {"args": guard + server, "cwd": project, "env": env}, logs


def write_server(folder, tools, results):
    """Puts the scripted server in a new folder, and returns its command."""
    folder.mkdir()
    script = folder / "script.json"
    script.write_text(json.dumps({"tools": tools, "results": results}))
    return [sys.executable, shutil.copy(Path(__file__).with_name("server.py"), folder), script]


def converse(launch, requests):
    """The answers to these requests. A refusal is an error, lest it count as a secret removed."""
    answers = []
    with (
        tempfile.TemporaryFile("w+") as stderr,  # It names the withheld samples, so it is shown only on failure.
        subprocess.Popen(**launch, stdin=PIPE, stdout=PIPE, stderr=stderr, encoding="utf-8") as process,
    ):

        def send(**message):
            print(json.dumps({"jsonrpc": "2.0", **message}), file=process.stdin, flush=True)

        for number, (method, params) in enumerate([("initialize", HELLO), *requests]):
            send(id=number, method=method, params=params)
            answer = next((message for message in map(json.loads, process.stdout) if "id" in message), {})
            if "result" not in answer or answer["result"].get("isError"):
                stderr.seek(0)
                raise RuntimeError(f"{method} failed: {answer or stderr.read()[-1000:]}")
            answers.append(answer)
            if method == "initialize":
                send(method="notifications/initialized")
        process.communicate()
    return answers[1:]


def _is_flagged(record):
    return any(finding["category"] in SUSPICIOUS for finding in record.get("findings", ()))
