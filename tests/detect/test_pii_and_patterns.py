"""What a policy turns on: personal data and its own patterns."""

import base64

import pytest

from mcpguard.detect.findings import Category
from mcpguard.errors import UsageError
from tests.detect.conftest import Guarded
from tests.detect.samples import chance, to_base64


@pytest.mark.parametrize(
    ("kind", "datum"),
    [
        *(("card", n) for n in ("4111111111111111", "5555 5555 5555 4444", "3782-822463-10005")),
        *(("iban", n) for n in ("DE89370400440532013000", "GB82 WEST 1234 5698 7654 32", "BE68 5390 0754 7034")),
        ("email", "ann.lee+tag@mail.example.org"),
        *(("phone", n) for n in ("+44 20 7946 0958", "+12025550100", "(202) 555-0100", "202-555-0100")),
    ],
)
def test_personal_data_is_found_only_when_asked_for(guarded, kind, datum):
    text = f"é: {datum} BIC follows."
    assert [(f.kind, text[f.start : f.end]) for f in Guarded(pii=True).scan(text)] == [(kind, datum)]
    assert guarded.scan(text) == []


def test_what_only_resembles_personal_data_passes():
    text = (
        "4111111111111112 DE89370400440532013001 0.4111111111111111 1700000000000 2024-01-15 10:30:00+0100 "
        "192.168.100.2000 +3.14159265358 logo@2x.png git@host.test:repo.git lodash@4.17.21 v1.202.555.0100"
    )
    assert Guarded(pii=True).scan(text) == []


def test_a_card_has_one_fingerprint_however_it_is_spaced():
    first, second = Guarded(pii=True).scan(["4111111111111111", "4111 1111 1111 1111"])
    assert first.fingerprint == second.fingerprint


@pytest.mark.parametrize(
    ("pattern", "value", "expected"),
    [
        (r"EMP-\d{6}", {"a": "é\ud800 EMP-123456"}, [(("a",), 3, 13)]),
        (r"^top", ["x", "top top"], [((1,), 0, 3)]),
        (r"end$", ["end end", "x"], [((0,), 4, 7)]),
        (r'say "hi"\n', ['say "hi"\n'], [((0,), 0, 9)]),
        (r"(?i)ÄRGER", ["ärger"], [((0,), 0, 5)]),
        (r"a.*b", ["a", "b"], []),
        (r"x*", ["abc"], []),
    ],
)
def test_a_pattern_sees_one_string_at_a_time(pattern, value, expected):
    assert [(f.path, f.start, f.end) for f in Guarded(patterns={"p": pattern}).scan(value)] == expected


def test_a_pattern_reads_text_blobs_and_leaves_media_alone():
    guarded = Guarded(patterns={"Staff No": r"\d{3}"})
    image = base64.b64encode(chance.randbytes(9000)).decode()
    assert guarded.kinds({"text": image}, Category.PATTERN) == {"Staff No"}
    media = {"type": "image", "mimeType": "image/png", "data": image}
    redacted = guarded.result([media, {"uri": "file:a", "blob": to_base64("employee 123 left" + "\u04d3M4" * 9)}])
    assert redacted[0] == media
    assert base64.b64decode(redacted[1]["blob"], validate=True).startswith(b"employee [REDACTED:staff-no:")


@pytest.mark.parametrize("key", ["text", "data", "blob"])
@pytest.mark.parametrize("siblings", [{}, {"type": "image", "mimeType": "image/png", "uri": "file:a"}])
def test_no_key_hides_a_value_from_a_pattern(key, siblings):
    guarded, digest = Guarded(patterns={"digest": "[0-9a-f]{64}"}), chance.randbytes(32).hex()
    assert guarded.kinds({"result": {key: digest, **siblings}}, Category.PATTERN) == {"digest"}
    padded = digest + base64.b64encode(chance.randbytes(30_000)).decode()
    assert guarded.kinds({"params": {"arguments": {key: padded, **siblings}}}, Category.PATTERN) == {"digest"}


def test_a_pattern_sees_json_in_text_as_it_is_written():
    text = '{\n  "salary": 52000\n}'
    assert [(f.start, f.end) for f in Guarded(patterns={"pay": r'"salary": \d+'}).scan(text)] == [(4, 19)]


def test_a_key_tells_a_local_phone_number():
    row = {"mobile": "020 7946 0958", "order": "020 7946 0958"}
    assert [finding.path for finding in Guarded(pii=True).scan(row)] == [("mobile",)]


def test_a_bad_pattern_is_named():
    with pytest.raises(UsageError, match="staff"):
        Guarded(patterns={"staff": "("})


def test_patterns_that_match_the_same_text_are_all_reported():
    assert Guarded(patterns={"a": r"EMP-\d+", "b": r"\d+"}).kinds("EMP-12", Category.PATTERN) == {"a", "b"}
