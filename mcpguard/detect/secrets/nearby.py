"""Credentials that stand near their name, in a sentence, a call or markup, with other words in between.

Nothing ties such a value to the name, so it must look like a password or a key by itself.
"""

# ruff: noqa: RUF001

from collections.abc import Iterator

from mcpguard.detect.detector import Probe
from mcpguard.detect.findings import Hit
from mcpguard.detect.search import Places, Regex, line_before
from mcpguard.detect.secrets import handouts
from mcpguard.detect.secrets.names import FOREIGN_PASSWORD, Sense, is_about_a_secret, sense
from mcpguard.detect.secrets.values import Verdict, has_digit, is_uuid, judge, looks_random, secret_hit
from mcpguard.regexes import lazy_re

_PASSWORD = r"passw(?:or)?d|passphrase|passcode|storepass|requirepass|(?:\b|bind|root)pw\b"
_LOGIN = r"credentials|\bcreds|log ?in|sign in|plainauth|anmeld|identifiants"
_KEY = (
    r"(?:api|access|secret|licen[sc]e|signing|encryption|master|unseal|recovery)[ _-]?key"
    r"|(?:my|your|new) key|token|secret"
)
_SIGNING_CALL = r"jwt\.(?:sign|verify|encode|decode)\(|createhmac\(|hmac\.new\(|fernet\(|secretkeyspec\(|aes\.new\("

# What may come straight before the value. A colon after a quote would make it another member's value.
_VERB = r" (?:is|was|to|now|est|ist|lautet|auf|es|é|è|är|er|это|—|-|/|->|=>|→):? |是|为|は|[는은] "
_OPENER = rf"""(?:{_VERB}|[^"'\n:](?:: ?|：)|["'`>«]|\*\*|CDATA\[)"""
_GAP = r"(?:[^\n:]|::|>\s+<){0,56}"
_BELOW = r"""\n\s{0,8}(?:```\w{0,6}\r?\n|\d\) )?["`]?"""  # a line of its own, as a command prints it
_HAS_DIGIT = r"[A-Za-z!#$%&*@^_+?~-]{0,20}\d"
_ANCHORS = (
    *(rf"(?i)(?:{words})(?:{_GAP}{_OPENER}|[,\t ]){_HAS_DIGIT}" for words in (_PASSWORD, _LOGIN, FOREIGN_PASSWORD)),
    rf"(?i)(?:{_KEY}){_GAP}{_OPENER}[\w+/=-]{{20}}",
    rf"""(?i)(?:{_PASSWORD}|{_KEY})[^\n]{{0,80}}{_BELOW}{_HAS_DIGIT}[!#-&*-9=?-Z^_a-z~]*["`]?\r?\n""",
    rf"(?i){_SIGNING_CALL}",
)
_NAME = Regex(rf"(?i)({_PASSWORD}|{FOREIGN_PASSWORD})|({_LOGIN})|({_SIGNING_CALL})|{_KEY}")
_VALUE = lazy_re(
    rf"""(?:^[,\t ]|^:|{_OPENER})[ *`"'«]{{0,3}}(?=(?!-)([!#-&*-9=?-Z^_a-z~]{{8,200}}+)(?![(\[:]))""".encode()
)
_REACH = 64
_OTHERS_VALUE = lazy_re(rb"""(?<!default)(?<!value)(?<![\W_])(?:["']: ?|=)["']?\Z|[.;!?] [A-Z]|\n[^<]*\Z""")
_SIGN_OR_WORD_WITH_NUMBER = lazy_re(
    rb"[!@#$%^&*+?~]|^[A-Za-z]*[A-Z][a-z]{2,}[_-]?\d{2,}$|^(?![a-f\d]+$)[A-Za-z]+\d[a-z]+\d.{0,10}$"
)
_NO_SECRET = lazy_re(
    rb"\w@[\w-]+\.[a-z]|=.|\.[a-z]{2}|^[\d.:TZ+-]+$|^[A-Z]+-[\d-]+$|^\d+/|^[#@$%&*]\w+$|%[\d.]*[sdf]"
    rb"|(?i:^(?:sha|aes|pbkdf|argon|utf|base|rfc|scram|oauth|ed25|x509|pkcs|windows|office|[hre]s\d))"
)
_ID = lazy_re(rb"[a-z]{2,5}_[A-Za-z0-9]{14,26}$")  # such as `req_…` or `cus_…`
_ALONE_BELOW = lazy_re(
    rb"(?:[^\n]{0,80}+%b)(?<=[^\w])([!#-&*-9=?-Z^_a-z~]{8,200}+)[\"`]?\r?(?:\n|\Z)" % _BELOW.encode()
)
_COMMIT = lazy_re(rb"[0-9a-f]{7,12}|[0-9a-f]{40}")
_AFTER_A_USER = lazy_re(rb"[/,:]")
_QUALIFIED = lazy_re(rb"[\w-]*+")


def _find(text: bytes, places: Places) -> Iterator[Hit]:
    taken = 0
    for name in _NAME.near(text, places, before=400, after=1):
        start, end = name.span()
        if start >= taken and (hit := _after(text, start, end, name.lastindex)):
            taken = hit.end
            yield hit


def _after(text: bytes, start: int, end: int, group: int | None) -> Hit | None:
    is_password, is_call = group in (1, 2), group == 3
    if group in (1, None):
        rest = _QUALIFIED.match(text, end, end + _REACH)
        words = line_before(text, start, 24).rstrip().rpartition(b" ")[2] + b" " * (text[start - 1 : start] == b" ")
        name = (words + text[start : rest.end() if rest else end]).decode(errors="ignore")
        if sense(name) < Sense.TOKEN and not name.lower().endswith(("my key", "your key", "new key")):
            return None
    for gap, value in _candidates(text[end : end + 320]):
        if _NO_SECRET.search(value) or (
            gap[-1:] not in b"\"'" if is_call else is_about_a_secret(gap.decode("latin-1"))
        ):
            continue
        if is_call:
            is_secret = len(value) >= 12 or _is_like_a_password(value)
        elif is_password:
            is_secret = _is_like_a_password(value) and (group == 1 or _follows_a_user(gap, value))
        else:
            is_secret = _is_like_a_key(value) and not handouts.is_for_next_step(text, start)
        meaning = Sense.PASSWORD if is_password else Sense.SECRET
        if is_secret and judge(value, Sense.PASSWORD if is_call else meaning) is Verdict.STRONG:
            return secret_hit(value, end + len(gap), meaning, Verdict.STRONG)
    return None


def _candidates(following: bytes) -> Iterator[tuple[bytes, bytes]]:
    """The words after a name that could be its value, each with what stands between."""
    for found in _VALUE.finditer(following):
        gap = following[: found.start(1)]
        if len(gap) > _REACH or b"\n" in gap.replace(b">\n", b""):
            break
        if not _OTHERS_VALUE.search(gap):
            yield gap, found[1].rstrip(b".,*")
    if below := _ALONE_BELOW.match(following):
        gap = following[: below.start(1)]
        # The name may have had its value already, and a list of commits has one on each line.
        if not any(map(looks_random, gap.split())) and not _COMMIT.fullmatch(below[1]):
            yield gap, below[1]


def _follows_a_user(gap: bytes, value: bytes) -> bool:
    """After "log in", the first thing that is named is the user."""
    return bool(_AFTER_A_USER.search(gap.lstrip(b": "))) and not _ID.match(value)


def _is_like_a_password(value: bytes) -> bool:
    is_mixed = not value.islower() and not value.isupper()
    return has_digit(value) and (bool(_SIGN_OR_WORD_WITH_NUMBER.search(value)) or (is_mixed and looks_random(value)))


def _is_like_a_key(value: bytes) -> bool:
    is_id = is_uuid(value) or _ID.match(value)
    return len(value) >= 20 and has_digit(value) and not is_id and looks_random(value)


DETECTOR = Probe(_ANCHORS, _find)
