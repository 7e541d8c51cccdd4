"""The RE2 patterns of a user's policy. Each sees one string at a time, so `^` and `$` mean what users expect."""

from collections.abc import Iterator, Mapping

import re2

from mcpguard.detect import encodings
from mcpguard.detect.detector import Detector, MemberHit
from mcpguard.detect.findings import Category, Hit, Json, Path
from mcpguard.detect.search import Places, utf8
from mcpguard.detect.tree import Tree
from mcpguard.errors import UsageError
from mcpguard.regexes import lazy_re

_TIED_TO_AN_END = lazy_re(r"(?<!\[)\^|\$|\\[Az]")
_ENCODED_FIELDS = frozenset({"blob", "data"})


class Patterns(Detector):
    def __init__(self, patterns: Mapping[str, str]) -> None:
        options = re2.Options()
        options.log_errors = False
        self._regexes = {}
        for key, pattern in patterns.items():
            try:
                self._regexes[key] = re2.compile(pattern.encode(), options)
            except re2.error as error:
                raise UsageError(f"pattern {key} is not valid RE2: {error}") from None
        self._is_tied_to_an_end = any(map(_TIED_TO_AN_END.search, patterns.values()))

    def may_find(self, strings: bytes) -> bool:
        return self._is_tied_to_an_end or any(regex.search(strings) for regex in self._regexes.values())

    def find(self, text: bytes, places: Places) -> Iterator[Hit]:
        for key, regex in self._regexes.items():
            for match in regex.finditer(text):
                if match.end() > match.start():
                    yield Hit(Category.PATTERN, key, *match.span())

    def find_in_structure(self, tree: Tree) -> Iterator[MemberHit]:
        """The matches in the text that a `blob` or `data` member holds as base64."""
        for key, holders in tree.by_key(_ENCODED_FIELDS).items():
            for holder in holders:
                if isinstance(string := holder[key], str) and encodings.is_all_base64(text := utf8(string)):
                    decoded = encodings.decode_base64(text)
                    for hit in self.find(decoded, ()) if encodings.is_text(decoded) else ():
                        yield MemberHit(key, string, hit.at(0, len(text), hit))


def is_file_content(path: Path, parent: Json, string: str) -> bool:
    """Whether this is the base64 of an image, a sound or a resource, whose digits match a pattern only by chance.

    A name such as `data` is not enough, and in a call's arguments the model chooses the whole shape.
    """
    if (
        not path
        or path[-1] not in _ENCODED_FIELDS
        or path[:2] in (("params", "arguments"), ("params", "inputResponses"))
    ):
        return False
    is_media = path[-1] == "data" and parent.get("type") in ("image", "audio", "blob") and "mimeType" in parent
    is_resource = path[-1] == "blob" and "uri" in parent
    text = utf8(string)
    return (is_media or is_resource) and encodings.is_all_base64(text) and not encodings.is_hexadecimal(text)
