"""Finds rules that can never apply, and names that a server does not have."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from mcpguard.policy.decisions import Effect, Kind, RuleRef
from mcpguard.policy.layers import Layer
from mcpguard.policy.load.values import nearest
from mcpguard.policy.match.globs import GlobSet, is_literal, may_overlap
from mcpguard.policy.match.matchers import AllOf, Matcher, OneOf, PathResolver, Range, Truth
from mcpguard.policy.match.rules import Condition, Rule, hints_of
from mcpguard.policy.match.spelling import fold

_METHODS = {"tool": "tools/call", "resource": "resources/read", "prompt": "prompts/get"}
_COMMON_LABELS = {"untrusted", "private"}  # the shipped policies of other servers set these

Tools = Mapping[str, Mapping[str, Any]]


@dataclass(frozen=True, order=True)
class Problem:
    file: str
    line: int
    rule: str
    text: str
    is_error: bool = False


class _NoFiles:
    """Facts that tell nothing, so that a test of a path is unknown."""

    home, cwd, grants = None, "/", ()

    def resolve(self, path: str) -> None:
        return None


def _problem(rule: RuleRef, text: str, line: int | None = None, *, is_error: bool = False) -> Problem:
    return Problem(rule.file, line or rule.line, rule.id, text, is_error)


def dead_rules(layers: Sequence[Layer], methods: Collection[str]) -> Iterator[Problem]:
    """Warnings about rules that can never apply. `methods` are all that the protocol has."""
    labels = _COMMON_LABELS | {label for layer in layers for label in layer.labels}
    for layer in layers:
        yield from _dead_methods(layer, methods)
        for rule in layer.rules.rules:
            for kind, globs in rule.targets.items():
                for glob in globs:
                    if cause := _why_dead(layer, rule, kind, glob):
                        yield _problem(rule.ref, f"can never apply to {kind} {glob!r}: {cause}")
            for label in sorted(rule.after - labels):
                yield _problem(rule.ref, f"can never apply unless another policy sets the label {label!r}")
            for condition in rule.conditions:
                yield from _dead_condition(rule, condition)


def _dead_methods(layer: Layer, known: Collection[str]) -> Iterator[Problem]:
    methods = layer.methods
    for listed in (methods.allow, methods.ask, methods.deny):
        for glob, rule in listed.entries:
            pattern = GlobSet([fold(glob)])
            named = [method for method in known if pattern.matching(fold(method))]
            if not named:
                yield _problem(rule, f"{glob!r} matches no method of the protocol. {nearest(glob, known, 'method')}")
            elif listed is not methods.deny and all(map(methods.deny.matching, named)):
                yield _problem(rule, f"{glob!r} can never apply: methods.deny covers it")


def _why_dead(layer: Layer, rule: Rule, kind: Kind, glob: str) -> str | None:
    if (verdict := layer.methods.decide(_METHODS[kind], None)).effect is Effect.DENY:
        return f"{verdict.rules[0]} refuses {_METHODS[kind]}"
    if rule.effect is Effect.DENY:
        return None
    index = layer.rules
    for other in index.restricting(kind, glob):
        if other.effect is Effect.DENY and _covers(other, rule, kind, glob):
            return f"rule {other.ref} denies every such call"
    is_closed = kind in index.defaults and index.defaults[kind].effect is Effect.DENY
    only_tightens = rule.effect is Effect.ASK and is_closed and not rule.can_open(glob)
    if only_tightens and not any(may_overlap(glob, opened) for opened in index.opening_globs(kind)):
        return "no allow rule covers it, and `ask` opens only what it names outright, without `after` or annotations"
    return None


def _covers(deny: Rule, rule: Rule, kind: Kind, glob: str) -> bool:
    """Whether `deny`, which matches the text of `glob`, refuses every call that `rule` matches through it."""
    # Matching the text proves nothing if a `?` or a class stood in for a `*`.
    if not is_literal(glob) and (deny.exceptions or any("?" in wider or "[" in wider for wider in deny.targets[kind])):
        return False
    required = {condition.key for condition in rule.conditions if not condition.optional}
    is_as_wide = {condition.key for condition in deny.conditions} <= required
    return is_as_wide and deny.after <= rule.after and deny.hints <= rule.hints and not deny.budgets


def _dead_condition(rule: Rule, condition: Condition) -> Iterator[Problem]:
    matcher = condition.matcher
    if _contradicts_itself(matcher):
        yield _problem(rule.ref, f"can never apply: no value is {condition.text}", condition.line)
    if isinstance(matcher, OneOf):
        for json_type, value in matcher.options:
            if json_type == "text" and "*" in value:
                text = f"{value!r} is compared literally. For a pattern, write `glob:`"
                yield _problem(rule.ref, text, condition.line)


def _contradicts_itself(matcher: Matcher) -> bool:
    for part in matcher.parts if isinstance(matcher, AllOf) else [matcher]:
        if isinstance(part, OneOf):
            paths = PathResolver(_NoFiles())
            return all(matcher.test(option.value, paths) is Truth.NO for option in part.options)
        if isinstance(part, Range):
            return part.low > part.high
    return False


def unknown_names(layers: Sequence[Layer], tools: Tools) -> Iterator[Problem]:
    """Names that the server lacks. A wildcard without a match is only a warning: it may be for tools to come."""
    for layer in layers:
        for glob, rule in (entry for labelled in layer.labels.values() for entry in labelled.entries):
            yield from _unknown_tool(glob, rule, tools)
        for each in layer.rules.rules:
            for glob in each.targets.get("tool", ()):
                yield from _unknown_tool(glob, each.ref, tools)
                yield from _unknown_arguments(each, glob, tools)


def _tools_named(glob: str, tools: Tools) -> list[str]:
    pattern = GlobSet([glob])
    return [name for name in tools if pattern.matching(name)]


def _unknown_tool(glob: str, rule: RuleRef, tools: Tools) -> Iterator[Problem]:
    if not _tools_named(glob, tools):
        yield _problem(
            rule, f"the server has no tool {glob!r}. {nearest(glob, tools, 'tool')}", is_error=is_literal(glob)
        )


def _unknown_arguments(rule: Rule, glob: str, tools: Tools) -> Iterator[Problem]:
    for condition in rule.conditions:
        # An optional key needs only one of the rule's tools to take it.
        globs = rule.targets["tool"] if condition.optional else [glob]
        names = [name for each in globs for name in _tools_named(each, tools) if rule.hints <= hints_of(tools[name])]
        schemas = [tools[name].get("inputSchema") for name in names]
        if schemas and not any(map(condition.selector.is_declared, schemas)):
            listed = [schema.get("properties") for schema in schemas if isinstance(schema, dict)]
            keys = dict.fromkeys(key for properties in listed if isinstance(properties, dict) for key in properties)
            key = condition.selector.text
            text = f"tool {' or '.join(map(repr, globs))} has no argument {key!r}. {nearest(key, keys, 'argument')}"
            yield _problem(rule.ref, text, condition.line, is_error=True)
