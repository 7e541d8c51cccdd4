"""Arbitrary JSON, and arbitrary ways to write and cut it."""

import json
from decimal import Decimal

from hypothesis import strategies as st

# Letters of several scripts, quotes, escapes and line breaks: all that a guard must leave alone.
TEXT = st.text(st.sampled_from(list('ab Z09_-/.:"\\\n\r\t{}[]é漢я😀\u2028\u2029')), max_size=12)
NUMBERS = st.integers(-(10**30), 10**30) | st.builds(
    lambda digits, exponent: Decimal(f"{digits}.5e{exponent}"), st.integers(-(10**25), 10**25), st.integers(-400, 400)
)


def values(text=TEXT):
    return st.recursive(
        st.none() | st.booleans() | NUMBERS | text,
        lambda inner: st.lists(inner, max_size=4) | st.dictionaries(TEXT, inner, max_size=4),
        max_leaves=12,
    )


def write(value, *, ascii_only=False, gap=""):
    """An encoder apart from the product's, which keeps numbers exact."""
    again = lambda item: write(item, ascii_only=ascii_only, gap=gap)  # noqa: E731
    if isinstance(value, dict):
        return "{" + f",{gap}".join(f"{again(key)}:{gap}{again(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + f",{gap}".join(map(again, value)) + "]"
    return str(value) if isinstance(value, Decimal) else json.dumps(value, ensure_ascii=ascii_only)


def read(line):
    return json.loads(line, parse_float=Decimal)


def same(left, right):
    """Equal as JSON, where true is not 1."""
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(same(left[key], right[key]) for key in left)
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(same, left, right))
    return isinstance(left, bool) == isinstance(right, bool) and left == right


SPELLINGS = st.fixed_dictionaries({"ascii_only": st.booleans(), "gap": st.sampled_from(["", " ", "\r", "\t "])})


def cut(data, cuts):
    edges = sorted({0, len(data), *(point % (len(data) + 1) for point in cuts)})
    return [data[start:end] for start, end in zip(edges, edges[1:], strict=False)]  # noqa: RUF007
