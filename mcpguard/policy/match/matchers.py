"""Tests of one value, which answer yes, no or unknown.

Servers may read one value in several ways. A matcher says yes when every reading matches, no when none does, and
otherwise unknown. Unknown satisfies no `allow` and escapes no `deny`, so the doubt always falls on the safe side.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Sequence
from decimal import Decimal
from enum import IntEnum
from functools import cached_property
from typing import Any, Generic, NamedTuple, Self, TypeVar

from mcpguard.network.hosts import HostGrant
from mcpguard.network.urls import UrlHosts, looks_like_url, parse_url
from mcpguard.policy.decisions import Files
from mcpguard.policy.match.globs import GlobSet, RegexSet
from mcpguard.policy.match.spelling import (
    ResolvedPath,
    ancestors,
    composed,
    has_dot_dot,
    is_unreadable,
    normalised,
    resolve_path,
    trimmed,
)

Number = int | Decimal | float
Option = TypeVar("Option")
_JSON_TYPES = {str: "text", bool: "boolean", int: "number", Decimal: "number", float: "number", type(None): "null"}


class Truth(IntEnum):
    """Ordered so that `min` is "and" and `max` is "or"."""

    NO = 0
    UNKNOWN = 1
    YES = 2


def _truth(some_reading_matches: object, every_reading_matches: Callable[[], object]) -> Truth:
    if not some_reading_matches:
        return Truth.NO
    return Truth.YES if every_reading_matches() else Truth.UNKNOWN


class PathBase(NamedTuple):
    """Where a relative path starts: in `folder`, and with `anywhere` also in each grant and the working directory."""

    folder: str | None = None
    anywhere: bool = False


NO_BASE = PathBase()


class PathResolver:
    """Resolves each path of a call once, so that all rules judge the same file."""

    __slots__ = ("_files", "_resolved")

    def __init__(self, files: Files) -> None:
        self._files = files
        self._resolved: dict[tuple[str, PathBase], ResolvedPath | None] = {}

    def resolve(self, text: str, base: PathBase) -> ResolvedPath | None:
        key = (text, base)
        if key not in self._resolved:
            self._resolved[key] = resolve_path(text, self._files, base.folder, anywhere=base.anywhere)
        return self._resolved[key]


class Matcher(ABC):
    @abstractmethod
    def fits(self, value: object) -> bool:
        """Whether the value is of the type that this matcher tests. `**` selects only those."""

    @abstractmethod
    def test(self, value: Any, paths: PathResolver) -> Truth: ...


class Not(Matcher):
    def __init__(self, inner: Matcher) -> None:
        self._inner = inner

    def fits(self, value: object) -> bool:
        return self._inner.fits(value)

    def test(self, value: Any, paths: PathResolver) -> Truth:
        return (Truth.YES, Truth.UNKNOWN, Truth.NO)[self._inner.test(value, paths)]


class AllOf(Matcher):
    def __init__(self, parts: Sequence[Matcher]) -> None:
        self.parts = parts

    def fits(self, value: object) -> bool:
        return all(part.fits(value) for part in self.parts)

    def test(self, value: Any, paths: PathResolver) -> Truth:
        return min(part.test(value, paths) for part in self.parts)


class ListMatcher(Matcher, Generic[Option]):
    """Matches any of its options, at a cost that does not grow with their number."""

    def __init__(self, options: Sequence[Option], base: PathBase = NO_BASE) -> None:
        self.options = options
        self.base = base

    def fits(self, value: object) -> bool:
        return isinstance(value, str)

    @property
    def kind(self) -> Hashable:
        """Equal for matchers that differ only in their options."""
        return (type(self), self.base)

    def union(self, others: Iterable[Self]) -> Self:
        return type(self)([option for each in (self, *others) for option in each.options], self.base)


def _is_text(value: object) -> bool:
    return isinstance(value, str) and not is_unreadable(value)


def _readings(text: str) -> set[str]:
    bare = trimmed(text)
    if bare is text and text.isascii() and "/" not in text:
        return {text}
    return {text, normalised(text), composed(normalised(bare))}


def _matches_without_dot_dot(text: str, matches: Callable[[str], object]) -> bool:
    """Whether `text` matches, and still does with its `..` resolved: `/project/../etc` is not in `/project/`."""
    if not matches(text):
        return False
    return not has_dot_dot(text.replace("%2e", ".").replace("%2E", ".")) or bool(matches(normalised(text)))


def _double(number: Number) -> float:
    """The number as a server that knows only doubles sees it."""
    try:
        return float(number)
    except OverflowError:  # a huge integer becomes infinity, as in JavaScript
        return float(Decimal(number))


class Constant(NamedTuple):
    """An option of `equals` or `one_of`. Its JSON type keeps `true` apart from 1."""

    json_type: str | None
    value: Any

    @classmethod
    def of(cls, value: object) -> "Constant":
        return cls(_JSON_TYPES.get(type(value)), value)

    def rounded(self) -> Hashable:
        return (self.json_type, _double(self.value) if self.json_type == "number" else self.value)


class OneOf(ListMatcher[Constant]):
    def __init__(self, options: Sequence[Constant], base: PathBase = NO_BASE) -> None:
        super().__init__(options, base)
        self._types = frozenset(option.json_type for option in options) - {"null"}
        self._exact = frozenset(options)

    @cached_property
    def _close(self) -> set[Hashable]:
        texts = [option.value for option in self.options if option.json_type == "text"]
        return {*texts, *map(composed, texts), *(option.rounded() for option in self.options)}

    @property
    def kind(self) -> Hashable:
        return (OneOf, self._types)

    def fits(self, value: object) -> bool:
        return _JSON_TYPES.get(type(value)) in self._types or (value is None and Constant.of(None) in self._exact)

    def test(self, value: Any, paths: PathResolver) -> Truth:
        given = Constant.of(value)
        if given.json_type is None or (given.json_type == "text" and is_unreadable(value)):
            return Truth.UNKNOWN
        if given in self._exact:
            return Truth.YES
        if not self._types <= {given.json_type}:  # servers turn "7" into 7
            return Truth.UNKNOWN
        readings = _readings(value) if given.json_type == "text" else [given.rounded()]
        return Truth.NO if self._close.isdisjoint(readings) else Truth.UNKNOWN


class Matches(ListMatcher[str]):
    @cached_property
    def _regexes(self) -> RegexSet:
        return RegexSet(self.options)

    def test(self, value: Any, paths: PathResolver) -> Truth:
        if not _is_text(value):
            return Truth.UNKNOWN
        found = self._regexes.matching
        return _truth(any(map(found, _readings(value))), lambda: _matches_without_dot_dot(value, found))


class Glob(ListMatcher[str]):
    """People disagree on whether `*` crosses a `/` and `.env` means `/app/.env`, so such a match is unknown."""

    @cached_property
    def _wide(self) -> GlobSet:
        return GlobSet([composed(glob if glob.startswith(("/", "*")) else f"**/{glob}") for glob in self.options])

    @cached_property
    def _narrow(self) -> GlobSet:
        return GlobSet(["**" if glob == "*" else composed(glob) for glob in self.options], star="[^/]", guard_host=True)

    def test(self, value: Any, paths: PathResolver) -> Truth:
        if not _is_text(value):
            return Truth.UNKNOWN
        readings = {composed(value), *_readings(value)}
        if value.startswith(("/", "~/", "file:")) and (path := paths.resolve(value, self.base)):
            readings.update(path.lexical, path.real)
        return _truth(
            any(map(self._wide.matching, readings)),
            lambda: _matches_without_dot_dot(composed(value), self._narrow.matching),
        )


class PathGlob(Glob):
    """A glob that starts at the root, and so is about where a path leads."""

    def test(self, value: Any, paths: PathResolver) -> Truth:
        path = paths.resolve(value, self.base) if _is_text(value) else None
        if path is None:
            return Truth.UNKNOWN
        return _truth(
            any(self._wide.matching(composed(each)) for each in {value, *path.lexical, *path.real}),
            lambda: all(self._narrow.matching(composed(each)) for each in path.real or path.lexical),
        )


class Folder(NamedTuple):
    """An option of `under`."""

    names: tuple[str, ...]
    """As written, and after the symlinks that the policy's author controls."""
    real: str
    """After all symlinks."""


class Under(ListMatcher[Folder]):
    @cached_property
    def _names(self) -> frozenset[str]:
        return frozenset(name for folder in self.options for name in folder.names)

    @cached_property
    def _close(self) -> frozenset[str]:
        return frozenset(composed(name) for folder in self.options for name in (*folder.names, folder.real))

    def test(self, value: Any, paths: PathResolver) -> Truth:
        path = paths.resolve(value, self.base) if _is_text(value) else None
        if path is None or not path.is_certain:
            return Truth.UNKNOWN
        return _truth(
            any(not self._close.isdisjoint(ancestors(composed(each))) for each in {*path.lexical, *path.real}),
            lambda: not any(self._names.isdisjoint(ancestors(each)) for each in path.real),
        )


class Host(ListMatcher[HostGrant]):
    @cached_property
    def _hosts(self) -> UrlHosts:
        return UrlHosts(self.options)

    def fits(self, value: object) -> bool:
        return isinstance(value, str) and looks_like_url(value)

    def test(self, value: Any, paths: PathResolver) -> Truth:
        url = parse_url(value) if _is_text(value) else None
        if url is None:
            return Truth.UNKNOWN
        return _truth(self._hosts.may_reach(url), lambda: self._hosts.names(url))


class Range(Matcher):
    """`min` and `max`. Many servers see only the nearest double, so that reading counts too."""

    def __init__(self, low: Decimal | None, high: Decimal | None) -> None:
        self.low = Decimal("-Infinity") if low is None else low
        self.high = Decimal("Infinity") if high is None else high

    def fits(self, value: object) -> bool:
        return _JSON_TYPES.get(type(value)) == "number"

    def test(self, value: Any, paths: PathResolver) -> Truth:
        if not self.fits(value):
            return Truth.UNKNOWN
        return _truth(float(self.low) <= _double(value) <= float(self.high), lambda: self.low <= value <= self.high)


class MaxLength(Matcher):
    def __init__(self, limit: int) -> None:
        self._limit = limit

    def fits(self, value: object) -> bool:
        return isinstance(value, str)

    def test(self, value: Any, paths: PathResolver) -> Truth:
        if not _is_text(value):
            return Truth.UNKNOWN
        return Truth.YES if len(value) <= self._limit else Truth.NO
