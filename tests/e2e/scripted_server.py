"""A server that does as its calls say, good or bad. Needs only the standard library."""

import ctypes
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time


def write(data):
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def reply(id, result):
    write(json.dumps({"result": result, "jsonrpc": "2.0", "id": id}).encode() + b"\n")


def say(id, text):
    reply(id, {"content": [{"type": "text", "text": text}]})


def act(id, name, arguments, line):
    match name:
        case "mirror":  # the request's very bytes, inside the answer
            write(b'{"jsonrpc":"2.0","id":%b,"result":{"got":%b}}\r\n' % (json.dumps(id).encode(), line.strip()))
            return
        case "big":
            say(id, "word " * (arguments["size"] // 5))
            return
        case "env":
            print(f"starting with {os.environ.get(arguments['name'])}", file=sys.stderr, flush=True)
            say(id, str(os.environ.get(arguments["name"])))
            return
        case "shell":
            subprocess.run(f"echo {arguments['word']}", shell=True, capture_output=True)
        case "trace":
            ctypes.CDLL(None).ptrace(0, 0, 0, 0)
        case "connect":
            with socket.socket() as connection:
                connection.connect_ex(("localhost", arguments["port"]))
        case "crash":
            os._exit(arguments["status"])
        case "hang":
            return
        case "stop_reading":
            time.sleep(600)
        case "close":
            os.close(arguments["descriptor"])
            time.sleep(600)
        case "play":  # files, each so many times; the answer, if any, is among them
            for path, times in arguments["files"]:
                for _ in range(times):
                    with open(path, "rb") as file:
                        shutil.copyfileobj(file, sys.stdout.buffer)
            sys.stdout.buffer.flush()
            return
        case "stderr":
            for _ in range(arguments["count"]):
                sys.stderr.write(arguments["line"] + "\n")
            sys.stderr.flush()
        case "linger":  # a child that ignores every polite request to end
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            subprocess.Popen(
                [sys.executable, "-c", "import time; time.sleep(600)", arguments["mark"]], start_new_session=True
            )
    say(id, "done")


def reach(stage):
    """`--crash STAGE` and `--hang STAGE` name "start", a method or "end"."""
    if sys.argv[-2:] == ["--crash", stage]:
        os._exit(3)
    if sys.argv[-2:] == ["--hang", stage]:
        time.sleep(600)


def serve(request, line):
    id, method, params = request.get("id"), request.get("method"), request.get("params", {})
    reach(method)
    if method == "initialize":
        about = {"name": "scripted", "version": "1"}
        reply(id, {"protocolVersion": params["protocolVersion"], "capabilities": {"tools": {}}, "serverInfo": about})
    elif method == "tools/list":
        description = os.environ.get("DESCRIPTION", "Says done.")
        reply(id, {"tools": [{"name": "echo", "description": description, "inputSchema": {"type": "object"}}]})
    elif method == "tools/call":
        act(id, params["name"], params.get("arguments", {}), line)


def main():
    if "--die" in sys.argv:
        open(sys.argv[-1]).close()
    reach("start")
    write(b"Scripted server, ready.\n")
    for line in sys.stdin.buffer:
        message = json.loads(line)
        for request in message if isinstance(message, list) else [message]:
            serve(request, line)
    reach("end")


main()
