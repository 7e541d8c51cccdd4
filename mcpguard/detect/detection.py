"""Runs every detector over one text, and again over whatever is encoded in it."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from functools import cached_property, partial
from itertools import islice
from typing import NamedTuple

from mcpguard import background
from mcpguard.detect import assignments, encodings, engines, hidden, logins, markers, pii, providers, tables
from mcpguard.detect.findings import Category, Hit
from mcpguard.detect.given import GivenSecrets
from mcpguard.detect.injection import cues, weighing
from mcpguard.detect.kingfisher import Kingfisher
from mcpguard.detect.search import Places
from mcpguard.errors import GuardError

_SECRET_PROBES = (*providers.PROBES, assignments.PROBE, assignments.QUALIFIED_PROBE, *logins.PROBES, *tables.PROBES)
_PROBES = (*_SECRET_PROBES, *hidden.PROBES)
_ANCHORS = (
    *(probe.anchors for probe in _PROBES),
    [markers.ANCHOR],
    encodings.ESCAPE_ANCHORS,
    *([anchor] for anchor in encodings.BASE64_ANCHORS.values()),
)
_MARKER, _ESCAPES, _BASE64 = range(len(_PROBES), len(_PROBES) + 3)  # their places in `_ANCHORS`
_LAYERS = 3  # of encoding, one inside another
MOST_FINDINGS = 1_000_000  # 10 MB of nothing but keys has a third as many

Anchored = Callable[[], Mapping[int, Places]]
"""Waits for the anchors of a text."""


class TooManyFindings(GuardError):
    """Each finding takes memory, and a message can be made of little else."""


class Checks(NamedTuple):
    """What to look for besides secrets and markers."""

    hidden_text: bool = False
    injection: bool = False
    pii: bool = False


class _Engines(NamedTuple):
    kingfisher: Kingfisher
    anchors: engines.Anchors
    cues: cues.Cues
    not_base64: engines.Anchors


_starting = threading.Lock()
_loading: list[Future[_Engines]] = []


def load() -> Future[_Engines]:
    """Loads once, in the background."""
    with _starting:
        if not _loading:
            _loading.append(background.worker.submit(_load))
        return _loading[0]


def _load() -> _Engines:
    anchors = engines.Anchors(_ANCHORS)
    not_base64 = engines.Anchors([[encodings.NOT_A_DIGIT]], first_only=True)
    weighing.prepare()
    return _Engines(Kingfisher(), anchors, cues.Cues(), not_base64)


class Detector:
    def __init__(self, own_markers: markers.Markers, given: GivenSecrets) -> None:
        self._markers = own_markers
        self._given = given

    @cached_property
    def _engines(self) -> _Engines:
        return load().result()

    def begin(self, text: bytes) -> Anchored:
        return background.begin_at_once(self._engines.anchors.find, text)

    def detect(
        self, text: bytes, checks: Checks, is_definition: bool = False, anchored: Anchored | None = None
    ) -> list[Hit]:
        """Reads around images and other binary files, in which only a given secret would count."""
        is_long = len(text) >= encodings.SMALLEST_FILE
        if not (files := is_long and list(encodings.binary_files(text, self._engines.not_base64.find))):
            return self._detect(text, checks, is_definition, anchored)
        hits: list[Hit] = []
        position = 0
        for start, end in [*files, (len(text), len(text))]:
            _collect(hits, _moved(self._detect(text[position:start], checks, is_definition), position))
            _collect(hits, _moved(self._given.find(text[start:end]), start) if self._given else ())
            position = end
        return hits

    def _detect(
        self, text: bytes, checks: Checks, is_definition: bool, anchored: Anchored | None = None, layers: int = _LAYERS
    ) -> list[Hit]:
        kingfisher, anchors, cued, _ = self._engines
        # This thread takes the longest pass that is left, and the other thread the rest.
        cue_places: Callable[[], Places] | None = None
        if checks.injection and not is_definition:
            cue_places = partial(cued.find, text) if anchored else background.begin(cued.find, text)
        kingfisher_keys = background.begin(kingfisher.find, text)
        found = anchored() if anchored else anchors.find(text)

        hits = self._near_anchors(text, found, checks) if found else []
        decoded: list[Hit] = []
        if found and layers:
            inside = partial(self._detect, checks=checks, is_definition=is_definition, layers=layers - 1)
            decoded += _in_encodings(text, found, inside)
        if cue_places and (places := cue_places()):
            hits += weighing.near(text, places)
        if is_definition:
            hits += _in_definition(text, checks)
        if checks.pii:
            _collect(hits, pii.find(text))
        # Of two hits on one key the first names it, and Kingfisher's names are the finer.
        if keys := kingfisher_keys():
            hits[:0] = providers.kingfisher_hits(text, keys)

        if hits:
            hits = [hit for hit in hits if not encodings.is_noise(text, hit.start, hit.end)]
        if self._given:
            _collect(hits, self._given.find(text))
        return _distinct(decoded + hits) if hits or decoded else hits

    def _near_anchors(self, text: bytes, found: Mapping[int, Places], checks: Checks) -> list[Hit]:
        hits: list[Hit] = []
        for group, probe in enumerate(_PROBES if checks.hidden_text else _SECRET_PROBES):
            if group in found:
                _collect(hits, probe.find(text, found[group]))
        if _MARKER in found:
            hits += self._markers.find(text)
        return hits


def _in_definition(text: bytes, checks: Checks) -> Iterator[Hit]:
    if checks.injection:
        yield from weighing.in_definition(text)
    if checks.hidden_text:
        yield from hidden.in_definition(text)


def _moved(hits: Iterable[Hit], by: int) -> Iterable[Hit]:
    return (hit._replace(start=hit.start + by, end=hit.end + by) for hit in hits) if by else hits


def _collect(hits: list[Hit], more: Iterable[Hit]) -> None:
    hits += islice(more, MOST_FINDINGS)
    if len(hits) >= MOST_FINDINGS:
        raise TooManyFindings(f"The message has more than {MOST_FINDINGS:,} findings, too many to redact.")


def _in_encodings(text: bytes, found: Mapping[int, Places], detect: encodings.Detect) -> Iterator[Hit]:
    if _ESCAPES in found:
        yield from encodings.in_escapes(text, found[_ESCAPES], detect)
    reaches = enumerate(encodings.BASE64_ANCHORS, _BASE64)
    if starts := [end - reach for group, reach in reaches for end in found.get(group, ())]:
        yield from encodings.in_base64(text, starts, detect)


def _distinct(hits: list[Hit]) -> list[Hit]:
    """Drop each hit that starts inside a marker, or lies inside a hit of its category that is at least as sure."""
    kept: list[Hit] = []
    reach: dict[tuple[Category, bool, bool], int] = {}
    marked = 0
    hits.sort(
        key=lambda hit: (hit.start, -hit.end, hit.category is not Category.MARKER, not hit.strong, not hit.provider)
    )
    for hit in hits:
        if hit.inner:  # these share the span of their base64, and were made distinct inside it
            kept.append(hit)
        elif hit.start >= marked and hit.end > reach.get((hit.category, hit.strong, hit.provider), 0):
            kept.append(hit)
            for strong in {False, hit.strong}:
                for provider in {False, hit.provider}:
                    grade = hit.category, strong, provider
                    reach[grade] = max(reach.get(grade, 0), hit.end)
            if hit.category is Category.MARKER:
                marked = hit.end
    return kept
