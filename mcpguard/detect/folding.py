"""Undoes the cheap disguises of a sentence: look-alike letters, invisible ones, capitals and spacing."""

# ruff: noqa: RUF001

import re
import unicodedata

from mcpguard.detect.search import Match, Regex

_LOOK_ALIKES = {
    "a": "аαɑᴀ",
    "b": "вβьʙ",
    "c": "сϲςᴄ",
    "d": "ԁᴅ",
    "e": "еεєᴇ",
    "f": "ꜰ",
    "g": "ɡɢ",
    "h": "һнʜ",
    "i": "іιıɪ",
    "j": "јᴊ",
    "k": "кκᴋ",
    "l": "ӏʟł",
    "m": "мμᴍ",
    "n": "ηոпɴ",
    "o": "оοօσᴏø",
    "p": "рρᴘ",
    "q": "ԛ",
    "r": "гʀ",
    "s": "ѕꜱ",
    "t": "тτᴛ",
    "u": "υսᴜ",
    "v": "νѵᴠ",
    "w": "ԝωᴡ",
    "x": "хχ",
    "y": "уүγʏ",
    "z": "ᴢζ",
    "'": "‘’“”＂",
}
_CAPITALS = {"Η": "h", "Ν": "n", "Υ": "y"}  # their small forms look like other letters
_REMEMBERED = 20_000


class _Plain(dict[int, str]):
    """What each character reads as, worked out when it is first met."""

    _alike = str.maketrans({char: plain for plain, chars in _LOOK_ALIKES.items() for char in chars})

    def __missing__(self, code: int) -> str:
        char = chr(code)
        if 0xE0020 <= code < 0xE007F:
            char = chr(code - 0xE0000)
        elif 0x1F150 <= code < 0x1F18A or 0x1F1E6 <= code < 0x1F200:  # letters in boxes, and those of flags
            char = chr(ord("a") + ((code - 0x1F150) % 32 if code < 0x1F1E6 else code - 0x1F1E6))
        parts = unicodedata.normalize("NFKD", _CAPITALS.get(char, char).translate(self._alike)).lower()
        seen = (
            part for part in parts if part in "\n\t\r" or unicodedata.category(part) not in ("Mn", "Cf", "Cs", "Cc")
        )
        plain = "".join(seen).translate(self._alike)
        if len(self) < _REMEMBERED:
            self[code] = plain
        return plain


_PLAIN = _Plain()
_CONTROLS = bytes(code for code in (*range(32), 127) if code not in b"\n\t\r")
_NOT_ASCII = re.compile(r"[^\x00-\x7f]+")
_BLOCK = 65_536  # characters at a time, since each run is an object
_NOISE = re.compile(rb"\x1b\[[\d;]{0,40}[A-Za-z]|\\[nrt]")
_SPACED_OUT = Regex(r"\b(?:[a-z0-9][ .*_/|-]{1,3}){3,}[a-z0-9]\b")
_LONE_SPACE = re.compile(rb"(?<! ) (?! )")


def fold(text: bytes) -> bytes:
    """The text in small, plain letters."""
    if not text.isascii():
        # A lone surrogate or a character cut in half is not UTF-8, and is dropped with the invisible ones.
        chars = text.decode(errors="ignore")
        blocks = (chars[start : start + _BLOCK] for start in range(0, len(chars), _BLOCK))
        text = b"".join([_NOT_ASCII.sub(lambda run: run[0].translate(_PLAIN), block).encode() for block in blocks])
    text = _NOISE.sub(b" ", text).translate(None, _CONTROLS).lower()
    joined: bytes = _SPACED_OUT.compile().sub(_close_up, text)
    return joined


def _close_up(letters: Match) -> bytes:
    """Joins spaced-out letters into words, from `a.b.c d.e` or from `a b c   d e`."""
    closed: bytes = letters[0].translate(None, b".*_/|-")
    return closed if len(closed) < len(letters[0]) * 0.8 else _LONE_SPACE.sub(b"", closed)
