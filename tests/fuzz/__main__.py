"""Fuzzes one target after another, each in a scratch home, and shows the smallest input for each kind of fault."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import click

from tests.fuzz import TARGETS


@click.command()
@click.option("--seconds", default=60, help="For each target.")
@click.argument("names", nargs=-1, type=click.Choice(TARGETS))
def main(seconds, names):
    found = Path(tempfile.mkdtemp(prefix="mcpguard-fuzz-"))
    with tempfile.TemporaryDirectory() as home:
        passed = [_fuzz(name, seconds, home, found / name) for name in names or TARGETS]
    print(f"Inputs and tracebacks are in {found}")
    sys.exit(not all(passed))


def _fuzz(name, seconds, home, found):
    found.mkdir()
    options = [f"-max_total_time={seconds}", "-timeout=60", f"-artifact_prefix={found}/"]
    run = subprocess.run(
        [sys.executable, "-m", "tests.fuzz.engine", name, found, *options],
        env={"HOME": home, "PATH": os.defpath, "PYTHONPATH": os.getcwd(), "TMPDIR": home},
        cwd=home,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    faults = sorted(found.glob("*.txt"))
    executions, edges = [(0, 0), *re.findall(r"#(\d+)\s+\w+\s+cov: (\d+)", run.stderr)][-1]
    print(f"{name}: {int(executions):,} executions, {int(edges):,} edges, {len(faults)} kinds of fault", flush=True)
    for fault in faults:
        print(f"  {fault.stem}: {fault.with_suffix('.input').read_bytes()[:200]!r}", flush=True)
    if run.returncode:
        print(run.stderr[-3000:])
    return not (faults or run.returncode)


main()
