"""Conversations that use every method in both directions and eras. `$KEY` is a secret, `$TOKEN` our latest prompt."""

from mcpguard.protocol.methods import CANCELLED, ELICITATION, FROM_HOST, FROM_SERVER, ROOTS, SAMPLING, is_notification
from tests.guard.conversation import POISON, meta, text, tool

POLICY = """
labels: {untrusted: [fetch]}
allow: [{tool: "*"}, {prompt: "*"}, {resource: "*"}]
ask: [{tool: send}]
deny:
  - {tool: read, arguments: {path: {under: /secret}}}
  - {tool: fetch, arguments: {url: {host: "*.bad.example"}, n: {min: 5}}}
  - {tool: read, after: [untrusted], annotations: {destructiveHint: true}}
  - {resource: "file:///secret/**"}
  - {prompt: hidden}
methods: {ask: [sampling/*]}
elicitation: {urls: [a.example]}
output: {pii: redact}
"""

_CAN = {"sampling": {}, "elicitation": {"form": {}, "url": {}}, "roots": {}}
_SCHEMA = {"type": "object", "properties": {"path": {"type": "string", "pattern": "^s", "default": "a"}}}
_TOOLS = [tool("read", inputSchema=_SCHEMA, outputSchema=_SCHEMA, annotations={"readOnlyHint": True}), tool("send")]
_TASK = {"taskId": "t", "status": "working", "createdAt": "2026-01-01T00:00:00Z", "ttlMs": 5}
_OUTPUT = text(POISON, structuredContent={"path": "$KEY"})
_URL = {"mode": "url", "url": "https://a.example/", "message": "Open it", "elicitationId": "e"}
_ACCEPT = {"action": "accept", "content": {"scope": "session"}}
_RESOURCE = {"uri": "file:///a", "name": "a", "text": POISON}

_FROM_HOST = {
    "server/discover": ({}, {"capabilities": {"tools": {}, "extensions": {"a": {}}}, "instructions": POISON}),
    "tools/list": ({"cursor": "c"}, {"tools": [*_TOOLS, tool("add", POISON)], "nextCursor": "d"}),
    "tools/call": ({"name": "fetch", "arguments": {"url": "https://a.bad.example/", "n": 1}}, _OUTPUT),
    "prompts/list": ({}, {"prompts": [{"name": "p", "arguments": [{"name": "a"}]}, {"name": "hidden"}]}),
    "prompts/get": ({"name": "p", "arguments": {"a": "b"}}, {"messages": [{"role": "user", "content": POISON}]}),
    "resources/list": ({}, {"resources": [_RESOURCE, {"uri": "file:///secret/a"}]}),
    "resources/directory/read": ({"uri": "file:///"}, {"resources": [_RESOURCE]}),
    "resources/templates/list": ({}, {"resourceTemplates": [{"uriTemplate": "file:///{path}", "name": "t"}]}),
    "resources/read": ({"uri": "file:///a"}, {"contents": [_RESOURCE, {"uri": "file:///b", "blob": "aGVsbG8="}]}),
    "completion/complete": ({"ref": {"type": "ref/prompt", "name": "p", "uri": "a:b"}}, {"completion": {"values": []}}),
    "subscriptions/listen": ({"notifications": {"toolsListChanged": True, "resourceSubscriptions": ["a:b"]}}, {}),
    "tasks/result": ({"taskId": "t"}, _OUTPUT),
    "tasks/get": ({"taskId": "t"}, {**_TASK, "result": _OUTPUT}),
    "tasks/update": ({"taskId": "t", "inputResponses": {"a": _ACCEPT}}, {}),
    "skills/list": ({}, {"skills": [_RESOURCE]}),
}
_FROM_SERVER = {
    SAMPLING: ({"messages": [], "maxTokens": 9, "includeContext": "none"}, {"role": "assistant", "content": "$KEY"}),
    ELICITATION: ({"message": "Name?", "requestedSchema": {"properties": {"a": {"title": "A"}}}}, _ACCEPT),
    ROOTS: ({}, {"roots": [{"uri": "file:///a", "name": "a"}]}),
    "notifications/tasks": ({**_TASK, "result": _OUTPUT}, None),
}
_OTHER = ({"uri": "file:///a", "taskId": "t", "requestId": 1, "progressToken": 1, "level": "info"}, _TASK)


def _exchange(method, params, result, id=1, sender="host"):
    if is_notification(method):
        return [{sender: {"method": method, "params": params}}]
    receiver = "server" if sender == "host" else "host"
    return [{sender: {"id": id, "method": method, "params": params}}, {receiver: {"id": id, "result": result}}]


def _scripts():
    hello = {"protocolVersion": "2025-11-25", "capabilities": _CAN}
    legacy = _exchange("initialize", hello, {**hello, "capabilities": {"tools": {}}, "instructions": "Be kind."}, 0)
    listing = _exchange("tools/list", {}, {"tools": _TOOLS}, 7)
    modern, agree = meta(**_CAN), {"host": {"id": "$TOKEN", "result": _ACCEPT}}
    read, send = {"name": "read", "arguments": {"path": "/a"}}, {"name": "send", "arguments": {"to": "$KEY"}}
    yield legacy
    for era in ({}, modern):
        for method in FROM_HOST.methods:
            params, result = _FROM_HOST.get(method, _OTHER)
            yield _exchange(method, params | era, result)
        yield listing + _exchange("tools/call", read | era, _OUTPUT) + _exchange("tools/list", era, {"tools": _TOOLS})
    for method in FROM_SERVER.methods:
        first, *rest = _exchange(method, *_FROM_SERVER.get(method, _OTHER), sender="server")
        yield [*legacy, first, agree, *rest, agree] if method == SAMPLING else [first, *rest]

    call, answer = _exchange("tools/call", send, text("sent"))
    yield [*legacy, call, agree, answer]
    yield [*legacy, call, {"host": {"method": CANCELLED, "params": {"requestId": 1}}}, agree]
    retry = {"requestState": "$TOKEN", "inputResponses": {"mcpguard-consent": _ACCEPT}}
    yield _exchange("tools/call", send | modern, {})[:1] + _exchange("tools/call", send | modern | retry, _OUTPUT, 2)
    for method in (SAMPLING, ELICITATION, ROOTS):
        params, result = _FROM_SERVER[method]
        asks = {"resultType": "input_required", "requestState": "s"}
        asks["inputRequests"] = {"a": {"method": method, "params": params}}
        again = retry if method == SAMPLING else {"requestState": "s", "inputResponses": {"a": result}}
        yield _exchange("tools/call", read | modern, asks) + _exchange("tools/call", read | modern | again, _OUTPUT, 2)
    task = _exchange("tools/call", {**read, "task": {}}, {"task": _TASK})
    yield listing + task + _exchange("tasks/result", {"taskId": "t"}, _OUTPUT, 2)
    yield _exchange(ELICITATION, _URL, _ACCEPT, sender="server")
    yield [task[0], {"server": {"id": 1, "error": {"code": 1, "message": POISON, "data": {"elicitations": [_URL]}}}}]
    yield [{"host": [task[0]["host"], listing[0]["host"]]}, {"server": [listing[1]["server"], task[1]["server"]]}]
    yield [
        task[0],
        {"server": "starting"},
        {"server": '{"id":1,"result":{"a":1,"a":2}}'},
        {"host": '{"id":2,"method":'},
    ]


SCRIPTS = list(_scripts())
