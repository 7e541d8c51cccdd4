"""JSON with comments and trailing commas, edited in place: text that need not change is not touched."""

import itertools
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from mcpguard.hosts.formats import Location, renames

_DEEPEST = 200
_GAP = re.compile(r"(?:[ \t\r\n\ufeff]+|//[^\r\n]*|/\*.*?\*/)*", re.DOTALL)
_DECODER = json.JSONDecoder()

_Edit = tuple[int, int, str]


@dataclass(slots=True)
class _Node:
    start: int
    end: int
    value: Any
    children: list["_Node"] = field(default_factory=list)
    key: "_Node | None" = None
    comma: int | None = None
    """Where the comma after it is, if there is one."""

    @property
    def first(self) -> int:
        return (self.key or self).start

    def member(self, name: str) -> "_Node":
        """The member of that name. If there are two, the last counts, as it does for the hosts."""
        return next(child for child in reversed(self.children) if child.key and child.key.value == name)


def load(text: str) -> Any:
    """Raises ValueError with the line and column. A file without a value counts as an empty object."""
    return _parse(text).value


def update(text: str, entries: Mapping[Location, Any]) -> str:
    root = _parse(text)
    edits: list[_Edit] = []
    for location, value in entries.items():
        node = root
        for name in location:
            node = node.member(name)
        edits += _change(text, node, value)
    pieces, at = [], 0
    for start, end, replacement in sorted(edits, key=lambda edit: edit[:2]):
        pieces += [text[at:start], replacement]
        at = end
    return "".join(pieces) + text[at:]


def _parse(text: str) -> _Node:
    start = _skip(text, 0)
    root = _value(text, start, 0) if start < len(text) else _Node(start, start, {})
    if (rest := _skip(text, root.end)) < len(text):
        raise json.JSONDecodeError("Extra data", text, rest)
    return root


def _skip(text: str, at: int) -> int:
    gap = _GAP.match(text, at)
    assert gap
    return gap.end()


def _value(text: str, start: int, depth: int) -> _Node:
    close = {"{": "}", "[": "]"}.get(text[start : start + 1])
    if close is None:
        value, end = _DECODER.raw_decode(text, start)
        return _Node(start, end, value)
    if depth == _DEEPEST:
        raise json.JSONDecodeError(f"Nested more than {_DEEPEST} deep", text, start)
    children: list[_Node] = []
    at = _skip(text, start + 1)
    while not text.startswith(close, at):
        if children and children[-1].comma is None:
            raise json.JSONDecodeError(f"Expecting ',' or '{close}'", text, at)
        child = _member(text, at, depth + 1) if close == "}" else _value(text, at, depth + 1)
        children.append(child)
        at = _skip(text, child.end)
        if text.startswith(",", at):
            child.comma, at = at, _skip(text, at + 1)
    if close == "]":
        return _Node(start, at + 1, [child.value for child in children], children)
    return _Node(start, at + 1, {child.key.value: child.value for child in children if child.key}, children)


def _member(text: str, start: int, depth: int) -> _Node:
    if not text.startswith('"', start):
        raise json.JSONDecodeError("Expecting a name in double quotes", text, start)
    key = _value(text, start, depth)
    if not text.startswith(":", colon := _skip(text, key.end)):
        raise json.JSONDecodeError("Expecting ':'", text, colon)
    node = _value(text, _skip(text, colon + 1), depth)
    node.key = key
    return node


def _change(text: str, node: _Node, new: Any) -> Iterator[_Edit]:
    old = node.value
    if old == new:
        return
    if isinstance(old, dict) and isinstance(new, dict) and old:
        yield from _change_object(text, node, new)
    elif isinstance(old, list) and isinstance(new, list) and old == new[max(0, len(new) - len(old)) :]:
        added = ", ".join(map(_dump, new[: len(new) - len(old)]))
        at = node.children[0].start if old else node.start + 1
        yield at, at, f"{added},{_spacing(text, node.children[0])}" if old else added
    elif isinstance(old, list) and isinstance(new, list) and new == old[max(0, len(old) - len(new)) :]:
        yield from _remove(text, node, node.children[: len(old) - len(new)])
    else:
        yield node.start, node.end, _dump(new)


def _change_object(text: str, node: _Node, new: dict[str, Any]) -> Iterator[_Edit]:
    formerly = renames(node.value, new)
    kept = {name: node.member(formerly.get(name, name)) for name in new if name in node.value or name in formerly}
    if not kept:
        yield node.start, node.end, _dump(new)
        return
    previous = next(iter(kept.values()))
    for name, value in new.items():
        if member := kept.get(name):
            if member.key and name in formerly:
                yield member.key.start, member.key.end, _dump(name)
            yield from _change(text, member, value)
            previous = member
        else:
            yield previous.end, previous.end, f",{_spacing(text, previous)}{_dump(name)}: {_dump(value)}"
    staying = {formerly.get(name, name) for name in kept}
    yield from _remove(text, node, [child for child in node.children if child.key and child.key.value not in staying])


def _remove(text: str, parent: _Node, leaving: Sequence[_Node]) -> Iterator[_Edit]:
    """Take children out with their commas and spacing. Comments between them stay."""
    gone = {child.start for child in leaving}
    first_kept = next((child.start for child in parent.children if child.start not in gone), parent.end)
    for left, right in itertools.pairwise(parent.children):
        if left.start < first_kept:
            yield left.first, right.first, _comments(text, left.end, right.first).lstrip()
        elif right.start in gone:
            yield left.end, right.end, _comments(text, left.end, right.first)
    if first_kept == parent.end:
        last = parent.children[-1]
        yield last.first, last.end, ""
        if last.comma:
            yield last.comma, last.comma + 1, ""


def _comments(text: str, start: int, end: int) -> str:
    """The gap between two children without its comma, or nothing if it holds no comment."""
    comma = _skip(text, start)
    gap = text[start:comma] + text[comma + 1 : end]
    return gap if gap.strip() else ""


def _spacing(text: str, child: _Node) -> str:
    """The gap before `child`: a new line with its indent if it starts a line, or else a space."""
    at = child.first
    while text[at - 1] in " \t":
        at -= 1
    if text[at - 1] != "\n":
        return " "
    return text[at - (2 if text[at - 2] == "\r" else 1) : child.first]


def _dump(value: Any) -> str:
    # A lone surrogate has no UTF-8, but its backslash escape is JSON's too.
    return json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace").decode()
