"""The one way in: scan a message, redact what was found, scrub what will be stored."""

import contextlib
import warnings
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from types import MappingProxyType
from typing import NamedTuple

from mcpguard.background import WORTH_A_THREAD
from mcpguard.detect import detection, document, redaction
from mcpguard.detect.detection import Anchored, Checks, Detector, TooManyFindings
from mcpguard.detect.document import Place
from mcpguard.detect.findings import Category, Finding, Hit, Json
from mcpguard.detect.forms import asks_for_secret, is_secret_name
from mcpguard.detect.given import GivenSecrets
from mcpguard.detect.injection import weighing
from mcpguard.detect.judging import Sense, is_qualified_secret, is_setting, looks_random, sense
from mcpguard.detect.markers import Markers, marker
from mcpguard.detect.patterns import Patterns
from mcpguard.detect.search import utf8
from mcpguard.detect.stream import Stream

__all__ = ["Profile", "Scanner", "Stream", "is_secret_name", "release_unused", "warm_up"]

_ONLY_SECRETS = Checks()
_DEFINING_KEYS = frozenset({"inputSchema", "tools", "prompts", "instructions", "resourceTemplates"})
_MOST_STEPS = 5_000_000  # in the paths of all findings, which redaction follows one by one
_WHOLE_FILE = 1024  # base64 longer than this is a document, of which only the secret is taken


def warm_up() -> None:
    """Start loading the rules in the background. Scans wait for them."""
    detection.load()


def release_unused() -> None:
    """Free what only reading a new listing needs."""
    weighing.release()


class Profile(NamedTuple):
    checks: Checks
    patterns: Patterns | None


class _HeadStart(NamedTuple):
    wire: bytes
    text: bytes
    anchored: Anchored


class Scanner:
    """Safe to share between threads. `given` are the variables and headers that the server was handed."""

    is_secret_name = staticmethod(is_secret_name)
    asks_for_secret = staticmethod(asks_for_secret)

    def __init__(self, key: bytes, given: Mapping[str, str] = MappingProxyType({})) -> None:
        self._markers = Markers(key)
        self._given = GivenSecrets()
        self._detector = Detector(self._markers, self._given)
        self._head_start: _HeadStart | None = None
        self.add_given(given)

    def add_given(self, given: Mapping[str, str]) -> None:
        """For credentials that are obtained later. The earlier ones stay secret."""
        self._given.add(given)

    def profile(self, *, hidden_text: bool, injection: bool, pii: bool, patterns: Mapping[str, str]) -> Profile:
        """What a scan looks for besides secrets and markers."""
        return Profile(Checks(hidden_text, injection, pii), Patterns(patterns) if patterns else None)

    def read_ahead(self, wire: bytes) -> None:
        """Begin the longest pass while the caller parses. It counts only if these very bytes are scanned next."""
        if len(wire) > WORTH_A_THREAD:
            with contextlib.suppress(ValueError), warnings.catch_warnings(action="ignore"):  # its escapes are unchecked
                text = document.from_wire(wire)
                self._head_start = _HeadStart(wire, text, self._detector.begin(text))

    def scan(self, value: Json, wire: bytes, profile: Profile, *, definition: bool = False) -> list[Finding]:
        """Every finding in the strings and keys of `value`, whose canonical JSON is `wire`.

        Definitions are held to more rules. Tools and the results that list them are known by their shape; say
        `definition` for anything else, such as one prompt.
        """
        ahead, self._head_start = self._head_start, None
        _, text, anchored = ahead if ahead and ahead.wire is wire else (wire, document.from_wire(wire), None)
        hits = self._detector.detect(text, profile.checks, definition or _defines(value), anchored)
        if profile.patterns:
            hits += profile.patterns.find(value, text)
        return self._findings(hits, value, text) if hits else []

    def redact(self, value: Json, findings: Iterable[Finding]) -> Json:
        """A value with markers in place of the findings. `value` itself is left as it was."""
        return redaction.redact(value, findings, self._markers)

    def originals(self, value: Json, findings: Iterable[Finding]) -> dict[str, set[str]]:
        """For each marker that `redact` writes, the texts that it replaces."""
        return redaction.originals(value, findings, self._markers)

    def scrub(self, value: Json) -> Json:
        """Redact everything that may be a secret, for text that is stored or shown."""
        text = document.from_value(value)
        try:
            hits = self._detector.detect(text, _ONLY_SECRETS)
            return self.redact(value, self._findings(hits, value, text)) if hits else value
        except TooManyFindings:
            return marker("too-many-secrets", self._markers.fingerprint(text))

    def scrub_command(self, argv: Sequence[str]) -> list[str]:
        """Also takes the value of any flag or variable with a secret's name, however it looks."""
        arguments = self.scrub([self._scrub_named(*pair) for pair in pairwise(["", *argv])])
        # On one line, `-u` and `-p` are seen together with their commands.
        line = " ".join(arguments)
        text = document.from_value(line)
        starts = list(accumulate((len(argument) + 1 for argument in arguments), initial=0))
        findings = []
        for found in self._findings(self._detector.detect(text, _ONLY_SECRETS), line, text):
            for index in range(bisect_right(starts, found.start) - 1, bisect_left(starts, found.end)):
                start, end = max(found.start - starts[index], 0), min(found.end, starts[index + 1] - 1) - starts[index]
                findings.append(replace(found, path=(index,), start=start, end=end, inner=None))
        return list(self.redact(arguments, findings))

    def _scrub_named(self, previous: str, argument: str) -> str:
        follows_flag = previous.startswith("-") and not argument.startswith("-") and _names_a_secret(previous, argument)
        name, equals, value = ("", "", argument) if follows_flag else argument.partition("=")
        if (follows_flag or _names_a_secret(name, value)) and not is_setting(utf8(value)):
            return name + equals + marker("credential", self.fingerprint(value))
        return argument

    def stream(self) -> Stream:
        return Stream(self.scrub, self.fingerprint)

    def fingerprint(self, secret: str) -> str:
        """As in the secret's markers, whichever detector found it and in whichever encoding."""
        return self._markers.fingerprint(utf8(secret))

    def is_secret(self, name: str, value: str) -> bool:
        """Whether `NAME=value` is more than a setting."""
        if (sense(name) >= Sense.TOKEN and not is_setting(utf8(value))) or is_qualified_secret(name, utf8(value)):
            return True
        hits = self._detector.detect(document.from_value({name: value}), _ONLY_SECRETS)
        return any(hit.category is Category.SECRETS and (hit.strong or hit.kind == "url-password") for hit in hits)

    def _findings(self, hits: list[Hit], value: Json, text: bytes) -> list[Finding]:
        findings: list[Finding] = []
        steps = 0
        for place, own in document.locate(hits, value, text):
            if (steps := steps + len(place.path) * len(own)) > _MOST_STEPS:
                raise TooManyFindings("The message has too many findings, too deep down, to redact.")
            findings += [self._finding(hit, place) for hit in own]
        return findings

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


def _names_a_secret(flag: str, value: str) -> bool:
    least = Sense.MAYBE if len(value) >= 16 and looks_random(utf8(value)) else Sense.TOKEN  # as in `--key UUID`
    is_switch = flag.lstrip("-").startswith(("no-", "skip-", "disable-", "enable-", "use-", "require-", "ask-"))
    return flag.replace("-", "_").replace(".", "_").isidentifier() and not is_switch and sense(flag) >= least


def _defines(value: Json) -> bool:
    if type(value) is not dict:
        return False
    body = value.get("result", value)
    return type(body) is dict and not _DEFINING_KEYS.isdisjoint(body)
