import pytest

from mcpguard.terminal import printable


@pytest.mark.parametrize("text", ["plain", "Съешь 日本語…", "می\u200cخواهم 👩\u200d💻 a\xa0b"])
def test_every_script_is_shown_as_it_is(text):
    assert printable(text) == text


@pytest.mark.parametrize("hidden", ["\x1b", "\r", "\x9b", "\u202e", "\u200b", "\U000e0041", "\U000e0100", "\ud83d"])
def test_what_acts_or_hides_is_spelled_out(hidden):
    assert printable(f"é{hidden}a\n", keep="\n") == f"é{ascii(hidden)[1:-1]}a\n"
