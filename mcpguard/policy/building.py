"""From files to layers: follows `extends`, merges, and splits off `scoped` sections."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from mcpguard.errors import UsageError
from mcpguard.policy.ceilings import Ceiling
from mcpguard.policy.conditions import condition
from mcpguard.policy.document import Document, fault
from mcpguard.policy.layer import Layer
from mcpguard.policy.methods import MethodList, Methods
from mcpguard.policy.model import KINDS, Effect, Kind, RuleRef, Source, Stated
from mcpguard.policy.rulebook import Default, Rulebook
from mcpguard.policy.rules import Budget, Rule
from mcpguard.policy.schema import validate
from mcpguard.policy.servers import Audience, Scope, ServerList, ServerPattern
from mcpguard.policy.shapes import Section
from mcpguard.policy.sources import Origin, Stamp, stamp

_LONGEST_CHAIN = 32
_MOST_LAYERS = 2000
_SETTINGS = ("sandbox", "methods", "labels", "input", "output", "sampling", "elicitation", "pins", "limits", "audit")
_PATHS = ("sandbox.read", "sandbox.write", "audit.directory")


@dataclass(frozen=True)
class Part:
    """A file's top level, or one of its `scoped` sections."""

    origin: Origin
    document: Document
    keys: Section
    prefix: tuple[str | int, ...] = ()
    chain: tuple[Origin, ...] = ()
    """The files that led here through `extends`, and this one."""

    def rule(self, *path: str | int, name: str = "", reason: str | None = None) -> RuleRef:
        name = name or ".".join(step for step in path if isinstance(step, str))
        return self.document.rule(name, *self.prefix, *path, reason=reason)

    def fault(self, path: Sequence[str | int], cause: str, hint: str) -> UsageError:
        return fault(self.document.file, self.document.line(*self.prefix, *path), cause, hint)


class Builder:
    """Reads each file once, however many layers use it."""

    def __init__(self) -> None:
        self.sources: list[Source] = []
        self.stamps: dict[str, Stamp] = {}
        self._read: dict[tuple[str, bool], tuple[Document, Section]] = {}
        self._built = 0

    def layers(self, origin: Origin) -> list[Layer]:
        return list(self._layers(self.part(origin), (), observes=False))

    def part(self, origin: Origin, chain: tuple[Origin, ...] = ()) -> Part:
        key = (origin.name, origin.trust is None)
        if key not in self._read:
            self.stamps.setdefault(origin.path, stamp(origin.path))  # first, so that no edit is missed
            source = origin.read()
            document = Document(source.path, source.text)
            self._read[key] = (document, validate(document))
            if source not in self.sources:
                self.sources.append(source)
        return Part(origin, *self._read[key], chain=(*chain, origin))

    def _layers(self, top: Part, scopes: tuple[Scope, ...], observes: bool) -> Iterator[Layer]:
        self._built += 1
        if self._built > _MOST_LAYERS:
            raise top.fault((), f"more than {_MOST_LAYERS:,} layers", "Merge some `scoped` sections.")
        parts = list(self._merged(top, set()))
        for part in parts:
            if part.keys.get("mode") == "observe" and "mode" not in top.keys:
                cause = f"`mode: observe` here would silence all of {top.document.file}, which extends this file"
                raise part.fault(["mode"], cause, "State `mode` there too, or give this file as a layer of its own.")
        observes = top.keys["mode"] == "observe" if "mode" in top.keys else observes
        yield _layer(parts, scopes, observes)
        for part in parts:
            for position, keys in enumerate(part.keys.get("scoped", ())):
                scope = Scope(_audience(keys.get("when", {})), _audience(keys["unless"]) if "unless" in keys else None)
                section = Part(part.origin, part.document, keys, ("scoped", position), part.chain)
                yield from self._layers(section, (*scopes, scope), observes)

    def _merged(self, part: Part, seen: set[tuple[str, str]]) -> Iterator[Part]:
        """Extended files first, each once."""
        for position, reference in enumerate(part.keys.get("extends", ())):
            try:
                origin = part.origin.extended(reference)
                if origin.key in [earlier.key for earlier in part.chain]:
                    cycle = " -> ".join(os.path.basename(step.name) for step in (*part.chain, origin))
                    raise UsageError(f"`extends` goes in a cycle: {cycle}\nRemove one of these.")
                if len(part.chain) >= _LONGEST_CHAIN:
                    raise UsageError(f"`extends` goes more than {_LONGEST_CHAIN} files deep\nList them side by side.")
                if origin.key in seen:
                    continue
                seen.add(origin.key)
                extended = self.part(origin, part.chain)
            except UsageError as error:
                raise UsageError(f"{part.rule('extends', position).place}: {error}") from None
            yield from self._merged(extended, seen)
        yield part


def _layer(parts: Sequence[Part], scopes: tuple[Scope, ...], observes: bool) -> Layer:
    settings: dict[str, Stated] = {}
    lists: dict[str, list[Stated]] = {}
    for part in parts:
        for name in _SETTINGS:
            if name in part.keys:
                _merge(part, (name,), part.keys[name], settings, lists)
    rules = [rule for part in parts for rule in _rules(part)]
    methods = [MethodList(lists.get(f"methods.{effect}", ())) for effect in Effect]
    allowlists = [part.rule("methods", "allow") for part in parts if "allow" in part.keys.get("methods", {})]
    listing = [part for part in parts if "servers" in part.keys]
    servers = [_server(keys) for part in listing for keys in part.keys["servers"]]
    top = parts[-1]
    return Layer(
        name=top.rule().place if top.prefix else top.document.file,
        is_organisation=top.origin.trust is not None,
        observes=observes,
        scopes=scopes,
        rulebook=Rulebook(rules, _defaults(parts)),
        methods=Methods(methods[0], methods[1], methods[2], allowlists[-1] if allowlists else None),
        ceilings=[_ceiling(part) for part in parts if part.keys.get("ceiling")],
        servers=ServerList(servers, listing[-1].rule("servers")) if listing else None,
        settings=settings,
        lists=lists,
    )


def _merge(
    part: Part, path: tuple[str, ...], value: Any, settings: dict[str, Stated], lists: dict[str, list[Stated]]
) -> None:
    """Lists append, and scalars override."""
    key = ".".join(path)
    if isinstance(value, dict):
        for name, inner in value.items():
            _merge(part, (*path, name), inner, settings, lists)
    elif isinstance(value, list):
        lists.setdefault(key, []).extend(
            Stated(part.origin.absolute(item) if key in _PATHS else item, part.rule(*path, position))
            for position, item in enumerate(value)
        )
    else:
        settings[key] = Stated(part.origin.absolute(value) if key in _PATHS else value, part.rule(*path))


def _rules(part: Part) -> Iterator[Rule]:
    lines: dict[str, int] = {}
    for effect in Effect:
        for position, keys in enumerate(part.keys.get(effect, ())):
            path = (effect.value, position)
            ref = part.rule(*path, name=keys.get("id", f"{effect}[{position}]"), reason=keys.get("reason"))
            if ref.id in lines:
                raise part.fault(path, f"the id {ref.id!r} is also used on line {lines[ref.id]}", "Rename one.")
            lines[ref.id] = ref.line
            if effect is Effect.ALLOW and (key := next((key for key in ("after", "annotations") if key in keys), None)):
                cause = f"`{key}` in an allow rule would let a server open calls for itself"
                raise part.fault((*path, key), cause, "Write the opposite as a deny or ask rule.")
            conditions = [
                condition(key, tests, keys.get("base"), part.origin, part.rule(*path, "arguments", key).line)
                for key, tests in keys.get("arguments", {}).items()
            ]
            yield Rule(
                ref,
                effect,
                {kind: keys[kind] for kind in KINDS if kind in keys},
                conditions,
                exceptions=keys.get("except", ()),
                after=frozenset(keys.get("after", ())),
                hints=frozenset(keys.get("annotations", {}).items()),
                budgets=list(_budgets(keys, f"{ref.file}{list(part.prefix) or ''}:{ref.id}")),
            )


def _budgets(keys: Section, name: str) -> Iterator[Budget]:
    """Named by file and id, not by line, so that an edit elsewhere in the file does not refill them."""
    if "rate" in keys:
        calls, within, text = keys["rate"]
        yield Budget(f"{name}:rate", calls, within, f"rate: {text}")
    if "max_calls" in keys:
        yield Budget(f"{name}:max_calls", keys["max_calls"], None, f"max_calls: {keys['max_calls']}")


def _defaults(parts: Sequence[Part]) -> dict[Kind, Default]:
    closed: dict[Kind, Default] = {}
    for part in parts:
        if "allow" in part.keys:
            named = {kind for keys in part.keys["allow"] for kind in KINDS if kind in keys}
            closed |= dict.fromkeys(named or KINDS, (Effect.DENY, part.rule("allow", name="default")))
    stating = next((part for part in reversed(parts) if "default" in part.keys), None)
    if stating is None:
        return closed
    effect = Effect(stating.keys["default"])
    if effect is not Effect.ALLOW:
        return dict.fromkeys(KINDS, (effect, stating.rule("default")))
    if closed:
        cause = f"`default: allow` makes the allow rules at {next(iter(closed.values()))[1].place} mean nothing"
        raise stating.fault(["default"], cause, "Remove `default`, or keep only deny and ask rules.")
    return {}


def _ceiling(part: Part) -> Ceiling:
    keys = dict(part.keys["ceiling"])
    keys |= keys.pop("limits", {})
    for access in keys.keys() & {"read", "write"}:
        keys[access] = [part.origin.vouched(part.origin.absolute(path)) for path in keys[access]]
    return Ceiling(part.rule("ceiling"), **keys)


def _server(keys: Section) -> ServerPattern:
    kind = next(key for key in keys if key != "version")
    return ServerPattern(kind, keys[kind], keys.get("version", ()))


def _audience(keys: Section) -> Audience:
    servers = [_server(server) for server in keys.get("server", ())]
    return Audience(servers, frozenset(keys.get("user", ())), frozenset(keys.get("group", ())))
