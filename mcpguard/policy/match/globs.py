"""Globs and regular expressions, both run by RE2 so that no text can make them slow."""

from collections.abc import Sequence
from functools import cached_property

import re2

_SPECIAL = frozenset("*?[{\\")
_SET_MEMORY = 256 << 20  # a bound on RE2's cache of states, which grows only as it is used


def is_literal(glob: str) -> bool:
    return _SPECIAL.isdisjoint(glob)


def literal_start(glob: str) -> str:
    return glob[: next((index for index, char in enumerate(glob) if char in _SPECIAL), len(glob))]


def may_overlap(first: str, second: str) -> bool:
    """Whether some text might match both globs. False is certain, and True is not."""
    if is_literal(first) or is_literal(second):
        text, glob = (first, second) if is_literal(first) else (second, first)
        return bool(GlobSet([glob]).matching(text))
    shorter, longer = sorted(map(literal_start, (first, second)), key=len)
    return longer.startswith(shorter)


def escape(text: str) -> str:
    return "".join(f"\\{char}" if char in _SPECIAL else char for char in text)


def translate(glob: str, *, star: str = ".", guard_host: bool = False) -> str:
    """The regular expression for a glob. `*` and `?` stand for `star`; `**` stands for anything.

    With `guard_host`, a wildcard in a URL's host cannot reach past the host.
    """
    host_start = glob.find("://") + 3 if guard_host and "://" in glob else len(glob)
    host_end = f"{glob}/".find("/", host_start)
    parts, index, depth = [], 0, 0
    while index < len(glob):
        char, end = glob[index], index + 1
        in_host = host_start <= index < host_end and glob[index:].strip("*")
        one = r"[^/?#@\\]" if in_host else star
        if glob.startswith("**/", index) and glob[index - 1 : index] in ("", "/") and not in_host:
            part, end = "(?:.*/)?", index + 3
        elif glob[index:] == "/**":
            part, end = "(?:/.*)?", len(glob)
        elif glob.startswith("**", index):
            part, end = f"{one if in_host else '.'}*", index + 2
        elif char in "*?":
            part = f"{one}*" if char == "*" else one
        elif char == "\\" and end < len(glob):
            part, end = _quote(glob[end]), end + 1
        elif char == "[" and index != host_start and (close := glob.find("]", index + 2)) > 0:
            part, end = _character_class(glob[end:close]), close + 1
        elif char == "{" and "}" in glob[end:] and "," in glob[end : glob.index("}", end)]:
            part, depth = "(?:", depth + 1
        elif char in ",}" and depth:
            part, depth = ("|", depth) if char == "," else (")", depth - 1)
        else:
            part = _quote(char)
        parts.append(part)
        index = end
    return "".join(parts)


def _quote(char: str) -> str:
    return f"\\{char}" if char in "\\.+*?()|[]{}^$" else char


def _character_class(body: str) -> str:
    negated = body[0] in "!^" and len(body) > 1
    return f"[{'^' * negated}{''.join(map(_quote, body[negated:]))}]"


def whole(expression: str) -> str:
    return f"^(?:{expression})$"


def _options() -> re2.Options:
    options = re2.Options()
    options.dot_nl = True
    options.never_capture = True
    options.log_errors = False
    options.max_mem = _SET_MEMORY
    return options


def regex_error(expression: str) -> str | None:
    """RE2's reason for refusing an expression, or None if it compiles."""
    options = re2.Options()
    options.log_errors = False
    try:
        re2.compile(expression, options)
    except re2.error as error:
        return bytes(error.args[0]).decode(errors="replace")
    return None


class RegexSet:
    """Any number of expressions, searched for in one pass. `.` matches a newline too."""

    def __init__(self, expressions: Sequence[str]) -> None:
        self._expressions = expressions

    @cached_property
    def _set(self) -> re2.Set:
        compiled = re2.Set.SearchSet(_options())
        # RE2 reports a failed search as no match. The last expression matches every text, and so tells them apart.
        for expression in (*self._expressions, "^"):
            compiled.Add(expression)
        compiled.Compile()
        return compiled

    def matching(self, text: str) -> list[int]:
        """The indexes of the expressions that are found in `text`."""
        if not self._expressions:
            return []
        found: list[int] | None = self._set.Match(text.encode(errors="replace"))
        if not found:
            raise MemoryError("RE2 could not finish a search")
        found.remove(len(self._expressions))
        return found


class GlobSet:
    """Any number of globs, matched in one pass. `star` and `guard_host` are as for `translate`."""

    def __init__(self, globs: Sequence[str], *, star: str = ".", guard_host: bool = False) -> None:
        self._literals: dict[str, list[int]] = {}
        self._wild = [position for position, glob in enumerate(globs) if not is_literal(glob)]
        for position, glob in enumerate(globs):
            if is_literal(glob):
                self._literals.setdefault(glob, []).append(position)
        self._expressions = RegexSet(
            [whole(translate(globs[position], star=star, guard_host=guard_host)) for position in self._wild]
        )

    def matching(self, name: str) -> list[int]:
        """The indexes of the globs that match the whole name."""
        literal, wild = self._literals.get(name, []), self._expressions.matching(name)
        return literal + [self._wild[found] for found in wild] if wild else literal
