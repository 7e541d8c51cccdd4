"""One layer: a file with all that it extends, or one of its `scoped` sections."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from mcpguard.grants import Grants
from mcpguard.identity import Identity
from mcpguard.policy.ceilings import Ceiling
from mcpguard.policy.methods import Methods
from mcpguard.policy.model import RuleRef, Stated
from mcpguard.policy.rulebook import Rulebook
from mcpguard.policy.servers import Person, Scope, ServerList


@dataclass(frozen=True)
class Layer:
    name: str
    is_organisation: bool
    observes: bool
    scopes: Sequence[Scope]
    """It applies where all of these do."""
    rulebook: Rulebook
    methods: Methods
    ceilings: Sequence[Ceiling]
    servers: ServerList | None
    settings: Mapping[str, Stated]
    """Scalars by dotted key, such as `limits.call_timeout`."""
    lists: Mapping[str, Sequence[Stated]]
    """The items of lists by dotted key, such as `sandbox.read`. An empty list is present too."""

    def applies(self, identity: Identity | None, person: Person) -> bool:
        return all(scope.applies(identity, person) for scope in self.scopes)

    def enforced(self) -> Self:
        """The layer as it will judge calls once it no longer observes."""
        return replace(self, observes=False, ceilings=()) if self.observes else self

    @property
    def labels(self) -> list[tuple[str, Stated]]:
        """Each label with each glob of the tools that set it."""
        keys = [key for key in self.lists if key.startswith("labels.")]
        return [(key.removeprefix("labels."), glob) for key in keys for glob in self.lists[key]]

    def breaches(self, grants: Grants) -> Iterator[str]:
        return (breach for ceiling in self.ceilings for breach in ceiling.breaches(grants))

    def objections(self, identity: Identity, sandboxed: bool, log_dir: Path | None) -> Iterator[str]:
        """Why this server may not start in this way."""
        if self.servers and not any(pattern.matches(identity) for pattern in self.servers.patterns):
            server = " ".join(filter(None, [identity.kind, identity.source.partition("?")[0], identity.version]))
            yield (
                f"{self.servers.rule.place}: this server ({server}) is not among those that may run\n"
                "Use a listed server and version, with no launcher options but -y, or have it added to `servers`."
            )
        if not sandboxed and identity.kind != "url" and (rule := self.sandbox_requirement):
            yield f"{rule.place}: --no-sandbox is forbidden by `{rule.id}`\nRun the server in the sandbox."
        required = self.settings.get("audit.directory")
        if required and log_dir and os.path.realpath(log_dir) != os.path.realpath(required.value):
            yield f"{required.rule.place}: logs must go to {required.value}\nLeave out --log-dir."

    @property
    def sandbox_requirement(self) -> RuleRef | None:
        """What forbids `--no-sandbox`. An unconfined server would be past any ceiling."""
        if required := self.settings.get("sandbox.required"):
            return required.rule if required.value else None
        return self.ceilings[0].rule if self.ceilings else None
