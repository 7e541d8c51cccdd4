"""Personal data: payment cards, IBANs, e-mail addresses and phone numbers."""

import re
from collections.abc import Iterator

from mcpguard.detect.findings import Category, Hit
from mcpguard.detect.search import Regex

_CARD = Regex(r"\b[2-6]\d{3}(?:\d{9,15}|(?:[ -]\d{4}){3}|[ -]\d{6}[ -]\d{4,5})\b")
_ISSUER = re.compile(
    rb"4(?:\d{12}|\d{15}|\d{18})|(?:5[1-5]|2[2-7])\d{14}|3[47]\d{13}|3[0689]\d{12}|(?:35|6[0245])\d{14,17}"
)
_IBAN = Regex(r"\b[A-Z]{2}\d\d(?: ?[A-Z0-9]{4}){2,7}(?: ?[A-Z0-9]{1,3})?\b")
_EMAIL = Regex(r"[\w.%+-]+@(?:[A-Za-z0-9-]+\.)+[A-Za-z]{2,}\b")
_NOT_MAIL = re.compile(rb"(?i)git@|.*\.(?:png|jpe?g|gif|svg|webp|js|css|json|service)$")
_PHONE = Regex(
    r"\B\+[1-9]\d{0,2}(?:[ .-]?\(\d{1,4}\))?(?:[ .-]?\d){6,13}\b|(?:\([2-9]\d\d\) ?|\b[2-9]\d\d[.-])\d{3}[.-]\d{4}\b"
)
_LABELLED_PHONE = Regex(
    r"""(?i)(?:phone|mobile|\btel|\bcell|\bfax)(?:[ _]?(?:number|no))?["'.: =]+(\(?\d(?:[ ()./-]{0,2}\d){6,13})\b"""
)
_GLUED_BEFORE, _GLUED_AFTER = re.compile(rb"[0-9A-Za-z][.-]"), re.compile(rb"[.-]\d|-[A-Fa-f]")


def find(text: bytes) -> Iterator[Hit]:
    for match in _CARD.compile().finditer(text):
        digits = match[0].translate(None, b" -")
        if _ISSUER.fullmatch(digits) and _passes_luhn(digits) and _stands_alone(text, *match.span()):
            yield Hit(Category.PII, "card", match.start(), match.end(), secret=digits)
    for match in _IBAN.compile().finditer(text):
        if iban := _longest_iban(match[0]):
            yield Hit(Category.PII, "iban", match.start(), match.start() + len(iban), secret=iban.replace(b" ", b""))
    for match in _EMAIL.compile().finditer(text):
        if not _NOT_MAIL.match(match[0]) and not text.endswith(b"://", 0, match.start()):
            yield Hit(Category.PII, "email", match.start(), match.end(), secret=match[0].lower())
    for regex, group in (_PHONE, 0), (_LABELLED_PHONE, 1):
        for match in regex.compile().finditer(text):
            digits = match[group].translate(None, b" ()./-+")
            is_fraction = match[group].count(b".") == 1 and match[group][1:].replace(b".", b"").isdigit()
            if (group or len(digits) >= 9) and not is_fraction and _stands_alone(text, *match.span()):
                yield Hit(Category.PII, "phone", match.start(group), match.end(group), secret=digits)


def _stands_alone(text: bytes, start: int, end: int) -> bool:
    """Not a part of a fraction, a UUID or a longer number."""
    return not _GLUED_BEFORE.match(text, max(start - 2, 0), start) and not _GLUED_AFTER.match(text, end)


def _passes_luhn(number: bytes) -> bool:
    digits = [digit - ord("0") for digit in reversed(number)]
    return (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0


def _longest_iban(candidate: bytes) -> bytes:
    """The pattern also takes in a word that follows, such as `BIC`."""
    while len(compact := candidate.replace(b" ", b"").decode()) >= 15:
        if int("".join(str(int(char, 36)) for char in compact[4:] + compact[:4])) % 97 == 1:
            return candidate
        candidate = candidate.rpartition(b" ")[0]
    return b""
