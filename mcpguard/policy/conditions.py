"""Turns a rule's validated `arguments` into conditions."""

import json
import os
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from mcpguard.policy import globs, matchers
from mcpguard.policy.matchers import AllOf, Folder, Matcher, Not, Start, Value
from mcpguard.policy.rules import Condition
from mcpguard.policy.selectors import Selector
from mcpguard.policy.sources import Origin

_BOUNDS = {"min": matchers.Min, "max": matchers.Max, "max_length": matchers.MaxLength}
_NO_PATH = Start()
_LONGEST_TEXT = 200


def condition(key: str, tests: Mapping[str, Any], rule_base: str | None, origin: Origin, line: int) -> Condition:
    selector = Selector(key)
    base = tests.get("base", rule_base)
    start = Start(base and origin.absolute(base), selector.is_deep)
    text = f"`{key}` {_described(tests)}"
    return Condition(
        selector,
        _matcher(tests, start, origin),
        optional=tests.get("optional", False),
        negated="not" in tests,
        text=text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}...",
        key=f"{text} {start.base} {os.path.dirname(origin.path)}",
        line=line,
    )


def _matcher(tests: Mapping[str, Any], start: Start, origin: Origin) -> Matcher:
    parts: list[Matcher] = []
    for name, given in tests.items():
        match name:
            case "equals" | "one_of":
                values = [given] if name == "equals" else given
                parts.append(matchers.OneOf([Value.of(value) for value in values], _NO_PATH))
            case "matches" | "full_match":
                parts.append(matchers.Matches(given if name == "matches" else list(map(globs.whole, given)), _NO_PATH))
            case "glob":
                parts.append(_glob(given, start, origin))
            case "under":
                parts.append(matchers.Under([_folder(origin.absolute(path), origin) for path in given], start))
            case "host":
                parts.append(matchers.Host(given, _NO_PATH))
            case "min" | "max" | "max_length":
                parts.append(_BOUNDS[name]([given], _NO_PATH))
            case "not":
                parts.append(Not(_matcher(given, start, origin)))
    return parts[0] if len(parts) == 1 else AllOf(parts)


def _folder(path: str, origin: Origin) -> Folder:
    vouched = origin.vouched(path)
    return Folder((path, vouched), os.path.realpath(path) if origin.trust else vouched)


def _glob(given: list[str], start: Start, origin: Origin) -> Matcher:
    of_text, of_paths = [], []
    for glob in given:
        if not glob.startswith(("/", "~/", "./", "../")):
            of_text.append(glob)
            continue
        written = globs.literal_start(glob).rpartition("/")[0]
        folder = origin.absolute(written or "/")
        for spelling in dict.fromkeys([folder, origin.vouched(folder)]):
            of_paths.append(globs.escape(spelling.rstrip("/")) + glob[len(written) :])
    text_glob, path_glob = matchers.Glob(of_text, _NO_PATH), matchers.PathGlob(of_paths, start)
    if of_text and of_paths:
        return Not(AllOf([Not(text_glob), Not(path_glob)]))
    return text_glob if of_text else path_glob


def _described(tests: Mapping[str, Any]) -> str:
    return " and ".join(
        f"not ({_described(given)})" if name == "not" else f"{name.replace('_', ' ')} {_shown(given)}"
        for name, given in tests.items()
        if name not in ("base", "optional")
    )


def _shown(given: object) -> str:
    if isinstance(given, list):
        return " or ".join(map(_shown, given))
    if isinstance(given, bool) or given is None:
        return json.dumps(given)
    return str(given) if isinstance(given, Decimal | int) else f"'{str(given).removesuffix(':*')}'"
