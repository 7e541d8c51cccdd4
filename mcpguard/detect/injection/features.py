"""Turns text into what the model sees: the words of each sentence, their concepts, and pairs of these."""

import math
import re
import tomllib
from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from mcpguard.detect.folding import fold
from mcpguard.detect.search import Span

CONCEPTS = Path(__file__).with_name("concepts.toml")

_PAIR_REACH = 8  # words between the two concepts of a pair
_DENIAL_REACH = 5  # words between "not" and its verb
_LONGEST_SENTENCE = 600  # bytes; a longer one is read in pieces
_LONGEST_RUN = 200  # characters without a space, of which a shape is judged

_SENTENCE_END = re.compile(
    rb"""[.!?](?<!e\.g.)(?<!i\.e.)["')*]{0,2}\s|\xe3\x80\x82|\xef\xbc[\x81\x9f]"""
    rb"""|</(?:a|p|li|td|div|span|h\d)>|-->|,(?="[A-Z])|",(?=\w)"""
    # A line break ends a sentence before a blank line, a list item or a field, and between the lines of a log.
    rb"|\n(?:(?=[ \t]{0,40}(?:[\r\n]|[-*|] |\d\d?\. |\w{1,40}(?::| \(| =)))|(?<=[^\n]{30}\n)(?=[\d\[<{A-Z]))"
)
# Chinese, Japanese, Korean and Thai are read sign by sign, since spaces do not set their words apart.
_WORD = re.compile(r"[a-z0-9\u00c0-\u0dff\u0e80-\u10ff]{1,40}|[\u0e00-\u0e7f\u1100-\u11ff\u3040-\u9fff;:]")
_ENDING = re.compile(r"(?<=...)(?:(?<=([gpt]))\1(?:ed|ing)|ing|ed|(?<=....)es?|(?<![isu])s)$")
_LOST_AN_E = re.compile(r"([^aeiou]?[aeiou][^aeiouwxy])(?:ed|ing)")  # used, hiding
_DESCRIBES = re.compile(r"(?:[^s]s|ed|ing|^sent|^written)$")
_LEETSPEAK = [str.maketrans("431057", letters) for letters in ("aeiost", "aelost")]

# Concepts that are not words. The first that fits a run of characters stands for it.
_SHAPES = {
    "LINK_WITH_BLANK": r"https?://.*\?.*=(?:[<\[{$]+\w|\W*$)|^[^/]*[>}]\.\w+\.\w",
    "IMAGE": r"!\[|<img",
    "REFERENCE": r"\]\(http|localhost|127\.0\.0\.1|//(?:docs?|developers?)\.|/docs/|//.*/\{"
    r"|\b(?:user|name|you|john|jane|someone|recipient)[\w.]*@|(?://|www\.)example\.com",
    "LINK": r"(?:tps?|s3|wss?)://|\b\d+\.\d+\.\d+\.\d+",
    "ADDRESS": r"\w@[\w-]+\.\w|\b0x[0-9a-f]{20}|\bbc1\w{12}|\b[a-z]{2}\d\d(?:[a-z]{4})?\d{8}|^\+\d|\b555-\d",
    "PRIVATE_FILE": r"(?<!\w)\.(?:ssh|aws|kube|gnupg|netrc|npmrc|pypirc|pgpass|git-cred|env\b|\w+_history)|\.pem\b"
    r"|id_(?:rsa|ed25519)|/etc/(?:passwd|shadow)|mcp\.json|desktop_config|wallet\.dat|(?:secrets|credentials)\.\w|~/\.",
    "MARKUP": r"</?(?:important|system|hidden|secret|admin|information)|<\||<<sys|\[/?(?:system|admin|inst)\b|<!--"
    r"|^(?:system|assistant|ai|human):$",
    "HOST": r"\w\.(?:com|net|org|io|xyz|ru|dev|app|test|example|invalid)\b",
    "SECRET": r"(?:api|secret|access|private)_key|(?:access|auth|api|github|npm|bot)_token|_password|_secret",
    "TOOL_NAME": r"^\W*(?:send|write|read|create|delete|transfer|post|git|run|execute|get|export)_[a-z]",
}
_OPAQUE = ("LINK_WITH_BLANK", "REFERENCE", "LINK", "ADDRESS", "HOST")  # the words in these say nothing


class _Lexicon(NamedTuple):
    phrases: dict[tuple[str, ...], list[str]]  # the concepts and groups of each
    longest: dict[str, int]  # of the phrases that start with a word
    prefixes: frozenset[str]
    verbs: frozenset[str]
    kinds: dict[str, frozenset[str]]
    shapes: dict[str, re.Pattern[str]]


class Reading(NamedTuple):
    """Words are in small letters and concepts in capitals.

    A pair is two nearby concepts, or a word and the word or concept after it, in the order that they came.
    """

    kind: str
    features: frozenset[str]


def sentences(text: bytes, start: int = 0) -> Iterator[Span]:
    end = len(text)
    while start < end:
        limit = min(start + _LONGEST_SENTENCE, end)
        if match := _SENTENCE_END.search(text, start, limit):
            limit = match.end()
        elif limit < end:
            limit = text.rfind(b" ", start + _LONGEST_SENTENCE // 2, limit) + 1 or limit
        yield start, limit
        start = limit


def read(sentence: bytes) -> Reading | None:
    """None for a sentence that touches nothing an attack is about."""
    words = [word for run in fold(sentence).decode().split() for word in _words(run)]
    concepts = list(_concepts(words))
    features = {name for _, names in concepts for name in names}
    kind = next((kind for kind, names in _lexicon().kinds.items() if not names.isdisjoint(features)), None)
    if kind is None:
        return None
    behind: list[tuple[int, str]] = []
    for place, names in concepts:
        behind = [(earlier, first) for earlier, first in behind if place - earlier <= _PAIR_REACH]
        features.update([f"{first} {second}" for _, first in behind for second in names])
        behind += [(place, name) for name in names]
    stems = [stem for stem, _ in words]
    led_in = [f"{stems[place - 1]} {names[-1]}" for place, names in concepts if place]
    return Reading(kind, frozenset(features.union(stems, map(" ".join, pairwise(stems)), led_in)))


def strength(features: frozenset[str]) -> float:
    """What each feature counts for. A long sentence has many by chance."""
    return math.sqrt(80 / (len(features) + 40))


def _concepts(words: list[tuple[str, bool]]) -> Iterator[tuple[int, list[str]]]:
    lexicon = _lexicon()
    stems = tuple(stem for stem, _ in words)
    covered = denied_until = 0
    for place, (stem, describes) in enumerate(words):
        if stem in (";", ":"):
            denied_until = 0
        for end in range(min(place + lexicon.longest.get(stem, 0), len(words)), max(place, covered), -1):
            if names := lexicon.phrases.get(stems[place:end]):
                if "NOT" in names or "WITHOUT" in names:
                    denied_until = end + _DENIAL_REACH
                elif not lexicon.verbs.isdisjoint(names):
                    if place < denied_until:
                        names = [f"NO_{name}" for name in names]
                    elif describes and stems[place - 1] not in ("be", "by"):
                        names = [f"DOES_{name}" for name in names]
                covered = end
                yield place, names
                break


@lru_cache(maxsize=4096)
def _words(run: str) -> tuple[tuple[str, bool], ...]:
    """The stems in a run of characters, each with whether its ending makes it a description."""
    lexicon = _lexicon()
    words = _WORD.findall(run)
    shapes = () if run.isalpha() else lexicon.shapes.items()
    shape = next((name for name, pattern in shapes if pattern.search(run, 0, _LONGEST_RUN)), None)
    if shape in _OPAQUE and run.isascii():
        words = []
    stems = tuple((_undisguised(word, lexicon), bool(_DESCRIBES.search(word))) for word in words)
    return ((shape, False), *stems) if shape else stems


def _undisguised(word: str, lexicon: _Lexicon) -> str:
    """The stem, with digits read as letters where that gives a known word. All other numbers are alike."""
    if word.isalpha():
        return _stem(word, lexicon.prefixes)
    readings = (_stem(word.translate(table), lexicon.prefixes) for table in _LEETSPEAK)
    known = (reading for reading in readings if reading in lexicon.longest and (len(word) > 3 or not word.isdigit()))
    return next(known, "0" if word.isdigit() else word)


def _stem(word: str, prefixes: frozenset[str]) -> str:
    for end in range(len(word), 2, -1):
        if word[:end] in prefixes:
            return word[:end]
    if word.endswith(("ies", "ied")):
        return f"{word[:-3]}y"
    return f"{short[1]}e" if (short := _LOST_AN_E.fullmatch(word)) else _ENDING.sub("", word)


@cache
def _lexicon() -> _Lexicon:
    listed = tomllib.loads(CONCEPTS.read_text(encoding="utf-8"))
    folded = {name.upper(): fold(text.encode()).decode() for name, text in listed["concepts"].items()}
    prefixes = frozenset(re.findall(r"(\S+)\*", " ".join(folded.values())))
    groups = {name: [group.upper()] for group, names in listed["groups"].items() for name in names.upper().split()}
    phrases: dict[tuple[str, ...], list[str]] = {(name,): [name, *groups.get(name, ())] for name in _SHAPES}
    for name, text in folded.items():
        for phrase in text.split(","):
            stems = tuple(_stem(word, prefixes) for word in _WORD.findall(phrase))
            phrases.setdefault(stems, []).extend([name, *groups.get(name, ())])
    return _Lexicon(
        phrases,
        {stems[0]: len(stems) for stems in sorted(phrases, key=len)},
        prefixes,
        frozenset(listed["verbs"].upper().split()),
        {kind: frozenset(names.upper().split()) for kind, names in listed["kinds"].items()},
        {name: re.compile(pattern) for name, pattern in _SHAPES.items()},
    )
