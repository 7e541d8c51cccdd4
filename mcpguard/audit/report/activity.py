"""Counts over time, in a fixed amount of memory."""

from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime

from mcpguard.audit.describe import Level

_FEWEST_BARS, _MOST_BARS = 24, 72
_SECOND, _MINUTE, _HOUR, _DAY = 1000, 60_000, 3_600_000, 86_400_000
# In milliseconds. Each is a multiple of the one before, so that bars merge exactly.
_WIDTHS = {
    10: "10 ms",
    50: "50 ms",
    100: "100 ms",
    500: "500 ms",
    _SECOND: "second",
    5 * _SECOND: "5 seconds",
    15 * _SECOND: "15 seconds",
    _MINUTE: "minute",
    5 * _MINUTE: "5 minutes",
    15 * _MINUTE: "15 minutes",
    _HOUR: "hour",
    4 * _HOUR: "4 hours",
    _DAY: "day",
    7 * _DAY: "week",
    28 * _DAY: "4 weeks",
    364 * _DAY: "52 weeks",
}


@dataclass(frozen=True)
class Bar:
    start: datetime
    routine: int
    warnings: int
    alerts: int

    @property
    def total(self) -> int:
        return self.routine + self.warnings + self.alerts


class Activity:
    def __init__(self) -> None:
        self._wider = iter(_WIDTHS)
        self._width = next(self._wider)
        self._counts: dict[int, Counter[Level]] = {}

    @property
    def unit(self) -> str:
        return _WIDTHS[self._width]

    def add(self, time: datetime, level: Level) -> None:
        slot = int(time.timestamp() * 1000) // self._width
        is_new = slot not in self._counts
        self._counts.setdefault(slot, Counter())[level] += 1
        while is_new and max(self._counts) - min(self._counts) >= _MOST_BARS and (width := next(self._wider, None)):
            self._merge(width)

    def bars(self) -> list[Bar]:
        if not self._counts:
            return []
        first = min(self._counts)
        slots = range(first, max(first + _FEWEST_BARS, max(self._counts) + 1))
        return [self._bar(slot, self._counts.get(slot, Counter())) for slot in slots]

    def _bar(self, slot: int, counts: Counter[Level]) -> Bar:
        start = datetime.fromtimestamp(slot * self._width / 1000, UTC)
        return Bar(start, counts[Level.ROUTINE] + counts[Level.NOTICE], counts[Level.WARNING], counts[Level.ALERT])

    def _merge(self, width: int) -> None:
        merged: dict[int, Counter[Level]] = {}
        for slot, counts in self._counts.items():
            merged.setdefault(slot * self._width // width, Counter()).update(counts)
        self._counts, self._width = merged, width
