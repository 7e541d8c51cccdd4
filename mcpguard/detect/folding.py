"""Undoes the cheap disguises of a sentence: look-alike letters, invisible ones, capitals, leetspeak and spacing."""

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
_LEET = {"a": "4@", "e": "3", "i": "1!", "l": "1|", "o": "0", "s": "5$", "t": "7", "g": "9"}
_REMEMBERED = 20_000


class _Plain(dict[int, str]):
    """What each character reads as, worked out when it is first met."""

    _alike = str.maketrans({char: plain for plain, chars in _LOOK_ALIKES.items() for char in chars})

    def __missing__(self, code: int) -> str:
        char = chr(code)
        if 0xE0020 <= code < 0xE007F:
            char = chr(code - 0xE0000).replace('"', "'")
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
    """Small, plain letters. Line breaks and double quotes stay as many as they were, to find the way back."""
    if not text.isascii():
        # A lone surrogate or a character cut in half is not UTF-8, and is dropped with the invisible ones.
        chars = text.decode(errors="ignore")
        blocks = (chars[start : start + _BLOCK] for start in range(0, len(chars), _BLOCK))
        text = b"".join([_NOT_ASCII.sub(lambda run: run[0].translate(_PLAIN), block).encode() for block in blocks])
    text = _NOISE.sub(b" ", text).translate(None, _CONTROLS).lower()
    joined: bytes = _SPACED_OUT.compile().sub(_close_up, text)
    return joined


def _close_up(letters: Match) -> bytes:
    """Between letters there are signs and between words spaces, or else one space and several."""
    closed: bytes = letters[0].translate(None, b".*_/|-")
    return closed if len(closed) < len(letters[0]) * 0.8 else _LONE_SPACE.sub(b"", closed)


_PIECE = re.compile(r"\\.|\[(?:\\.|[^\]])*\]|\(\?\w*:|\{[\d,]+\}|\.\.\.|.", re.DOTALL)
_SPELLINGS = {letter: f"[{letter}{others}]" for letter, others in _LEET.items()} | {
    " ": r"[\s_*`',+-]*",  # optional, since letters that were spaced out come back as one word
    r"\b": r"(?:\b|_)",
    "...": r"""(?:"?(?:[^\s"]*[^\s.!?;"])?"?,?\s+){0,9}?"?[^\s"]*?""",  # never past the end of a sentence
}


def tolerant(pattern: str) -> Regex:
    """A pattern for folded text. It also reads leetspeak; a space is any gap between words; `...` is a few words."""
    return Regex(
        "".join(
            _SPELLINGS.get(piece, piece) if piece.isascii() else piece.translate(_PLAIN)
            for piece in _PIECE.findall(pattern)
        )
    )


def _skeleton_table() -> bytes:
    table = bytearray(bytes(range(256)).lower())
    for char in b"\t\n\r_*`'+-\\":
        table[char] = ord(" ")
    for letter, others in _LEET.items():
        for char in (letter + letter.upper() + others).encode():
            table[char] = ord(letter.replace("l", "i"))  # `1` stands for either
    return bytes(table)


SKELETON = _skeleton_table()  # the part of folding that is one `translate`, cheap enough for every byte of a message


def skeletal(cue: str) -> str:
    """A Hyperscan pattern for text that went through `SKELETON`. Spaces and `...` mean what they do in `tolerant`."""
    return "".join(_skeletal(piece) for piece in _PIECE.findall(cue))


def _skeletal(piece: str) -> str:
    if piece in (" ", "..."):
        return " {0,3}" if piece == " " else "[^.]{0,48}"
    if piece.isalnum() or not piece.isascii() or piece == r"\|":
        return "(?:" + "".join(f"\\x{byte:02x}" for byte in piece.lstrip("\\").encode().translate(SKELETON)) + ")"
    return piece
