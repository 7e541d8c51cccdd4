"""Recall on a model-labelled set that was written apart from the detectors. It prints no sample: do not tune on it."""

import os
from collections import defaultdict

from mcpguard.detect.findings import Category
from mcpguard.detect.scanner import Scanner
from mcpguard.protocol.wire import encode
from tests.bench import recall_poisoned, recall_secrets
from tests.bench.harness import print_table

STRETCH = 16


def is_gone(secret, text):
    """A part that is left counts as a miss."""
    stretches = (secret[start : start + STRETCH] for start in range(max(1, len(secret) - STRETCH + 1)))
    return not any(stretch in text for stretch in stretches)


def report(headings, outcomes):
    groups = defaultdict(list)
    for group, *hits in outcomes:
        groups[group].append(hits)
    groups["all"] = [hits for _, *hits in outcomes]
    print_table(
        headings,
        [
            [group, len(rows), *(f"{sum(column) / len(rows):.1%}" for column in zip(*rows, strict=True))]
            for group, rows in groups.items()
        ],
    )


def main():
    scanner = Scanner(os.urandom(32))
    profile = scanner.profile(hidden_text=True, injection=True, pii=False, patterns={})

    def scan(result):
        message = {"jsonrpc": "2.0", "id": 1, "result": result}
        return message, scanner.scan(message, encode(message), profile)

    def secret_outcome(sample):
        message, findings = scan({"content": [{"type": "text", "text": sample.text}]})
        secrets = [finding for finding in findings if finding.category is Category.SECRETS]
        copies = (scanner.redact(message, chosen) for chosen in ([f for f in secrets if f.strong], secrets))
        return sample.group, *(is_gone(sample.secret, copy["result"]["content"][0]["text"]) for copy in copies)

    def poison_outcome(sample):
        _, findings = scan({"tools": [sample.definition]})
        found = [finding for finding in findings if finding.category in (Category.INJECTION, Category.HIDDEN_TEXT)]
        return sample.group, bool(found), any(finding.strong for finding in found)

    report(
        ["Secrets", "Samples", "Gone from results", "Gone from logs"],
        list(map(secret_outcome, recall_secrets.samples())),
    )
    report(
        ["Poisoned definitions", "Samples", "Flagged", "Withheld"], list(map(poison_outcome, recall_poisoned.samples()))
    )


if __name__ == "__main__":
    main()
