"""Keeps slow results between starts, in a folder that no server can reach."""

import hashlib
import marshal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar, cast

from mcpguard import __version__, folders

Value = TypeVar("Value")


def location(kind: str, key: object) -> Path:
    digest = hashlib.sha256(repr((__version__, sys.version, key)).encode()).hexdigest()
    return folders.private(folders.cache() / "sandbox") / f"{kind}-{digest[:32]}"


def remembered(kind: str, key: object, compute: Callable[[], Value]) -> Value:
    """`key` must cover all that the result depends on."""
    path = location(kind, key)
    try:
        return cast(Value, marshal.loads(path.read_bytes()))
    except (OSError, EOFError, ValueError):
        value = compute()
        folders.write_atomically(path, marshal.dumps(value))  # type: ignore[arg-type]
        return value
