"""A gateway as a real process, and the agents that call it."""

import itertools
import json
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import httpx2
import yaml

from tests.e2e.hosts import whole_records
from tests.gateway.issuer import AUDIENCE, CLIENT
from tests.support import MCPGUARD
from tests.transport.harness import (
    HELLO,
    META,
    PATIENCE,
    Process,
    call,
    eventually,
    messages_of,
    mirrored,
    notification,
    request,
    text_of,
)

HERE = Path(__file__).parent
SERVER = [sys.executable, "-S", str(HERE / "server.py")]
CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def certificate(folder):
    """Makes a new one for 127.0.0.1. Returns its file and its key's."""
    cert, key = folder / "cert.pem", folder / "key.pem"
    options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=gateway -addext"
    command = ["openssl", *options.split(), "subjectAltName=IP:127.0.0.1", "-out", cert, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    return cert, key


def records(home):
    """Of all logs under this folder, each with its session's first record as `start`."""
    sessions = map(whole_records, sorted(Path(home).rglob("*.jsonl")))
    return [record | {"start": session[0]} for session in sessions for record in session]


def write_config(folder, issuer, servers, **settings):
    """A policy may be given as its text, and a server without `url` is the tests' own."""

    def with_policy(name, section):
        if "policy" not in section:
            return section
        (folder / f"{name}.policy.yaml").write_text(section["policy"])
        return section | {"policy": f"./{name}.policy.yaml"}

    (folder / "client-secret").write_text(issuer.secret + "\n")
    config = {
        "issuer": issuer.url,
        "audience": AUDIENCE,
        "listen": "0",
        "client": {"id": CLIENT, "secret_file": "./client-secret"},
        "servers": {
            name: with_policy(name, server if "url" in server else {"command": list(SERVER)} | server)
            for name, server in servers.items()
        },
        **with_policy("all", settings),
    }
    (folder / "gateway.yaml").write_text(yaml.safe_dump(json.loads(json.dumps(config, default=str)), width=1000))
    return folder / "gateway.yaml"


class Gateway(Process):
    def __init__(self, *flags, env=None, launcher=(), verify=True, until_ready=True):
        super().__init__([*launcher, MCPGUARD, "serve", *flags], env, stdin=subprocess.DEVNULL)
        self.origin = eventually(self._announcement)[1]
        self.http = httpx2.Client(timeout=PATIENCE, trust_env=False, verify=verify, limits=httpx2.Limits())
        if until_ready:
            eventually(self.is_ready)

    def _announcement(self):
        assert self.process.poll() is None, self.stderr
        return re.search(r"(?s)serving \S+ at (https?://[^/]+).*must sign in", self.stderr)

    def is_ready(self):
        return self.http.get(f"{self.origin}/ready").status_code == 200

    def running(self):
        return self.http.get(f"{self.origin}/health").json()["sessions"]

    def reload(self):
        """Returns what the gateway says of it."""
        seen = len(self.stderr)
        self.process.send_signal(signal.SIGHUP)
        return eventually(lambda: re.search(r"(?s)(reloaded the config|keeping the old config).*", self.stderr[seen:]))[
            0
        ]

    def agent(self, token, server="notes", **options):
        return Agent(self.http, f"{self.origin}/{server}/mcp" if server else f"{self.origin}/mcp", token, **options)

    def __exit__(self, *outcome):
        self.http.close()
        if self.process.poll() is None:
            self.process.send_signal(signal.SIGINT)  # with the next one, it does not wait for balancers
        super().__exit__(*outcome)


class Agent:
    """A client of either era, which shows what an SDK would hide."""

    def __init__(self, http, url, token, *, era="modern", capabilities=None):
        self.http, self.url, self.token = http, url, token
        self.session = {}
        self.meta = META | {CAPABILITIES: capabilities or {}} if era == "modern" else None
        self._ids = itertools.count(1)
        if era == "legacy":
            response = self.post(request(0, "initialize", **HELLO | {"capabilities": capabilities or {}}))
            assert "result" in next(messages_of(response)), response.text
            self.session = {"mcp-session-id": response.headers["mcp-session-id"]}
            assert self.post(notification("notifications/initialized")).status_code == 202

    @property
    def headers(self):
        return {
            "accept": "application/json, text/event-stream",
            "authorization": f"Bearer {self.token}",
            **self.session,
        }

    def post(self, message):
        return self.http.post(self.url, json=message, headers=self.headers | mirrored(message))

    def stream(self, message=None):
        method = "POST" if message else "GET"
        return self.http.stream(method, self.url, json=message, headers=self.headers | mirrored(message))

    def request(self, method, **params):
        return request(next(self._ids), method, **params, **({"_meta": self.meta} if self.meta else {}))

    def calling(self, tool, **arguments):
        return call(next(self._ids), tool, self.meta, **json.loads(json.dumps(arguments, default=str)))

    def ask(self, message):
        return list(messages_of(self.post(message)))[-1]

    def call(self, tool, **arguments):
        answer = self.ask(self.calling(tool, **arguments))
        assert "result" in answer, answer
        return text_of(answer)

    def status(self):
        return self.post(self.calling("echo", text="hello")).status_code

    def tools(self):
        return {tool["name"] for tool in self.ask(self.request("tools/list"))["result"]["tools"]}


class Browser:
    """Enough of one for the account page."""

    def __init__(self, origin, issuer, person):
        issuer.in_browser = person
        self.http = httpx2.Client(follow_redirects=True, trust_env=False, timeout=PATIENCE)
        self.url = f"{origin}/account"
        self.token = re.search(r'name="token" value="([^"]+)"', self.page()) or [None, None]

    def page(self):
        return self.http.get(self.url).raise_for_status().text

    def submit(self, action, **fields):
        return self.http.post(self.url, data={"token": self.token[1], "action": action, **fields})

    def store_key(self, server, name, value):
        self.submit("store-key", server=server, name=name, value=value).raise_for_status()
