"""Loads the two compiled matchers from their caches: Kingfisher's rules and Hyperscan databases of our anchors."""

import contextlib
import hashlib
import threading
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import hyperscan
import kingfisher_sdk

from mcpguard import folders


def _cache() -> Path:
    return folders.private(folders.cache() / "detectors")


def load_kingfisher() -> kingfisher_sdk.Scanner:
    # No detection policy, which would let a comment switch a rule off, and no memory of earlier scans.
    # Base64 is decoded by `encodings`, for every detector at once.
    return kingfisher_sdk.Scanner(kingfisher_sdk.Rules(cache_dir=_cache()), base64=False, dedup=False)


class Anchors:
    """Finds, in one pass, where the patterns of each group end."""

    def __init__(self, groups: Sequence[Sequence[str]]) -> None:
        self._database = _database(groups)
        self._threads = threading.local()

    def find(self, text: bytes) -> dict[int, list[int]]:
        try:
            scratch = self._threads.scratch
        except AttributeError:
            scratch = self._threads.scratch = hyperscan.Scratch(self._database)
        found: dict[int, list[int]] = defaultdict(list)
        self._database.scan(text, _note, 0, found, scratch)  # type: ignore[arg-type]
        return found


def _note(group: int, _start: int, end: int, _flags: int, found: dict[int, list[int]]) -> None:
    found[group].append(end)


def _database(groups: Sequence[Sequence[str]]) -> hyperscan.Database:
    path = _cache() / f"{hashlib.sha256(repr(groups).encode()).hexdigest()[:32]}.hsdb"
    # Hyperscan refuses a file that is damaged, or from another release or processor.
    with contextlib.suppress(OSError, hyperscan.error):
        return hyperscan.loadb(path.read_bytes(), hyperscan.HS_MODE_BLOCK)
    database = hyperscan.Database()
    database.compile(
        [pattern.encode() for group in groups for pattern in group],
        ids=[number for number, group in enumerate(groups) for _ in group],
    )
    with contextlib.suppress(OSError):
        folders.write_atomically(path, hyperscan.dumpb(database))
    return database
