"""Combines what the layers state outside their rules. The strictest wins, and defaults fill in the rest."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeVar

from mcpguard.errors import UsageError
from mcpguard.grants import Grants
from mcpguard.policy import keys as key_settings
from mcpguard.policy.decisions import (
    CATEGORIES,
    Action,
    Actions,
    Audit,
    Collector,
    ContentRules,
    Limits,
    Pattern,
    Retention,
    RuleRef,
    Sampling,
    built_in,
)

if TYPE_CHECKING:
    from mcpguard.policy.layers import Layer

T = TypeVar("T")
Amount = TypeVar("Amount", int, float)
Direction = Literal["input", "output"]

_DEFAULT_ACTIONS = {
    "input.secrets": Action.ASK,
    "output.secrets": Action.REDACT,
    "output.hidden_text": Action.REDACT,
    "output.injection": Action.WARN,
}


def _stated(values: Iterable[T | None]) -> list[T]:
    return [value for value in values if value is not None]


def _lowest(values: Iterable[Amount | None]) -> Amount | None:
    return min(_stated(values), default=None)


def _joined(lists: Iterable[Sequence[T] | None], flags: Sequence[T]) -> tuple[T, ...]:
    return tuple(dict.fromkeys([*(item for items in _stated(lists) for item in items), *flags]))


def _agreed(values: Iterable[tuple[Layer, str | None]], *path: str) -> str | None:
    """The value of a setting that has no strictest choice. Raises UsageError if layers differ on it."""
    stated = [(layer.places[path], value) for layer, value in values if value is not None]
    for rule, value in stated[1:]:
        if value != stated[0][1]:
            raise UsageError(
                f"{rule.place}: {rule.id} differs from the one at {stated[0][0].place}\n"
                "A server can have only one. Remove either."
            )
    return stated[0][1] if stated else None


def limits(layers: Sequence[Layer]) -> Limits:
    return Limits(
        _lowest(layer.settings.limits.message_size for layer in layers) or Limits().message_size,
        _lowest(layer.settings.limits.call_timeout for layer in layers) or Limits().call_timeout,
    )


def sampling(layers: Sequence[Layer]) -> Sampling:
    return Sampling(_lowest(layer.settings.sampling.max_tokens for layer in layers) or Sampling().max_tokens)


def pins(layers: Sequence[Layer]) -> bool:
    return any(_stated(layer.settings.pins for layer in layers) or [True])


def audit(layers: Sequence[Layer]) -> Audit:
    # Neither choice is the stricter: an organisation may need the bodies, or need them gone.
    content = _stated(layer.settings.audit.content for layer in layers if layer.is_organisation)
    content = content or _stated(layer.settings.audit.content for layer in layers)
    directory = _agreed(((layer, layer.settings.audit.directory) for layer in layers), "audit", "directory")
    keys = ((layer, layer.settings.audit.fingerprint_key) for layer in layers)
    return Audit(
        content="metadata" if "metadata" in content else "redacted",
        max_size=_lowest(layer.settings.audit.max_size for layer in layers) or Audit.max_size,
        directory=Path(directory) if directory else None,
        otlp=_collector(layers),
        fingerprint_key=_agreed(keys, "audit", "fingerprint_key"),
        retention=_retention(layers),
    )


def _collector(layers: Sequence[Layer]) -> Collector | None:
    """The organisation's layer, or else the fullest, says how to reach it. So no user's file can add a proxy."""
    stated = [(layer, model) for layer in layers if (model := layer.settings.audit.otlp)]
    if not _agreed(((layer, model.endpoint) for layer, model in stated), "audit", "otlp"):
        return None
    layer, model = max(stated, key=lambda each: (each[0].is_organisation, len(each[1].model_fields_set)))
    headers = model.headers.items()
    return Collector(
        model.endpoint,
        header_files=tuple((name, header.file) for name, header in headers if header.file),
        header_keys=tuple((name, header.key) for name, header in headers if header.key),
        ca=model.ca,
        certificate=model.certificate,
        proxy=model.proxy,
        is_organisation=layer.is_organisation,
        is_scoped=bool(layer.scopes),
    )


def _retention(layers: Sequence[Layer]) -> Retention | None:
    """The organisation's, if it states one. Among several, the highest age and the highest size."""
    stated = _stated(layer.settings.audit.retention for layer in layers if layer.is_organisation)
    if not (stated := stated or _stated(layer.settings.audit.retention for layer in layers)):
        return None
    return Retention(
        max(_stated(each.age for each in stated), default=None),
        max(_stated(each.size for each in stated), default=None),
    )


def content(enforcing: Sequence[Layer], observing: Sequence[Layer], direction: Direction) -> ContentRules:
    def actions(layers: Sequence[Layer], category: str) -> list[tuple[Action, RuleRef]]:
        chosen = [(layer, getattr(getattr(layer.settings, direction), category)) for layer in layers]
        return [(action, layer.places[direction, category]) for layer, action in chosen if action]

    enforced, observed = {}, {}
    for category in CATEGORIES:
        key = f"{direction}.{category}"
        default = (_DEFAULT_ACTIONS.get(key, Action.ALLOW), built_in(key))
        enforced[category] = _by_action(actions(enforcing, category) or [default])
        observed[category] = _by_action(actions(observing, category))
    return ContentRules(enforced, observed, _patterns([*enforcing, *observing], direction))


def _by_action(chosen: Sequence[tuple[Action, RuleRef]]) -> Actions:
    found = {action: tuple(rule for each, rule in chosen if each is action) for action in Action}
    return {action: rules for action, rules in found.items() if rules and action is not Action.ALLOW}


def _patterns(layers: Sequence[Layer], direction: Direction) -> tuple[Pattern, ...]:
    patterns: dict[str, Pattern] = {}
    for layer in layers:
        section = layer.settings.input if direction == "input" else layer.settings.output
        for index, model in enumerate(section.patterns or ()):
            key = name = model.id or "pattern"
            while key in patterns:
                key = f"{name}-{len(patterns) + 1}" if key == name else f"{key}x"
            if model.action is not Action.ALLOW:
                place = layer.places[direction, "patterns", index]
                rule = RuleRef(model.id or place.id, place.file, place.line, model.reason)
                patterns[key] = Pattern(key, model.matches, model.action, rule, layer.observes)
    return tuple(patterns.values())


class Elicitation:
    def __init__(self, layers: Sequence[Layer]) -> None:
        self._lists = _stated(layer.settings.elicitation.urls for layer in layers)

    def allows_url(self, url: str) -> bool:
        """Whether this is a web address whose host is beyond doubt, and in every layer's list."""
        from mcpguard.network.urls import UrlHosts, parse_url

        parsed = parse_url(url)
        if parsed is None or parsed.scheme not in ("http", "https"):
            return False
        return all(UrlHosts(hosts).names(parsed) for hosts in self._lists)


def _usable(layer: Layer, paths: Sequence[str] | None) -> Sequence[str] | None:
    """A recipe names settings that its server reads if the user has them."""
    return [path for path in paths or () if os.path.exists(path)] if layer.is_shipped else paths


def grants(layers: Sequence[Layer], flags: Grants) -> Grants:
    """The sum of the flags and all layers. An observing layer's grants count too, so that its server can work."""
    every = [layer.settings.sandbox for layer in layers]
    enforced = [layer.settings.sandbox for layer in layers if not layer.observes]
    ceilings = [ceiling for layer in layers if not layer.observes for ceiling in layer.ceilings]
    variables = [variable.partition("=") for each in every for variable in each.env or ()]
    profiles = [(layer, name) for layer in layers if (name := layer.settings.sandbox.profile) != "default"]
    protect = _stated(each.protect for each in enforced) or _stated(each.protect for each in every)
    scripts = _stated(each.install_scripts for each in enforced) or _stated(each.install_scripts for each in every)
    network_ceilings = [tuple(each.network) for each in ceilings if each.network is not None]
    keys = key_settings.summed(layers, flags.keys)
    key_names = {key.name for key in keys}
    # The organisation's layers come first, and have the last word.
    settings = {**flags.settings, **{name: value for name, is_set, value in reversed(variables) if is_set}}
    passed = _joined([[name for name, is_set, _ in variables if not is_set]], flags.env)
    return Grants(
        profile=_agreed(profiles, "sandbox", "profile") or flags.profile,
        read=_joined((_usable(layer, layer.settings.sandbox.read) for layer in layers), flags.read),
        write=_joined((each.write for each in every), flags.write),
        network=_joined([*(each.network for each in every), *(key.hosts for key in keys)], flags.network),
        env=tuple(name for name in passed if name not in key_names),
        keys=keys,
        ruled_hosts=_joined((layer.requests.hosts for layer in layers if layer.requests), ()),
        logins=_joined((each.logins for each in every), flags.logins),
        settings={name: value for name, value in settings.items() if name not in key_names},
        memory=_lowest([flags.memory, *(each.limits.memory for each in enforced)]),
        processes=_lowest([flags.processes, *(each.limits.processes for each in enforced)]),
        disk=_lowest([flags.disk, *(each.limits.disk for each in enforced)]),
        quiet=_joined((each.quiet for each in every), flags.quiet),
        ask=all(_stated([flags.ask, *(each.ask for each in enforced)])),
        protect=any(protect or [flags.protect]),
        install_scripts=all(scripts or [flags.install_scripts]),
        may_build=all([flags.may_build, *scripts, *(each.install_scripts for each in ceilings)]),
        memory_ceiling=flags.memory_ceiling or _lowest(each.memory for each in ceilings),
        processes_ceiling=flags.processes_ceiling or _lowest(each.processes for each in ceilings),
        disk_ceiling=flags.disk_ceiling or _lowest(each.disk for each in ceilings),
        network_ceilings=_joined([flags.network_ceilings], network_ceilings),
    )
