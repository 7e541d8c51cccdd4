"""A server's command, resolved: what to execute, and what it needs in order to run."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from mcpguard.identity import Identity

Trust = Callable[[str, Mapping[str, str]], Mapping[str, str]]
"""Takes a folder to fill and the server's variables. Returns those that make it trust our certificates."""


class Program(NamedTuple):
    argv: tuple[str, ...]
    """Ready to execute: the first item is absolute, and shims are resolved."""
    identity: Identity
    read: tuple[str, ...] = ()
    """Its runtime: files and folders, read-only. A path may be or cross a symlink; its target is then listed too."""
    write: tuple[str, ...] = ()
    """Folders where it keeps data beside its code."""
    path: tuple[str, ...] = ()
    """Folders to put first on its PATH."""
    env: Mapping[str, str] = {}
    """Settings that it needs."""
    cwd: str | None = None
    """Where its line changes to, if anywhere."""
    listable: tuple[str, ...] = ()
    """Closed folders that it must list all the same, to find its own code in them."""
    registry: str = ""
    """What its line, variables and project say about where its package comes from. Empty for the user's usual one."""
    advice: str = ""
    """What the user should hear if it dies at its start."""
    users_path: tuple[str, ...] = ()
    """The PATH that it has unguarded. Empty for a fetch, which must not run what a server could leave there."""
    trust: Trust | None = None
