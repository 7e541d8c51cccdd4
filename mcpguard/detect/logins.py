"""Credentials known by the syntax around them: URLs, headers, commands and private key blocks."""

import re
from collections.abc import Callable, Iterator

from mcpguard.detect.findings import Category, Hit
from mcpguard.detect.judging import Sense, Verdict, judge, judge_login
from mcpguard.detect.search import Places, Probe, Regex, run_end


def _probe(kind: str, anchor: str, pattern: str, verdict_on: Callable[[bytes, bytes], Verdict]) -> Probe:
    """`pattern` has two groups: the user, or nothing, and the secret."""
    regex = Regex(pattern)

    def find(text: bytes, places: Places) -> Iterator[Hit]:
        for match in regex.near(text, places, before=600, after=300):
            if verdict := verdict_on(match[2], match[1]):
                yield Hit(Category.SECRETS, kind, match.start(2), match.end(2), verdict is Verdict.STRONG, match[2])

    return Probe([anchor], find)


def _token(value: bytes, _user: bytes) -> Verdict:
    return judge(value, Sense.TOKEN)


def _only_if_sure(value: bytes, _user: bytes) -> Verdict:
    is_sure = len(value) >= 20 and judge(value, Sense.TOKEN) is Verdict.STRONG
    return Verdict.STRONG if is_sure else Verdict.ORDINARY


def _url_password(password: bytes, user: bytes) -> Verdict:
    # In `https://host:8080?to=me@there` the colon starts a port.
    return Verdict.ORDINARY if re.match(rb"\d{1,5}[?#,;]", password) else judge_login(password, user)


_USER = r"""[^\s:/"'`<>\\]"""
_PASSWORD = r"""[^\s/"'`\\]"""
_ARGUMENT = r"""[^\s"'`\\]"""
_OPEN = r"""(?:\\?["'])?"""
_SAME_LINE = r"[^\n\"]"

_SYNTAXES = (
    _probe("url-password", rf"://{_USER}*:{_PASSWORD}+@", rf"://({_USER}*):({_PASSWORD}+)@[\w\[${{<%/]", _url_password),
    _probe("url-password", r"@(?:tcp|unix)\(", rf"(\w+):({_PASSWORD}+)@(?:tcp|unix)\(", judge_login),
    _probe("url-password", r"jdbc:oracle:", rf"jdbc:oracle:\w+:(\w+)/({_PASSWORD}+)@", judge_login),
    _probe("url-token", r"://[\w-]{20,}@", r"://()([\w-]{20,})@", _only_if_sure),
    _probe("bearer-token", r"(?i)bearer [\w.~+/-]{16}", r"(?i)\bbearer ()([\w.~+/|-]{16,}=*)", _token),
    _probe(
        "password",
        r" (?:-u|--user|--proxy-user)[ =]\S{1,64}:",
        rf"\bcurl\b(?:[^\n]|\\\r?\n)*? (?:-u|--user|--proxy-user)[ =]{_OPEN}({_USER}+):({_ARGUMENT}+)",
        judge_login,
    ),
    _probe(
        "password",
        r"(?:mysql|mariadb)[^\n]{0,120} -p\S",
        rf"\b(?:mysql|mariadb)\w* (?:{_SAME_LINE}*? )?-p(){_OPEN}({_ARGUMENT}+)",
        judge_login,
    ),
    _probe(
        "password",
        r"sshpass -p|(?:docker|podman) login |redis-cli ",
        rf"(?:sshpass -p ?|(?:docker|podman) login {_SAME_LINE}*?-p "
        rf"|redis-cli {_SAME_LINE}*?-a )(){_OPEN}({_ARGUMENT}+)",
        judge_login,
    ),
    _probe(
        "password",
        r"(?i)identified (?:with \w+ )?by ",
        r"""(?i)identified (?:with \w+ )?by ()\\?["']([^\s"'\\]+)""",
        judge_login,
    ),
    _probe(
        "password",
        r"(?i)(?:auth ?= ?|BasicAuth|DigestAuth|\.login|NetworkCredential)\([\"']",
        r"""(?i)(?:auth ?= ?|Auth|\.login|Credential)\(["']([^\s"']+)["'], ?["']([^\s"']+)["']""",
        lambda password, _user: judge(password, Sense.PASSWORD),
    ),
    _probe(  # the two halves of an AWS key, side by side as in the file that the console hands out
        "aws-secret-access-key",
        r"A[KS]IA[A-Z0-9]{16}\W{1,6}[\w/+]{40}",
        r"(A[KS]IA[A-Z0-9]{16})[\s,:;|\"']{1,6}([A-Za-z0-9/+]{40,})",
        _token,
    ),
    _probe(  # a line of `.pgpass`
        "password",
        r":(?:5432|5433|6432):[\w*-]+:[\w.-]+:",
        rf":(?:5432|5433|6432):[\w*-]+:([\w.-]+):({_ARGUMENT}+)",
        judge_login,
    ),
)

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
_KEY_DIGITS = re.compile(rb"\\+[nrt]|[^A-Za-z0-9+/]")
_CUT_SHORT = re.compile(rb"""(?<!-)(?:\r?\n|\\+n)[ \t]*+[A-Za-z0-9+/]++(?:=+|(?=\.\.\.|\\*"|\xe2\x80\xa6))""")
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


PROBES = (*_SYNTAXES, Probe([r"PRIVATE KEY(?: BLOCK)? ?----", r"Private-Lines: "], _private_keys))
