"""Odd names and arguments under every matcher: a verdict always comes, and none that the system would contradict."""

import functools
import posixpath
from urllib.parse import urlsplit

import yaml

from mcpguard.policy.decisions import Effect
from mcpguard.protocol.messages import member
from mcpguard.protocol.wire import Malformed, parse
from tests.fuzz.mutation import dump
from tests.policy.support import World, in_memory

IS_JSON = True

POLICY = """
version: 1
labels: {untrusted: [fetch]}
allow:
  - {tool: read, arguments: {path: {under: /nowhere/project}}}
  - {tool: fetch, arguments: {url: {host: [a.example, "*.b.example:8080", 10.0.0.0/8]}}}
  - {tool: count, arguments: {n: {min: 1, max: 10}, mode: [fast, 2, true], "edits.*.text": {max_length: 9}}}
  - {resource: ["file:///nowhere/project/**", "https://a.example/*"]}
  - {prompt: "p?[a-c]*", except: [p1a]}
ask:
  - {tool: "*", annotations: {destructiveHint: true}, after: [untrusted]}
  - {tool: write, base: /nowhere, arguments: {"**.path": {not: {glob: "./project/**"}}}}
deny:
  - {tool: "wr*", arguments: {"**": {glob: "**/*.pem"}}}
  - {tool: write, arguments: {"**": {host: bad.example}}}
  - {tool: write, arguments: {"**": {under: ~/.ssh}}}
  - {tool: count, arguments: {options.force: true, args.0: {matches: "^-"}, n: {min: 5}}}
  - {tool: search, rate: 10/min}
  - {resource: "file:///nowhere/project/*.key"}
"""
_SCHEMA = {"inputSchema": {"properties": {"path": {"type": "string", "default": "/"}, "n": {"type": "number"}}}}
CALLS = [
    {"tool": "read", "arguments": {"path": "/nowhere/project/a/../b"}, "definition": _SCHEMA},
    {"tool": "read", "arguments": {"path": ["file:///nowhere/project/%61", "~/a"]}},
    {"tool": "fetch", "arguments": {"url": "https://a.example:443/a?b#c"}},
    {"tool": "fetch", "arguments": {"url": ["http://10.0.0.1/", "http://[::ffff:a00:1]/", "ws://é.b.example:8080"]}},
    {"tool": "count", "arguments": {"n": 7.5, "mode": "2", "edits": [{"text": "a"}], "options": '{"force":1}'}},
    {"tool": "count", "arguments": {"n": "1e1", "args": ["-f"], "options": {"force": "yes"}}, "definition": _SCHEMA},
    {"tool": "write", "arguments": {"a": {"path": "project/k.pem"}}, "definition": {"annotations": {"title": "a"}}},
    {"resource": "file:///nowhere/project/a%2Ekey"},
    {"resource": "https://a.example/{name}"},
    {"prompt": "p1b", "arguments": {"a": "b"}},
]


def seeds():
    return list(map(dump, CALLS))


@functools.cache
def _policy():
    return in_memory(yaml.safe_load(POLICY))


def check(data):
    try:
        call = member(parse(data)[0])
    except Malformed:
        return
    if judge(_policy(), call) is not Effect.ALLOW:
        return
    path, url = map(member(call, "arguments").get, ("path", "url"))
    if call.get("tool") == "read" and isinstance(path, str) and path.startswith("/"):
        assert f"/{posixpath.normpath(path).lstrip('/')}/".startswith("/nowhere/project/")
    if call.get("tool") == "fetch" and isinstance(url, str) and url.isascii():
        host = urlsplit(url).hostname.removesuffix(".")
        assert host == "a.example" or host.endswith(".b.example") or host.startswith(("10.", "::", "0"))


def judge(policy, call):
    kind = next((kind for kind in ("tool", "resource", "prompt") if isinstance(call.get(kind), str)), None)
    if kind is None:
        return None
    name, definition = call[kind], member(call, "definition") or None
    effect = policy.decide(kind, name, call.get("arguments", {}), World(), definition).effect
    assert effect is Effect.DENY or policy.listable(kind, name, definition)
    policy.listable("template", name)
    policy.labels_for(name)
    return effect
