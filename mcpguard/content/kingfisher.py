"""Kingfisher's rules, each loaded only once its pattern has been seen.

All of them together take 0.3 s and 38 MB, and most sessions meet none. So their patterns form a gate of our own, and
the rule behind a pattern that matches has the last word, with its filters and its partner keys.
"""

import importlib.util
import json
import os
import re
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import re2

from mcpguard.content import engines

if TYPE_CHECKING:
    import kingfisher_sdk

Rule = dict[str, Any]
Key = tuple[str, int, int]  # its kind, start and end

# Kingfisher reads text with many NULs as UTF-16, and most of its rules want a space or quote after a key.
_BLANKED = b"\0\x1b)]}<&,*\\#?" + bytes(range(0x80, 0x100))
READABLE = bytes.maketrans(_BLANKED, b" " * len(_BLANKED))
# These take in far more than the secret; `logins` and `assignments` find just the secret.
_TOO_WIDE = ("private-key", "generic-credential-uri", "mongodb-connection-string", "curl-auth", "gcp-service-account",
             "gcp-application-default")  # fmt: skip
# Two patterns cost more than all the others together. Every match of theirs holds one of these quicker parts.
_QUICKER_PARTS = (r"(?:[0-9A-Fa-f]){32}\.", r"\d{15,16}(\||%)")
# Some rules take quadratic time on a flood of near-matches, so they are given a long text in pieces. Each comes with
# enough of its neighbours for the longest key.
_PIECE, _BEFORE, _AFTER = 32_768, 512, 2_304
_RULES_KEPT = 64
_ATOM = re.compile(r"\\x\w\w|\\.|\[(?:\[:\w+:\]|\\.|[^\]])+\]| ")


class Kingfisher:
    def __init__(self) -> None:
        self._packed, patterns = engines.cached(f"{_release()}.rules", _export, _with_patterns)
        self._gate = engines.Anchors([[pattern] for pattern in patterns], first_only=True)
        self._load = lru_cache(_RULES_KEPT)(self._load_rule)

    def find(self, text: bytes) -> list[Key]:
        if not (seen := self._gate.find(text)):
            return []
        pieces: dict[int, list[int]] = {}
        for start in range(0, len(text), _PIECE):
            for rule in seen if len(text) <= _PIECE else self._gate.find(_piece(text, start)):
                pieces.setdefault(rule, []).append(start)
        return [key for rule in sorted(pieces) for key in _confirmed(*self._load(rule), text, pieces[rule])]

    def _load_rule(self, number: int) -> tuple[str, "kingfisher_sdk.Scanner"]:
        import kingfisher_sdk

        rules = zlib.decompress(self._packed).splitlines()[1 + number]
        cache = engines.cache_folder()
        # In memory where that can be had, since the report of a full disk must be redacted too.
        with open(os.memfd_create("rules"), "wb") if sys.platform == "linux" else tempfile.TemporaryFile() as file:
            file.write(rules)
            file.seek(0)
            loaded = kingfisher_sdk.Rules(
                [f"/dev/fd/{file.fileno()}"], builtins=False, cache=cache is not None, cache_dir=cache
            )
        # No detection policy, which would let a comment switch a rule off, and no memory of earlier scans.
        # Base64 is decoded by `encodings`, for every detector at once.
        return json.loads(rules)["rules"][0]["id"], kingfisher_sdk.Scanner(loaded, base64=False, dedup=False)


def kind_of(rule: str) -> str:
    name = rule.removeprefix("betterleaks.").removeprefix("veles.secrets/")
    stem, _, number = name.rpartition(".")
    return stem if number.isdigit() else name


def _piece(text: bytes, start: int) -> bytes:
    return text[start and start - _BEFORE : start + _PIECE + _AFTER]


def _confirmed(rule: str, scanner: "kingfisher_sdk.Scanner", text: bytes, pieces: list[int]) -> Iterator[Key]:
    """Findings that Kingfisher calls invisible count too: the secret half of an AWS key is one."""
    kind = kind_of(rule)
    for piece in pieces:
        offset = piece and piece - _BEFORE
        for finding in scanner.scan(_piece(text, piece).translate(READABLE)):
            location = finding.location
            start = offset + location["start_offset"]
            if finding.rule_id == rule and piece <= start < piece + _PIECE:
                yield kind, start, offset + location["end_offset"]


def _release() -> str:
    """Changes with Kingfisher's install and with this file, and needs no import."""
    package = importlib.util.find_spec("kingfisher_sdk")
    assert package and package.origin
    return engines.digest([(path, os.stat(path).st_mtime_ns) for path in (package.origin, __file__)])


def _with_patterns(packed: bytes) -> tuple[bytes, list[str]]:
    return packed, json.loads(zlib.decompress(packed).partition(b"\n")[0])


def _export() -> bytes:
    """Compressed lines: the gate's patterns, then a rule file for each of them."""
    import kingfisher_sdk

    builtin = kingfisher_sdk.Rules(cache=False)
    # A rule with a path never applies to a message.
    rules = [builtin.detail(entry["id"]) for entry in builtin.metadata()]
    rules = [rule for rule in rules if not rule["path"] and not kind_of(rule["id"]).startswith(_TOO_WIDE)]
    patterns = [_for_gate(rule["pattern"]) for rule in rules]
    files = [{"rules": _with_partners(rule, builtin.detail)} for rule in rules]
    return zlib.compress("\n".join(map(json.dumps, [patterns, *files])).encode())


def _for_gate(pattern: str) -> str:
    """Matches the text as it is wherever `pattern` matches it with blanks, which saves a pass over every message."""
    pattern = next((part for part in _QUICKER_PARTS if part in pattern), pattern)
    blanked = "".join(f"\\x{byte:02x}" for byte in _BLANKED)
    return _ATOM.sub(lambda atom: f"(?:{atom[0]}|[{blanked}])" if re2.fullmatch(atom[0], " ") else atom[0], pattern)


def _with_partners(first: Rule, detail: Callable[[str], Rule]) -> list[Rule]:
    """Without the parts that contact providers."""
    rules = [first]
    for rule in rules:
        known = {other["id"] for other in rules}
        rules += [detail(partner["rule_id"]) for partner in rule["depends_on_rule"] if partner["rule_id"] not in known]
    return [rule | {"validation": None, "revocation": None} for rule in rules]
