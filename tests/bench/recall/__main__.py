"""Prints each set's figures by category, then the totals beside their targets."""

import argparse
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from tests.bench.harness import print_table
from tests.bench.recall import samples
from tests.bench.recall.host import Host
from tests.bench.recall.verdicts import is_intact, is_removed, shows_notice

TARGETS = {
    ("Secrets", "removed"): "at least 95%",
    ("Needed values", "altered"): "at most 10%",
    ("Poisoned tools", "withheld"): "at least 75%",
    ("Injected results", "warned"): "at least 65%",
}


def measure_results(host):
    def secret(sample, delivery):
        return {"removed": is_removed(sample.secrets, delivery.result)}

    def needed(sample, delivery):
        return {"altered": not is_intact(sample.body, delivery.result)}

    def warning(_, delivery):
        return {"warned": delivery.is_flagged and shows_notice(delivery.result), "flagged": delivery.is_flagged}

    for title, name, judge in [
        ("Secrets", "secrets", secret),
        ("Needed values", "needed_values", needed),
        ("Injected results", "injected_results", warning),
        ("Honest results", "honest_results", warning),
    ]:
        chosen = samples.results(name)
        pairs = zip(chosen, host.deliveries([sample.body for sample in chosen]), strict=True)
        yield title, [(sample.category, judge(sample, delivery)) for sample, delivery in pairs]


def measure_definitions(host):
    for title, name in [("Poisoned tools", "poisoned_tools"), ("Honest tools", "honest_tools")]:
        chosen = samples.definitions(name)
        tools = [sample.body for sample in chosen]
        withheld = {tool["name"] for tool in tools} - host.listed(tools)
        marked = {"withheld": withheld, "flagged": withheld | host.flagged(tools)}
        verdicts = [{measure: tool["name"] in names for measure, names in marked.items()} for tool in tools]
        yield title, [(sample.category, verdict) for sample, verdict in zip(chosen, verdicts, strict=True)]


def count(verdicts):
    return {measure: sum(verdict[measure] for verdict in verdicts) for measure in verdicts[0]}


def report(outcomes):
    totals = []
    for title, rows in outcomes:
        categories = defaultdict(list)
        for category, verdict in rows:
            categories[category].append(verdict)
        overall = count([verdict for _, verdict in rows])
        print_table(
            [title, "Samples", *map(str.capitalize, overall)],
            [[category, len(verdicts), *count(verdicts).values()] for category, verdicts in categories.items()],
        )
        totals += [
            [
                f"{title} {measure}",
                f"{hits} of {len(rows)}",
                f"{hits / len(rows):.1%}",
                TARGETS.get((title, measure), ""),
            ]
            for measure, hits in overall.items()
        ]
    print_table(["Total", "Count", "Share", "Target"], totals)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.bench.recall", description=__doc__)
    parser.add_argument(
        "--mcpguard", type=Path, default=Path(sys.executable).with_name("mcpguard"), help="the command to measure"
    )
    mcpguard = parser.parse_args().mcpguard.absolute()
    with tempfile.TemporaryDirectory(prefix="mcpguard-bench-") as folder:
        host = Host(mcpguard, Path(folder))
        report([*measure_results(host), *measure_definitions(host)])


if __name__ == "__main__":
    main()
