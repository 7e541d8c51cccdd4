"""Credentials with no format of their own, known by the name that they are assigned to."""

import re
from collections.abc import Iterator

from mcpguard.content.findings import Category, Hit
from mcpguard.content.judging import SAMPLE, Sense, Verdict, judge, looks_random, sense
from mcpguard.content.search import Probe, Regex

_PASSWORD = r"pass(?:w(?:or)?d|phrase|code|wort)?|pwd?|psw|psk|masterauth"
_TOKEN = (
    r"secret|token|key|auth(?:orization)?|credentials?|creds|bearer|jwt|[_.-]pat|pepper|cookie|session|sess(?:ion)?_?id"
    r"|sid|signature|sig|salt"
)
_TRAILER = (
    r"(?:[_.-]?(?:value|string|str|text|plain|raw|data|base|base64|b64|hex|prod|production|live|dev|staging|test|old"
    r"|new|current|primary|secondary|backup|v?\d\d?))?"
)
_QUOTE = r"""\\{0,3}["'`]"""
_OPEN = rf"(?:[bru@]?{_QUOTE})"
_CLOSE = rf"(?:{_QUOTE}\]?|\*\*)?"
# `=`, `:` and their kin, after a type if there is one; `("name", "value")`; `<name>value`; `name="x" value="y"`.
_ASSIGN = rf"{_CLOSE}(?:: ?&?[a-z]{{3,9}} =| string =|[ \t]*(?:=>|[:?]?=|:(?:\*\*)?))[ \t]*"
_PAIR = rf"{_QUOTE}, ?{_QUOTE}|>|{_CLOSE},?\s+{_OPEN}?value{_CLOSE} ?[:=] ?|{_QUOTE},{_QUOTE}value{_QUOTE}:|{_QUOTE}>"
_BLOCK = r": ?[|>]-?\r?\n +"
_SPOKEN = rf"(?: (?:is|was|to|is now):?|{_QUOTE} \|\|| \|)?[ \t]+"
_SCHEME = r"(?:(?:bearer|basic|token|apikey|api-key|bot|ssws|oauth|splunk|key) )?"
_BETWEEN = rf"(?:{_ASSIGN}|{_PAIR}|{_BLOCK})"

# The anchors ask for enough of a value to pass over `token = self.token` and `key=len` without a call to Python.
_BODY = r"[^\s\"'`]"
_BARE = r"[^\s\"'`(\[{<,;]"
_MACHINE = r"[\w+/=.~:|$!@#%^&*-]"
_UNWORDLY = r"(?:\d|(?-i:[A-Z][a-z]?[A-Z][a-z]{1,2}[A-Z]|[a-z][A-Z]{2}[a-z][A-Z])|[bcdfghjkmnpqvwxz]{4})"
_RANDOM = rf"{_MACHINE}{{0,24}}{_UNWORDLY}"
_ANCHORS = (
    rf"(?i)(?:{_PASSWORD}){_TRAILER}{_BETWEEN}(?:{_OPEN}{_BODY}{{4}}|{_BARE}{{4}})",
    rf"(?i)(?:{_TOKEN}){_TRAILER}{_BETWEEN}{_OPEN}?{_SCHEME}{_RANDOM}",
    rf"(?i)(?:password|passwd|passphrase|pass|secret|token|key){_SPOKEN}{_OPEN}?{_RANDOM}",
)
_HEAD = Regex(rf"(?i)(?:{_PASSWORD}|{_TOKEN}){_TRAILER}(?:{_BLOCK}|{_PAIR}|{_ASSIGN}|{_SPOKEN})")
_NAME_END = re.compile(rb"[\w.-]{0,40}")
_NAME_START = re.compile(rb"[\w.-]{0,64}(?: [A-Za-z]{2,12}\b)?")  # matched backwards; "API key" is two words
_LEAD = re.compile(rf"(?i)(?:[bru@]?({_QUOTE}))?({_SCHEME})".encode())
_UNQUOTED = re.compile(rb"""(?:[^\s"'`\\<\x00-\x1f]|<(?=[^/\s]))*+""")
_QUOTED = {quote: re.compile(rb"(?:[^%c\\\n]|\\[^\n])*+" % quote[0]) for quote in (b'"', b"'", b"`")}
_NESTED = re.compile(rb"[^\"'\\\n]*+")
_NEXT_FIELD = re.compile(rb"[&;,](?:[A-Za-z_][\w ]{0,30}=|amp;)|[;,]$")
_EXPRESSION = re.compile(rb"[!&*(\[{<-]*[A-Za-z_$][\w$]*(?:(?:\??\.|::|->)[A-Za-z_$#][\w$]*)*(?:[(\[<]|[)\]}:!?,;]*$)")
_CALL = re.compile(rb"[(\[{]|\w*(?:\.|::|->)[A-Za-z_]|[A-Za-z_]+\d*[(\[<]")
_IS_SPOKEN = re.compile(rb"(?: (?:is|was|to|is now):?| \|)?[ \t]+$")


def _find(text: bytes, places: list[int]) -> Iterator[Hit]:
    taken = 0
    for head in _HEAD.near(text, places, before=100):
        start, end = head.span()
        if start >= taken and (hit := _assigned(text, start, end)):
            taken = hit.end
            yield hit


def _assigned(text: bytes, keyword: int, position: int) -> Hit | None:
    """The secret, if any, after the name whose telling word starts at `keyword`."""
    name_end = _end(_NAME_END, text, keyword)
    name_start = keyword - _end(_NAME_START, text[max(keyword - 80, 0) : keyword][::-1], 0)
    name = text[name_start:name_end]
    meaning = sense(name.decode())
    if meaning is Sense.MAYBE and text[name_start - 1 : name_start] in (b"?", b"&"):
        meaning = Sense.TOKEN  # in a link, keys and signatures are what grants access
    if not meaning:
        return None

    between = text[name_end:position]
    if between.endswith((b'"', b"'", b"`")):
        position -= len(between) - len(between[:-1].rstrip(b"\\"))
    lead = _LEAD.match(text, position)
    assert lead
    quote, start = lead[1], lead.end()
    body = _QUOTED.get(quote, _NESTED) if quote else _UNQUOTED
    end = _end(body, text, start, start + SAMPLE)
    value = text[start:end]
    if value[:1] in b",:}]":  # the quote closed a string
        return None
    if not quote:
        value = _trim(value)
    verdict = judge(value, meaning)
    if verdict and not quote:
        verdict = min(verdict, _most_for_unquoted(value, name, between))
    if verdict and _IS_SPOKEN.match(between):
        verdict = _spoken(verdict, value, meaning, bool(quote))
    if not verdict:
        return None
    end = _end(body, text, start) if len(value) == SAMPLE else start + len(value)
    kind = "password" if meaning is Sense.PASSWORD else "credential"
    return Hit(Category.SECRETS, kind, start, end, verdict is Verdict.STRONG, text[start:end])


def _end(pattern: re.Pattern[bytes], text: bytes, start: int, limit: int | None = None) -> int:
    match = pattern.match(text, start, limit or len(text))
    return match.end() if match else start


def _trim(value: bytes) -> bytes:
    """Without quotes, a value ends at the next field of a query or connection string, or at closing punctuation."""
    if len(value) == SAMPLE and not _NEXT_FIELD.search(value):
        return value
    value = _NEXT_FIELD.split(value, maxsplit=1)[0].rstrip(b".")
    return value if b"(" in value or b"[" in value or b"{" in value else value.rstrip(b")]},;")


def _most_for_unquoted(value: bytes, name: bytes, between: bytes) -> Verdict:
    """In code, what stands unquoted after `=` is an expression and no literal."""
    if between.rstrip().endswith(b'":') and not value[:1].isalpha():
        return Verdict.ORDINARY  # a marker in place of a number would break the JSON around it
    if not _EXPRESSION.match(value) or (len(value) >= 16 and looks_random(value) and b"(" not in value):
        return Verdict.STRONG
    is_setting = between == b"=" and name.isupper()
    if _CALL.match(value) and not is_setting:
        return Verdict.ORDINARY
    if is_setting or any(char in b"0123456789" for char in value):
        return Verdict.STRONG
    return Verdict.WEAK if b"_" not in value and between != b" = " else Verdict.ORDINARY


def _spoken(verdict: Verdict, value: bytes, meaning: Sense, quoted: bool) -> Verdict:
    """After a mere space, as in `.netrc`, a flag or a sentence, any word may follow: only the unmistakable counts."""
    is_mixed = any(char in b"0123456789" for char in value) and b" " not in value
    is_sure = verdict is Verdict.STRONG and (is_mixed or looks_random(value))
    if meaning is Sense.PASSWORD:
        return verdict if is_sure and (quoted or len(value) >= 8) else Verdict.ORDINARY
    return verdict if is_sure and len(value) >= 16 else Verdict.ORDINARY


PROBE = Probe(_ANCHORS, _find)
