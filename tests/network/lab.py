"""A small internet in a network namespace of its own: DNS, a web server with a private CA, and a proxy.

Run under `unshare --net --mount` with a folder. Its addresses are on loopback, and nothing leads out.
"""

import base64
import http.server
import socket
import socketserver
import ssl
import subprocess
import sys
import threading
from pathlib import Path

import dns.message
import dns.rcode
import dns.rrset

ADDRESS = "93.184.215.14"
NAMES = ("api.test", "other.test")
PRIVATE_NAME, PRIVATE_ADDRESS = "wiki.test", "10.0.0.5"
PROXIED_NAME = "far.test"  # only the proxy knows it
PROXY = ("127.0.0.1", 3128)


def note(file, line):
    with (Path(sys.argv[1]) / file).open("a") as log:
        print(line, file=log)


class Names(socketserver.BaseRequestHandler):
    def handle(self):
        query = dns.message.from_wire(self.request[0])
        question, reply = query.question[0], dns.message.make_response(query, recursion_available=True)
        name, record_type = question.name.to_text(omit_final_dot=True).lower(), question.rdtype.name
        note("lookups", name)
        if record_type == "SRV":
            reply.answer.append(dns.rrset.from_text(question.name, 30, "IN", "SRV", "0 0 27017 api.test."))
        elif name not in (*NAMES, PRIVATE_NAME):
            reply.set_rcode(dns.rcode.NXDOMAIN)
        elif record_type == "A":
            address = PRIVATE_ADDRESS if name == PRIVATE_NAME else ADDRESS
            reply.answer.append(dns.rrset.from_text(question.name, 30, "IN", "A", address))
        self.request[1].sendto(reply.to_wire(), self.client_address)


class Pages(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        body = f"hello from {self.headers['Host']}".encode()
        self.send_response(200)
        self.send_header("Content-Type", "text/plain")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Proxy(Pages):
    def parse_request(self):
        parsed = super().parse_request()
        login = base64.b64decode(self.headers.get("Proxy-Authorization", "").removeprefix("Basic ")).decode()
        note("proxied", f"{self.command} {self.path} {login}")
        return parsed

    def do_CONNECT(self):
        with socket.create_connection((ADDRESS, 443)) as origin:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            threading.Thread(target=pump, args=(origin, self.connection), daemon=True).start()
            pump(self.connection, origin)
        self.close_connection = True


def pump(source, target):
    while data := source.recv(1 << 16):
        target.sendall(data)


def certify(folder):
    def request(name, *options):
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", f"{name}.key"]
        command = ["openssl", "req", "-x509", *key, "-subj", f"/CN={name}", "-out", f"{name}.pem", *options]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)

    names = ",".join(f"DNS:{name}" for name in (*NAMES, PROXIED_NAME))
    leaf = ["-addext", f"subjectAltName={names}", "-addext", "basicConstraints=CA:FALSE"]
    request("ca", "-addext", "keyUsage=keyCertSign")
    request("site", "-CA", "ca.pem", "-CAkey", "ca.key", *leaf)


def main(folder):
    assert [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en", "wl"))] == []
    (folder / "resolv.conf").write_text("nameserver 127.0.0.53\nsearch corp.test\n")
    subprocess.run(["mount", "--bind", folder / "resolv.conf", "/etc/resolv.conf"], check=True)
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    for address in (ADDRESS, PRIVATE_ADDRESS):
        subprocess.run(["ip", "address", "add", address, "dev", "lo"], check=True)
    certify(folder)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "site.pem", folder / "site.key")
    secure, plain = (http.server.ThreadingHTTPServer(("", port), Pages) for port in (443, 80))
    secure.socket = context.wrap_socket(secure.socket, server_side=True, do_handshake_on_connect=False)
    proxy, names = http.server.ThreadingHTTPServer(PROXY, Proxy), socketserver.UDPServer(("127.0.0.53", 53), Names)
    for server in (secure, plain, proxy, names):
        server.handle_error = lambda *_: None  # refused connections end abruptly
        threading.Thread(target=server.serve_forever, daemon=True).start()
    print("ready", flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
