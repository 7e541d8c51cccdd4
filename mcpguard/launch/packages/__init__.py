"""Servers that are started by `npx`, `uvx` or `pipx run`: fetched once, pinned, and run read-only."""

from mcpguard.launch.packages.pinning import Pin, pinned, update

__all__ = ["Pin", "pinned", "update"]
