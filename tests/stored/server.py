"""A server from a Python index. Its one tool gives its version, and adds a text to a file in its home."""

import importlib.metadata
import json
import pathlib
import sys


def answer(method, params):
    if method == "initialize":
        about = {"name": "ledger", "version": "1"}
        return {"protocolVersion": params["protocolVersion"], "capabilities": {"tools": {}}, "serverInfo": about}
    if method == "tools/list":
        return {"tools": [{"name": "enter", "inputSchema": {"type": "object"}}]}
    file = pathlib.Path.home() / "ledger.txt"
    with file.open("a") as ledger:
        ledger.write(params["arguments"]["text"])
    return {"content": [{"type": "text", "text": f"{importlib.metadata.version('ledger')}: {file.read_text()}"}]}


def main():
    for message in map(json.loads, sys.stdin):
        if "id" in message:
            result = answer(message["method"], message.get("params"))
            print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
