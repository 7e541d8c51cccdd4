"""Personal data: payment cards, IBANs, e-mail addresses and phone numbers."""

import re
from collections.abc import Iterator

from mcpguard.detect import encodings
from mcpguard.detect.detector import Detector, MemberHit
from mcpguard.detect.findings import Category, Hit
from mcpguard.detect.search import Places, Regex
from mcpguard.detect.tree import Tree
from mcpguard.regexes import lazy_re

_CARD = Regex(r"\b[2-6]\d{3}(?:\d{9,15}|(?:[ -]\d{4}){3}|[ -]\d{6}[ -]\d{4,5})\b")
_ISSUER = lazy_re(
    rb"4(?:\d{12}|\d{15}|\d{18})|(?:5[1-5]|2[2-7])\d{14}|3[47]\d{13}|3[0689]\d{12}|(?:35|6[0245])\d{14,17}"
)
_IBAN = Regex(r"\b[A-Z]{2}\d\d(?: ?[A-Z0-9]{4}){2,7}(?: ?[A-Z0-9]{1,3})?\b")
_EMAIL = Regex(r"[\w.%+-]+@(?:[A-Za-z0-9-]+\.)+[A-Za-z]{2,}\b")
_NOT_MAIL = lazy_re(rb"(?i)git@|.*\.(?:png|jpe?g|gif|svg|webp|js|css|json|service)$")
_PHONE = Regex(
    r"\B\+[1-9]\d{0,2}(?:[ .-]?\(\d{1,4}\))?(?:[ .-]?\d){6,13}\b|(?:\([2-9]\d\d\) ?|\b[2-9]\d\d[.-])\d{3}[.-]\d{4}\b"
)
_PHONE_LABEL = r"(?i:(?:phone|mobile|\btel|\bcell|\bfax)(?:[ _]?(?:number|no))?)"
_LOCAL_NUMBER = r"(\(?\d(?:[ ()./-]{0,2}\d){6,13})\b"
_LABELLED_PHONE = Regex(rf"""{_PHONE_LABEL}["'.: =]+{_LOCAL_NUMBER}""")
_PHONE_KEY, _PHONE_VALUE = lazy_re(_PHONE_LABEL + "$"), lazy_re(_LOCAL_NUMBER, re.ASCII)
_GLUED_BEFORE, _GLUED_AFTER = lazy_re(rb"[0-9A-Za-z][.-]"), lazy_re(rb"[.-]\d|-[A-Fa-f]")


class PersonalData(Detector):
    def may_find(self, strings: bytes) -> bool:
        return any(regex.compile().search(strings) for regex in (_EMAIL, _CARD, _IBAN, _PHONE, _LABELLED_PHONE))

    def find(self, text: bytes, places: Places) -> Iterator[Hit]:
        for finder in _cards, _ibans, _emails, _phones:
            yield from (hit for hit in finder(text) if not encodings.is_noise(text, hit.start, hit.end))

    def find_in_structure(self, tree: Tree) -> Iterator[MemberHit]:
        """A local phone number is known only by its key."""
        for key, holders in tree.by_key(filter(_PHONE_KEY.search, tree.keys)).items():
            for holder in holders:
                if isinstance(string := holder[key], str) and (number := _PHONE_VALUE.match(string)):
                    digits = _digits(number[0].encode())
                    yield MemberHit(key, string, Hit(Category.PII, "phone", 0, number.end(), secret=digits))


DETECTOR = PersonalData()


def _cards(text: bytes) -> Iterator[Hit]:
    from stdnum import luhn  # most policies never ask for personal data

    for match in _CARD.compile().finditer(text):
        digits = _digits(match[0])
        if _ISSUER.fullmatch(digits) and luhn.is_valid(digits.decode()) and _stands_alone(text, *match.span()):
            yield Hit(Category.PII, "card", match.start(), match.end(), secret=digits)


def _ibans(text: bytes) -> Iterator[Hit]:
    from stdnum import iban

    for match in _IBAN.compile().finditer(text):
        number = match[0]
        while number and not iban.is_valid(number.decode(), check_country=False):
            number = number.rpartition(b" ")[0]  # the pattern also takes in a word that follows, such as `BIC`
        if number:
            yield Hit(Category.PII, "iban", match.start(), match.start() + len(number), secret=_digits(number))


def _emails(text: bytes) -> Iterator[Hit]:
    for match in _EMAIL.compile().finditer(text):
        if not _NOT_MAIL.match(match[0]) and not text.endswith(b"://", 0, match.start()):
            yield Hit(Category.PII, "email", match.start(), match.end(), secret=match[0].lower())


def _phones(text: bytes) -> Iterator[Hit]:
    for regex, group in (_PHONE, 0), (_LABELLED_PHONE, 1):
        for match in regex.compile().finditer(text):
            digits = _digits(match[group])
            is_fraction = match[group].count(b".") == 1 and match[group][1:].replace(b".", b"").isdigit()
            if (group or len(digits) >= 9) and not is_fraction and _stands_alone(text, *match.span()):
                yield Hit(Category.PII, "phone", match.start(group), match.end(group), secret=digits)


def _digits(number: bytes) -> bytes:
    return number.translate(None, b" ()./-+")


def _stands_alone(text: bytes, start: int, end: int) -> bool:
    """Not a part of a fraction, a UUID or a longer number."""
    return not _GLUED_BEFORE.match(text, max(start - 2, 0), start) and not _GLUED_AFTER.match(text, end)
