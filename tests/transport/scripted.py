"""HTTP servers on loopback whose every move a test decides."""

import contextlib
import json
import secrets
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Exchange(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        self.body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.message = json.loads(self.body) if self.body.startswith(b"{") else {}
        # One handler serves a whole connection, so keep a copy.
        self.server.seen.append(Seen(self.command, self.path, self.headers, self.body, self.message))
        with contextlib.suppress(ConnectionError):
            self.server.handle(self)

    do_GET = do_DELETE = do_POST

    def reply(self, status, body=b"", **headers):
        if not isinstance(body, bytes):
            body, headers = json.dumps(body).encode(), {"content_type": "application/json", **headers}
        self._head(status, content_length=len(body), **headers)
        self.wfile.write(body)

    def result(self, value, **headers):
        self.reply(200, self.answer(value), **headers)

    def answer(self, value):
        return {"jsonrpc": "2.0", "id": self.message["id"], "result": value}

    def start_stream(self, status=200, content_type="text/event-stream", **headers):
        self._head(status, content_type=content_type, connection="close", **headers)

    def event(self, message, **fields):
        lines = [f"{name}: {value}\n" for name, value in fields.items()]
        self.wfile.write(
            f"{''.join(lines)}data: {message if isinstance(message, str) else json.dumps(message)}\n\n".encode()
        )

    def hang_up(self):
        self.close_connection = True

    def wait_for_client_to_hang_up(self):
        self.rfile.read(1)
        self.hang_up()

    def _head(self, status, **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()

    def log_message(self, *_):
        pass


class Seen(NamedTuple):
    verb: str
    path: str
    headers: object
    body: bytes
    message: dict


class Scripted(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, port=0):
        super().__init__(("127.0.0.1", port), Exchange)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.seen = []
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def handle(self, exchange):
        exchange.reply(404)

    def __exit__(self, *outcome):
        self.shutdown()
        super().__exit__(*outcome)


def text(value):
    return {"content": [{"type": "text", "text": value}]}


class Remote(Scripted):
    """A legacy Streamable HTTP server with sessions. `on[method or verb]` replaces what it does."""

    def __init__(self, port=0):
        super().__init__(port)
        self.url = f"{self.origin}/mcp"
        self.sessions = set()
        self.on = {}

    def got(self, method):
        return [seen for seen in self.seen if method in (seen.verb, seen.message.get("method"))]

    def handle(self, exchange):
        self.on.get(exchange.message.get("method", exchange.command), self.behave)(exchange)

    def behave(self, exchange):
        method = exchange.message.get("method")
        if method == "initialize":
            self.sessions.add(session := secrets.token_hex(8))
            version = exchange.message["params"]["protocolVersion"]
            welcome = {"protocolVersion": version, "capabilities": {"tools": {"listChanged": True}}}
            exchange.result(welcome | {"serverInfo": {"name": "remote", "version": "1"}}, mcp_session_id=session)
        elif exchange.headers["mcp-session-id"] not in self.sessions:
            exchange.reply(404)
        elif exchange.command != "POST":
            exchange.reply(405)
        elif not method or "id" not in exchange.message:
            exchange.reply(202)
        else:
            exchange.result({"tools/call": text("done"), "tools/list": {"tools": []}}.get(method, {}))
