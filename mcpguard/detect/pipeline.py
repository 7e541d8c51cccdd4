"""Runs the detectors over strings, and again over whatever is encoded in them.

One Hyperscan pass over all the strings finds every detector's anchors. Python looks only where one has matched.
"""

import threading
from array import array
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence, Set
from concurrent.futures import ThreadPoolExecutor
from itertools import compress, filterfalse, islice, repeat

from mcpguard.detect import encodings, engines, hidden, markers
from mcpguard.detect.detector import Detector, overrides
from mcpguard.detect.findings import Category, Hit, TooManyFindings
from mcpguard.detect.injection.detector import DETECTOR as INJECTION
from mcpguard.detect.injection.detector import Allowance
from mcpguard.detect.search import Places, Span, utf8
from mcpguard.detect.secrets import assignments, fragments, handouts, logins, nearby, private_keys, providers, tables

MOST_FINDINGS = 500_000  # 10 MB of nothing but keys has fewer

Found = dict[bytes, list[Hit]]
"""The hits of each string that has any."""

_BY_CONTEXT = (*assignments.DETECTORS, *logins.DETECTORS, *tables.DETECTORS, nearby.DETECTOR, fragments.DETECTOR)
SECRETS = (*providers.DETECTORS, private_keys.DETECTOR, handouts.SIGNED_LINKS, *_BY_CONTEXT)
_ANCHORED = (*SECRETS, *hidden.DETECTORS, INJECTION)

# The groups of the shared pass: one for each detector, and then these.
_MARKERS, _ESCAPES, _BASE64 = range(len(_ANCHORED), len(_ANCHORED) + 3)
_LINKS, _JWTS, _INJECTION = map(_ANCHORED.index, (handouts.SIGNED_LINKS, providers.JWTS, INJECTION))
_NOT_IN_LINKS = frozenset(map(_ANCHORED.index, (*_BY_CONTEXT, providers.AWS_KEY_IDS, providers.JWTS)))
_NOT_IN_JWTS = frozenset({*map(_ANCHORED.index, _BY_CONTEXT), _BASE64})

_LAYERS = 3  # of encoding, one inside another
_BORDER = b"\xff"  # no UTF-8 has this byte
_APART = b"\n%b\n" % _BORDER
_APART_AS_TEXT = _APART.decode("latin-1")
_BRANCHES = 16
_SHORT = 512  # bytes of a string that is as quick to decode whole as around its escapes
_WORTH_A_THREAD = 200_000  # bytes

# Two for each message that may be scanned at once, so that a huge one does not hold up a large one.
_helpers = ThreadPoolExecutor(6, thread_name_prefix="scan")
_loading = threading.Lock()
_loaded: list[engines.Anchors] = []


def load_anchors() -> engines.Anchors:
    with _loading:
        if not _loaded:
            others = [markers.Markers.anchors, encodings.ESCAPE_ANCHORS, [encodings.BASE64_ANCHOR]]
            _loaded.append(engines.Anchors([*(detector.anchors for detector in _ANCHORED), *others]))
        return _loaded[0]


def join(strings: Collection[str]) -> bytes:
    """Their UTF-8, as `Pipeline.find` takes it. Most are ASCII, and are encoded in one go."""
    plain = _APART_AS_TEXT.join(filter(str.isascii, strings)).encode("latin-1")
    return _APART.join([b"", plain, *map(utf8, filterfalse(str.isascii, strings)), b""])


class Pipeline:
    """A choice of detectors."""

    def __init__(self, detectors: Sequence[Detector], own_markers: markers.Markers) -> None:
        self._by_group = {_ANCHORED.index(each): each for each in detectors if each.anchors} | {_MARKERS: own_markers}
        self._unanchored = [each for each in detectors if not each.anchors and overrides(each, "find")]
        self._for_definitions = [each for each in detectors if overrides(each, "find_in_definition")]

    def find(self, joined: bytes, is_definition: bool, base64: Collection[bytes]) -> Found:
        """`joined` holds distinct strings. Those in `base64` are known to be encoded, however they begin."""
        anchored, passing = self._search(joined)
        if not (anchored or passing or base64 or is_definition):
            return {}
        with Allowance():
            return self._confirm(joined, anchored, passing, is_definition, base64, _LAYERS)

    def _search(self, joined: bytes) -> tuple[engines.Anchored, list[Detector]]:
        anchors = _loaded[0] if _loaded else load_anchors()
        if len(joined) <= _WORTH_A_THREAD:
            return anchors.find(joined), self._passing(joined)
        passing = _helpers.submit(self._passing, joined)  # Hyperscan needs no GIL
        return anchors.find_in_halves(joined, _helpers), passing.result()

    def _confirm(
        self,
        joined: bytes,
        anchored: engines.Anchored,
        passing: list[Detector],
        is_definition: bool,
        base64: Collection[bytes],
        layers: int,
    ) -> Found:
        found: Found = {}
        decoded: list[tuple[bytes, encodings.Decoded]] = []
        if layers and not is_definition:
            self._drop_harmless_encodings(joined, anchored)
        for text, groups in _by_string(anchored, joined):
            if is_definition:  # injection reads a definition whole, and by other weights than a result
                groups.pop(_INJECTION, None)
            if hits := self._near_anchors(text, groups):
                found[text] = hits
            if layers and _ESCAPES in groups:
                decoded += [(text, piece) for piece in encodings.in_escapes(text, groups[_ESCAPES])]
            if layers and _BASE64 in groups and text not in base64:
                starts = [end - encodings.BASE64_ANCHOR_DIGITS for end in groups[_BASE64]]
                decoded += [(text, piece) for piece in islice(encodings.in_base64(text, starts), MOST_FINDINGS)]
                check_count(len(decoded))
        for text in base64:
            decoded += [(text, piece) for piece in encodings.in_base64(text, [0])]
        texts = joined.split(_APART)[1:-1] if passing or is_definition else []
        for detector in passing:
            find_unanchored(detector, texts, found)
        if is_definition:
            for text in texts:
                if hits := [hit for detector in self._for_definitions for hit in detector.find_in_definition(text)]:
                    found.setdefault(text, []).extend(hits)
        if decoded:
            pieces = [_borderless(piece.text) for _, piece in decoded]
            inner = _APART.join([b"", *set(pieces), b""])
            inside = self._confirm(inner, *self._search(inner), is_definition, (), layers - 1)
            for read, (text, piece) in zip(pieces, decoded, strict=True) if inside else ():
                if read in inside:  # first, since of two hits in one place the decoded one has the real secret
                    found.setdefault(text, [])[:0] = piece.as_written(inside[read])
        if found:
            check_count(sum(map(len, found.values())))
            return {text: distinct(text, hits) for text, hits in found.items() if hits}
        return found

    def _drop_harmless_encodings(self, joined: bytes, anchored: engines.Anchored) -> None:
        """APIs put an encoded id or link in every row. One search of them all shows the few that need a close look."""
        for group, preview in _PREVIEWS.items():
            if not 0 < len(places := anchored.get(group, ())) < MOST_FINDINGS:
                continue
            pieces = list(preview(joined, places))
            inner = _APART.join([b"", *set(filter(None, pieces)), b""])
            inside, passing = self._search(inner)
            if not passing:
                doubtful = {None, *(text for text, _ in _by_string(inside, inner))}
                anchored[group] = array("q", compress(places, map(doubtful.__contains__, pieces)))

    def _passing(self, joined: bytes) -> list[Detector]:
        """The detectors without anchors whose quick test passes."""
        return [detector for detector in self._unanchored if detector.may_find(joined)]

    def _near_anchors(self, text: bytes, groups: dict[int, Places]) -> list[Hit]:
        # Signed links and JWTs are full of what looks like other secrets. Each is judged whole, and not read again.
        links = _collect([], handouts.SIGNED_LINKS.find(text, groups.pop(_LINKS))) if _LINKS in groups else []
        if links:
            _drop_places(groups, _NOT_IN_LINKS, links)
            _drop_places(groups, {_ESCAPES}, handouts.without_text(links))
        jwts = _collect([], providers.JWTS.find(text, groups.pop(_JWTS))) if _JWTS in groups else []
        if jwts:
            _drop_places(groups, _NOT_IN_JWTS, [jwt for jwt in jwts if jwt.strong])
        hits: list[Hit] = []
        for group in sorted(groups):
            if group in self._by_group:
                _collect(hits, self._by_group[group].find(text, groups[group]))
        if hits and len(text) > encodings.NOISE:
            hits = [hit for hit in hits if not encodings.is_noise(text, hit.start, hit.end)]
        return jwts + hits + links


def _borderless(decoded: bytes) -> bytes:
    return decoded.replace(_BORDER, b"\xfe")


def _preview_base64(joined: bytes, places: Places) -> Iterator[bytes | None]:
    return (run and _borderless(run) for run in map(encodings.short_run_at, repeat(joined), places))


def _preview_escapes(joined: bytes, places: Places) -> Iterator[bytes | None]:
    piece, end = None, 0
    for place in places:
        if place > end + len(_APART):
            start, end = _string_at(joined, place)
            piece = _borderless(encodings.unescaped(joined[start:end])) if end - start <= _SHORT else None
        yield piece


_PREVIEWS = {_BASE64: _preview_base64, _ESCAPES: _preview_escapes}
"""Each decodes what stands at the places of its anchors, and gives None where that is too long."""


def _drop_places(groups: dict[int, Places], which: Set[int], inside: list[Hit]) -> None:
    ends = [hit.end for hit in inside]
    for group in which & groups.keys():
        places = groups.pop(group)
        if kept := [end for end in places if (at := bisect_left(ends, end)) == len(ends) or end <= inside[at].start]:
            groups[group] = kept


def find_unanchored(detector: Detector, texts: Sequence[bytes], found: Found) -> None:
    """Show a detector the few strings among many that pass its quick test, by testing ever smaller groups."""
    if len(texts) <= _BRANCHES:
        for text in texts:
            if hits := _collect([], detector.find(text, ())):
                found.setdefault(text, [])[:0] = hits  # of two hits on one key, Kingfisher's has the finer name
        return
    size = -(-len(texts) // _BRANCHES)
    for start in range(0, len(texts), size):
        if detector.may_find(_APART.join(group := texts[start : start + size])):
            find_unanchored(detector, group, found)


def _by_string(anchored: engines.Anchored, joined: bytes) -> Iterator[tuple[bytes, dict[int, Places]]]:
    """Turn places in the joined strings into places in each. An anchor may end on the break after its string."""
    strings: dict[Span, dict[int, Places]] = defaultdict(dict)
    for group, places in anchored.items():
        first = bisect_right(places, len(_APART))
        while first < len(places):
            start, end = _string_at(joined, places[first])
            after = bisect_right(places, end + len(_APART), first)
            strings[start, end][group] = array("q", [min(place, end) - start for place in places[first:after]])
            first = after
    return ((joined[start:end], groups) for (start, end), groups in strings.items())


def _string_at(joined: bytes, place: int) -> Span:
    start = joined.rfind(_BORDER, 0, place - 2) + 2
    return start, joined.find(_BORDER, start) - 1


def _collect(hits: list[Hit], more: Iterable[Hit]) -> list[Hit]:
    hits += islice(more, MOST_FINDINGS)
    check_count(len(hits))
    return hits


def check_count(count: int) -> None:
    if count >= MOST_FINDINGS:
        raise TooManyFindings(
            f"The message has more than {MOST_FINDINGS:,} findings or encoded parts, too many to check."
        )


def distinct(text: bytes, hits: list[Hit]) -> list[Hit]:
    """Drop each hit that starts inside a marker, or lies inside a hit of its category that is at least as sure."""
    if len(hits) < 2:
        return hits
    kept: list[Hit] = []
    reach: dict[tuple[Category, bool, bool], int] = {}
    marked = 0
    marker = Category.MARKER
    hits = sorted(hits, key=lambda hit: (hit.start, -hit.end, hit[0] is not marker, not hit.strong, not hit.provider))
    for hit in handouts.spare(text, hits):
        # Hits in base64 share its span, and were made distinct inside it. Each of a user's patterns has its own action.
        if hit.inner or hit.category is Category.PATTERN:
            kept.append(hit)
        elif hit.start >= marked and hit.end > reach.get((hit.category, hit.strong, hit.provider), 0):
            kept.append(hit)
            for strong in {False, hit.strong}:
                for provider in {False, hit.provider}:
                    grade = hit.category, strong, provider
                    reach[grade] = max(reach.get(grade, 0), hit.end)
            if hit.category is marker:
                marked = hit.end
    return kept
