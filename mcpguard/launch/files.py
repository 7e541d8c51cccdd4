"""Reads files that a server may have written. A missing, unreadable or odd file reads as empty."""

import json
import os
import stat
from typing import Any

from mcpguard.errors import GuardError
from mcpguard.paths import trace

_MAX_TEXT = 1 << 20  # a larger source file is a bundle, which imports nothing beside it


def resolve_links(path: str) -> tuple[str, list[str]]:
    """The real path, and where each symlink on the way to it lies."""
    try:
        real, links = trace(path)
    except OSError as error:
        raise GuardError(f"{path}: {error.strerror}") from None
    return real, list(links)


def read_start(path: str, size: int = _MAX_TEXT) -> str:
    """The first bytes of a regular file. Opened without blocking, since a server could leave a FIFO there."""
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            return os.fsdecode(file.read(size)) if stat.S_ISREG(os.fstat(file.fileno()).st_mode) else ""
    except (OSError, ValueError):
        return ""


def read_json_object(path: str) -> dict[str, Any]:
    try:
        value = json.loads(read_start(path).removeprefix("\ufeff"))
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def list_folder(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except (OSError, ValueError):
        return []
