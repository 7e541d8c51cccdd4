"""Text for a terminal, on which hostile text must not act."""

import re
import time
import unicodedata

from mcpguard.regexes import lazy_re

_JOINERS = "\u200c\u200d"  # Persian words and emoji sequences need them
_SELECTOR = lazy_re("[\U000e0100-\U000e01ef]")  # variation selectors can carry hidden bytes
_NOT_PLAIN = lazy_re("[^ -~]+")


def printable(text: str, *, keep: str = "") -> str:
    """Spell out control, bidi and invisible characters, except those in `keep`."""

    def spelled_out(run: re.Match[str]) -> str:
        return "".join(char if char in keep or _is_visible(char) else ascii(char)[1:-1] for char in run[0])

    return text if _is_printable(text) else _NOT_PLAIN.sub(spelled_out, text)


def _is_printable(text: str) -> bool:
    return text.isprintable() and (text.isascii() or not _SELECTOR.search(text))


def _is_visible(char: str) -> bool:
    return _is_printable(char) or char in _JOINERS or unicodedata.category(char) == "Zs"


def as_date(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(seconds))
