"""Redacted diagnostics on stderr, for `--verbose` and `MCPGUARD_LOG=debug`.

They are off by default. structlog is then not imported, and each function here returns at once. Pass names, ids,
counts and paths as fields, never the text of a message that has not been checked.
"""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

from mcpguard.terminal import printable

if TYPE_CHECKING:
    from structlog.typing import EventDict, ExcInfo, FilteringBoundLogger, WrappedLogger

enabled = False
"""Test this first where the fields take time to compute."""

_logger: "FilteringBoundLogger"
_redactor: "Redactor"


class Redactor(Protocol):
    def scrub(self, value: Any) -> Any: ...

    def scrub_command(self, argv: Sequence[str]) -> list[str]: ...

    def add_given(self, given: Mapping[str, str]) -> None: ...


def debug(event: str, **fields: object) -> None:
    """Report a step. `event` is a fixed phrase, and a field named `command` is redacted as a command line."""
    if enabled:
        _logger.debug(event, **fields)


def crash(event: str, error: BaseException, **fields: object) -> None:
    """Report the type of `error` and where it was raised. Its text is left out, since it could quote a message."""
    if enabled:
        _logger.error(event, exc_info=error, **fields)


def add_secrets(given: Mapping[str, str]) -> None:
    """Redact these values too, such as headers and tokens that are not in our environment."""
    if enabled:
        _redactor.add_given(given)


def turn_on(redactor: Redactor, write_line: Callable[[str], None]) -> None:
    import structlog

    global enabled, _logger, _redactor
    _redactor = redactor
    _logger = structlog.wrap_logger(
        _Sink(write_line),
        processors=[
            structlog.processors.ExceptionRenderer(_locate_exception),
            _to_json_values,
            partial(redact, redactor),
            structlog.processors.add_log_level,
            partial(_add_elapsed, time.monotonic()),
            structlog.processors.KeyValueRenderer(key_order=["ms", "level", "event"]),
        ],
        wrapper_class=structlog.make_filtering_bound_logger("debug"),
    ).bind()
    enabled = True


def redact(redactor: Redactor, _logger: "WrappedLogger", _method: str, record: "EventDict") -> "EventDict":
    """The step that every field passes before it is rendered."""
    fixed = {name: record.pop(name) for name in ("event", "exception") if name in record}
    try:
        if isinstance(command := record.get("command"), list):
            record["command"] = redactor.scrub_command([str(argument) for argument in command])
        return {**redactor.scrub(dict(record)), **fixed}
    except Exception:  # the crash being reported may be the redactor's own
        return {**fixed, "fields": "left out, because they could not be redacted"}


def _locate_exception(exc_info: "ExcInfo") -> str:
    return _locate(exc_info[1], set())


def _locate(error: BaseException, seen: set[int]) -> str:
    """Types, files, lines and functions, innermost frame first, with grouped and chained errors after them."""
    import traceback

    seen.add(id(error))
    frames = reversed(list(traceback.walk_tb(error.__traceback__)))
    stack = " < ".join(f"{frame.f_globals.get('__name__')}:{line} {frame.f_code.co_name}" for frame, line in frames)
    members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    causes = [cause for cause in (*members, error.__cause__ or error.__context__) if cause and id(cause) not in seen]
    return "; from ".join([f"{type(error).__name__} at {stack}", *(_locate(cause, seen) for cause in causes)])


def _to_json_values(_logger: "WrappedLogger", _method: str, record: "EventDict") -> "EventDict":
    """The redactor reads JSON values, so nothing else may reach the renderer."""
    return {name: _json_value(value) for name, value in record.items()}


def _json_value(value: object) -> object:
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, Mapping):
        return {str(key): _json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_json_value(item) for item in value]
    return os.fsdecode(value) if isinstance(value, bytes) else str(value)


def _add_elapsed(start: float, _logger: "WrappedLogger", _method: str, record: "EventDict") -> "EventDict":
    return {**record, "ms": round((time.monotonic() - start) * 1000)}


class _Sink:
    """The logger that structlog wraps. Its default would print to stdout, which carries the protocol."""

    def __init__(self, write_line: Callable[[str], None]) -> None:
        self._write_line = write_line

    def debug(self, line: str) -> None:
        self._write_line(f"mcpguard: {printable(line)}")

    error = debug
