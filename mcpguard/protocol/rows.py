"""A shortcut for large tables, on which looking for duplicate keys and keeping numbers exact triple the parse.

A line that encodes back to itself has neither a duplicate key nor a rounded number. Any other line is left to the
strict parser, which alone refuses.
"""

import contextlib
import re
from collections.abc import Callable
from decimal import Decimal
from functools import cache
from typing import Any

import msgspec

SAMPLE = 16_384
_MANY_VALUES = 200
_LEVELS = 10  # each one doubles the time to build the decoder
_BLOCK, _FEW = 4096, 8
_NUMBER = re.compile(rb"-?\d++(?:\.\d++)?(?:[eE][+-]?\d{1,3}+)?")
_IN_NUMBERS = b"+-.0123456789eE"
_LONGEST_NUMBER = 40


def parse_rows(line: bytes, on_guess: Callable[[bytes], None] | None = None) -> tuple[Any, bytes] | None:
    sample = line[:SAMPLE]
    if _values_in(sample) > _MANY_VALUES:
        with contextlib.suppress(ValueError, RecursionError):
            compact = msgspec.json.format(line, indent=-1) if b'": ' in sample[:100] else line
            wire = _without_u_escapes(compact) if b"\\u" in sample else compact
            if on_guess:
                on_guess(wire)
            value = _shallow_decoder().decode(compact)
            if _is_same_but_for_spelling(wire, msgspec.json.encode(value)):
                return value, wire
    return None


@cache
def _shallow_decoder() -> msgspec.json.Decoder[Any]:
    """msgspec has no limit on nesting but that of a type."""
    scalar = nested = bool | int | float | str | None
    for _ in range(_LEVELS):
        nested = scalar | list[nested] | dict[str, nested]  # type: ignore[valid-type]
    return msgspec.json.Decoder(nested)


def _values_in(sample: bytes) -> int:
    """Roughly. In prose and code a space follows the comma."""
    return sample.count(b'":') + sample.count(b",") - sample.count(b", ") + sample.count(b"], [")


def _without_u_escapes(line: bytes) -> bytes:
    """A guess, which counts only if it is what we would write. Python escapes all but ASCII; Go, a little of ASCII."""
    return line.decode("raw_unicode_escape").encode("utf-8" if line.isascii() else "latin-1")


def _is_same_but_for_spelling(theirs: bytes, ours: bytes) -> bool:
    """Encoders differ on the odd number: 1e-05 or 0.00001. Where that is frequent, the strict parser is quicker."""
    here = there = settled = respelled = 0
    while respelled <= _FEW + here // (4 * _BLOCK):
        block, other = theirs[here : here + _BLOCK], ours[there : there + _BLOCK]
        if block == other:
            if len(block) < _BLOCK:
                return True
            here, there = here + _BLOCK, there + _BLOCK
            continue
        differs_at = here + _common_length(block, other)
        earliest = max(differs_at - _LONGEST_NUMBER, settled)
        start = earliest + len(theirs[earliest:differs_at].rstrip(_IN_NUMBERS))
        left, right = _NUMBER.match(theirs, start), _NUMBER.match(ours, there + start - here)
        if not (start > earliest and left and right and Decimal(left[0].decode()) == Decimal(right[0].decode())):
            return False
        here, there, settled = left.end(), right.end(), left.end()
        respelled += 1
    return False


def _common_length(first: bytes, second: bytes) -> int:
    size = min(len(first), len(second))
    return size - ((int.from_bytes(first[:size]) ^ int.from_bytes(second[:size])).bit_length() + 7) // 8
