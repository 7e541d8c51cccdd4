"""The editor for JSON with comments: it reads plain JSON as `json` does, and an edit means what was asked."""

import json

from mcpguard.hosts.formats import jsonc
from tests.hosts.samples import FILES


def seeds():
    texts = [text for name, text in FILES.values() if name.endswith(".json")]
    return [text.encode() for text in (*texts, '{"a":{"b":[1,/*c*/2,],//d\n"e":-1.5e3,},"f":[],"g":{"h":1,"h":2}}')]


def check(data):
    text = data.decode(errors="replace")
    try:
        value = jsonc.load(text)
    except ValueError as error:
        assert "Nested" in str(error) or _as_json(text) is None
        return
    assert _as_json(text) in (None, json.dumps(value))
    if not isinstance(value, dict) or "NaN" in text:  # NaN is not equal to itself
        return
    for name, old in value.items():
        for new in _edits(old):
            assert jsonc.load(jsonc.update(text, {(name,): new})) == {**value, name: new}


def _as_json(text):
    try:
        return json.dumps(json.loads(text))
    except (ValueError, RecursionError):
        return None


def _edits(old):
    if isinstance(old, list):
        return [["new", *old], old[1:], []]
    if isinstance(old, dict):
        inner = [{**old, name: new} for name in list(old)[:2] for new in _edits(old[name])[:2]]
        return [*inner, {**old, "new": 1}, dict(list(old.items())[1:]), dict(list(old.items())[:-1])]
    return ["new"]
