"""Loads the organisation's layers and the user's. With no file to read, no parser is imported."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from mcpguard import folders
from mcpguard.grants import Grants
from mcpguard.identity import Identity
from mcpguard.policy.engine import Policy
from mcpguard.policy.organisation import origins, watched
from mcpguard.policy.sources import Origin

if TYPE_CHECKING:
    from mcpguard.policy.servers import Person


def load_policy(
    sources: Sequence[str],
    flags: Grants,
    identity: Identity | None = None,
    *,
    organisation: Path | None = folders.ORGANISATION,
    person: Person | None = None,
) -> Policy:
    """Raises UsageError with file, line, cause and hint.

    Only commands that start no server leave the organisation out, or speak for another person.
    """
    stamps = watched(organisation) if organisation else {}
    files = [*(origins(organisation) if organisation else ()), *map(Origin.named, sources)]
    if not files:
        return Policy([], flags, [], stamps)
    from mcpguard.policy import servers
    from mcpguard.policy.building import Builder

    builder = Builder()
    layers = [layer for origin in files for layer in builder.layers(origin)]
    if any(layer.scopes for layer in layers):
        person = person or servers.Person.current()
        layers = [layer for layer in layers if layer.applies(identity, person)]
    return Policy(layers, flags, builder.sources, stamps | builder.stamps)


def with_earlier_own_layers(organisation: Policy, earlier: Policy, flags: Grants) -> Policy:
    """A user's broken edit must not hold back the organisation's change."""
    own = [layer for layer in earlier.layers if not layer.is_organisation]
    sources = [*organisation.sources, *(source for source in earlier.sources if not source.is_organisation)]
    # The earlier stamps keep it stale, so that the user's next edit is seen.
    return Policy([*organisation.layers, *own], flags, sources, {**organisation.stamps, **earlier.stamps})
