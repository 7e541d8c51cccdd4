"""Reads the organisation's policy files and the user's once, and binds them to a server and a principal."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

from mcpguard import folders
from mcpguard.grants import Grants
from mcpguard.identity import Identity
from mcpguard.network.hosts import HostGrant
from mcpguard.policy import settings
from mcpguard.policy.decisions import Source
from mcpguard.policy.engine import Policy
from mcpguard.policy.load.sources import FileStamp, PolicyFile
from mcpguard.policy.organisation.folder import folder_stamps, policy_files
from mcpguard.principal import Principal, UnixAccount

if TYPE_CHECKING:
    from mcpguard.policy.layers import Layer


class PolicyFiles(NamedTuple):
    """The organisation's files and the user's, read and validated once, for any server and any principal."""

    layers: Sequence[Layer]
    sources: Sequence[Source]
    stamps: Mapping[str, FileStamp]

    @classmethod
    def read(cls, references: Sequence[str], *, organisation: Path | None = folders.ORGANISATION) -> Self:
        """Raises UsageError with file, line, cause and hint."""
        stamps = folder_stamps(organisation) if organisation else {}
        files = [*(policy_files(organisation) if organisation else ()), *map(PolicyFile.named, references)]
        if not files:
            return cls([], [], stamps)
        from mcpguard.policy.load.builder import LayerBuilder  # imports RE2, so only if there is a file

        builder = LayerBuilder()
        layers = [layer for file in files for layer in builder.layers(file)]
        return cls(layers, builder.sources, stamps | builder.stamps)

    def bind(self, flags: Grants, identity: Identity | None = None, principal: Principal | None = None) -> Policy:
        """The policy for one server and one principal. Raises UsageError if layers conflict or a ceiling is passed."""
        principal = principal or UnixAccount()
        layers = [layer for layer in self.layers if layer.applies(identity, principal)]
        if identity and any(layer.settings.sandbox.named_hosts for layer in layers):
            flags = flags._replace(network=(*flags.network, *_named_hosts(layers, flags, identity)))
        return Policy(layers, flags, self.sources, self.stamps, principal)


def _named_hosts(layers: Sequence[Layer], flags: Grants, identity: Identity) -> Sequence[HostGrant]:
    """The hosts in the server's own arguments and in the variables that it is given, or else the layers' defaults."""
    from mcpguard.network.named import named_hosts, own_arguments

    given = settings.grants(layers, flags)
    variables = {name: os.environ[name] for name in given.env if name in os.environ} | dict(given.settings)
    source = os.path.basename(identity.source)
    defaults = [host for layer in layers for host in layer.settings.sandbox.default_hosts or ()]
    return named_hosts(own_arguments(identity.command, source), variables, source) or defaults


def load_policy(
    references: Sequence[str],
    flags: Grants,
    identity: Identity | None = None,
    *,
    organisation: Path | None = folders.ORGANISATION,
    principal: Principal | None = None,
) -> Policy:
    """Reads the files and binds them in one step."""
    return PolicyFiles.read(references, organisation=organisation).bind(flags, identity, principal)


def with_earlier_own_layers(organisation: Policy, earlier: Policy, flags: Grants) -> Policy:
    """The organisation's new layers with the user's old ones, so that a user's broken edit holds nothing back."""
    own = [layer for layer in earlier.layers if not layer.is_organisation]
    sources = [*organisation.sources, *(source for source in earlier.sources if not source.is_organisation)]
    # The earlier stamps keep it stale, so that the user's next edit is seen.
    return Policy(
        [*organisation.layers, *own], flags, sources, {**organisation.stamps, **earlier.stamps}, earlier.principal
    )
