"""Python's regular expressions, compiled at their first use. A start needs few of them, and would wait for all."""

import re
from typing import Any, AnyStr, cast


class _Lazy:
    def __init__(self, pattern: Any, flags: int) -> None:
        self._arguments = pattern, flags

    def __getattr__(self, method: str) -> Any:
        setattr(self, method, bound := getattr(re.compile(*self._arguments), method))
        return bound


def lazy_re(pattern: AnyStr, flags: int = 0) -> re.Pattern[AnyStr]:
    return cast(re.Pattern[AnyStr], _Lazy(pattern, flags))
