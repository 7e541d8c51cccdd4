"""The least that any proxy on uvicorn can do: one body into the server's stdin, one line back. `PORT COMMAND...`"""

import subprocess
import sys

import uvicorn

server = subprocess.Popen(sys.argv[2:], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=2**20)


async def app(scope, receive, send):
    body = (await receive())["body"]
    answer = b""
    if b'"id"' in body:
        server.stdin.write(body + b"\n")
        server.stdin.flush()
        answer = server.stdout.readline()
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(answer))]
    await send({"type": "http.response.start", "status": 200 if answer else 202 if body else 405, "headers": headers})
    await send({"type": "http.response.body", "body": answer})


uvicorn.run(
    app,
    port=int(sys.argv[1]),
    http="httptools",
    lifespan="off",
    access_log=False,
    log_level="error",
    timeout_keep_alive=600,
)
