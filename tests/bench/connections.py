"""What one short connection costs from inside the sandbox: connect, one HTTP exchange, close."""

import os
import socket
import statistics
import subprocess
import sys
from unittest import mock

from tests.bench.harness import print_table, scratch
from tests.network import confined

CONNECTIONS = 300
RUNS = 7
SERVER = """
import socket, sys
listener = socket.socket(fileno=int(sys.argv[1]))
while True:
    with listener.accept()[0] as connection:
        connection.recv(4096)
        connection.sendall(b"HTTP/1.1 200 OK\\r\\nContent-Length: 2\\r\\nConnection: close\\r\\n\\r\\nok")
"""
CLIENT = """
import socket, statistics, sys, time
port, count = map(int, sys.argv[1:])
times = []
for number in range(count):
    started = time.perf_counter()
    with socket.socket() as connection:
        connection.connect(("127.0.0.1", port))
        connection.sendall(b"GET /%d HTTP/1.1\\r\\nHost: localhost\\r\\nAccept: */*\\r\\n\\r\\n" % number)
        reply = b"".join(iter(lambda: connection.recv(4096), b""))
    times.append(time.perf_counter() - started)
    assert reply.endswith(b"ok")
print(statistics.median(times) * 1000)
"""


def measure():
    """Median milliseconds, direct and guarded, taking turns. The connections follow each other without a pause."""
    with scratch() as (_, env), mock.patch.dict(os.environ, env), socket.create_server(("127.0.0.1", 0)) as listener:
        port, descriptor = listener.getsockname()[1], listener.fileno()
        client = [sys.executable, "-c", CLIENT, str(port), str(CONNECTIONS)]
        with subprocess.Popen([sys.executable, "-c", SERVER, str(descriptor)], pass_fds=[descriptor]) as server:
            try:
                direct, guarded = [], []
                for _ in range(RUNS):
                    direct.append(float(subprocess.check_output(client)))
                    guarded.append(float(confined.run(client, [f"localhost:{port}"])["stdout"]))
            finally:
                server.kill()
    return statistics.median(direct), statistics.median(guarded)


if __name__ == "__main__":
    direct, guarded = measure()
    print_table(
        ["A short connection, direct, ms", "Guarded, ms", "We add, ms", "Target"],
        [[direct, guarded, guarded - direct, 0.5]],
    )
