"""Answers at once with a prepared result, so that a round trip times the path and not the server."""

import json
import sys

with open(sys.argv[1], "rb") as file:
    results = {name: [text.encode() for text in texts] for name, texts in json.load(file).items()}
tools = [{"name": name, "inputSchema": {"type": "object"}} for name in results]
results["tools/list"] = [json.dumps({"tools": tools}).encode()]
results["initialize"] = [b'{"protocolVersion":"2025-11-25","capabilities":{"tools":{}}}']

for line in sys.stdin.buffer:
    request = json.loads(line)
    if "id" in request:
        choices = results[request["params"].get("name", request["method"])]
        result = choices[request["id"] % len(choices)]
        sys.stdout.buffer.write(b'{"jsonrpc":"2.0","id":%d,"result":%b}\n' % (request["id"], result))
        sys.stdout.buffer.flush()
