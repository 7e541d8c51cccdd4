"""What the config formats share."""

from collections.abc import Mapping
from typing import Any

Location = tuple[str, ...]
"""The keys that lead from the top of a file to a value."""


def renames(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, str]:
    """For keys that are new, a key that has gone and held the same kind of value: its place and comments are reused."""
    gone = [name for name in old if name not in new]
    formerly = {}
    for name in new:
        alike = [former for former in gone if type(old[former]) is type(new[name])]
        if name not in old and alike:
            formerly[name] = alike[0]
            gone.remove(alike[0])
    return formerly
