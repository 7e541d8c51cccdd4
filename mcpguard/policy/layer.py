"""One layer: a file with all that it extends, or one of its `scoped` sections."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from mcpguard.policy.ceilings import Ceiling
from mcpguard.policy.methods import Methods
from mcpguard.policy.model import RuleRef
from mcpguard.policy.rulebook import Rulebook
from mcpguard.policy.servers import Scope, ServerList


class Stated(NamedTuple):
    """A setting's value, and where it was written."""

    value: Any
    rule: RuleRef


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

    @property
    def sandbox_requirement(self) -> RuleRef | None:
        """What forbids `--no-sandbox`. An unconfined server would be past any ceiling."""
        if required := self.settings.get("sandbox.required"):
            return required.rule if required.value else None
        return self.ceilings[0].rule if self.ceilings else None
