"""A server that the gateway offers, as its HTTP side sees it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import anyio

from mcpguard.caller import Caller
from mcpguard.policy.decisions import RuleRef
from mcpguard.transport.peer import Peer

Suppliers = Mapping[str, Callable[[], str]]
"""Give the present value of each of a caller's own keys, by name. They raise GuardError if there is none."""


@dataclass(frozen=True)
class TokenExchange:
    """What to ask the issuer for, in return for the caller's token."""

    audience: str | None = None
    resource: str | None = None
    scope: str | None = None


@dataclass(frozen=True)
class OwnKey:
    """A key of which each person has their own."""

    name: str
    hosts: tuple[str, ...]
    is_required: bool
    is_stand_in: bool
    """Otherwise its value is fixed when the server starts."""
    exchange: TokenExchange | None


class Offer(Protocol):
    """It never changes what it runs: a changed config gives a new offer."""

    @property
    def name(self) -> str: ...
    @property
    def path(self) -> str: ...
    @property
    def is_remote(self) -> bool: ...
    @property
    def message_limit(self) -> int: ...
    @property
    def scopes(self) -> Sequence[str]:
        """Those that open more of it."""

    def own_keys(self, caller: Caller) -> Sequence[OwnKey]:
        """Raises GuardError if the policy keeps the caller from this server."""

    def every_own_key(self) -> Sequence[OwnKey]:
        """Those that anyone could need."""

    def missing_scopes(self, caller: Caller, rules: Sequence[RuleRef]) -> Sequence[str]: ...

    async def run(self, caller: Caller, keys: Suppliers, host: Peer, launching: anyio.Semaphore) -> None:
        """Starts the caller's own server, and relays between it and `host` until either ends.

        It holds `launching` while it starts the server.
        """
