"""Keeps hostile text from acting on a terminal."""

import unicodedata

_JOINERS = "\u200c\u200d"  # Persian words and emoji sequences need them


def printable(text: str, *, keep: str = "") -> str:
    """Spell out control, bidi and invisible characters, except those in `keep`."""
    if text.isascii() and text.isprintable():
        return text
    return "".join(char if char in keep or _is_visible(char) else ascii(char)[1:-1] for char in text)


def _is_visible(char: str) -> bool:
    if "\U000e0100" <= char <= "\U000e01ef":  # variation selectors can carry hidden bytes
        return False
    return char.isprintable() or char in _JOINERS or unicodedata.category(char) == "Zs"
