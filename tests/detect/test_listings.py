"""Long listings are judged in bulk. That must find what a look at each row finds."""

import json
import tracemalloc
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcpguard.detect import json_text, pipeline
from tests.detect.conftest import Guarded
from tests.detect.samples import github_token, human_password, to_base64

TOKEN, PASSWORD = github_token(), human_password()
ENCODINGS = {
    "base64": to_base64,
    "hexadecimal": lambda text: text.encode().hex(),
    "wrapped base64": lambda text: "\n".join(
        to_base64(f"{'the first line of it ' * 3}{text}")[at : at + 64] for at in (0, 64, 128)
    ),
    "percent": lambda text: "https://example.com/?to=" + "".join(f"%{byte:02X}" for byte in text.encode()),
    "base64 in a link": lambda text: quote(f"https://example.com/?state={to_base64(text)}", safe=""),
    "base64 twice": lambda text: to_base64(to_base64(text)),
}
TEXTS = [TOKEN, f"db_password={PASSWORD}", "cursor:v2:123456789012", "04:User5834021 of acme", "plain", "é\U000e0041"]
STRINGS = st.text(st.sampled_from('"\\:, /a\né😀'), max_size=4)
VALUES = st.recursive(STRINGS | st.integers(), lambda inner: st.lists(inner) | st.dictionaries(STRINGS, inner))


@pytest.mark.parametrize("encode", ENCODINGS.values(), ids=ENCODINGS)
def test_one_encoded_key_among_encoded_ids_is_found(guarded, encode):
    rows = [{"ref": encode(f"cursor:v2:{number:012}")} for number in range(300)]
    assert guarded.scan(rows) == []
    rows[123] = {"ref": encode(TOKEN)}
    assert {finding.path for finding in guarded.scan(rows)} == {(123, "ref")}


@given(st.lists(st.tuples(st.sampled_from(list(ENCODINGS.values())), st.sampled_from(TEXTS)), max_size=6))
def test_the_preview_of_encodings_loses_nothing(parts):
    encoded = [encode(text) for encode, text in parts]
    value, guarded = [*encoded, " and ".join(encoded)], Guarded()
    quick = guarded.scan(value)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pipeline, "_PREVIEWS", {})
        assert quick == guarded.scan(value)


def test_a_string_is_previewed_in_one_copy_however_many_escapes_it_has(guarded):
    value = [f"%FF{number:06}" + "%3Dabcdefgh" * 44 for number in range(1000)]
    guarded.scan(value[:1])
    tracemalloc.start()
    try:
        assert guarded.scan(value) == []
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 15 * sum(map(len, value))


def strings_in(value, key=None):
    """In the order of the text: the key above each string, the string, and whether it is itself a key."""
    if isinstance(value, str):
        yield key, value, False
    elif isinstance(value, dict):
        for name, item in value.items():
            yield None, name, True
            yield from strings_in(item, name)
    elif isinstance(value, list):
        for item in value:
            yield from strings_in(item)


@given(VALUES, st.booleans(), st.sampled_from([(",", ":"), (" ,\n", " : ")]), st.integers(1, 40), st.randoms())
def test_strings_are_found_again_in_their_json(value, as_ascii, separators, block, chance):
    text = json.dumps([value], ensure_ascii=as_ascii, separators=separators).replace("/", "\\/").encode()
    every = list(strings_in([value]))
    wanted = {""} | {string for _, string, _ in every if chance.random() < 0.6}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_text, "_BLOCK", block)
        found = list(json_text.literals(text, wanted, {string for _, string, is_key in every if is_key}))
    assert [literal[:3] for literal in found] == [each for each in every if each[1] in wanted]
    assert all(json.loads(text[each.start - 1 : each.end + 1]) == each.string for each in found)
