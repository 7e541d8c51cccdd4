"""A 100 MB download over loopback, by curl: direct, and from inside the sandbox."""

import http.server
import os
import statistics
import subprocess
from unittest import mock

from tests.bench.harness import print_table, scratch
from tests.network import confined
from tests.network.support import serving

SIZE = 100_000_000
RUNS = 7
BODY = bytes(SIZE)


class Download(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Length", str(SIZE))
        self.end_headers()
        self.wfile.write(BODY)

    def log_message(self, *_):
        pass


def megabytes_per_second(report):
    size, seconds = report.split()
    assert int(size) == SIZE, report
    return SIZE / 1e6 / float(seconds)


def measure():
    """Median MB/s, taking turns. curl times itself, from the name lookup to the last byte."""
    with (
        scratch() as (_, env),
        mock.patch.dict(os.environ, env),
        serving(http.server.HTTPServer(("127.0.0.1", 0), Download)) as server,
    ):
        host = f"localhost:{server.server_port}"
        curl = ["curl", "-s", "--noproxy", "*", "-o", "/dev/null", "-w", "%{size_download} %{time_total}", host]
        direct, guarded = [], []
        for _ in range(RUNS):
            direct.append(megabytes_per_second(subprocess.check_output(curl, text=True)))
            guarded.append(megabytes_per_second(confined.run(curl, [host])["stdout"]))
    speeds = {"direct": statistics.median(direct), "guarded": statistics.median(guarded)}
    return speeds | {"ratio": speeds["guarded"] / speeds["direct"], "target": min(500, speeds["direct"] / 2)}


if __name__ == "__main__":
    speed = measure()
    print_table(
        ["100 MB download, direct, MB/s", "Guarded, MB/s", "Ratio", "Target, MB/s"],
        [[round(speed["direct"]), round(speed["guarded"]), speed["ratio"], round(speed["target"])]],
    )
