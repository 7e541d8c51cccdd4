"""Loads the organisation's layers and the user's. With no file to read, no parser is imported."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

from mcpguard import folders
from mcpguard.grants import Grants
from mcpguard.identity import Identity
from mcpguard.policy.engine import Policy
from mcpguard.policy.organisation import origins, watched
from mcpguard.policy.sources import Origin, Stamp

if TYPE_CHECKING:
    from mcpguard.policy.layer import Layer
    from mcpguard.policy.model import Source
    from mcpguard.policy.servers import Person


@dataclass(frozen=True)
class PolicyFiles:
    """The organisation's files and the user's, read and validated once, for any server and any principal."""

    layers: Sequence[Layer]
    sources: Sequence[Source]
    stamps: Mapping[str, Stamp]

    @classmethod
    def read(cls, references: Sequence[str], *, organisation: Path | None = folders.ORGANISATION) -> Self:
        """Raises UsageError with file, line, cause and hint."""
        stamps = watched(organisation) if organisation else {}
        files = [*(origins(organisation) if organisation else ()), *map(Origin.named, references)]
        if not files:
            return cls([], [], stamps)
        from mcpguard.policy.building import Builder

        builder = Builder()
        layers = [layer for origin in files for layer in builder.layers(origin)]
        return cls(layers, builder.sources, stamps | builder.stamps)

    def bind(self, flags: Grants, identity: Identity | None = None, principal: Person | None = None) -> Policy:
        """The policy for one server and one principal. Raises UsageError if layers conflict or a ceiling is passed."""
        layers = self.layers
        if any(layer.scopes for layer in layers):
            from mcpguard.policy import servers

            principal = principal or servers.Person.current()
            layers = [layer for layer in layers if layer.applies(identity, principal)]
        return Policy(layers, flags, self.sources, self.stamps)


def load_policy(
    sources: Sequence[str],
    flags: Grants,
    identity: Identity | None = None,
    *,
    organisation: Path | None = folders.ORGANISATION,
    person: Person | None = None,
) -> Policy:
    """Reads the files and binds them in one step."""
    return PolicyFiles.read(sources, organisation=organisation).bind(flags, identity, person)


def with_earlier_own_layers(organisation: Policy, earlier: Policy, flags: Grants) -> Policy:
    """A user's broken edit must not hold back the organisation's change."""
    own = [layer for layer in earlier.layers if not layer.is_organisation]
    sources = [*organisation.sources, *(source for source in earlier.sources if not source.is_organisation)]
    # The earlier stamps keep it stale, so that the user's next edit is seen.
    return Policy([*organisation.layers, *own], flags, sources, {**organisation.stamps, **earlier.stamps})
