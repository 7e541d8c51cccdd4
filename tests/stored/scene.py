"""The user whose files each release records. Add to this, but change nothing that the existing folders rely on."""

import contextlib
import hashlib
import json
import subprocess
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from tests.guard.conversation import fake_key
from tests.launch.support import Registry
from tests.transport.authorization import Issuer, Protected
from tests.transport.harness import HELLO, call, notification, request

HERE = Path(__file__).parent
STATE, DATA = ".local/state/mcpguard", ".local/share/mcpguard"
SECRET = fake_key(1)
APPROVED = [("erase", "drafts"), ("echo", fake_key(2))]  # asked for by a rule, and by a default
POLICY = """\
ask: [{id: ask-first, tool: erase}]
deny: [{id: no-keys, tool: "*", arguments: {text: {glob: "**/*.pem"}}}]
"""
# For the server from a Python index, which releases since 0.2.0 record. Its first result sets a label.
LEDGER_POLICY = """\
labels: {private: [enter]}
deny: [{id: not-after-private, tool: enter, after: [private], arguments: {text: {glob: "public*"}}}]
"""
# Only the backup knows how the command was spelt.
CONFIG = b'{"mcpServers": {\r\n  // mine\r\n  "notebook": {"command":   "note\\u0062ook" }}}'


def derived(purpose):
    """Stands in for a random key, so that none is committed."""
    return hashlib.sha256(f"stored {purpose}".encode()).digest()


def token(purpose):
    return derived(purpose).hex()


def bundle_key():
    return Ed25519PrivateKey.from_private_bytes(derived("bundle"))


def furnish(account):
    (account.folder / "policy.yaml").write_text(POLICY)
    (account.folder / "ledger.yaml").write_text(LEDGER_POLICY)
    state = account.home / STATE
    state.mkdir(parents=True, exist_ok=True)
    (state / "redaction-v1.key").write_bytes(derived("redaction"))
    (state / "log-key.json").write_text(json.dumps({"v": 1, "ed25519": token("log")}))


@contextlib.contextmanager
def registry_offering(version):
    with Registry() as registry:
        registry.publish_npm("stored-notebook", version, {"cli.js": (HERE / "server.js").read_text()})
        registry.publish_wheel("ledger", version, {"ledger.py": (HERE / "server.py").read_text()})
        yield registry
        registry.shutdown()


@contextlib.contextmanager
def protected_server():
    """On fixed ports, since tokens are stored under their server's and their issuer's address."""
    with Issuer(28431, token) as issuer, Protected(issuer, 28432) as server:
        yield server


def session(account, mcpguard, registry, calls, *flags):
    """The answers to `tools/list` and to each (tool, text), in one run of the server from npm."""
    # An approval is tied to the path of its rule, and this one is the same in any folder.
    policy = "/proc/self/cwd/policy.yaml"
    command = [mcpguard, "run", "-p", policy, "--env", "LEAKED", *flags, "--", "npx", "-y", "stored-notebook"]
    return _converse(account, command, {"npm_config_registry": registry.url, "LEAKED": SECRET}, calls)


def ledger_session(account, mcpguard, registry, texts):
    """The answer to a call with each text, in one run of the server from a Python index."""
    command = [mcpguard, "run", "-p", "ledger.yaml", "--", "uvx", "ledger"]
    calls = [("enter", text) for text in texts]
    return _converse(account, command, {"UV_DEFAULT_INDEX": f"{registry.url}/simple"}, calls)[1:]


def _converse(account, command, variables, calls):
    requests = [request(1, "tools/list"), *(call(id, tool, text=text) for id, (tool, text) in enumerate(calls, 2))]
    messages = [request(0, "initialize", **HELLO), notification("notifications/initialized"), *requests]
    env = account.env | variables
    account.own()
    answers = []
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*account.prefix, *command], env=env, cwd=account.folder, **pipes) as guard:
        for message in messages:
            print(json.dumps(message), file=guard.stdin, flush=True)
            if "id" in message:
                answers.append(json.loads(guard.stdout.readline()))
    assert guard.returncode == 0
    return answers[1:]
