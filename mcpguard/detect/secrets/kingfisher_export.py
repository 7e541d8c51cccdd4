"""Takes Kingfisher's built-in rules apart, into the patterns of a gate and one rule file for each."""

import json
import re
import zlib
from collections.abc import Callable
from typing import Any

import kingfisher_sdk
import re2

from mcpguard.detect.secrets.kingfisher import BLANKED, kind_of

Rule = dict[str, Any]

# Our own detectors find these. Kingfisher's rules take in far more than the secret or, the last three, match so often
# in ordinary answers, such as page tokens and signed links, that confirming them would be most of a scan.
LEFT_OUT = ("private-key", "generic-credential-uri", "mongodb-connection-string", "curl-auth", "gcp-service-account",
            "gcp-application-default", "aws-access-token", "aws-secret-access-key", "jwt")  # fmt: skip
# Two patterns cost more than all the others together. Every match of theirs holds one of these quicker parts.
_QUICKER_PARTS = (r"(?:[0-9A-Fa-f]){32}\.", r"\d{15,16}(\||%)")
_ATOM = re.compile(r"\\x\w\w|\\.|\[(?:\[:\w+:\]|\\.|[^\]])+\]| ")


def export() -> bytes:
    """Compressed lines: the gate's patterns with the partners that each needs, then a rule file for each."""
    builtin = kingfisher_sdk.Rules(cache=False)
    # A rule with a path never applies to a message.
    rules = [builtin.detail(entry["id"]) for entry in builtin.metadata()]
    rules = [rule for rule in rules if not rule["path"] and not kind_of(rule["id"]).startswith(LEFT_OUT)]
    patterns = [_for_gate(rule["pattern"]) for rule in rules]
    files = [{"rules": _with_partners(rule, builtin.detail)} for rule in rules]
    numbers = {rule["id"]: number for number, rule in enumerate(rules)}
    needs = [
        [numbers[of["rule_id"]] for of in rule["depends_on_rule"] if not of["optional"] and of["rule_id"] in numbers]
        for rule in rules
    ]
    return zlib.compress("\n".join(map(json.dumps, [[patterns, needs], *files])).encode())


def _for_gate(pattern: str) -> str:
    """Matches the text as it is wherever `pattern` matches it with blanks, which saves a pass over every message."""
    pattern = next((part for part in _QUICKER_PARTS if part in pattern), pattern)
    blanked = "".join(f"\\x{byte:02x}" for byte in BLANKED)
    return _ATOM.sub(lambda atom: f"(?:{atom[0]}|[{blanked}])" if re2.fullmatch(atom[0], " ") else atom[0], pattern)


def _with_partners(first: Rule, detail: Callable[[str], Rule]) -> list[Rule]:
    """Without the parts that contact providers."""
    rules = [first]
    for rule in rules:
        known = {other["id"] for other in rules}
        rules += [detail(partner["rule_id"]) for partner in rule["depends_on_rule"] if partner["rule_id"] not in known]
    return [rule | {"validation": None, "revocation": None} for rule in rules]
