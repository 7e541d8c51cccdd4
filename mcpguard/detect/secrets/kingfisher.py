"""Kingfisher's rules, each loaded only once its pattern has been seen.

All of them together take 0.3 s and 38 MB, and most sessions meet none. So their patterns form a gate of our own, and
the rule behind a pattern that matches has the last word, with its filters and its partner keys.
"""

import importlib.util
import json
import os
import subprocess
import sys
import tempfile
import threading
import zlib
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from mcpguard.detect import engines

if TYPE_CHECKING:
    import kingfisher_sdk

Key = tuple[str, int, int]  # its kind, start and end

# Kingfisher reads text with many NULs as UTF-16, and most of its rules want a space or quote after a key.
BLANKED = b"\0\x1b)]}<&,*\\#?" + bytes(range(0x80, 0x100))
READABLE = bytes.maketrans(BLANKED, b" " * len(BLANKED))
# Some rules take quadratic time on a flood of near-matches, so they are given a long text in pieces. Each comes with
# enough of its neighbours for the longest key.
_PIECE, _BEFORE, _AFTER = 32_768, 512, 2_304
_RULES_KEPT = 64


class Kingfisher:
    def __init__(self) -> None:
        self._packed, patterns, self._needs = engines.cached(f"{_release()}.rules", _export, _with_patterns)
        self._gate = engines.Anchors([[pattern] for pattern in patterns], first_only=True)
        self._load = lru_cache(_RULES_KEPT)(self._load_rule)

    def seen_in(self, text: bytes) -> list[int]:
        """The rules whose patterns match. Some match any `key: VALUE`, and count only beside a partner."""
        seen = self._gate.find(text)
        return [rule for rule in seen if all(partner in seen for partner in self._needs[rule])] if seen else []

    def find(self, text: bytes) -> list[Key]:
        pieces: dict[int, list[int]] = {}
        for start in range(0, len(text), _PIECE):
            for rule in self.seen_in(_piece(text, start)):
                pieces.setdefault(rule, []).append(start)
        return [key for rule in sorted(pieces) for key in _confirmed(*self._load(rule), text, pieces[rule])]

    def _load_rule(self, number: int) -> tuple[str, "kingfisher_sdk.Scanner"]:
        import kingfisher_sdk

        rules = zlib.decompress(self._packed).splitlines()[1 + number]
        cache = engines.cache_folder()
        # In memory, since the report of a full disk must be redacted too. macOS and conda's Python lack that.
        in_memory = getattr(os, "memfd_create", None)
        with open(in_memory("rules"), "wb") if in_memory else tempfile.TemporaryFile() as file:
            file.write(rules)
            file.seek(0)
            loaded = kingfisher_sdk.Rules(
                [f"/dev/fd/{file.fileno()}"], builtins=False, cache=cache is not None, cache_dir=cache
            )
        # No detection policy, which would let a comment switch a rule off, and no memory of earlier scans.
        # Base64 is decoded by `encodings`, for every detector at once.
        return json.loads(rules)["rules"][0]["id"], kingfisher_sdk.Scanner(loaded, base64=False, dedup=False)


_loading = threading.Lock()
_loaded: list[Kingfisher] = []


def load() -> Kingfisher:
    """The one instance of this process."""
    with _loading:
        if not _loaded:
            _loaded.append(Kingfisher())
    return _loaded[0]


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
    """Changes with Kingfisher's install and with ours, and needs no import."""
    package = importlib.util.find_spec("kingfisher_sdk")
    assert package and package.origin
    files = package.origin, __file__, Path(__file__).with_name("kingfisher_export.py")
    return engines.digest([(file, os.stat(file).st_mtime_ns) for file in files])


def _with_patterns(packed: bytes) -> tuple[bytes, list[str], list[list[int]]]:
    patterns, needs = json.loads(zlib.decompress(packed).partition(b"\n")[0])
    return packed, patterns, needs


def _export() -> bytes:
    """In a process of its own, which takes all the memory that this needs with it."""
    program = (
        "import sys; sys.path[:] = sys.argv[1:]; from mcpguard.detect.secrets.kingfisher_export import export;"
        "sys.stdout.buffer.write(export())"
    )
    return subprocess.check_output([sys.executable, "-I", "-c", program, *sys.path], stdin=subprocess.DEVNULL)
