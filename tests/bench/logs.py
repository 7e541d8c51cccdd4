"""Times the `log` commands on a million records in 1,000 sessions: python -m tests.bench.logs

Exits with 1 if `search` is not twice as fast as jq, `verify` is under 200,000 records a second, or either takes 500 MB.
"""

import argparse
import os
import random
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from tests.audit.support import Recorder
from tests.support import MCPGUARD, ROOT, program

RECORDS_PER_SESSION = 1000
SEARCHES = {
    "denied writes": (
        ["--decision", "deny", "--tool", "write_file"],
        'select(.decision == "deny" and .tool == "write_file")',
    ),
    "a rare text": (["payroll"], 'select(.message | tojson | contains("payroll"))'),
    "a third of all": (["--tool", "read_file"], 'select(.tool == "read_file")'),
}


@dataclass
class Cost:
    seconds: float
    cpu_seconds: float
    megabytes: float
    lines: int

    def __str__(self):
        return f"{self.seconds:6.2f} s {self.cpu_seconds:6.2f} s CPU {self.megabytes:5.0f} MB"


def write_logs(folder, sessions):
    """Calls whose answers are pieces of source code, mostly short."""
    chance = random.Random(1)
    source = "".join(path.read_text() for path in sorted((ROOT / "mcpguard" / "audit").glob("*.py")))
    for number in range(sessions):
        session = Recorder(folder, server=f"server-{number % 12}")
        for call in range((RECORDS_PER_SESSION - 3) // 2 + number % 2):
            tool = chance.choice(["read_file", "write_file", "search"])
            arguments = {"path": f"/srv/{'payroll' if chance.random() < 0.001 else 'project'}/{call}.py"}
            if chance.random() < 0.01:
                session.denied(tool, arguments)
            else:
                start = chance.randrange(len(source))
                session.call(tool, arguments, source[start : start + chance.choice([20, 100, 300, 1500])])
        session.close()


def measure(*command):
    started = time.perf_counter()
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(command, stdout=output, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        assert process.returncode == 0, command[:3]
        output.seek(0)
        return Cost(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, sum(1 for _ in output))


def compare(folder, records, everything):
    """Yields whether each target is met."""

    def log(*arguments):
        return measure(MCPGUARD, "log", *arguments, "--log-dir", folder)

    verify = log("verify")
    print(f"{'verify':<24}{verify}   {records / verify.seconds:,.0f} records/s")
    yield records / verify.seconds >= 200_000 and verify.megabytes < 500
    for name, (options, jq_filter) in SEARCHES.items():
        ours, theirs = log("search", "--json", *options), measure(program("jq"), "-c", jq_filter, *folder.iterdir())
        assert ours.lines == theirs.lines > 0, (name, ours.lines, theirs.lines)
        print(f"{'search: ' + name:<24}{ours}   {theirs.seconds / ours.seconds:.1f} times as fast as jq")
        print(f"{'  jq':<24}{theirs}   {ours.lines:,} records found")
        yield theirs.seconds >= 2 * ours.seconds and ours.megabytes < 500
    if everything:
        print(f"{'list':<24}{log('list')}")
        print(f"{'sql: calls by tool':<24}{log('sql', 'SELECT tool, count(*) FROM calls GROUP BY 1')}")
        print(f"{'report':<24}{log('report', '-o', folder.parent / 'report.html')}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sessions", type=int, default=1000)
    parser.add_argument("--everything", action="store_true", help="also time list, sql and report")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="mcpguard-bench-") as scratch:
        os.environ["XDG_STATE_HOME"] = scratch
        folder = Path(scratch, "logs")
        write_logs(folder, options.sessions)
        records = sum(path.read_bytes().count(b"\n") for path in folder.iterdir())
        size = sum(path.stat().st_size for path in folder.iterdir())
        print(f"{records:,} records in {options.sessions:,} sessions, {size / 1e6:,.0f} MB")
        met = list(compare(folder, records, options.everything))
    raise SystemExit(not all(met))


if __name__ == "__main__":
    main()
