"""The guard as real processes: `serve` with an HTTP client, and `run --url` with a stdio host."""

import contextlib
import json
import os
import queue
import re
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import httpx2

from tests.support import MCPGUARD

HERE = Path(__file__).parent
PLAIN_SERVER = [sys.executable, str(HERE / "plain_server.py")]
SDK_SERVER = [sys.executable, str(HERE / "sdk_server.py")]
LEGACY, MODERN = "2025-11-25", "2026-07-28"
HELLO = {"protocolVersion": LEGACY, "capabilities": {}, "clientInfo": {"name": "tests", "version": "1"}}
META = {"io.modelcontextprotocol/protocolVersion": MODERN, "io.modelcontextprotocol/clientCapabilities": {}}
PATIENCE = 60


def request(id, method, **params):
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": params}


def notification(method, **params):
    return {"jsonrpc": "2.0", "method": method, "params": params}


def call(id, tool, meta=None, **arguments):
    return request(id, "tools/call", name=tool, arguments=arguments, **({"_meta": meta} if meta else {}))


def text_of(answer):
    return answer["result"]["content"][0]["text"]


def eventually(probe):
    """The first true value of `probe()`."""
    deadline = time.monotonic() + PATIENCE
    while not (value := probe()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return value


def logs_in(home):
    return "".join(file.read_text() for file in Path(home).rglob("*.jsonl"))


class Process:
    """Keeps stderr in a file, so that nothing waits for it to be read."""

    def __init__(self, argv, env=None, **options):
        self._stderr = tempfile.TemporaryFile("a+b")  # noqa: SIM115 - closed on exit
        env = {**os.environ, **(env or {})}
        self.process = subprocess.Popen(list(map(str, argv)), stderr=self._stderr, env=env, **options)

    @property
    def stderr(self):
        return os.pread(self._stderr.fileno(), 2**24, 0).decode()

    def stop(self):
        self.process.terminate()
        try:
            return self.process.wait(PATIENCE)
        finally:
            self.process.kill()

    def __enter__(self):
        return self

    def __exit__(self, failed, *_):
        self.stop()
        if failed:
            print(self.stderr[-6000:], file=sys.stderr)
        self._stderr.close()


@contextlib.contextmanager
def listening(argv_for_port, **options):
    """Runs someone else's HTTP server on a free port of loopback, and gives its origin."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    def accepts():
        assert server.process.poll() is None, server.stderr
        with contextlib.suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
            return True

    with Process(argv_for_port(port), stdout=subprocess.DEVNULL, **options) as server:
        eventually(accepts)
        yield f"http://127.0.0.1:{port}"


class Serve(Process):
    def __init__(self, *flags, command=PLAIN_SERVER, env=None, launcher=()):
        argv = [*launcher, MCPGUARD, "serve", "--port", 0, *flags, "--", *command]
        super().__init__(argv, env, stdin=subprocess.DEVNULL)
        started = eventually(self._announcement)
        self.url = started["url"]
        self.token_file = started["file"] and Path(started["file"])
        self.token = self.token_file and self.token_file.read_text(encoding="utf-8-sig").strip()
        self.auth = {"authorization": f"Bearer {self.token}"} if self.token else {}
        headers = {"accept": "application/json, text/event-stream", **self.auth}
        self.http = httpx2.Client(headers=headers, timeout=PATIENCE, trust_env=False)

    def _announcement(self):
        assert self.process.poll() is None, self.stderr
        return re.search(r"at (?P<url>http://\S+)\n.*(token in (?P<file>\S+)|may connect)\n", self.stderr)

    def post(self, message, headers=None):
        return self.http.post(self.url, json=message, headers=mirrored(message) | (headers or {}))

    def stream(self, message, headers=None):
        return self.http.stream("POST", self.url, json=message, headers=mirrored(message) | (headers or {}))

    def session(self, **hello):
        """Opens a legacy session, and returns the headers that name it."""
        response = self.post(request(0, "initialize", **HELLO | hello))
        assert "result" in response.json(), response.text
        headers = {"mcp-session-id": response.headers["mcp-session-id"]}
        assert self.post(notification("notifications/initialized"), headers).status_code == 202
        return headers

    def health(self):
        return self.http.get(self.url.replace("/mcp", "/health")).json()

    def __exit__(self, *outcome):
        self.http.close()
        super().__exit__(*outcome)


def mirrored(message):
    params = message.get("params", {}) if isinstance(message, dict) else {}
    if not META.keys() <= params.get("_meta", {}).keys():
        return {}
    named = {"mcp-name": params["name"]} if "name" in params else {}
    return {"mcp-protocol-version": MODERN, "mcp-method": message["method"], **named}


def messages_of(response):
    """As they arrive, whether the response is JSON or a stream."""
    if response.headers["content-type"] == "application/json":
        yield json.loads(response.read())
    else:
        yield from (json.loads(line[5:]) for line in response.iter_lines() if line.startswith("data:"))


class Host(Process):
    """A stdio host of `run --url`."""

    def __init__(self, url, *flags, env=None):
        super().__init__([MCPGUARD, "run", "--url", url, *flags], env, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._lines = queue.Queue()
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        with self.process.stdout as lines:
            for line in lines:
                self._lines.put(line)
        self._lines.put(b"")

    def send(self, *messages):
        self.process.stdin.write(b"".join(json.dumps(message).encode() + b"\n" for message in messages))
        self.process.stdin.flush()

    def receive(self):
        line = self._lines.get(timeout=PATIENCE)
        assert line, self.stderr
        return json.loads(line)

    def ask(self, message):
        """The next message must be the answer, so a second answer to an earlier request fails the test."""
        self.send(message)
        answer = self.receive()
        assert answer.get("id") == message["id"], answer
        return answer

    def initialize(self):
        answer = self.ask(request(0, "initialize", **HELLO))
        assert "result" in answer, answer
        self.send(notification("notifications/initialized"))
        return answer["result"]

    def leave(self):
        self.process.stdin.close()
        return self.process.wait(PATIENCE)
