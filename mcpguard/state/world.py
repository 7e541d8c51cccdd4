"""The world of a live session."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from mcpguard.state.consents import SessionConsents
from mcpguard.state.pins import ServerPins


@dataclass(frozen=True)
class LiveWorld:
    home: str | None
    cwd: str
    grants: Sequence[str]
    confined: bool
    pins: ServerPins
    consents: SessionConsents
    resolve: Callable[[str], str | None]
    labels: Callable[[], frozenset[str]]
    add_labels: Callable[[frozenset[str]], None]
    now: Callable[[], float] = time.monotonic
