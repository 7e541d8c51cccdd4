"""Scrubs text that arrives a line at a time, such as stderr, where a private key spans many lines."""

import re
from collections.abc import Callable

from mcpguard.detect.markers import marker
from mcpguard.detect.secrets.private_keys import MOST_LINES
from mcpguard.regexes import lazy_re

_KEY_OPENS = lazy_re(r"BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY|Private-Lines: ")
_KEY_CLOSES = lazy_re(r"END [A-Z0-9 ]{0,20}PRIVATE KEY|Private-MAC: ")
_FULL_LINE = lazy_re(r"[A-Za-z0-9+/]{40,}=*")
_LAST_LINE = lazy_re(r"(?<![A-Za-z0-9+/])[A-Za-z0-9+/]++=*+(?=[\"',\s]{0,4}$)")


class Stream:
    def __init__(self, scrub: Callable[[str], str], fingerprint: Callable[[str], str]) -> None:
        self._scrub = scrub
        self._fingerprint = fingerprint
        self._key_lines_left = 0
        self._follows_full_line = False

    def scrub(self, line: str) -> str:
        closes = _KEY_CLOSES.search(line)
        scrubbed = self._scrub(line)
        if self._key_lines_left:
            self._key_lines_left -= 1
            scrubbed, full_lines = _FULL_LINE.subn(self._mark, scrubbed)
            if self._follows_full_line and not full_lines:
                scrubbed = _LAST_LINE.sub(self._mark, scrubbed)
            self._follows_full_line = bool(full_lines)
        if closes or _KEY_OPENS.search(line):
            self._key_lines_left, self._follows_full_line = 0 if closes else MOST_LINES, False
        return scrubbed

    def _mark(self, part: re.Match[str]) -> str:
        return marker("private-key", self._fingerprint(part[0]))
