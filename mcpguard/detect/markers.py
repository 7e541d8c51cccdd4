"""`[REDACTED:kind:fingerprint]`, which only this installation can write.

A fingerprint is a keyed digest of the secret followed by a keyed check of that digest, so a marker proves itself
with the key alone, and one quoted from a manual or another machine is just text.
"""

import hashlib
from collections.abc import Iterator
from functools import lru_cache

from mcpguard.detect.detector import Detector
from mcpguard.detect.findings import Category, Hit
from mcpguard.detect.search import Places
from mcpguard.regexes import lazy_re

_MARKER = lazy_re(rb"\[REDACTED:[a-z0-9-]{1,64}:([0-9a-f]{10})([0-9a-f]{6})\]")
_NOT_IN_KIND = lazy_re(r"[^a-z0-9]+")


class Markers(Detector):
    anchors = (r"\[REDACTED:",)

    def __init__(self, key: bytes) -> None:
        self._key = hashlib.blake2s(key).digest()

    def fingerprint(self, secret: bytes) -> str:
        digest = hashlib.blake2s(secret, key=self._key, digest_size=5).hexdigest()
        return digest + self._check(digest.encode())

    def _check(self, digest: bytes) -> str:
        return hashlib.blake2s(digest, key=self._key, digest_size=3, person=b"marker").hexdigest()

    def find(self, text: bytes, places: Places) -> Iterator[Hit]:
        for marker in _MARKER.finditer(text):
            if self._check(marker[1]) == marker[2].decode():
                yield Hit(Category.MARKER, "marker", *marker.span())


@lru_cache(maxsize=1024)
def _spelled(kind: str) -> str:
    """A user's pattern can have any name, and a marker must fit inside nested JSON."""
    return _NOT_IN_KIND.sub("-", kind.lower())[:64] or "pattern"


def marker(kind: str, fingerprint: str) -> str:
    return f"[REDACTED:{_spelled(kind)}:{fingerprint}]"
