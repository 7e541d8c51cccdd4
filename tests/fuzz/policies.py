"""Policy files: one loads or is refused by name, and one that loads can judge calls.

A seed is a shipped policy as YAML or as JSON, which is YAML too and lets the values be mutated.
"""

import re
import tempfile
from pathlib import Path

import yaml

from mcpguard import folders
from mcpguard.errors import GuardError
from mcpguard.grants import Grants
from mcpguard.identity import Identity
from mcpguard.policy.files import load_policy
from tests.fuzz.decisions import CALLS, POLICY, judge
from tests.fuzz.mutation import dump

IS_JSON = True

_SERVER = Identity("notes", "npm", "notes", "1.0.0")
_SETTINGS = """
version: 1
extends: [time]
sandbox: {read: [/usr], network: ["a.example:8080", 10.0.0.0/8], env: [A, B=c], limits: {memory: 1GiB, processes: 9}}
limits: {message_size: 1MiB, call_timeout: 30s}
output: {pii: redact, patterns: [{id: staff, matches: 'EMP-\\d{6}', action: redact}]}
methods: {allow: [tools/*], ask: [sampling/*]}
elicitation: {urls: ["*.example"]}
"""


def seeds():
    texts = [POLICY, _SETTINGS, *(path.read_text() for path in sorted(folders.shipped("policies").glob("*.yaml")))]
    return [seed for text in texts for seed in (text.encode(), dump(yaml.safe_load(text)))]


def check(data):
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "policy.yaml")).write_bytes(data)
        try:
            policy = load_policy([str(file)], Grants(), _SERVER, organisation=None)
        except GuardError as error:
            assert re.search(r"\.yaml", str(error)), error
            return
    for call in CALLS:
        judge(policy, call)
    policy.method("tools/call")
    policy.elicitation.allows_url("https://a.example/")
