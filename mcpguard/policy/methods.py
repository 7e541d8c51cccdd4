"""Which protocol methods may pass."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from mcpguard.policy.globs import Names, literal_start
from mcpguard.policy.model import ALLOWED, Decision, Effect, RuleRef, decision
from mcpguard.policy.spelling import fold


@dataclass(frozen=True)
class MethodList:
    entries: Sequence[tuple[str, RuleRef]] = ()

    @cached_property
    def _names(self) -> Names:
        return Names([fold(glob) for glob, _ in self.entries])

    def naming(self, method: str) -> list[tuple[str, RuleRef]]:
        return [self.entries[position] for position in sorted(self._names.matching(fold(method)))]

    def rules(self, method: str) -> list[RuleRef]:
        return list(dict.fromkeys(rule for _, rule in self.naming(method)))


@dataclass(frozen=True)
class Methods:
    """One layer's `methods`."""

    allow: MethodList
    ask: MethodList
    deny: MethodList
    allowlist: RuleRef | None
    """Set if the layer states `methods.allow`, even as an empty list."""

    def opens(self, method: str) -> bool:
        """`ask: [sampling/*]` opens sampling. `ask: ["*"]` only tightens what is open."""
        return bool(self.allow.naming(method)) or any(
            "/" in literal_start(glob) or glob == method for glob, _ in self.ask.naming(method)
        )

    def judge(self, method: str, feature: str | None) -> Decision:
        if rules := self.deny.rules(method):
            return decision(Effect.DENY, rules)
        if feature:
            return self.judge(feature, None)
        if self.allowlist and not self.opens(method):
            return decision(Effect.DENY, [self.allowlist], "The method is not in the list.")
        if rules := self.ask.rules(method):
            return decision(Effect.ASK, rules)
        return ALLOWED
