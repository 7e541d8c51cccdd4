"""A stdio server of both eras that starts in a few milliseconds, so that a test can have fifty."""

import json
import os
import sys
import threading
import time
from functools import partial
from itertools import cycle
from pathlib import Path

SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"
INSTANCE = os.urandom(8).hex()
cancelled = []
subscriptions = []
writing = threading.Lock()


def say(**message):
    with writing:
        sys.stdout.write(json.dumps({"jsonrpc": "2.0", **message}) + "\n")
        sys.stdout.flush()


def echo(meta, text, pause=0):
    if "progressToken" in meta:
        say(
            method="notifications/progress",
            params={"progressToken": meta["progressToken"], "progress": 1, "message": text},
        )
    if "io.modelcontextprotocol/logLevel" in meta:
        say(method="notifications/message", params={"level": "info", "data": text})
    if pause:
        time.sleep(pause)
    return text


def announce(meta):
    for id in subscriptions:
        say(method="notifications/prompts/list_changed", params={"_meta": {SUBSCRIPTION: id}})
    if not subscriptions:
        say(method="notifications/prompts/list_changed")
    return "announced"


def flood(meta, count):
    for _ in range(count):
        echo(meta, "many words " * 5000)
    return "flooded"


TOOLS = {
    "echo": echo,
    "announce": announce,
    "flood": flood,
    "instance": lambda meta: INSTANCE,
    "cancelled": lambda meta: json.dumps(cancelled),
    "surroundings": lambda meta: json.dumps([sys.argv, dict(os.environ)]),
    "crash": lambda meta: os._exit(3),
}
if sys.argv[1:]:  # a benchmark's file of tools, and the texts that each takes turns with
    loads = json.loads(Path(sys.argv[1]).read_text())
    TOOLS = {name: partial(lambda turns, meta, **_: next(turns), cycle(texts)) for name, texts in loads.items()}


def answer(id, method, params):
    meta = params.get("_meta", {})
    if method == "initialize":
        info = {"name": "plain", "version": "1"}
        result = {"protocolVersion": params["protocolVersion"], "capabilities": {"tools": {}}, "serverInfo": info}
    elif method == "tools/list":
        result = {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in TOOLS]}
    elif method == "tools/call":
        result = {"content": [{"type": "text", "text": TOOLS[params["name"]](meta, **params["arguments"])}]}
    elif method == "subscriptions/listen":
        subscriptions.append(id)
        acknowledged = {"notifications": params["notifications"], "_meta": {SUBSCRIPTION: id}}
        return say(method="notifications/subscriptions/acknowledged", params=acknowledged)
    elif method == "ping":
        result = {}
    else:
        return say(id=id, error={"code": -32601, "message": "Method not found"})
    return say(id=id, result=result)


for line in sys.stdin:
    received = json.loads(line)
    for message in received if isinstance(received, list) else [received]:
        method, params = message["method"], message.get("params") or {}
        if method == "notifications/cancelled":
            cancelled.append(params["requestId"])
        elif params.get("arguments", {}).get("pause"):
            threading.Thread(target=answer, args=[message["id"], method, params], daemon=True).start()
        elif "id" in message:
            answer(message["id"], method, params)
