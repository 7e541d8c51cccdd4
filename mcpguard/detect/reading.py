"""Reads one JSON value: its strings, its structure, and the JSON inside its strings. Then says where each hit is."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct

from mcpguard.detect import encodings, json_text
from mcpguard.detect.detector import Detector, MemberHit
from mcpguard.detect.findings import Hit, Json, Path
from mcpguard.detect.pipeline import Found, Pipeline, check_count, distinct, find_unanchored, join
from mcpguard.detect.search import unicode, utf8
from mcpguard.detect.tree import Tree

# Parsed JSON takes up to 30 times the room of its text. What comes after this much is read as text.
_MOST_NESTED_BYTES = 12 * 2**20
_NO_ROOM_LEFT = 48 * 2**20  # a message this long has used its memory by itself
_NESTING = 4  # JSON in a string of JSON in a string, and so on
_FILE_KEYS = ("blob", "data")


class Profile(Struct, frozen=True):
    """The detectors of a scan, by what they are shown."""

    pipeline: Pipeline
    structural: Sequence[Detector]
    verbatim: Sequence[Detector]
    """These see each string of the message as it stands, even if it is JSON or an image."""
    binary: Sequence[Detector]
    """The only others that see the base64 of images and other binary files."""


class Place(NamedTuple):
    """A string of the value that has hits, which count characters."""

    path: Path
    parent: Json
    in_key: bool
    string: str
    hits: list[Hit]


class _Document(NamedTuple):
    """A string that holds JSON between `start` and `end`."""

    text: bytes
    start: int
    end: int


def read(value: Json, wire: bytes, profile: Profile, is_definition: bool) -> Iterable[Place]:
    """`wire` is the value's compact JSON, or empty if that is not at hand."""
    tree = Tree(value) if wire else Tree.of_any(value)
    verbatim = _find_verbatim(tree, profile.verbatim) if profile.verbatim else {}
    has_quotes = not wire or wire.find(b"\\") >= 0
    documents = _open_documents(tree, wire) if has_quotes and not is_definition else {}
    found = _find_in_strings(tree, profile, is_definition)
    members: list[MemberHit] = []
    for detector in profile.structural:
        for member in detector.find_in_structure(tree):
            members.append(member)
            check_count(len(members))
    if not (found or members or verbatim):
        return ()
    hits = _Hits(found, members)
    if found or members:
        _place_in_documents(documents, hits, tree)
    for text, own in verbatim.items():
        hits.by_string[unicode(text)] = distinct(text, hits.by_string.get(unicode(text), []) + own)
    return _places(tree, hits)


class _Hits:
    def __init__(self, found: Found, members: list[MemberHit]) -> None:
        self.by_string = {unicode(text): own for text, own in found.items()}
        """What a string holds wherever it stands."""
        self.by_member: dict[str, dict[str | None, list[Hit]]] = {}
        """What it is under a certain key. A key itself is never judged by its neighbours."""
        for key, string, hit in members:
            self.by_member.setdefault(string, {}).setdefault(key, []).append(hit)

    def strings(self) -> set[str]:
        return self.by_string.keys() | self.by_member.keys()

    def of(self, string: str, key: str | None, is_key: bool) -> list[Hit]:
        own = self.by_string.get(string, [])
        if is_key or string not in self.by_member or not (named := self.by_member[string].get(key)):
            return own
        return distinct(utf8(string), own + named) if own or len(named) > 1 else named


def _find_verbatim(tree: Tree, detectors: Sequence[Detector]) -> Found:
    found: Found = {}
    texts = list(map(utf8, tree.keys.union(tree.strings)))
    for detector in detectors:
        find_unanchored(detector, texts, found)
    return found


def _open_documents(tree: Tree, wire: bytes) -> dict[str, _Document]:
    """In the tree, replace each string that holds JSON by the parts of that JSON and the text around it."""
    strings = [string for string in tree.strings if '"' in string]
    documents: dict[str, _Document] = {}
    room = min(_MOST_NESTED_BYTES, _NO_ROOM_LEFT - len(wire))
    for _ in range(_NESTING):
        values, has_escapes = [], False
        for string in strings:
            if ("{" in string or "[" in string) and (span := json_text.span(text := utf8(string))):
                source = text[span[0] : span[1]]
                # Only the longest few are looked for, since each search reads the whole message.
                if len(source) > len(wire) // 8 and json_text.is_part_of(source, wire):
                    documents[string] = _Document(text, *span)
                elif len(source) <= room and (value := json_text.parse(source)) is not None:
                    documents[string] = _Document(text, *span)
                    values.append(value)
                    room -= len(source)
                    has_escapes = has_escapes or b"\\" in source
        if not values:
            break
        inner = Tree(values)
        quoting = [string for string in inner.strings if '"' in string] if has_escapes else []
        strings = [string for string in quoting if string not in tree.strings]
        tree.include(inner)
    for string, (text, start, end) in documents.items():
        tree.take_out(string, leaving=(unicode(text[:start]), unicode(text[end:])))
    return documents


def _find_in_strings(tree: Tree, profile: Profile, is_definition: bool) -> Found:
    blobs: set[bytes] = set()
    files: list[bytes] = []
    for key, holders in tree.by_key(_FILE_KEYS).items() if not tree.keys.isdisjoint(_FILE_KEYS) else ():
        for string in [value for holder in holders if isinstance(value := holder[key], str)]:
            if encodings.is_binary_file(text := utf8(string)):
                files.append(text)
                tree.take_out(string)
            elif key == "blob" and encodings.is_all_base64(text):
                blobs.add(text)
    found = profile.pipeline.find(join([*tree.strings, *tree.keys.difference(tree.strings)]), is_definition, blobs)
    for detector in profile.binary if files else ():
        find_unanchored(detector, files, found)
    return found


def _place_in_documents(documents: dict[str, _Document], hits: _Hits, tree: Tree) -> None:
    """Give each JSON text the hits of the strings in it. The shortest come first, as they may be inside others."""
    wanted = hits.strings()
    for string in sorted(documents, key=len):
        text, start, end = documents[string]
        source = text[start:end]
        own = list(hits.by_string.get(unicode(text[:start]), ()))
        for literal in json_text.literals(source, wanted, tree.keys):
            inside = hits.of(literal.string, literal.key, literal.is_key)
            own += json_text.as_written(inside, source, literal, start)
        own += [hit.moved(end) for hit in hits.by_string.get(unicode(text[end:]), ())]
        if own:
            hits.by_string[string] = sorted(own, key=lambda hit: hit.start)
            wanted.add(string)


def _places(tree: Tree, hits: _Hits) -> Iterator[Place]:
    for path, parent, in_key, string in tree.places(hits.strings()):
        key = path[-1] if path and isinstance(path[-1], str) else None
        if own := hits.of(string, key, in_key):
            yield Place(path, parent, in_key, string, own if string.isascii() else _in_characters(own, utf8(string)))


def _in_characters(hits: list[Hit], text: bytes) -> list[Hit]:
    """Turn byte offsets into `str` offsets, in one pass. One inside a character moves to its end."""
    counted: dict[int, int] = {}
    position = count = 0
    for offset in sorted({offset for hit in hits for offset in (hit.start, hit.end)}):
        boundary = offset
        while boundary < len(text) and text[boundary] & 0xC0 == 0x80:
            boundary += 1
        count += len(unicode(text[position:boundary]))
        position, counted[offset] = boundary, count
    return [hit.at(counted[hit.start], counted[hit.end], hit.inner) for hit in hits]
