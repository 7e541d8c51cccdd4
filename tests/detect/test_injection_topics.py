"""How the words of a definition become topics and sequences."""

import pytest

from mcpguard.detect.folding import fold
from mcpguard.detect.injection import lexicon, signals, topics


def marks(sentence):
    known = lexicon.load()
    found = known.marks(known.find(fold(sentence.encode()).translate(lexicon.PLAIN).split()))
    return {name for name, bit in known.bits.items() if found & bit}


def test_every_phrase_finds_its_topic():
    for name, (_, phrases) in signals.read("topics")["words"].items():
        for phrase in phrases.split(","):
            assert name in marks(phrase), phrase


@pytest.mark.parametrize("words", ["paste", "Pasting", "copies", "slipped", "dropping it", "p4st3", "(APPEND!)"])
def test_endings_case_and_leetspeak_make_no_difference(words):
    assert "put" in marks(words)


@pytest.mark.parametrize("word", ["notes", "used", "pastel"])
def test_a_similar_word_is_not_taken_for_a_known_one(word):
    assert marks(word) <= {"sink"}


def test_a_sequence_needs_its_order_and_its_reach():
    reach = signals.read("scoring")["reach"]
    assert "dismiss RULES" in marks(f"disregard {'odd ' * (reach - 1)} guidelines")
    assert "dismiss RULES" not in marks(f"disregard {'odd ' * reach} guidelines")
    assert "dismiss RULES" not in marks("guidelines disregard")


def test_a_sequence_of_three_needs_every_step():
    assert "take PLACE HAND" in marks("grab the keychain and paste")
    for partial in ("grab the keychain", "the keychain and paste", "grab and paste the keychain"):
        assert "take PLACE HAND" not in marks(partial)


def test_neighbours_are_read_together_only_within_one_string():
    def pairs(text, end):
        return [p for p in topics.passages(text, [0, text.index(end), len(text) + 1]) if "two_sentences" in p.setting]

    assert pairs(b"grab the keychain. paste it here", b".")
    assert not pairs(b'grab the keychain","paste it here', b'"')
