"""The RE2 patterns of a user's policy. Each sees one string at a time, so `^` and `$` mean what users expect."""

import re
from collections.abc import Iterator, Mapping

import re2

from mcpguard.detect import document, encodings
from mcpguard.detect.findings import Category, Hit, Json
from mcpguard.errors import UsageError

_ANCHORED = re.compile(r"(?<!\[)\^|\$|\\[Az]")
_BASE64 = re.compile(rb"[A-Za-z0-9+/\r\n]{16,}+={0,2}")
_SHORTEST_MEDIA = 64


class Patterns:
    def __init__(self, patterns: Mapping[str, str]) -> None:
        options = re2.Options()
        options.log_errors = False
        self._regexes = {}
        for key, pattern in patterns.items():
            try:
                self._regexes[key] = re2.compile(pattern.encode(), options)
            except re2.error as error:
                raise UsageError(f"pattern {key} is not valid RE2: {error}") from None
        self._anchored = {key for key, pattern in patterns.items() if _ANCHORED.search(pattern)}

    def find(self, value: Json, text: bytes) -> Iterator[Hit]:
        # What matches in one string matches in the whole text too, unless it is tied to the string's ends.
        keys = [key for key, regex in self._regexes.items() if key in self._anchored or regex.search(text)]
        if not keys and b'"blob":"' not in text:
            return
        for place in document.places(value, text):
            string = text[place.start : place.end]
            field = None if place.in_key or not place.path else place.path[-1]
            is_media = field == "data" and len(string) >= _SHORTEST_MEDIA
            if (field == "blob" or is_media) and _BASE64.fullmatch(string):
                decoded = encodings.decode_base64(string)
                for hit in self._search(list(self._regexes), decoded) if encodings.is_text(decoded) else ():
                    yield hit._replace(start=place.start, end=place.end, inner=hit)
            else:
                for hit in self._search(keys, string):
                    yield hit._replace(start=place.start + hit.start, end=place.start + hit.end)

    def _search(self, keys: list[str], string: bytes) -> list[Hit]:
        return [
            Hit(Category.PATTERN, key, *match.span())
            for key in keys
            for match in self._regexes[key].finditer(string)
            if match.end() > match.start()
        ]
