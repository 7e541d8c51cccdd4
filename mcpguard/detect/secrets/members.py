"""Turns one member of parsed data into hits, once its key or its surroundings have said what it is."""

from collections.abc import Iterator

from mcpguard.detect.detector import MemberHit
from mcpguard.detect.findings import Json
from mcpguard.detect.search import utf8
from mcpguard.detect.secrets import handouts, logins
from mcpguard.detect.secrets.names import Sense, is_paging, sense
from mcpguard.detect.secrets.values import (
    Verdict,
    is_placeholder,
    is_publishable,
    judge,
    judge_cell,
    judge_cookie,
    secret_hit,
)
from mcpguard.regexes import lazy_re


def spellings(names: str) -> frozenset[str]:
    return frozenset(spelled for name in names.split() for spelled in (name, name[0].upper() + name[1:], name.upper()))


# An object with one of these holds a value whose name or secrecy stands in a sibling or in the parent.
VALUE_KEYS = spellings(
    "value val currentValue initialValue defaultValue default_value parameterValue outputValue stringValue string_value"
    " setting_value option_value config_value meta_value raw computed plaintext default"
)
NAME_KEYS = spellings(
    "name key id label field variable parameter parameterKey parameterName outputKey optionName header setting"
    " setting_name option_name config_key meta_key variable_name keyName key_name property title path"
)
_SCHEME = lazy_re(rb"(?i)(?:bearer|basic|token|apikey|api-key|bot|ssws|oauth|splunk|key|negotiate|ntlm) (?=\S+$)")


def named(key: str | None, string: Json, meaning: Sense) -> Iterator[MemberHit]:
    """A hit if the value is what such a name promises."""
    if type(string) is not str:
        return
    text = utf8(string)
    scheme = _SCHEME.match(text)
    start = scheme.end() if scheme else 0
    value = text[start:].rstrip()
    if verdict := judge(value, meaning):
        is_handed_out = meaning <= Sense.HANDOUT or is_publishable(value)
        hit = handouts.hit(value, start) if is_handed_out else secret_hit(value, start, meaning, verdict)
        yield MemberHit(key, string, hit)


def declared(key: str | None, value: Json) -> Iterator[MemberHit]:
    """Every string of a value that its surroundings declare secret, however it looks."""
    if type(value) is dict:
        for inner_key, inner in value.items():
            yield from declared(inner_key, inner)
    elif type(value) is list:
        for inner in value:
            yield from declared(None, inner)
    elif type(value) is str and (text := utf8(value)) and not _is_masked(text):
        yield MemberHit(key, value, secret_hit(text, 0, Sense.SECRET, Verdict.STRONG))


def _is_masked(text: bytes) -> bool:
    return text.startswith((b"[REDACTED", b"(sensitive", b"ENC[")) or (len(text) < 40 and is_placeholder(text))


def is_entry(key: str) -> bool:
    """Whether a member of `secrets` or `tokens` is one of them, and not a fact about them."""
    return key not in NAME_KEYS and not sense(key) and sense(f"secret_{key}") >= Sense.TOKEN and not is_paging(key)


def cookie_list(key: str | None, string: str) -> list[MemberHit]:
    text = utf8(string)
    return [MemberHit(key, string, hit) for hit in logins.cookies(text, 0, len(text))]


def cookie(key: str, string: str, name: Json) -> Iterator[MemberHit]:
    if key not in NAME_KEYS and judge_cookie(text := utf8(string), utf8(str(name))):
        yield MemberHit(key, string, secret_hit(text, 0, Sense.TOKEN, Verdict.STRONG))


def cell(key: str | None, string: Json, meaning: Sense) -> Iterator[MemberHit]:
    if type(string) is str and (verdict := judge_cell(text := utf8(string), meaning)):
        yield MemberHit(key, string, secret_hit(text, 0, meaning, verdict))
