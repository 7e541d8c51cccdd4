"""Loads the two compiled matchers from their caches: Kingfisher's rules and Hyperscan databases of our anchors."""

import contextlib
import fcntl
import hashlib
import threading
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import hyperscan
import kingfisher_sdk

from mcpguard import folders


def _cache() -> Path | None:
    """None where it cannot be made: the report of just that must still be redacted."""
    try:
        return folders.private(folders.cache() / "detectors")
    except OSError:
        return None


def load_kingfisher() -> kingfisher_sdk.Scanner:
    cache = _cache()
    with contextlib.ExitStack() as stack:
        if cache:
            # Compiling takes seconds. Of guards that start together, one does it and the others wait for its file.
            with contextlib.suppress(OSError):
                lock = stack.enter_context((cache / "compiling.lock").open("w"))
                fcntl.flock(lock, fcntl.LOCK_EX)
            if any(cache.glob("*.vscdb")):
                stack.close()
        rules = kingfisher_sdk.Rules(cache=cache is not None, cache_dir=cache)
    # No detection policy, which would let a comment switch a rule off, and no memory of earlier scans.
    # Base64 is decoded by `encodings`, for every detector at once.
    return kingfisher_sdk.Scanner(rules, base64=False, dedup=False)


def return_freed_memory() -> None:
    """glibc keeps what the compilers have freed, unless it is asked."""
    import ctypes

    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


class Anchors:
    """Finds, in one pass, where the patterns of each group end."""

    def __init__(self, groups: Sequence[Sequence[str]], *, first_only: bool = False) -> None:
        self._database = _database(groups, hyperscan.HS_FLAG_SINGLEMATCH * first_only)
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


def _database(groups: Sequence[Sequence[str]], flags: int) -> hyperscan.Database:
    cache = _cache()
    path = cache and cache / f"{hashlib.sha256(repr((groups, flags)).encode()).hexdigest()[:32]}.hsdb"
    if path:
        # Hyperscan refuses a file that is damaged, or from another release or processor.
        with contextlib.suppress(OSError, hyperscan.error):
            return hyperscan.loadb(path.read_bytes(), hyperscan.HS_MODE_BLOCK)
    database = hyperscan.Database()
    database.compile(
        [pattern.encode() for group in groups for pattern in group],
        ids=[number for number, group in enumerate(groups) for _ in group],
        flags=flags,
    )
    if path:
        with contextlib.suppress(OSError):
            folders.write_atomically(path, hyperscan.dumpb(database))
    return database
