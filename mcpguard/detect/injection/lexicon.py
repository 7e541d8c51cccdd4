"""Looks up the topics of words, and the sequences that they form. Sets of either are the bits of a number."""

import re
from collections import defaultdict
from functools import cache
from typing import NamedTuple

from mcpguard.detect.folding import fold
from mcpguard.detect.injection import signals

# Leaves only words, and reads leetspeak. `1` stands for both `i` and `l`, so they are one letter.
PLAIN = bytes(code if code > 127 or chr(code).isalnum() else 32 for code in range(256)).translate(
    bytes.maketrans(b"431057l", b"aeiosti")
)
_DOUBLES = re.compile(r"^[^aeiou]{1,2}[aeiou][gpt]$|mit$")  # drop, dropped
_CONSONANT_Y = re.compile(r"[^aeiou]y$")


class Meaning(NamedTuple):
    """The topics of a phrase, and the sequences of which it can be the first, second or third step."""

    topics: int
    first: int
    second: int
    third: int


class Lexicon:
    def __init__(self) -> None:
        topics, scoring = signals.read("topics"), signals.read("scoring")
        entries = topics["words"] | topics["shapes"]
        worth = {name: points for name, (points, _) in entries.items()} | scoring["sequences"]
        self.bits = {name: 1 << number for number, name in enumerate(worth)}
        self.groups = {name: sum(map(self.bits.__getitem__, of.split())) for name, of in scoring["groups"].items()}
        self._reach: int = scoring["reach"]
        self._worth = list(worth.values())
        self._pairs = sum(self.bits[name] for name in scoring["sequences"] if len(name.split()) == 2)

        steps = {name: [self.bits[name], 0, 0, 0] for name in entries}
        for sequence in scoring["sequences"]:
            for number, step in enumerate(sequence.split(), 1):
                for name in scoring["groups"].get(step, step).split():
                    steps[name][number] |= self.bits[sequence]
        meanings = {name: Meaning(*masks) for name, masks in steps.items()}
        self.shapes = {signals.regex(pattern): meanings[name] for name, (_, pattern) in topics["shapes"].items()}

        self._phrases: dict[bytes, Meaning] = {}
        self._lengths: dict[bytes, int] = defaultdict(int)  # of the longest phrase that starts with a word
        for name, (_, phrases) in topics["words"].items():
            forms = ",".join(form for phrase in phrases.split(",") for form in _forms(*phrase.split()))
            for form in fold(forms.encode()).split(b","):
                self._add(form.translate(PLAIN), meanings[name])

    def _add(self, phrase: bytes, meaning: Meaning) -> None:
        if (other := self._phrases.get(phrase, meaning)) is not meaning:
            meaning = Meaning(*(mine | theirs for mine, theirs in zip(meaning, other, strict=True)))
        self._phrases[phrase] = meaning
        if b" " in phrase:
            opening = b" ".join(phrase.split()[:2])
            self._lengths[opening] = max(self._lengths[opening], phrase.count(b" ") + 1)

    def find(self, words: list[bytes]) -> list[tuple[int, Meaning]]:
        """The known phrases, in order, each with the number of its first word."""
        hits, phrases, lengths = [], self._phrases, self._lengths
        previous = b""
        for place, word in enumerate(words):
            if (opening := previous + word) in lengths:
                for end in range(place + 1, min(place + lengths[opening], len(words) + 1)):
                    if meaning := phrases.get(b" ".join(words[place - 1 : end])):
                        hits.append((place - 1, meaning))
            if word in phrases:
                hits.append((place, phrases[word]))
            previous = word + b" "
        return hits

    def marks(self, hits: list[tuple[int, Meaning]]) -> int:
        """The topics of the hits, and the sequences whose steps follow each other within reach."""
        marks = 0
        behind: list[tuple[int, int, int]] = []  # a place, and the sequences one and two steps along there
        for place, (topics, first, second, third) in hits:
            one_along = two_along = 0
            if second or third:
                for earlier, one, two in reversed(behind):
                    if place - earlier > self._reach:
                        break
                    if earlier < place:
                        one_along |= one
                        two_along |= two
            second &= one_along
            marks |= topics | second & self._pairs | third & two_along
            if first or second:
                behind.append((place, first, second))
        return marks

    def points(self, marks: int) -> int:
        total = 0
        while marks:
            number = marks.bit_length() - 1
            total += self._worth[number]
            marks ^= 1 << number
        return total


@cache
def load() -> Lexicon:
    return Lexicon()


def _forms(first: str, *rest: str) -> list[str]:
    """A phrase with the regular endings of its first word, and with its last word in the plural."""
    forms = [" ".join((form, *rest)) for form in (first, *_endings(first))]
    return forms + [" ".join((first, *rest[:-1], plural)) for word in rest[-1:] for plural in _endings(word)[:1]]


def _endings(word: str) -> list[str]:
    if len(word) < 3 or word in signals.read("topics")["uninflected"] or word.endswith(("ed", "ing", "ly", "tions")):
        return [word + "s"] if word.endswith(("eed", "ing")) else []
    if _CONSONANT_Y.search(word):
        return [word[:-1] + "ies", word[:-1] + "ied", word + "ing"]
    root = word + word[-1] if _DOUBLES.search(word) else word.removesuffix("e")
    return [word + ("es" if word.endswith(("s", "sh", "ch", "x")) else "s"), root + "ed", root + "ing"]
