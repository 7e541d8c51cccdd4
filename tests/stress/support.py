"""The installed guard, with its sandbox, under a cap on memory. The cap on time is pytest's, and only catches hangs."""

import contextlib
import json
import tempfile
import threading
from pathlib import Path

from tests.e2e.hosts import MEGABYTE, BareHost, with_policy
from tests.support import program

CAP = 256 * MEGABYTE  # an idle guard takes about 100 MiB of it
WORDS = b"word " * (MEGABYTE // 5)


def capped(size=CAP):
    """Goes in front of the guard's command. The limit is soft, so that the sandbox can give the server its own."""
    return [program("prlimit"), f"--data={size}:"]


def line(**message):
    return json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n"


def script(folder, *parts):
    """The scripted server's `files` for writing each (bytes, times) in turn."""
    files = []
    for data, times in parts:
        with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
            file.write(data)
        files.append([file.name, times])
    return files


def log_size(home):
    return sum(file.stat().st_size for file in Path(home).rglob("*.jsonl"))


class CappedHost(BareHost):
    def __init__(self, account, policy="{}", *server_flags, cap=CAP, **options):
        self._scripts = account.folder / "scripts"
        self._scripts.mkdir(exist_ok=True)
        arguments = ["--read", self._scripts, *with_policy(account, policy), *server_flags]
        super().__init__(account, *arguments, launcher=capped(cap), **options)

    def play(self, *parts, then_answer=True):
        """Starts a call in which the server writes each (bytes, times)."""
        answer = line(id=self.last_id + 1, result={"content": [{"type": "text", "text": "done"}]})
        self.start_call("play", files=script(self._scripts, *parts, (answer, int(then_answer))))

    def play_result(self, value):
        """Starts a call whose answer holds this JSON."""
        answer = b'{"jsonrpc":"2.0","id":%d,"result":{"content":[],"value":%b}}\n' % (self.last_id + 1, value)
        self.play((answer, 1), then_answer=False)

    def pour(self, *parts):
        """Writes each (bytes, times) in the background, for as long as the guard takes them."""

        def write():
            with contextlib.suppress(BrokenPipeError, ValueError):
                for data, times in parts:
                    for _ in range(times):
                        self.write(data)

        writer = threading.Thread(target=write, daemon=True)
        writer.start()
        return writer
