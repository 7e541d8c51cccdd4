"""Edits configs in place, keeping their comments and layout. Each format offers `load` and `update`."""

from collections.abc import Mapping
from typing import Any

Location = tuple[str, ...]
"""The keys that lead from the top of a file to a value."""


def renames(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, str]:
    """Pairs each new key with a removed one of the same type, whose position and comments it takes over."""
    gone = [name for name in old if name not in new]
    formerly = {}
    for name in new:
        alike = [former for former in gone if type(old[former]) is type(new[name])]
        if name not in old and alike:
            formerly[name] = alike[0]
            gone.remove(alike[0])
    return formerly
