"""A shortcut for large tables, on which looking for duplicate keys and keeping numbers exact triple the parse.

A line that encodes back to itself has neither a duplicate key nor a rounded number. Any other line is left to the
strict parser, which alone refuses.
"""

import contextlib
import re
from decimal import Decimal
from typing import Any

import msgspec
import orjson

SAMPLE = 16_384
_MANY_KEYS = 100
_SPARE_LEVELS = 55  # orjson nests this much deeper than the strict parser
_BLOCK = 4096
_NUMBER = re.compile(rb"-?\d++(?:\.\d++)?(?:[eE][+-]?\d{1,3}+)?")
_IN_NUMBERS = b"+-.0123456789eE"
_LONGEST_NUMBER = 40


def parse_rows(line: bytes) -> tuple[Any, bytes] | None:
    sample = line[:SAMPLE]
    if sample.count(b'":') > _MANY_KEYS and b"\\u" not in sample and not _is_mostly_items(line):
        with contextlib.suppress(ValueError, RecursionError, orjson.JSONEncodeError):
            wire = msgspec.json.format(line, indent=-1) if b'": ' in sample[:100] else line
            value = nested = msgspec.json.decode(wire)
            for _ in range(_SPARE_LEVELS):
                nested = [nested]
            if _is_same_but_for_spelling(wire, orjson.dumps(nested), _SPARE_LEVELS):
                return value, wire
    return None


def _is_mostly_items(line: bytes) -> bool:
    """orjson sets 256 bytes aside for each item of a list, and crashes if it cannot have them."""
    return len(line) > 2 * 2**20 and line.count(b",") * 8 > len(line)


def _is_same_but_for_spelling(theirs: bytes, ours: bytes, margin: int) -> bool:
    """Encoders differ on the odd number: 1e-05 or 0.00001. Where that is frequent, the strict parser is quicker."""
    here, there, end, settled = 0, margin, len(ours) - margin, 0
    for _ in range(2 * len(theirs) // _BLOCK + 1):
        block, other = theirs[here : here + _BLOCK], ours[there : min(there + _BLOCK, end)]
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
    return False


def _common_length(first: bytes, second: bytes) -> int:
    size = min(len(first), len(second))
    return size - ((int.from_bytes(first[:size]) ^ int.from_bytes(second[:size])).bit_length() + 7) // 8
