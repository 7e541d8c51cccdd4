"""Credentials in text that have no format of their own, known by the name that they are assigned to."""

# ruff: noqa: RUF001

import re
from collections.abc import Iterator
from string import ascii_letters, digits

from mcpguard.detect.detector import Probe
from mcpguard.detect.findings import Hit
from mcpguard.detect.search import Places, Regex, line_before, run_end
from mcpguard.detect.secrets import handouts
from mcpguard.detect.secrets.names import (
    FOREIGN_KEY,
    FOREIGN_PASSWORD,
    FOREIGN_SECRET,
    TRAILERS,
    Sense,
    sense,
    sense_of_plural,
)
from mcpguard.detect.secrets.values import (
    MOST_DOUBTFUL,
    SAMPLE,
    Verdict,
    has_digit,
    is_chosen_phrase,
    is_publishable,
    judge,
    looks_random,
    secret_hit,
)
from mcpguard.regexes import lazy_re

_PASSWORD = (
    r"pass(?:w(?:or)?d|phrase|code)?|pwd?|psw|psk|mdp|masterauth|mnemonic|(?:seed|recovery)[_ -]?(?:phrase|code)"
)
_SECRET = r"secret|(?:api|access|secret|private|auth|refresh)[_ -]?(?:key|token)|otp[_-]?seed"
_TOKEN = r"token|auth(?:orization)?|credentials?|creds|bearer|jwt|[_.-]pat|pepper"
_MAYBE = r"key|session|sess(?:ion)?_?id|sid|signature|sig|salt|cookie"
_FOREIGN = f"{FOREIGN_PASSWORD}|{FOREIGN_SECRET}|{FOREIGN_KEY}"
_TRAILER = rf"(?:[_.-]?(?:{'|'.join(sorted(TRAILERS))})?\d{{0,2}})"
_QUALIFIER = r"(?:s|s?(?:_[a-z0-9]{1,16}){1,3})"  # as in `API_KEY_BILLING` and `senha_banco`

_QUOTE = r"""\\{0,3}["'`]"""
_OPEN = rf"(?:[bru@]?{_QUOTE})"
_CLOSE = rf"(?:{_QUOTE}\]?|\*\*|\[\d{{0,3}}\])?"
_ASSIGN = (
    rf"{_CLOSE}(?:: ?&?[a-z]{{3,9}} =| string =|[ \t]*(?:=>|<-|[:?]?=|:(?:\*\*)?|：))[ \t]*"  # a type may come between
)
_LISTED = rf"{_QUOTE}, ?{_QUOTE}"  # ("name", "value")
_TAGGED = (
    rf"(?:{_QUOTE})?>|{_CLOSE},?\s*{_OPEN}?(?:value|content){_CLOSE} *[:=] ?"  # <name>value, or name="x" value="y"
)
_BLOCK = r"(?:: ?[|>]-?| =)\r?\n +"
_SPOKEN = rf"(?: (?:is|was|to|is now):?| \|\|| \||{_QUOTE}\)? (?:\|\||\?\?|or))?[ \t]+"
_BETWEEN = rf"(?:{_BLOCK}|{_TAGGED}|{_LISTED}|{_ASSIGN})"
_SCHEME = r"(?:(?:bearer|basic|token|apikey|api-key|bot|ssws|oauth|splunk|key|negotiate|ntlm) )?"

# The anchors ask for enough of a value to pass over `token = self.token` and `key=len` without a call to Python.
_LITERAL = rf"""(?:{_OPEN}[^\s"'`]{{3}}|[^\s"'`(\[{{<,;]{{4}})"""
_BEFORE_A_DIGIT = r"[a-z_+/=.~:|$!@#%^&*-]"  # without digits, so that a value ends one anchor and not twenty
_UNWORDLY = r"(?:\d|(?-i:[A-Z][a-z]?[A-Z][a-z]{1,2}[A-Z]|[a-z][A-Z]{2}[a-z]?[A-Z])|[bcdfghjkmnpqvwxz]{4})"
_RANDOM = rf"{_OPEN}?{_SCHEME}(?:[a-z_+/$-]{_BEFORE_A_DIGIT}*)?{_UNWORDLY}"
_TELLING_KEY = (
    r"(?:priv|sign(?:ing)?|crypt(?:ion|o)?|enc|cipher|master|licen[sc]e|app|ation|client|service|role|account|ption"
    r"|hmac|jwt|consumer|shared|admin|session|server|webhook|deploy|aes|write|ingest|developer|security|storage"
    r"|functions?|recovery|root|sdk|token|unseal|ssh|tls|wallet|fernet|otp|mfa|stream|gossip)[_. -]?key"
    r"|(?-i:_(?:KEY|SALT|COOKIE|SESSION))"
)
_ANCHORS = (
    rf"(?i)(?:{_PASSWORD}|{_SECRET}){_TRAILER}{_BETWEEN}{_LITERAL}",
    rf"(?i)(?:{_TOKEN}|{_TELLING_KEY}){_TRAILER}{_BETWEEN}{_RANDOM}",
    rf"(?i)(?:password|passwd|passphrase|requirepass|secret|token|key){_SPOKEN}{_RANDOM}",
    rf"(?i)(?:api_?key|token|secret|password){_QUALIFIER}[\"']? ?[=:] ?{_RANDOM}",
    # As one pattern these three would take ten times as long.
    *(
        rf"(?i)(?:{words})(?:{_QUALIFIER}|(?-i:[A-Z][a-z]{{1,12}}))?(?:[\"']? ?[=:>] ?|：){_LITERAL}"
        for words in (FOREIGN_PASSWORD, FOREIGN_SECRET, FOREIGN_KEY)
    ),
    r"(?i)[?&](?:key|sig|sid|session|sess(?:ion)?_?id)=[\w+/=%:-]{16}|;(?:sig|jsessionid)=\w",
    r"(?i)[_ \n-]pin[\"']? ?[=:] ?[\"']?\d{4}",
)
_DOUBTFUL_ANCHOR = rf"(?i)(?:{_MAYBE}){_BETWEEN}{_OPEN}?[\w+/=%:-]{{20}}"
_HEAD = Regex(
    rf"(?i)(?:{_PASSWORD}|secret|seed|{_TOKEN}|{_MAYBE}|pin|{_FOREIGN})"
    rf"(?:{_TRAILER}(?:{_BETWEEN}|{_SPOKEN})|(?:{_QUALIFIER}|(?-i:[A-Z][a-z]{{1,12}})){_ASSIGN})"
)

_NAME_BYTES = (ascii_letters + digits + "_.-").encode()
_NAME_END = lazy_re(rb"(?:%b|[\w.-]){0,64}" % _FOREIGN.encode(), re.IGNORECASE)
_OPENS_A_SETTING = lazy_re(rb"""(?:^|["\r]|\\n)[ \t]*+(?:(?:export|set|ENV|ARG|[-#+>]|\d++[:|-]?)[ \t]*+)?\Z""")
_IMAGE = lazy_re(rb"""(?:image:|FROM) ["']?[\w./:-]+/\Z""")
_LEAD = lazy_re(rf"(?i)(?:[bru@]?({_QUOTE}))?{_SCHEME}".encode())
_IS_LISTED, _IS_SPOKEN = lazy_re(_LISTED.encode() + b"$"), lazy_re(_SPOKEN.encode() + b"$")

_QUOTED = {quote: lazy_re(rb"(?:[^%b\\\n]+|\\[^\n])*" % quote) for quote in (b'"', b"'", b"`", b"}")}
_NESTED = lazy_re(rb"[^\"'\\\n]*")
_PLAIN = r"""[^\s"'`\\<\x00-\x1f;&%s]+"""
_NO_NEW_FIELD = r"(?!amp;|&|[A-Za-z_][\w .\[\]-]{0,40}=)"
_TO_LINE_END = lazy_re(rf"(?:{_PLAIN % ''}|[;&]{_NO_NEW_FIELD}|<(?=[^/\s]))*".encode())
_TO_SEMICOLON = lazy_re(rf"(?:{_PLAIN % ''}|&)*".encode())
_TO_PUNCTUATION = lazy_re(("(?:" + _PLAIN % r",)\]}" + rf"|&{_NO_NEW_FIELD})*").encode())
_WORDS_TO_LINE_END = lazy_re(rb"[a-z]{2,12}+(?: [a-z]{2,12}+){3,23}+(?=\r?\n|\Z)")
_SENTENCE_GOES_ON = lazy_re(rb"\xe3\x80[\x81\x82]|\xef\xbc[\x88\x89\x8c\x9b]|\xe3[\x81\x82]")  # CJK stops, and kana
_EXPRESSION = lazy_re(
    rb"[!&*(\[{<:-]*([A-Za-z_$][\w$]*+)(?:(?:\??\.|::|->)[A-Za-z_$#][\w$]*+)*([(\[<{].*|[?:=|+].*\..*)?[)\]}:,;]*$"
)
# These name the way a request is signed. The signature itself follows under its own name.
_SIGNING_SCHEME = lazy_re(rb"[A-Z0-9]+-(?:HMAC|RSA|ECDSA)-|SCRAM-|HMAC-")


def find(text: bytes, places: Places) -> Iterator[Hit]:
    taken = 0
    for head in _HEAD.near(text, places, before=140):
        start, end = head.span()
        if start >= taken and (hit := _assigned(text, start, end)):
            taken = hit.end
            yield hit


def _find_doubtful(text: bytes, places: Places) -> Iterator[Hit]:
    """A random value under plain `key` leaves the log, unless there are so many that they are a listing's ids."""
    return find(text, places) if len(places) <= MOST_DOUBTFUL else iter(())


def _assigned(text: bytes, keyword: int, position: int) -> Hit | None:
    """The secret, if any, that starts at `position` after a name whose telling word starts at `keyword`."""
    line = line_before(text, keyword, 120)
    before = line.rstrip(_NAME_BYTES)
    name_start, name_end = keyword - len(line) + len(before), run_end(_NAME_END, text, keyword, position)
    name, between = text[name_start:name_end], text[name_end:position]
    meaning = _meaning(name, before)
    if not meaning or (name == b"PASS" and between[:1] != b"=") or (name.lower() == b"pass" and between.isspace()):
        return None  # a test's verdict, or the verb

    if is_listed := _IS_LISTED.match(between):
        if not _is_first_of_a_pair(before, name):
            return None
        position -= len(between) - len(between[:-1].rstrip(b"\\"))
    is_default = before.endswith(b"${") and between == b":"  # ${NAME:-value}, and Spring's ${name:value}
    lead = _LEAD.match(text, position + text.startswith(b"-", position) if is_default else position)
    assert lead
    quote, start = lead[1] or (b"}" if is_default else None), lead.end()
    in_list = before.endswith(b";")  # as in a connection string
    is_setting = bool(_OPENS_A_SETTING.search(before)) or name[:1] == b"-" or (name.isupper() and between == b"=")
    if quote:
        body = _QUOTED.get(quote, _NESTED)
    elif name.lower().endswith((b"phrase", b"mnemonic")) and _WORDS_TO_LINE_END.match(text, start):
        body, quote = _WORDS_TO_LINE_END, b"\n"
    else:
        body = _TO_SEMICOLON if in_list else _TO_LINE_END if is_setting else _TO_PUNCTUATION
    value = text[start : run_end(body, text, start, start + SAMPLE)]
    if (
        value[:1] in b",:}]" or (is_default and value[:1] in b"?+") or _SIGNING_SCHEME.match(value)
    ):  # the first means that the quote closed a string
        return None
    is_whole = len(value) < SAMPLE
    if is_whole and not quote:
        value = (value if value.isascii() else _SENTENCE_GOES_ON.split(value)[0]).rstrip(b".,;")

    following = text[start + len(value) : start + len(value) + 1]
    if name.upper() == b"PWD" and not in_list and value.startswith(b"/"):
        return None  # the working directory
    if between == b":" and _IMAGE.search(before):
        return None  # the tag of an image that is called `auth` or `token`
    if between.endswith(b">") and not between.endswith(b"=>") and following != b"<":
        return None  # `<password>` was a placeholder, and no element

    verdict = judge(value, meaning)
    if name.isupper() and meaning >= Sense.SECRET and between.strip() == b"=" and is_chosen_phrase(value):
        verdict = Verdict.STRONG  # under a variable's name, words are seldom the name of a secret
    elif verdict and not quote:
        is_last = not following or following not in b",;)"
        verdict = min(verdict, _most_for_unquoted(value, between, is_last and is_setting, is_last or in_list))
    if verdict and (is_listed or _IS_SPOKEN.match(between)):
        verdict = _most_for_unassigned(verdict, value, meaning)
    if not verdict:
        return None
    value = value if is_whole else text[start : run_end(body, text, start)]
    if meaning <= Sense.HANDOUT or is_publishable(value) or _is_handed_out(text, start, name, before, between):
        return handouts.hit(value, start)
    return secret_hit(value, start, meaning, verdict)


def _meaning(name: bytes, before: bytes) -> Sense:
    if before.endswith(b"[REDACTED:"):  # a marker's kind, whoever wrote the marker
        return Sense.NONE
    spelled = name.decode(errors="ignore")
    meaning = sense(spelled)
    if not meaning and name.isupper() and sense_of_plural(spelled) >= Sense.TOKEN:
        return Sense.TOKEN
    if meaning is Sense.MAYBE and (before.endswith((b"?", b"&")) or name.lower().endswith(b"sessionid")):
        return Sense.TOKEN if before.endswith((b"?", b"&", b";")) else meaning  # in a link these grant access
    if Sense.MAYBE <= meaning <= Sense.TOKEN and name.isalpha() and before.endswith(b" "):
        word = before[:-1].rpartition(b" ")[2].lstrip(b"*`\"'(")  # "API key" and "page token" are two words
        return sense(f"{word.decode()} {spelled}") if word.isalpha() else meaning
    return meaning


def _is_first_of_a_pair(before: bytes, name: bytes) -> bool:
    """As in `getenv("NAME", "value")` or `["--token", "value"]`. In any other list the next item is just that."""
    opening = before.rstrip(b"\"'\\ ")
    return opening.endswith(b"(") or name.startswith(b"-") or (opening.endswith(b"[") and not name.islower())


def _is_handed_out(text: bytes, start: int, name: bytes, before: bytes, between: bytes) -> bool:
    is_key_name = between == b":" and (before.endswith(b":") or name.lower().endswith(b"token")) and name.islower()
    if is_key_name and not before.endswith(b"/") and b"pass" not in name:  # as Redis has them: `session:token:…`
        return True
    return name.lower() == b"token" and handouts.is_for_next_step(text, start)


def _most_for_unquoted(value: bytes, between: bytes, is_setting: bool, may_be_literal: bool) -> Verdict:
    """In a settings file what stands unquoted is a literal. In code it is an expression."""
    if between.startswith((b'"', b"'", b"\\")) and not between.endswith(b">"):
        return Verdict.ORDINARY  # after a quoted name it is a variable, or a number that JSON needs to stay one
    if between.strip() == b":=":
        return Verdict.STRONG if value.isalnum() and len(value) >= 20 and looks_random(value) else Verdict.ORDINARY
    expression = _EXPRESSION.match(value)
    if not expression:
        is_terse = between == b":" or value.startswith((b"!0", b"!1"))  # as in minified code
        return Verdict.STRONG if not is_terse or value.isalnum() else Verdict.ORDINARY
    first, is_call = expression[1], bool(expression[2])
    is_member = b"." in value and first.islower() and first.isalpha()
    if (is_member or value.rstrip(b"({")[-1:].isalpha()) and sense(value.decode(errors="ignore")) >= Sense.TOKEN:
        return Verdict.WEAK if between == b"=" and is_setting and value.isalpha() else Verdict.ORDINARY
    if looks_random(value) and (len(first) >= 8 or (len(value) >= 24 and not is_call)):
        return Verdict.STRONG
    if is_call or (b"." in value and not (is_setting and has_digit(value))):
        return Verdict.ORDINARY
    if has_digit(value) and (may_be_literal or len(value) >= 10):
        return Verdict.STRONG
    is_variable = b"_" in value or sense(first.decode()) or value.endswith(b":")
    if is_setting and between == b"=" and len(value) >= 8 and not is_variable:
        return Verdict.STRONG
    return Verdict.WEAK if may_be_literal and not is_variable and (is_setting or between == b"=") else Verdict.ORDINARY


def _most_for_unassigned(verdict: Verdict, value: bytes, meaning: Sense) -> Verdict:
    """After a mere space or comma, as in `.netrc`, a call or a sentence, any word may follow."""
    is_literal = has_digit(value) or (value.isalpha() and looks_random(value))
    is_sure = (verdict is Verdict.STRONG or meaning <= Sense.HANDOUT) and is_literal and not value.isdigit()
    return verdict if is_sure and len(value) >= (7 if meaning is Sense.PASSWORD else 16) else Verdict.ORDINARY


DETECTORS = (Probe(_ANCHORS, find), Probe([_DOUBTFUL_ANCHOR], _find_doubtful))
