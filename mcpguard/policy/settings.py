"""Combines what the layers state outside their rules. The strictest wins, and defaults fill in the rest."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from mcpguard.errors import UsageError
from mcpguard.grants import Grants
from mcpguard.policy.model import (
    CATEGORIES,
    Action,
    Actions,
    Audit,
    ContentRules,
    Limits,
    Pattern,
    RuleRef,
    Sampling,
    Stated,
    built_in,
)

if TYPE_CHECKING:
    from mcpguard.policy.layer import Layer

Settings = TypeVar("Settings", Limits, Sampling, Audit)

_DEFAULT_ACTIONS = {
    "input.secrets": Action.ASK,
    "output.secrets": Action.REDACT,
    "output.hidden_text": Action.REDACT,
    "output.injection": Action.WARN,
}


def stated(layers: Sequence[Layer], key: str) -> list[Stated]:
    return [layer.settings[key] for layer in layers if key in layer.settings]


def values(layers: Sequence[Layer], key: str) -> list[Any]:
    return [setting.value for setting in stated(layers, key)]


def _items(layers: Sequence[Layer], key: str) -> list[Any]:
    return [item.value for layer in layers for item in layer.lists.get(key, ())]


def _agreed(settings: Sequence[Stated]) -> Any:
    """The value of a setting that has no strictest."""
    for other in settings[1:]:
        if other.value != settings[0].value:
            raise UsageError(
                f"{other.rule.place}: {other.rule.id} differs from the one at {settings[0].rule.place}\n"
                "A server can have only one. Remove either."
            )
    return settings[0].value if settings else None


def lowest(defaults: Settings, layers: Sequence[Layer], section: str, *names: str) -> Settings:
    found = {name: values(layers, f"{section}.{name}") for name in names}
    return replace(defaults, **{name: min(given) for name, given in found.items() if given})


def audit(layers: Sequence[Layer]) -> Audit:
    # Neither choice is the stricter: an organisation may need the bodies, or need them gone.
    organisation = [layer for layer in layers if layer.is_organisation]
    content = values(organisation, "audit.content") or values(layers, "audit.content")
    directory = _agreed(stated(layers, "audit.directory"))
    chosen = Audit(
        content="metadata" if "metadata" in content else "redacted",
        directory=directory and Path(directory),
        otlp=_agreed(stated(layers, "audit.otlp")),
    )
    return lowest(chosen, layers, "audit", "max_size")


def content(enforcing: Sequence[Layer], observing: Sequence[Layer], direction: str) -> ContentRules:
    enforced, observed = {}, {}
    for category in CATEGORIES:
        key = f"{direction}.{category}"
        default = Stated(_DEFAULT_ACTIONS.get(key, Action.ALLOW), built_in(key))
        enforced[category] = _actions(stated(enforcing, key) or [default])
        observed[category] = _actions(stated(observing, key))
    patterns: dict[str, Pattern] = {}
    for layer in (*enforcing, *observing):
        for keys, rule in layer.lists.get(f"{direction}.patterns", ()):
            key = name = keys.get("id", "pattern")
            while key in patterns:
                key = f"{name}-{len(patterns) + 1}" if key == name else f"{key}x"
            if (action := Action(keys.get("action", "redact"))) is not Action.ALLOW:
                rule = RuleRef(keys.get("id", rule.id), rule.file, rule.line, keys.get("reason"))
                patterns[key] = Pattern(key, keys["matches"], action, rule, layer.observes)
    return ContentRules(enforced, observed, tuple(patterns.values()))


def _actions(settings: Sequence[Stated]) -> Actions:
    actions = [action for action in Action if action is not Action.ALLOW]
    found = {action: tuple(rule for value, rule in settings if value == action) for action in actions}
    return {action: rules for action, rules in found.items() if rules}


class Elicitation:
    def __init__(self, layers: Sequence[Layer]) -> None:
        key = "elicitation.urls"
        self._lists = [_items([layer], key) for layer in layers if key in layer.lists]

    def allows_url(self, url: str) -> bool:
        """A web address whose host is beyond doubt, and in every layer's list."""
        from mcpguard.policy.urls import Hosts, parse_url

        parsed = parse_url(url)
        if parsed is None or parsed.scheme not in ("http", "https"):
            return False
        return all(Hosts(hosts).matching(parsed) for hosts in self._lists)


def grants(layers: Sequence[Layer], flags: Grants) -> Grants:
    """An observing layer's grants count too: trying out its rules must not starve the server."""
    enforcing = [layer for layer in layers if not layer.observes]
    variables = [variable.partition("=") for variable in _items(layers, "sandbox.env")]
    profiles = [setting for setting in stated(layers, "sandbox.profile") if setting.value != "default"]
    protect = values(enforcing, "sandbox.protect") or values(layers, "sandbox.protect") or [flags.protect]
    scripts = values(enforcing, "sandbox.install_scripts") or values(layers, "sandbox.install_scripts")
    return Grants(
        profile=_agreed(profiles) or flags.profile,
        read=tuple(dict.fromkeys([*_items(layers, "sandbox.read"), *flags.read])),
        write=tuple(dict.fromkeys([*_items(layers, "sandbox.write"), *flags.write])),
        network=tuple(dict.fromkeys([*_items(layers, "sandbox.network"), *flags.network])),
        env=tuple(dict.fromkeys([*(name for name, is_set, _ in variables if not is_set), *flags.env])),
        # The organisation's layers come first, and have the last word.
        settings={**flags.settings, **{name: value for name, is_set, value in reversed(variables) if is_set}},
        memory=_limit(enforcing, "memory", flags.memory),
        processes=_limit(enforcing, "processes", flags.processes),
        protect=any(protect),
        install_scripts=all(scripts or [flags.install_scripts]),
        memory_ceiling=flags.memory_ceiling or _lowest_ceiling(enforcing, "memory"),
        processes_ceiling=flags.processes_ceiling or _lowest_ceiling(enforcing, "processes"),
        disk=_limit(enforcing, "disk", flags.disk),
        disk_ceiling=flags.disk_ceiling or _lowest_ceiling(enforcing, "disk"),
    )


def _limit(layers: Sequence[Layer], name: str, flag: int | None) -> int | None:
    limits: list[int] = [*values(layers, f"sandbox.limits.{name}"), *filter(None, [flag])]
    return min(limits, default=None)


def _lowest_ceiling(layers: Sequence[Layer], name: str) -> int | None:
    ceilings: list[int | None] = [getattr(ceiling, name) for layer in layers for ceiling in layer.ceilings]
    return min(filter(None, ceilings), default=None)
