"""Tests of one value, which answer yes, no or unknown.

Servers may read one value in several ways. A matcher says yes when every reading matches, no when none does, and
otherwise unknown. Unknown satisfies no `allow` and escapes no `deny`, so the doubt always falls on the safe side.
"""

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from decimal import Decimal
from enum import IntEnum
from functools import cached_property
from typing import Any, Generic, NamedTuple, Self, TypeVar, cast

from mcpguard.policy.globs import Expressions, Names
from mcpguard.policy.model import Files
from mcpguard.policy.places import Places, ancestors, places_of
from mcpguard.policy.spelling import climbs, composed, is_unreadable, normalised, trimmed
from mcpguard.policy.urls import HostPattern, Hosts, looks_like_url, parse_url

Number = int | Decimal | float
Option = TypeVar("Option", bound=Hashable)
_SORTS = {str: "text", bool: "boolean", int: "number", Decimal: "number", float: "number", type(None): "null"}


class Truth(IntEnum):
    """Ordered so that `min` is "and" and `max` is "or"."""

    NO = 0
    UNKNOWN = 1
    YES = 2


class Scene:
    """What the matchers of one call share: the files, and the paths that were already followed."""

    __slots__ = ("_files", "_places")

    def __init__(self, files: Files) -> None:
        self._files = files
        self._places: dict[tuple[str, Start], Places | None] = {}

    def places(self, text: str, start: "Start") -> Places | None:
        key = (text, start)
        if key not in self._places:
            self._places[key] = places_of(text, self._files, start.base, anywhere=start.anywhere)
        return self._places[key]


class Start(NamedTuple):
    """Where a relative path begins."""

    base: str | None = None
    anywhere: bool = False


class Matcher(ABC):
    @abstractmethod
    def fits(self, value: object) -> bool:
        """Whether `**` hands this value to the matcher."""

    @abstractmethod
    def test(self, value: Any, scene: Scene) -> Truth: ...

    def clues(self) -> Sequence["AnyOf[Any]"]:
        """Tests that find a suspect whenever this matcher's answer is not no. Rules are indexed by them."""
        return ()

    def exemptions(self) -> Sequence["AnyOf[Any]"]:
        """Tests whose yes makes this matcher's answer no. Rules without a clue are indexed by them."""
        return ()


class AnyOf(Matcher, Generic[Option]):
    """Matches any of its options, at a cost that does not grow with their number."""

    def __init__(self, options: Sequence[Option], start: Start) -> None:
        self.options = options
        self.start = start

    @abstractmethod
    def suspects(self, value: Any, scene: Scene) -> Collection[int] | None:
        """The positions of the options that some reading of `value` matches; None if it cannot be judged."""

    def is_sure(self, value: Any, scene: Scene) -> bool:
        """Whether the doubt about a value with suspects is gone."""
        return True

    def fits(self, value: object) -> bool:
        return isinstance(value, str)

    def test(self, value: Any, scene: Scene) -> Truth:
        suspects = self.suspects(value, scene)
        if suspects is None:
            return Truth.UNKNOWN
        if not suspects:
            return Truth.NO
        return Truth.YES if self.is_sure(value, scene) else Truth.UNKNOWN

    def clues(self) -> Sequence["AnyOf[Any]"]:
        return (self,)

    def with_options(self, options: Sequence[Option]) -> Self:
        return type(self)(options, self.start)

    @property
    def family(self) -> Hashable:
        """Matchers of one family can be joined into one."""
        return (type(self), self.start)


class Not(Matcher):
    def __init__(self, inner: Matcher) -> None:
        self._inner = inner

    def fits(self, value: object) -> bool:
        return self._inner.fits(value)

    def test(self, value: Any, scene: Scene) -> Truth:
        return (Truth.YES, Truth.UNKNOWN, Truth.NO)[self._inner.test(value, scene)]

    def clues(self) -> Sequence[AnyOf[Any]]:
        inner = self._inner
        return (_OPPOSITES[type(inner)](inner.options, inner.start),) if isinstance(inner, Bound) else ()

    def exemptions(self) -> Sequence[AnyOf[Any]]:
        inner = self._inner
        if isinstance(inner, Not):
            return inner._inner.exemptions()
        return (inner,) if isinstance(inner, AnyOf) else ()


class AllOf(Matcher):
    def __init__(self, parts: Sequence[Matcher]) -> None:
        self.parts = parts

    def fits(self, value: object) -> bool:
        return all(part.fits(value) for part in self.parts)

    def test(self, value: Any, scene: Scene) -> Truth:
        return min(part.test(value, scene) for part in self.parts)

    def clues(self) -> Sequence[AnyOf[Any]]:
        return [clue for part in self.parts for clue in part.clues()]

    def exemptions(self) -> Sequence[AnyOf[Any]]:
        return [exemption for part in self.parts for exemption in part.exemptions()]


def _is_text(value: object) -> bool:
    return isinstance(value, str) and not is_unreadable(value)


def _readings(text: str) -> set[str]:
    bare = trimmed(text)
    if bare is text and text.isascii() and "/" not in text:
        return {text}
    return {text, normalised(text), composed(normalised(bare))}


def _holds_after_climbing(text: str, matches: Callable[[str], object]) -> bool:
    """`/project/../etc` starts with `/project/` only as long as nobody opens it."""
    if not matches(text):
        return False
    return not climbs(text.replace("%2e", ".").replace("%2E", ".")) or bool(matches(normalised(text)))


def _double(number: Number) -> float:
    try:
        return float(number)
    except OverflowError:  # a huge integer becomes infinity, as in JavaScript
        return float(Decimal(number))


def _positions(keys: Iterable[Iterable[Hashable]]) -> dict[Hashable, list[int]]:
    table: dict[Hashable, list[int]] = {}
    for position, spellings in enumerate(keys):
        for key in set(spellings):
            table.setdefault(key, []).append(position)
    return table


class Value(NamedTuple):
    """An option of `equals` or `one_of`. The sort keeps `true` apart from 1."""

    sort: str | None
    value: Any

    @classmethod
    def of(cls, value: object) -> "Value":
        return cls(_SORTS.get(type(value)), value)

    def readings(self) -> Iterable[Hashable]:
        if self.sort == "text":
            return _readings(self.value)
        return [(self.sort, _double(self.value) if self.sort == "number" else self.value)]


class OneOf(AnyOf[Value]):
    def __init__(self, options: Sequence[Value], start: Start) -> None:
        super().__init__(options, start)
        self._sorts = frozenset(option.sort for option in options) - {"null"}
        self._exact = frozenset(options)

    @cached_property
    def _table(self) -> dict[Hashable, list[int]]:
        return _positions(
            [option.value, composed(option.value)] if option.sort == "text" else option.readings()
            for option in self.options
        )

    def fits(self, value: object) -> bool:
        return _SORTS.get(type(value)) in self._sorts or (value is None and Value.of(None) in self._exact)

    def suspects(self, value: Any, scene: Scene) -> Collection[int] | None:
        given = Value.of(value)
        if given.sort is None or (given.sort == "text" and is_unreadable(value)):
            return None
        if not self._sorts <= {given.sort}:  # servers turn "7" into 7
            return range(len(self.options))
        return [position for reading in given.readings() for position in self._table.get(reading, ())]

    def is_sure(self, value: Any, scene: Scene) -> bool:
        return Value.of(value) in self._exact

    @property
    def family(self) -> Hashable:
        return (OneOf, self._sorts)


class Matches(AnyOf[str]):
    @cached_property
    def _expressions(self) -> Expressions:
        return Expressions(self.options)

    def suspects(self, value: Any, scene: Scene) -> Collection[int] | None:
        if not _is_text(value):
            return None
        return [position for reading in _readings(value) for position in self._expressions.found_in(reading)]

    def is_sure(self, value: Any, scene: Scene) -> bool:
        return _holds_after_climbing(value, self._expressions.found_in)


class Glob(AnyOf[str]):
    """People disagree on whether `*` crosses a `/` and `.env` means `/app/.env`, so such a match is unknown."""

    @cached_property
    def _wide(self) -> Names:
        return Names([composed(glob if glob.startswith(("/", "*")) else f"**/{glob}") for glob in self.options])

    @cached_property
    def _narrow(self) -> Names:
        return Names(["**" if glob == "*" else composed(glob) for glob in self.options], star="[^/]", guard_host=True)

    def suspects(self, value: Any, scene: Scene) -> Collection[int] | None:
        if not _is_text(value):
            return None
        readings = {composed(value), *_readings(value)}
        if value.startswith(("/", "~/", "file:")) and (places := scene.places(value, self.start)):
            readings.update(places.written, places.reached)
        return [position for reading in readings for position in self._wide.matching(reading)]

    def is_sure(self, value: Any, scene: Scene) -> bool:
        return _holds_after_climbing(composed(value), self._narrow.matching)


class PathGlob(Glob):
    """A glob that starts at the root, and so is about where a path leads."""

    def suspects(self, value: Any, scene: Scene) -> Collection[int] | None:
        places = scene.places(value, self.start) if _is_text(value) else None
        if places is None:
            return None
        paths = {value, *places.written, *places.reached}
        return [position for path in paths for position in self._wide.matching(composed(path))]

    def is_sure(self, value: Any, scene: Scene) -> bool:
        places = scene.places(value, self.start)
        return places is not None and all(
            self._narrow.matching(composed(path)) for path in places.reached or places.written
        )


class Folder(NamedTuple):
    """An option of `under`."""

    names: tuple[str, ...]
    """As written, and after the symlinks that the policy's author vouches for."""
    target: str
    """After all symlinks."""


class Under(AnyOf[Folder]):
    @cached_property
    def _table(self) -> dict[Hashable, list[int]]:
        return _positions(map(composed, (*folder.names, folder.target)) for folder in self.options)

    @cached_property
    def _names(self) -> frozenset[str]:
        return frozenset(name for folder in self.options for name in folder.names)

    def suspects(self, value: Any, scene: Scene) -> Collection[int] | None:
        places = scene.places(value, self.start) if _is_text(value) else None
        if places is None or not places.is_certain:
            return None
        paths = {*places.written, *places.reached}
        return [found for path in paths for above in ancestors(composed(path)) for found in self._table.get(above, ())]

    def is_sure(self, value: Any, scene: Scene) -> bool:
        places = scene.places(value, self.start)
        return places is not None and not any(self._names.isdisjoint(ancestors(path)) for path in places.reached)


class Host(AnyOf[HostPattern]):
    @cached_property
    def _hosts(self) -> Hosts:
        return Hosts(self.options)

    def fits(self, value: object) -> bool:
        return isinstance(value, str) and looks_like_url(value)

    def suspects(self, value: Any, scene: Scene) -> Collection[int] | None:
        url = parse_url(value) if _is_text(value) else None
        return url and self._hosts.matching(url)


class Bound(AnyOf[Number]):
    """A limit on a number or a length. Many servers see only the nearest double, so that is tried too."""

    sign: int
    """1 for a lower limit and -1 for an upper one."""

    def measure(self, value: object) -> Number | None:
        return cast(Number, value) if _SORTS.get(type(value)) == "number" else None

    @cached_property
    def _sorted(self) -> tuple[list[float], list[int]]:
        order = sorted((self.sign * _double(limit), position) for position, limit in enumerate(self.options))
        return [limit for limit, _ in order], [position for _, position in order]

    def fits(self, value: object) -> bool:
        return self.measure(value) is not None

    def suspects(self, value: Any, scene: Scene) -> Collection[int] | None:
        measure = self.measure(value)
        if measure is None:
            return None
        limits, positions = self._sorted
        return positions[: bisect_right(limits, self.sign * _double(measure))]

    def is_sure(self, value: Any, scene: Scene) -> bool:
        measure = self.measure(value)
        return measure is not None and any(
            measure >= limit if self.sign > 0 else measure <= limit for limit in self.options
        )


class Min(Bound):
    sign = 1


class Max(Bound):
    sign = -1


class MaxLength(Max):
    def measure(self, value: object) -> Number | None:
        return len(value) if isinstance(value, str) else None

    def suspects(self, value: Any, scene: Scene) -> Collection[int] | None:
        return super().suspects(value, scene) if _is_text(value) else None


class _MinLength(MaxLength):
    sign = 1


_OPPOSITES: dict[type[Bound], type[Bound]] = {Min: Max, Max: Min, MaxLength: _MinLength}
