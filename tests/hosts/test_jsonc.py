import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcpguard.hosts.formats import jsonc

names = st.sampled_from(["a", "b", "c", "d", "//", '"'])
values = st.recursive(
    st.none() | st.integers(2, 5) | st.text('a,/*"\\\n\ud800é', max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names, inner, max_size=4),
    max_leaves=8,
)
objects = st.dictionaries(names, values, max_size=5)
gaps = st.sampled_from(["", "", " ", "\n  ", "\r\n\t", " /* a, ] */ ", ' // "b", }\n'])


def spelled(value, draw):
    """`value` with comments, odd spacing and trailing commas."""
    if isinstance(value, dict):
        ends = "{}"
        items = [f"{json.dumps(key)}{draw(gaps)}:{draw(gaps)}{spelled(item, draw)}" for key, item in value.items()]
    elif isinstance(value, list):
        ends, items = "[]", [spelled(item, draw) for item in value]
    else:
        return json.dumps(value)
    trailing = "," if items and draw(st.booleans()) else ""
    return ends[0] + ",".join(draw(gaps) + item + draw(gaps) for item in items) + trailing + draw(gaps) + ends[1]


@given(objects, objects, st.data())
def test_any_change_means_what_was_asked(old, new, data):
    text = spelled({"entry": old, "other": old}, data.draw)
    assert jsonc.load(text) == {"entry": old, "other": old}
    assert jsonc.load(jsonc.update(text, {("entry",): new})) == {"entry": new, "other": old}


@given(objects, objects)
def test_strict_json_stays_strict(old, new):
    assert json.loads(jsonc.update(json.dumps({"entry": old}, indent=2), {("entry",): new})) == {"entry": new}


@given(st.lists(values, max_size=3), st.lists(values, min_size=1, max_size=3), st.data())
def test_items_put_in_front_come_out_without_a_trace(items, front, data):
    text = spelled({"args": items}, data.draw)
    longer = jsonc.update(text, {("args",): front + items})
    assert jsonc.load(longer) == {"args": front + items}
    assert jsonc.update(longer, {("args",): items}) == text


@given(st.text('{}[],:"a1/*\n \\', max_size=30))
def test_agrees_with_the_strict_parser_and_fails_only_with_value_error(text):
    try:
        expected = json.loads(text)
    except ValueError:
        with contextlib.suppress(ValueError):
            jsonc.load(text)
    else:
        assert jsonc.load(text) == expected


@pytest.mark.parametrize("text", ['{"a": 1 "b": 2}', "{,}", "[1,,]", "{a: 1}", '{"a"}', "{} {}", "{/* ", "[" * 10_000])
def test_errors_name_the_line(text):
    with pytest.raises(ValueError, match="line 2"):
        jsonc.load("\n" + text)
