"""Stand-ins and the filters on answers, without a network."""

import gzip
import itertools
import string
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcpguard.network.broker import answers
from mcpguard.network.broker.credentials import Refusal
from mcpguard.network.broker.stand_ins import Scrubber, replacements, split_prefix, stand_in_for
from mcpguard.network.broker.websocket import Messages
from tests.keys.api import frame, new_key

KEY = new_key("ghp_", 20).encode() + b"/" + new_key("", 15).encode()
STAND_IN = stand_in_for(KEY)
SCRUBBER = Scrubber(replacements(KEY, STAND_IN))


def through(filter, pieces):
    return b"".join([*(part for piece in pieces for part in filter.feed(piece)), *filter.finish()])


def cut(data, places):
    ends = sorted({place % (len(data) + 1) for place in places})
    return [data[start:end] for start, end in zip([0, *ends], [*ends, len(data)], strict=True)]


@pytest.mark.parametrize(
    "prefix", ["ghp_", "github_pat_", "sk-ant-api03-", "xoxb-", "SG.", "AIza", "Bearer sk-", "eyJa.eyJb."]
)
def test_a_stand_in_keeps_the_prefix_and_nothing_of_the_secret(prefix):
    key = new_key(prefix + "7", 39).encode()
    stand_in = stand_in_for(key)
    assert (split_prefix(key)[0], stand_in[: len(prefix)], len(stand_in)) == (
        prefix.encode(),
        prefix.encode(),
        len(key),
    )
    assert sum(ours == theirs for ours, theirs in zip(stand_in[-40:], key[-40:], strict=True)) < 10


@given(
    st.text(string.printable[:95], min_size=12, max_size=80), st.text(string.ascii_letters, min_size=12, max_size=80)
)
def test_any_key_is_replaced_by_text_of_its_length_even_after_a_renewal(key, first):
    for real, fake in replacements(key.encode(), stand_in_for(first.encode())):
        assert len(real) == len(fake) >= 8


@given(
    st.lists(st.sampled_from([KEY, KEY[:30], b"x" * 70, b"ghp_", b" ", b"\n"]), max_size=12),
    st.lists(st.integers(0, 1000), max_size=30),
)
def test_cuts_change_nothing_in_a_stream(parts, places):
    text = b"".join(parts)
    scrubbed = through(answers.Scrubbing(SCRUBBER), cut(text, places))
    assert scrubbed == SCRUBBER.scrub(text)
    assert scrubbed.count(STAND_IN) == parts.count(KEY)


def test_what_waits_does_not_depend_on_the_key():
    guesses = [KEY[:6], KEY[:4] + (b"b" if KEY[4:5] == b"a" else b"a") + KEY[5:6], b"random"]
    assert {SCRUBBER.scrub_start(b"data: " + guess)[0] for guess in guesses} == {b"data: "}


@given(st.lists(st.integers(0, 1000), max_size=5), st.lists(st.integers(0, 1000), max_size=20))
def test_cuts_change_nothing_in_a_websocket(fragments, places):
    *first, last = cut(b"a" * 100 + KEY, fragments)
    frames = [frame(int(not n), each, False) for n, each in enumerate(first)] + [frame(int(not first), last)]
    assert through(Messages(SCRUBBER), cut(b"".join(frames), places)) == frame(1, b"a" * 100 + STAND_IN)


def test_an_endless_websocket_message_is_refused_at_its_header():
    with pytest.raises(Refusal, match="larger than"):
        through(Messages(SCRUBBER), [b"\x82\x7f" + (1 << 40).to_bytes(8)])


def test_a_small_compressed_answer_never_takes_much_memory():
    packed = gzip.compress(bytes(50_000_000), 1)
    chain = answers.Chain([answers.Inflating(), answers.Scrubbing(SCRUBBER)])
    tracemalloc.start()
    size = sum(map(len, chain.feed(packed))) + sum(map(len, chain.finish()))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert size == 50_000_000
    assert peak < 4_000_000


@pytest.mark.parametrize("packed", [gzip.compress(KEY)[:-9], b"not gzip"], ids=itertools.count())
def test_broken_compression_never_passes_for_a_whole_answer(packed):
    with pytest.raises(Refusal):
        through(answers.Inflating(), [packed])
