"""The interface that every built-in detector has."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from mcpguard.detect.findings import Hit
from mcpguard.detect.search import Places
from mcpguard.detect.tree import Tree


class MemberHit(NamedTuple):
    """A hit that holds for `string` only under `key`. The items of a list have the key None."""

    key: str | None
    string: str
    hit: Hit


class Detector:
    """Finds one kind of thing. A subclass overrides what it needs, and may be called from several threads at once."""

    anchors: Sequence[str] = ()
    """Hyperscan patterns over UTF-8. Those of all detectors are searched for in one pass, in which each string has a
    line break before and after it, and the byte 0xFF stands between two strings."""

    def may_find(self, strings: bytes) -> bool:
        """For a detector without anchors: a quick test of many strings at once. If it fails, `find` sees none."""
        return True

    def find(self, text: bytes, places: Places) -> Iterable[Hit]:
        """The hits in `text`, which is one whole string. `places` are where the anchors ended in it."""
        return ()

    def find_in_definition(self, text: bytes) -> Iterable[Hit]:
        """Further hits in a string that describes a tool, prompt or server. Called for each, anchored or not."""
        return ()

    def find_in_structure(self, tree: Tree) -> Iterable[MemberHit]:
        """The hits that depend on a value's key, parent or siblings."""
        return ()


class Probe(Detector):
    """A detector made of anchors and a function."""

    def __init__(self, anchors: Sequence[str], find: Callable[[bytes, Places], Iterable[Hit]]) -> None:
        self.anchors = anchors
        self._find = find

    def find(self, text: bytes, places: Places) -> Iterable[Hit]:
        return self._find(text, places)


def overrides(detector: Detector, method: str) -> bool:
    """Whether calling this method can find anything. Leaving out the others keeps small messages quick."""
    return getattr(type(detector), method) is not getattr(Detector, method)
