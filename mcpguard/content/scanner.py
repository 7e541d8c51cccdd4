"""The one way in: scan a message, redact what was found, scrub what will be stored."""

import re
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from mcpguard.content import detection, document, redaction
from mcpguard.content.detection import Checks, Detector
from mcpguard.content.document import Place
from mcpguard.content.findings import Category, Finding, Hit, Json
from mcpguard.content.forms import asks_for_secret, is_secret_name
from mcpguard.content.given import GivenSecrets
from mcpguard.content.judging import Sense, is_setting, sense
from mcpguard.content.markers import Markers, marker
from mcpguard.content.patterns import Patterns
from mcpguard.content.search import utf8

__all__ = ["Profile", "Scanner", "Stream", "is_secret_name", "warm_up"]

_ONLY_SECRETS = Checks()
_DEFINING_KEYS = frozenset({"inputSchema", "tools", "prompts", "instructions", "resourceTemplates"})
_WHOLE_FILE = 1024  # base64 longer than this is a document, of which only the secret is taken


def warm_up() -> None:
    """Start loading the rules in the background. Scans wait for them."""
    detection.load()


class Profile(NamedTuple):
    checks: Checks
    patterns: Patterns | None


class Scanner:
    """Safe to share between threads. `given` are the variables and headers that the server was handed."""

    is_secret_name = staticmethod(is_secret_name)
    asks_for_secret = staticmethod(asks_for_secret)

    def __init__(self, key: bytes, given: Mapping[str, str] = MappingProxyType({})) -> None:
        self._markers = Markers(key)
        self._given = GivenSecrets()
        self._detector = Detector(self._markers, self._given)
        self.add_given(given)

    def add_given(self, given: Mapping[str, str]) -> None:
        """For credentials that are obtained later. The earlier ones stay secret."""
        self._given.add(given)

    def profile(self, *, hidden_text: bool, injection: bool, pii: bool, patterns: Mapping[str, str]) -> Profile:
        """What a scan looks for besides secrets and markers."""
        return Profile(Checks(hidden_text, injection, pii), Patterns(patterns) if patterns else None)

    def scan(self, value: Json, wire: bytes, profile: Profile, *, definition: bool = False) -> list[Finding]:
        """Every finding in the strings and keys of `value`, whose canonical JSON is `wire`.

        Definitions are held to more rules. Tools and the results that list them are known by their shape; say
        `definition` for anything else, such as one prompt.
        """
        text = document.from_wire(wire)
        hits = self._detector.detect(text, profile.checks, definition or _defines(value))
        if profile.patterns:
            hits += profile.patterns.find(value, text)
        return self._findings(hits, value, text) if hits else []

    def redact(self, value: Json, findings: Iterable[Finding]) -> Json:
        """A value with markers in place of the findings. `value` itself is left as it was."""
        return redaction.redact(value, findings, self._markers)

    def scrub(self, value: Json) -> Json:
        """Redact everything that may be a secret, for text that is stored or shown."""
        text = document.from_value(value)
        hits = self._detector.detect(text, _ONLY_SECRETS)
        return self.redact(value, self._findings(hits, value, text)) if hits else value

    def scrub_command(self, argv: Sequence[str]) -> list[str]:
        """Also takes the value of any flag or variable with a secret's name, however it looks."""
        scrubbed = []
        for previous, argument in zip(["", *argv], argv, strict=False):
            name, equals, value = argument.partition("=")
            if previous.startswith("-") and "=" not in previous and not argument.startswith("-"):
                argument = self._scrub_value(previous, argument)
            if equals and argument.startswith(name):
                argument = f"{name}={self._scrub_value(name, value)}"
            scrubbed.append(argument)
        # On one line, `curl -u` and `mysql -p` are seen with their commands.
        line = self.scrub(" ".join(scrubbed))
        lost = [word for word in " ".join(scrubbed).split() if word not in line]
        return [
            self._scrub_words(argument, lost) if argument == (clean := self.scrub(argument)) else clean
            for argument in scrubbed
        ]

    def _scrub_value(self, name: str, value: str) -> str:
        is_named = name.replace("-", "_").isidentifier() and sense(name) >= Sense.TOKEN
        return self._marker("credential", value) if is_named and not is_setting(utf8(value)) else value

    def _scrub_words(self, argument: str, lost: list[str]) -> str:
        return self._marker("credential", argument) if argument in lost else argument

    def _marker(self, kind: str, secret: str) -> str:
        return marker(kind, self.fingerprint(secret))

    def stream(self) -> "Stream":
        return Stream(self)

    def fingerprint(self, secret: str) -> str:
        """As in the secret's markers, whichever detector found it and in whichever encoding."""
        return self._markers.fingerprint(utf8(secret))

    def is_secret(self, name: str, value: str) -> bool:
        """Whether `NAME=value` is more than a setting."""
        if sense(name) >= Sense.TOKEN and not is_setting(utf8(value)):
            return True
        hits = self._detector.detect(document.from_value({name: value}), _ONLY_SECRETS)
        return any(hit.category is Category.SECRETS and (hit.strong or hit.kind == "url-password") for hit in hits)

    def _findings(self, hits: list[Hit], value: Json, text: bytes) -> list[Finding]:
        return [self._finding(hit, place) for place, own in document.locate(hits, value, text) for hit in own]

    def _finding(self, hit: Hit, place: Place) -> Finding:
        is_blob = place.path[-1:] in (("blob",), ("data",)) and hit.end - hit.start == len(place.string)
        inner = hit.inner if is_blob or hit.end - hit.start > _WHOLE_FILE else None
        return Finding(
            hit.category,
            hit.kind,
            place.path,
            hit.start,
            hit.end,
            hit.strong,
            place.in_key,
            fingerprint=self._markers.fingerprint(hit.secret) if hit.secret else None,
            provider=hit.provider,
            given=hit.category is Category.SECRETS and self._given.include(hit.secret),
            inner=inner and self._finding(inner, place._replace(path=())),
        )


def _defines(value: Json) -> bool:
    if type(value) is not dict:
        return False
    body = value.get("result", value)
    return type(body) is dict and not _DEFINING_KEYS.isdisjoint(body)


_KEY_OPENS = re.compile(r"BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY|Private-Lines: ")
_KEY_CLOSES = re.compile(r"END [A-Z0-9 ]{0,20}PRIVATE KEY|Private-MAC: ")
_KEY_LINE = re.compile(r"(?<![\w+/])(?:[A-Za-z0-9+/]{16,}+=*+|[A-Za-z0-9+/]++=*+(?=[\"',\s]{0,4}$))")
_LINES_IN_A_KEY = 220


class Stream:
    """Scrubs text that arrives a line at a time, such as stderr, where a private key spans many lines."""

    def __init__(self, scanner: Scanner) -> None:
        self._scanner = scanner
        self._key_lines_left = 0

    def scrub(self, line: str) -> str:
        scrubbed: str = self._scanner.scrub(line)
        if _KEY_CLOSES.search(line):
            self._key_lines_left = 0
        elif _KEY_OPENS.search(line):
            self._key_lines_left = _LINES_IN_A_KEY
        elif self._key_lines_left:
            self._key_lines_left -= 1
            return _KEY_LINE.sub(lambda run: marker("private-key", self._scanner.fingerprint(run[0])), line)
        return scrubbed
