"""Keys such as `edits.*.path`: which of a call's values they select, and whether a tool's schema declares them."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from enum import Enum
from functools import cached_property
from itertools import chain, repeat
from typing import Any

from mcpguard.policy.match.spelling import fold

ANY, DEEP = "*", "**"
_DOT = re.compile(r"(?<!\\)\.")
_JSON_START = re.compile(r'\s*+(?:[\[{"0-9-]|true|false|null)')
_MAX_JSON_NESTING = 4  # of JSON within strings within JSON
_MAX_SUBSCHEMAS = 256  # at one level; a hostile schema may refer to itself without end


class NoValue(Enum):
    """What a selector yields in place of a value that it cannot give."""

    ABSENT = "the key is missing"
    AMBIGUOUS = "the server may see something here that we cannot"


Selected = tuple[Any, bool]
"""A value or a NoValue, and whether it counts only if its type fits the matcher."""


@dataclass(frozen=True)
class Selector:
    text: str

    @cached_property
    def steps(self) -> tuple[str, ...]:
        return tuple(step.replace("\\.", ".") for step in _DOT.split(self.text))

    @cached_property
    def _spellings(self) -> list[frozenset[str]]:
        """For each step, the folded keys that a server could take for it. Some flatten `a.b` into one key."""
        ends = range(len(self.steps) + 1)
        return [frozenset(fold(".".join(self.steps[start:end])) for end in ends[start + 1 :]) for start in ends]

    @property
    def is_deep(self) -> bool:
        return DEEP in self.steps

    def select(self, arguments: object, *, strict: bool) -> list[Selected]:
        """The values under this key, JSON inside strings included. `strict`, for `allow`, decodes only lists."""
        steps, last = self.steps, len(self.steps)
        selected: list[Selected] = []
        pending: list[tuple[Any, int, bool, int]] = [(arguments, 0, False, 0)]
        while pending:
            value, at, loose, nesting = pending.pop()
            step = steps[at] if at < last else None
            if step == DEEP:
                for sort, values, inner_nesting in _all_within(value, nesting):
                    if at + 1 < last or sort is NoValue:
                        pending += [(each, at + 1, True, inner_nesting) for each in values]
                    elif not issubclass(sort, dict | list):  # which fit no matcher
                        selected += zip(values, repeat(True))
            elif value is NoValue.AMBIGUOUS:
                selected.append((value, False))
            elif isinstance(value, list):
                if step and step.isdecimal():
                    value = value[int(step) : int(step) + 1]
                if not value and not loose:
                    selected.append((NoValue.ABSENT, False))
                taken = step is not None and (step == ANY or step.isdecimal())
                if taken or not (at and steps[at - 1] == DEEP):  # which has queued the items already
                    pending += [(item, at + taken, loose, nesting) for item in value]
            elif step is None:
                selected.append((value, loose))
                if isinstance(value, str):
                    for inner in _decoded(value, nesting):
                        if isinstance(inner, list) or not strict:
                            pending.append((inner, at, True, nesting + 1))
                elif isinstance(value, dict) and nesting:
                    pending += [(child, at, True, nesting) for child in value.values()]
            elif isinstance(value, dict):
                children = value.values() if step == ANY else self._children_named(value, at)
                pending += [(child, at + 1, loose, nesting) for child in children]
                if not loose and (not value if step == ANY else step not in value):
                    selected.append((NoValue.ABSENT, False))
            elif not loose:
                selected.append((NoValue.ABSENT if value is None else NoValue.AMBIGUOUS, False))
        return selected

    def _children_named(self, value: dict[str, Any], at: int) -> list[Any]:
        step, spellings = self.steps[at], self._spellings[at]
        return [
            child if key == step else NoValue.AMBIGUOUS
            for key, child in value.items()
            if key == step or fold(key) in spellings
        ]

    def is_declared(self, schema: object, arguments: object = None) -> bool:
        """Whether the tool takes this key. A call could pass a rule with one that the tool ignores."""
        if self.steps[0] in (ANY, DEEP):
            keys = arguments if isinstance(arguments, dict) else ()
            return all(_declares(schema, [key]) for key in keys)
        return _declares(schema, self.steps)


def _all_within(value: object, nesting: int) -> Iterator[tuple[type, Iterable[Any], int]]:
    """A value and all that lies in it, by type and by depth of JSON in strings. A level's repeats come once.

    Going level by level leaves most of the work on a large table to the interpreter's own loops.
    """
    level, decoded = [value], []
    while level:
        by_type: dict[type, list[Any]] = defaultdict(list)
        for each in level:
            by_type[type(each)].append(each)
        level = []
        for sort, values in by_type.items():
            if issubclass(sort, dict):
                level += chain.from_iterable(map(dict.values, values))
            elif issubclass(sort, list):
                level += chain.from_iterable(values)
            else:
                values = list(dict.fromkeys(values))
                if issubclass(sort, str):
                    decoded += [
                        inner for text in filter(_JSON_START.match, values) for inner in _decoded(text, nesting)
                    ]
            yield sort, values, nesting
        if not level:
            level, decoded, nesting = decoded, [], nesting + 1


def _decoded(text: str, nesting: int) -> list[Any]:
    """What a server that parses JSON out of strings finds in this one, if anything."""
    if not _JSON_START.match(text):
        return []
    try:
        value = _DECODER.decode(text)
    except ValueError:
        return []
    except (RecursionError, ArithmeticError):
        return [NoValue.AMBIGUOUS]
    return [value if nesting < _MAX_JSON_NESTING else NoValue.AMBIGUOUS]


def _keep_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Parsers differ on which of two equal keys wins, so both values are judged."""
    value = dict(pairs)
    if len(value) < len(pairs):
        value = {key: [] for key in value}
        for key, item in pairs:
            value[key].append(item)
    return value


_DECODER = json.JSONDecoder(
    parse_float=Decimal,
    parse_int=Decimal,
    parse_constant=lambda _: NoValue.AMBIGUOUS,
    object_pairs_hook=_keep_duplicates,
    strict=False,
)


def _declares(root: object, steps: Sequence[str]) -> bool:
    """Whether a JSON Schema allows for this key. An object that lists no `properties` allows for any."""
    schemas = [root]
    for step in steps:
        if step == DEEP:
            return True
        parts = list(_subschemas(schemas, root))
        listed = [part["properties"] for part in parts if isinstance(part.get("properties"), Mapping)]
        if not listed:
            return True
        if step == ANY or step.isdecimal():
            schemas += [schema for properties in listed for schema in properties.values()]
            continue
        schemas = [properties[step] for properties in listed if step in properties]
        if not schemas:
            maps = [part.get("additionalProperties") or part.get("patternProperties") for part in parts]
            return any(isinstance(schema, Mapping) for schema in maps)
    return True


def _subschemas(schemas: list[Any], root: object) -> Iterator[Mapping[str, Any]]:
    """The schemas, with those that they refer to, combine or hold as items."""
    pending = list(schemas)
    for _ in range(_MAX_SUBSCHEMAS):
        if not pending:
            return
        schema = pending.pop()
        if isinstance(schema, list):
            pending += schema
        elif isinstance(schema, Mapping):
            yield schema
            pending += [schema[key] for key in ("anyOf", "oneOf", "allOf", "items", "prefixItems") if key in schema]
            if isinstance(reference := schema.get("$ref"), str) and reference.startswith("#"):
                target: Any = root
                for name in reference.split("/")[1:]:
                    name = name.replace("~1", "/").replace("~0", "~")
                    target = target.get(name) if isinstance(target, Mapping) else None
                pending.append(target)
