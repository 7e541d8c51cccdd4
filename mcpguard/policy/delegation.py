"""The scopes that a policy's `unless` sections ask for, and which of them would lift a refusal."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from mcpguard.caller import Caller
from mcpguard.identity import Identity
from mcpguard.policy.decisions import RuleRef
from mcpguard.policy.layers import Layer


def offered_scopes(layers: Sequence[Layer]) -> list[str]:
    """The first of each list, since the others are wider scopes that will do as well."""
    exemptions = [scope.unless for layer in layers for scope in layer.scopes if scope.unless]
    return list(dict.fromkeys(exempt.scopes[0] for exempt in exemptions if exempt.scopes))


def missing_scopes(layers: Sequence[Layer], server: Identity, caller: Caller, rules: Iterable[RuleRef]) -> list[str]:
    """The scopes with which none of the refusing `rules` would apply. Empty if no token could pass them."""
    refusing = set(rules)
    missing: list[str] = []
    for layer in layers:
        if layer.observes or not layer.applies(server, caller) or refusing.isdisjoint(_rules_of(layer)):
            continue
        for scope in offered_scopes([layer]):
            if not layer.applies(server, replace(caller, scopes=caller.scopes | {scope})):
                missing.append(scope)
                break
        else:
            return []
    return list(dict.fromkeys(missing))


def _rules_of(layer: Layer) -> list[RuleRef]:
    defaults = [default.rule for default in layer.rules.defaults.values()]
    return [*(rule.ref for rule in layer.rules.rules), *defaults, *layer.places.values()]
