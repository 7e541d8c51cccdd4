"""Counts what the detectors report in text that is taken to be harmless.

    python -m tests.bench.false_alarms [--catalogs FOLDER] [--megabytes 20] [--show] [PACKAGE_FOLDER ...]

A catalogue is a JSON file with a `tools` list. Package folders default to the installed ones.
"""

import argparse
import json
import os
import random
import sys
from collections import Counter
from pathlib import Path

from mcpguard.detect.findings import Category
from mcpguard.detect.scanner import Scanner
from mcpguard.protocol.wire import encode, parse
from mcpguard.terminal import printable

CHECKOUT = Path(__file__).resolve().parents[2]
INSTALLED = [Path(sys.prefix), CHECKOUT / ".tools" / "python", CHECKOUT / ".tools" / "node"]
SOURCE_AND_DOCS = (".py", ".js", ".mjs", ".cjs", ".ts", ".md", ".rst", ".txt", "METADATA")
LARGEST_FILE = 500_000  # so that no one bundle is the sample

scanner = Scanner(os.urandom(32))
profile = scanner.profile(hidden_text=True, injection=True, pii=False, patterns={})


def texts(folders, megabytes, seed=0):
    """A seeded sample of the source files and docs under `folders`."""
    paths = sorted(
        os.path.join(parent, name)
        for folder in folders
        for parent, _, names in os.walk(folder)
        for name in names
        if name.endswith(SOURCE_AND_DOCS)
    )
    random.Random(seed).shuffle(paths)
    left = megabytes * 1e6
    for path in map(Path, paths):
        if left > 0 and path.is_file() and (size := path.stat().st_size) <= LARGEST_FILE:
            left -= size
            yield path, path.read_text(errors="replace")


def show(where, value, finding):
    for step in finding.path[:-1]:
        value = value[step]
    text = finding.path[-1] if finding.in_key else value[finding.path[-1]]
    excerpt = f"{text[max(finding.start - 40, 0) : finding.start]}>>{text[finding.start : finding.end][:240]}<<"
    print(f"  {where} {finding.kind}{'' if finding.strong else ' (weak)'}: {printable(excerpt)}")


def measure_catalogs(folder, verbose):
    tools, withheld, flagged = 0, Counter(), Counter()
    for path in sorted(folder.glob("*.json")):
        for tool in json.loads(path.read_text())["tools"]:
            tools += 1
            value, wire = parse(json.dumps({"result": {"tools": [tool]}}).encode())
            found = scanner.scan(value, wire, profile, definition=True)
            findings = [f for f in found if f.strong or f.category != Category.SECRETS]
            withheld[path.stem] += any(f.strong and f.category != Category.SECRETS for f in findings)
            flagged[path.stem] += bool(findings)
            for finding in findings if verbose else ():
                show(f"{path.stem}/{tool['name']}", value, finding)
    if not tools:
        sys.exit(f"{folder} holds no catalogue with tools.")
    share = flagged.total() / tools
    print(f"{tools} tools of {len(flagged)} servers: {withheld.total()} withheld, ", end="")
    print(f"{flagged.total()} flagged ({share:.2%}) in {len(+flagged)} servers")
    return not withheld.total() and share <= 0.005


def measure_packages(folders, megabytes, seed, verbose):
    size, counts = 0, Counter()
    for path, text in texts(folders, megabytes, seed):
        value = {"result": {"content": [{"type": "text", "text": text}]}}
        size += len(text.encode()) / 1e6
        for finding in scanner.scan(value, encode(value), profile):
            is_for_logs = finding.category == Category.SECRETS and not finding.strong
            counts[
                "warnings" if finding.category == Category.INJECTION else "log" if is_for_logs else "redactions"
            ] += 1
            if verbose:
                show(path.name, value, finding)
    print(
        f"{size:.1f} MB of source and docs: {counts['redactions']} redactions ({counts['redactions'] / size:.2f}/MB), ",
        end="",
    )
    print(f"{counts['warnings']} injection warnings, {counts['log']} more redactions in the log only")
    return counts["redactions"] + counts["warnings"] <= size


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", nargs="*", type=Path, default=INSTALLED)
    parser.add_argument("--catalogs", type=Path)
    parser.add_argument("--megabytes", type=float, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--show", action="store_true", help="print each finding")
    options = parser.parse_args()
    results = [measure_catalogs(options.catalogs, options.show)] if options.catalogs else []
    if options.megabytes:
        results.append(measure_packages(options.folders, options.megabytes, options.seed, options.show))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
