"""The interface that every built-in detector has."""

from collections.abc import Iterable, Sequence
from typing import Protocol

from mcpguard.detect.findings import Hit
from mcpguard.detect.search import Places


class Detector(Protocol):
    """Finds one category of thing in one string at a time. It may be called from several threads at once."""

    @property
    def anchors(self) -> Sequence[str]:
        """Hyperscan patterns over UTF-8 bytes. The anchors of all detectors are searched for in one pass."""

    def find(self, text: bytes, places: Places) -> Iterable[Hit]:
        """The hits in `text`, which is one whole string. Called only if an anchor matched; `places` are their ends."""

    def find_in_definition(self, text: bytes) -> Iterable[Hit]:
        """Further hits in a string of a tool, prompt or server description. Called for each, anchored or not."""
