"""Servers that are started by `npx`, `uvx`, `pipx run` or `uv run`: fetched once, pinned to a version, run read-only.

This is the only part of `launch` that uses the network. Registry credentials reach the fetch, and are never stored.
"""

from mcpguard.launch.packages.versions import pinned, update

__all__ = ["pinned", "update"]
