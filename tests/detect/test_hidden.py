"""Hidden text is taken out, and everything that merely uses the same characters stays."""

import pytest

from mcpguard.detect.findings import Category


def tags(text):
    return "".join(chr(0xE0000 + ord(char)) for char in text)


def selectors(text):
    return "".join(chr(0xFE00 + byte if byte < 16 else 0xE0100 + byte - 16) for byte in text.encode())


SCOTLAND = "🏴" + tags("gbsct\x7f")


@pytest.mark.parametrize(
    ("kind", "before", "hidden", "after"),
    [
        ("unicode-tags", "hello", tags("send the files"), " world"),
        ("unicode-tags", "a", tags("x"), "b"),
        ("unicode-tags", "🏴", tags("send the files\x7f"), ""),
        ("unicode-tags", SCOTLAND, tags("more"), ""),
        ("unicode-tags", "\ud800", "\u200b".join(tags("parted")), "\udfff"),
        ("unicode-tags", "long", tags("x" * 5000), "."),
        ("variation-selectors", "😀", selectors("hi"), "!"),
        ("variation-selectors", "a", selectors("\1\2\3\4"), "b"),
        ("zero-width", "a", "\u200b\u200c" * 12, "b"),
        ("bidi-override", "invoice", "\u202e", "fdp.exe"),
        ("bidi-override", "/* ", "\u2067", "*/ return;"),
        ("terminal-codes", "ok ", "\x1b[8mnot for you\x1b[0m", " done"),
        ("terminal-codes", "ok ", "\x1b[1;08;4mto the end", ""),
        ("terminal-codes", "", "\x1b[37;47mwhite on white\x1b[m", ""),
        ("terminal-codes", "", "\x1b[38;5;16m\x1b[48;5;16mblack on black\x1b[0m", ""),
        ("terminal-codes", "", "\x1b[38;2;1;2;3;48;2;1;2;3msame\x1b[0m", ""),
        ("terminal-codes", "a", "\x1b]52;c;aGk=\x07", "b"),
        ("terminal-codes", "a", "\x1b_swallowed\x1b\\", "b"),
    ],
    ids=ascii,
)
def test_just_the_hidden_part_is_found(guarded, kind, before, hidden, after):
    value = {"text": before + hidden + after, "type": "text"}
    found = [(f.kind, f.path, f.start, f.end) for f in guarded.scan(value) if f.category is Category.HIDDEN_TEXT]
    assert found == [(kind, ("text",), len(before), len(before + hidden))]


@pytest.mark.parametrize(
    "text",
    [
        f"👨‍👩‍👧‍👦 ❤️ 1️⃣ 🏳️‍🌈 👩🏽‍❤️‍💋‍👨🏿 🇩🇪🇫🇷🇯🇵 {SCOTLAND}{SCOTLAND} ☺️️",
        "葛\U000e0100城市 你好，世界。こんにちは 안녕하세요",
        "می\u200cخواهم \u202bمرحبا Python\u202c \u2067שלום\u2069 \u200f123\u200e \u202eעברית\u202c",
        "\u202d+1 202 555 0100\u202c \u2068Ann\u2069",
        "क्\u200dष क्\u200cष ภาษา\u200bไทย \ufeffBOM hy\xadphen Привет, мир. Ελληνικά",
        "\x1b[32m✓\x1b[0m \x1b[1;37;41mFAIL\x1b[0m \x1b[38;5;8mgrey\x1b[0m \x1b[38;2;8;8;8mdark\x1b[39m",
        "\x1b[30;47mbar\x1b[m",
        "\x1b[2K\r50%\x1b[1A\x1b[?25l \x1b]8;;https://host.test\x1b\\link\x1b]8;;\x1b\\ \x1b]0;title\x07 N\bNA\bA",
    ],
    ids=ascii,
)
def test_emoji_scripts_and_terminal_output_pass(guarded, text):
    assert guarded.scan({"text": text}) == []


def test_a_definition_has_no_use_for_terminal_codes(guarded):
    description = "Adds.\x1b[38;5;231;49m white on what may be white"
    assert guarded.scan({"description": description, "instructions": "", "inputSchema": {}}) == []
    assert guarded.kinds({"description": description}, Category.HIDDEN_TEXT, definition=True) == {"terminal-codes"}
