"""Lists the tools in a JSON file, and answers a call with that file's result number `page`."""

import json
import sys

with open(sys.argv[1], "rb") as file:
    script = json.load(file)

for line in sys.stdin.buffer:
    request = json.loads(line)
    match request.get("method"):
        case "initialize":
            about = {"name": "samples", "version": "1"}
            reply = {"result": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": about}}
        case "tools/list":
            reply = {"result": {"tools": script["tools"]}}
        case "tools/call":
            reply = {"result": script["results"][request["params"]["arguments"]["page"]]}
        case _:
            reply = {"error": {"code": -32601, "message": "Method not found"}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"]} | reply), flush=True)
