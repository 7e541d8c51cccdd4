"""Private keys in PEM, OpenSSH, PGP and PuTTY form."""

from collections.abc import Iterator

from mcpguard.detect.detector import Probe
from mcpguard.detect.findings import Category, Hit
from mcpguard.detect.search import Places, Regex, run_end
from mcpguard.regexes import lazy_re

# A key's lines may be parted by real or escaped line breaks, or be the strings of a list or of source code.
_BREAK = r"""(?:[\s"',+>#*]|\\+[nrt"]|<br/?>)"""
_LINE = r"(?:[A-Za-z0-9+/=]|\\+/)"
_FIELDS = rf"(?:(?:Proc-Type|DEK-Info|Version|Comment|Charset): [^\n\\\"]*{_BREAK}+)*"
_LABEL = r"[A-Z0-9 ]*PRIVATE KEY(?: BLOCK)? ?-{4,5}"
_PRIVATE_KEY = Regex(
    rf"(?:-{{4,5}} ?BEGIN {_LABEL}{_BREAK}*{_FIELDS}|Private-Lines: \d+{_BREAK}+)"
    rf"({_LINE}{{16,}}(?:{_BREAK}+{_LINE}{{16,}})*)"
    rf"(?:(?:{_BREAK}+{_LINE}+){{0,2}}{_BREAK}*-{{4,5}} ?END {_LABEL})?"
)
_KEY_TAIL = Regex(rf"({_LINE}{{40,}}(?:{_BREAK}+{_LINE}{{40,}})*)(?:{_BREAK}+{_LINE}+)?{_BREAK}*-{{5}}END {_LABEL}")
_NUMBERED = Regex(rf"-{{5}}BEGIN {_LABEL}((?:\r?\n[^\n\"]*?[\t :|+\x92-][A-Za-z0-9+/=]{{40,}})+(?:\r?\n[^\n\"]*=)?)")
_KEY_DIGITS = lazy_re(rb"\\+[nrt]|[^A-Za-z0-9+/]")
_CUT_SHORT = lazy_re(rb"""(?<!-)(?:\r?\n|\\+n)[ \t]*+[A-Za-z0-9+/]++(?:=+|(?=\.\.\.|\\*"|\Z|\xe2\x80\xa6))""")
MOST_LINES = 220  # RSA with 16,384 bits
_LONGEST_KEY = 13_000  # RSA with 16,384 bits


def _private_keys(text: bytes, places: Places) -> Iterator[Hit]:
    """Whole keys, and keys that lost their end or their start."""
    found: set[int] = set()
    for regex, before, after in (_PRIVATE_KEY, 100, 600), (_NUMBERED, 100, _LONGEST_KEY), (_KEY_TAIL, _LONGEST_KEY, 20):
        for match in regex.near(text, places, before, after):
            if regex is _PRIVATE_KEY:  # the window may have ended between two lines
                match = regex.compile().match(text, match.start())
            start, end = match.start(), run_end(_CUT_SHORT, text, match.end())
            body = _KEY_DIGITS.sub(b"", match[1])
            if found.isdisjoint((start, end)) and len(set(body[:64])) > 12:
                found |= {start, end}
                yield Hit(Category.SECRETS, "private-key", start, end, True, text[start:end], provider=True)


DETECTOR = Probe([r"PRIVATE KEY(?: BLOCK)? ?----", r"Private-Lines: "], _private_keys)
