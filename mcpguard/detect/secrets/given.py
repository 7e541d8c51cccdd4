"""The exact values of the secrets that a server was handed, wherever they turn up."""

import base64
from collections.abc import Iterator, Mapping
from urllib.parse import quote_from_bytes, unquote_to_bytes

from mcpguard.detect.detector import Detector
from mcpguard.detect.findings import Category, Hit
from mcpguard.detect.search import Places, Regex, utf8
from mcpguard.detect.secrets import assignments
from mcpguard.detect.secrets.names import Sense, sense
from mcpguard.detect.secrets.values import Verdict, is_qualified_secret, is_setting, judge, looks_random
from mcpguard.regexes import lazy_re

KIND = "given-secret"

_SHORTEST = 4  # below this a value is in every text, and hiding it would show what it is
_TELLING_LINE = 16
_FOLDERS = ("PWD", "OLDPWD")
_OPAQUE = lazy_re(rb"[\w+=-][\w+/=-]{19,}")
_URL_PASSWORD = Regex(r"://[^\s:/]*:([^\s/]+)@")


class GivenSecrets(Detector):
    def __init__(self) -> None:
        self._values: list[bytes] = []
        self._joined = b""
        self._forms: dict[bytes, tuple[bytes, bool]] = {}
        """For each way in which a secret may be written: the secret, and whether it is distinctive."""

    def add(self, variables: Mapping[str, str]) -> None:
        self._values += map(utf8, variables.values())
        self._joined = b"\0".join(self._values)
        # A new dict, since another thread may be scanning.
        self._forms = self._forms | {
            form: (secret, _is_distinctive(form if form in secret else secret))
            for name, value in variables.items()
            if name not in _FOLDERS
            for secret in _secrets_in(name, utf8(value).strip())
            if len(secret) >= _SHORTEST
            for form in _forms(secret)
        }
        # Under a neutral name a random value is as often an id that the model needs, so only logs lose it.
        doubtful = [value for value in self._values if _OPAQUE.fullmatch(value) and looks_random(value)]
        self._forms = {value: (value, False) for value in doubtful} | self._forms

    def may_find(self, strings: bytes) -> bool:
        return bool(self._forms) and any(map(strings.__contains__, self._forms))

    def find(self, text: bytes, places: Places) -> Iterator[Hit]:
        for form, (secret, distinctive) in self._forms.items():
            start = text.find(form)
            while start >= 0:
                yield Hit(Category.SECRETS, KIND, start, start + len(form), distinctive, secret)
                start = text.find(form, start + len(form))

    def include(self, secret: bytes) -> bool:
        return secret in self._forms or secret in self._joined


def _secrets_in(name: str, value: bytes) -> Iterator[bytes]:
    for password in _URL_PASSWORD.compile().findall(value):
        yield from (password, unquote_to_bytes(password))
    if is_setting(value):
        return
    if sense(name) >= Sense.TOKEN or name.lower() == "cookie":
        scheme, _, token = value.partition(b" ")
        yield token if scheme.lower() in (b"bearer", b"basic", b"token") else value
    elif is_qualified_secret(name, value):
        yield from value.split(b",")
    elif max(map(sense, [name, *name.split("_")])) >= Sense.MAYBE and judge(value, Sense.TOKEN) is Verdict.STRONG:
        yield value
    else:  # a connection string, or a JSON document
        yield from (hit.secret for hit in assignments.find(value, range(len(value) + 1)))


def _forms(secret: bytes) -> set[bytes]:
    """Long values are found by decoding the text. Short ones give that too little to go on, so they are encoded."""
    forms = {secret, quote_from_bytes(secret, safe="").encode()}
    if 6 <= len(secret) < 24:
        forms.add(base64.b64encode(secret))
    if b"\n" in secret:  # stderr comes a line at a time
        lines = (line.strip() for line in secret.splitlines())
        forms.update(line for line in lines if len(line) >= _TELLING_LINE and looks_random(line) and b" " not in line)
    return forms


def _is_distinctive(secret: bytes) -> bool:
    """Whether it could not be an ordinary word of a result, as a password of `postgres` could."""
    return len(secret) >= 16 or (len(secret) >= 8 and judge(secret, Sense.PASSWORD) is Verdict.STRONG)
