"""Credentials with no format of their own, known by the name that they are assigned to."""

import re
from collections.abc import Iterator

from mcpguard.detect.findings import Category, Hit
from mcpguard.detect.judging import (
    SAMPLE,
    TRAILERS,
    Sense,
    Verdict,
    has_digit,
    is_qualified_secret,
    judge,
    looks_random,
    sense,
)
from mcpguard.detect.search import Places, Probe, Regex, run_end

_PASSWORD = r"pass(?:w(?:or)?d|phrase|code|wort)?|pwd?|psw|psk|masterauth"
_SECRET = r"secret|(?:api|access|secret|private|auth|refresh)[_ -]?(?:key|token)"
_TOKEN = r"token|auth(?:orization)?|credentials?|creds|bearer|jwt|[_.-]pat|pepper"
_MAYBE = r"key|session|sess(?:ion)?_?id|sid|signature|sig|salt"
_TRAILER = rf"(?:[_.-]?(?:{'|'.join(sorted(TRAILERS))})?\d{{0,2}})"

_QUOTE = r"""\\{0,3}["'`]"""
_OPEN = rf"(?:[bru@]?{_QUOTE})"
_CLOSE = rf"(?:{_QUOTE}\]?|\*\*)?"
_ASSIGN = rf"{_CLOSE}(?:: ?&?[a-z]{{3,9}} =| string =|[ \t]*(?:=>|[:?]?=|:(?:\*\*)?))[ \t]*"  # a type may come between
_LISTED = rf"{_QUOTE}, ?{_QUOTE}"  # ("name", "value")
_TAGGED = rf"(?:{_QUOTE})?>|{_CLOSE},?\s*{_OPEN}?value{_CLOSE} ?[:=] ?"  # <name>value, or name="x" value="y"
_BLOCK = r": ?[|>]-?\r?\n +"
_SPOKEN = rf"(?: (?:is|was|to|is now):?| \|\|| \||{_QUOTE}\)? (?:\|\||\?\?|or))?[ \t]+"
_BETWEEN = rf"(?:{_BLOCK}|{_TAGGED}|{_LISTED}|{_ASSIGN})"
_SCHEME = r"(?:(?:bearer|basic|token|apikey|api-key|bot|ssws|oauth|splunk|key) )?"

# The anchors ask for enough of a value to pass over `token = self.token` and `key=len` without a call to Python.
_LITERAL = rf"""(?:{_OPEN}[^\s"'`]{{4}}|[^\s"'`(\[{{<,;]{{4}})"""
_MACHINE = r"[\w+/=.~:|$!@#%^&*-]"
_UNWORDLY = r"(?:\d|(?-i:[A-Z][a-z]?[A-Z][a-z]{1,2}[A-Z]|[a-z][A-Z]{2}[a-z]?[A-Z])|[bcdfghjkmnpqvwxz]{4})"
_RANDOM = rf"{_OPEN}?{_SCHEME}{_MACHINE}*{_UNWORDLY}"
_ANCHORS = (
    rf"(?i)(?:{_PASSWORD}|{_SECRET}){_TRAILER}{_BETWEEN}{_LITERAL}",
    rf"(?i)(?:{_TOKEN}|[a-z0-9][_. -]?key){_TRAILER}{_BETWEEN}{_RANDOM}",
    rf"(?i)(?:{_MAYBE}){_BETWEEN}{_OPEN}?[\w+/=%:-]{{20}}",
    rf"(?i)(?:password|passwd|passphrase|requirepass|secret|token|key){_SPOKEN}{_RANDOM}",
)
_HEAD = Regex(rf"(?i)(?:{_PASSWORD}|secret|{_TOKEN}|{_MAYBE}){_TRAILER}(?:{_BETWEEN}|{_SPOKEN})")

_NAME_END = re.compile(rb"[\w.-]{0,40}")
_NAME_START = re.compile(rb"[\w.-]{0,64}")  # this and the next two are matched backwards
_WORD_BEFORE = re.compile(rb" [A-Za-z]{2,12}\b")
_LINE_START = re.compile(rb"[ \t]*+(?:(?:tropxe|tes|VNE|GRA|[-#+>]|\d++[:|-]?)[ \t]*+)?(?:[\n\r\"]|n\\|$)")
_IMAGE = re.compile(rb"/[\w./:-]++[\"']? (?::egami|MORF)")  # backwards too
_LEAD = re.compile(rf"(?i)(?:[bru@]?({_QUOTE}))?{_SCHEME}".encode())
_IS_LISTED, _IS_SPOKEN = re.compile(_LISTED.encode() + b"$"), re.compile(_SPOKEN.encode() + b"$")

_QUOTED = {quote: re.compile(rb"(?:[^%b\\\n]+|\\[^\n])*" % quote) for quote in (b'"', b"'", b"`", b"}")}
_NESTED = re.compile(rb"[^\"'\\\n]*")
_PLAIN = r"""[^\s"'`\\<\x00-\x1f;&%s]+"""
_NO_NEW_FIELD = r"(?!amp;|&|[A-Za-z_][\w .\[\]-]{0,40}=)"
_TO_LINE_END = re.compile(rf"(?:{_PLAIN % ''}|[;&]{_NO_NEW_FIELD}|<(?=[^/\s]))*".encode())
_TO_SEMICOLON = re.compile(rf"(?:{_PLAIN % ''}|&)*".encode())
_TO_PUNCTUATION = re.compile(("(?:" + _PLAIN % r",)\]}" + rf"|&{_NO_NEW_FIELD})*").encode())
_EXPRESSION = re.compile(
    rb"[!&*(\[{<:-]*([A-Za-z_$][\w$]*+)(?:(?:\??\.|::|->)[A-Za-z_$#][\w$]*+)*([(\[<].*|[?:=|+].*\..*)?[)\]}:,;]*$"
)


def _find(text: bytes, places: Places) -> Iterator[Hit]:
    taken = 0
    for head in _HEAD.near(text, places, before=100):
        start, end = head.span()
        if start >= taken and (hit := _assigned(text, start, end)):
            taken = hit.end
            yield hit


def _assigned(text: bytes, keyword: int, position: int) -> Hit | None:
    """The secret, if any, that starts at `position` after a name whose telling word starts at `keyword`."""
    name_end = run_end(_NAME_END, text, keyword, position)
    backwards = text[max(keyword - 120, 0) : keyword][::-1]
    reach = run_end(_NAME_START, backwards, 0)
    name, before = text[keyword - reach : name_end], backwards[reach : reach + 1]
    if backwards.startswith(b":DETCADER[", reach):  # a marker's kind, whoever wrote the marker
        return None
    meaning = sense(name.decode())
    if meaning is Sense.MAYBE and (before in (b"?", b"&") or (b":eikoo" in backwards and b"s" in name.lower())):
        meaning = Sense.TOKEN  # in a link or a cookie, keys, signatures and sessions are what grants access
    elif Sense.NONE < meaning < Sense.SECRET and not reach:  # "API key" and "page token" are two words
        meaning = sense(text[keyword - run_end(_WORD_BEFORE, backwards, 0) : name_end].decode())
    between = text[name_end:position]
    if not meaning or (name == b"PASS" and between[:1] != b"=") or (name.lower() == b"pass" and between.isspace()):
        return None  # a test's verdict, or the verb

    if is_listed := _IS_LISTED.match(between):
        position -= len(between) - len(between[:-1].rstrip(b"\\"))
    is_default = backwards.startswith(b"{$", reach) and text.startswith(b":-", name_end)  # ${NAME:-value}
    lead = _LEAD.match(text, name_end + 2 if is_default else position)
    assert lead
    quote, start = lead[1] or (b"}" if is_default else None), lead.end()
    is_setting = (
        bool(_LINE_START.match(backwards, reach)) or name.startswith(b"-") or (name.isupper() and between == b"=")
    )
    if quote:
        body = _QUOTED.get(quote, _NESTED)
    else:
        body = _TO_SEMICOLON if before == b";" else _TO_LINE_END if is_setting else _TO_PUNCTUATION
    value = text[start : run_end(body, text, start, start + SAMPLE)]
    if value[:1] in b",:}]":  # the quote closed a string
        return None
    is_whole = len(value) < SAMPLE
    if is_whole and not quote:
        value = value.rstrip(b".,;")

    if name.upper() == b"PWD" and before != b";" and value.startswith(b"/"):
        return None  # the working directory
    if between == b":" and _IMAGE.match(backwards, reach):
        return None  # the tag of an image that is called `auth` or `token`

    verdict = judge(value, meaning)
    if between.endswith(b">") and not between.endswith(b"=>") and not text.startswith(b"<", start + len(value)):
        return None  # `<password>` was a placeholder, and no element
    if verdict and not quote:
        is_last = text[start + len(value) : start + len(value) + 1] not in b",;)"
        verdict = min(verdict, _most_for_unquoted(value, between, is_last and is_setting, is_last or before == b";"))
    if verdict and (is_listed or _IS_SPOKEN.match(between)):
        verdict = _most_for_unassigned(verdict, value, meaning)
    if not verdict:
        return None
    end = start + len(value) if is_whole else run_end(body, text, start)
    kind = "password" if meaning is Sense.PASSWORD else "credential"
    return Hit(Category.SECRETS, kind, start, end, verdict is Verdict.STRONG, text[start:end])


def _most_for_unquoted(value: bytes, between: bytes, is_setting: bool, may_be_literal: bool) -> Verdict:
    """In a settings file what stands unquoted is a literal. In code it is an expression."""
    if between.startswith((b'"', b"'", b"\\")) and not between.endswith(b">"):
        return Verdict.ORDINARY  # after a quoted name it is a variable, or a number that JSON needs to stay one
    expression = _EXPRESSION.match(value)
    if not expression:
        is_terse = between == b":" or value.startswith((b"!0", b"!1"))  # as in minified code
        return Verdict.STRONG if not is_terse or value.isalnum() else Verdict.ORDINARY
    first, is_call = expression[1], bool(expression[2])
    if value.rstrip(b"(")[-1:].isalpha() and sense(value.decode(errors="ignore")) >= Sense.TOKEN:
        return Verdict.WEAK if between == b"=" and is_setting and value.isalpha() else Verdict.ORDINARY
    if looks_random(value) and (len(first) >= 8 or (len(value) >= 24 and not is_call)):
        return Verdict.STRONG
    if is_call or (b"." in value and not (is_setting and has_digit(value))):
        return Verdict.ORDINARY
    if has_digit(value) and (may_be_literal or len(value) >= 10):
        return Verdict.STRONG
    is_variable = b"_" in value or sense(first.decode()) or value.endswith(b":")
    return Verdict.WEAK if may_be_literal and not is_variable and (is_setting or between == b"=") else Verdict.ORDINARY


def _most_for_unassigned(verdict: Verdict, value: bytes, meaning: Sense) -> Verdict:
    """After a mere space or comma, as in `.netrc`, a list or a sentence, any word may follow."""
    is_sure = verdict is Verdict.STRONG and (has_digit(value) or (value.isalpha() and looks_random(value)))
    return verdict if is_sure and len(value) >= (7 if meaning is Sense.PASSWORD else 16) else Verdict.ORDINARY


PROBE = Probe(_ANCHORS, _find)

# Variables whose telling word is not the last, such as `API_KEY_BILLING`.
_QUALIFIED_NAME = r"(?:API_?KEY|TOKEN|SECRET|PASSWORD)(?:S|S?_[A-Z0-9_]{1,32})"
_IS_SET_TO = r"""["']? ?[=:] ?["']?"""
_QUALIFIED = Regex(rf"""\b([A-Z0-9_]{{0,40}}{_QUALIFIED_NAME}){_IS_SET_TO}({_MACHINE}{{12,}})(?:[\s"',;]|$)""")


def _find_qualified(text: bytes, places: Places) -> Iterator[Hit]:
    for match in _QUALIFIED.near(text, places, before=100, after=SAMPLE):
        name, value = match[1], match[2]
        if has_digit(value) and looks_random(value) and is_qualified_secret(name.decode(), value):
            yield Hit(Category.SECRETS, "credential", match.start(2), match.end(2), True, value)


QUALIFIED_PROBE = Probe([rf"{_QUALIFIED_NAME}{_IS_SET_TO}{_MACHINE}{{12}}"], _find_qualified)
