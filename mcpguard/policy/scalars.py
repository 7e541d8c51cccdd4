"""What a policy's single values mean. Each function takes one as the YAML file has it, or raises Fault."""

import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from mcpguard.errors import UsageError
from mcpguard.grants import HostGrant
from mcpguard.policy import globs
from mcpguard.policy.document import Scalar
from mcpguard.policy.spelling import is_unreadable
from mcpguard.policy.urls import HostPattern, parse_host_pattern, parse_url

_NUMBER = re.compile(r"[-+]?(0|[1-9]\d{0,400})(\.\d{1,400})?([eE][-+]?\d{1,3})?", re.ASCII)
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d{0,400})(\.\d{0,400}[1-9])?", re.ASCII)
_NUMBER_TO_YAML = re.compile(
    r"[-+]?(\d[\d_]*+(\.[\d_]*+)?(e[-+]?\d++)?|\.\d++|\d++(:[0-5]?\d)+|0x[\da-f_]++|0[ob][\d_]++|\.inf|\.nan)", re.I
)
_AMOUNT = re.compile(r"(\d{1,15}(?:\.\d{1,6})?) ?([a-z]*)", re.ASCII)
_SWITCHES = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_BYTES = {"": 1, "b": 1} | {
    f"{prefix}{suffix}": base**power
    for power, prefix in enumerate("kmgt", 1)
    for suffix, base in (("", 1024), ("ib", 1024), ("b", 1000))
}
_SECONDS = {"": Decimal(1), "ms": Decimal("0.001")} | {
    unit: Decimal(seconds)
    for units, seconds in (
        ("s sec second seconds", 1),
        ("m min minute minutes", 60),
        ("h hr hour hours", 3600),
        ("d day days", 86400),
    )
    for unit in units.split()
}
_CURLY_QUOTES = "\u2018\u2019\u201c\u201d\u201e"
_QUOTE_IT = "If it is meant literally, put it in quotes."
_PATH_HINT = "Start with /, ~/ or ./ (the policy's folder). Variables stay unexpanded."


class Fault(ValueError):
    def __init__(self, cause: str, hint: str, line: int | None = None) -> None:
        super().__init__(cause)
        self.hint = hint
        self.line = line


def _refuse(value: str, cause: str, hint: str) -> Fault:
    return Fault(f"{value[:80]!r} {cause}", hint)


def refuse_empty(value: object) -> None:
    if isinstance(value, Scalar) and value.is_plain and not value:
        raise Fault("has no value", "Give one, or remove the key. Check the indentation, and quote a # or an &.")


def _scalar(value: object) -> Scalar:
    if not isinstance(value, Scalar):
        found = "a list" if isinstance(value, list) else "a mapping"
        raise Fault(f"expected a single value, not {found}", "Put text that holds [ ], { } or ': ' in quotes.")
    refuse_empty(value)
    if value.is_plain and (value[0] in _CURLY_QUOTES or not (value[0] + value[-1]).isprintable()):
        raise _refuse(value, "has a curly quote or an invisible character at an end", "Retype it in a text editor.")
    if is_unreadable(value):
        raise _refuse(value, "holds a NUL or half a surrogate pair", "Use single quotes around a backslash.")
    return value


def text(value: object) -> str:
    scalar = _scalar(value)
    if not scalar.strip():
        raise Fault("is empty", "Give a value, or remove the key.")
    return str(scalar)


def _not_null(value: object) -> str:
    scalar = _scalar(value)
    if scalar.is_plain and scalar.lower() in ("null", "~"):
        raise _refuse(scalar, "means no value", f"Give one, or remove the key. {_QUOTE_IT}")
    return text(value)


def shaped(pattern: str, what: str) -> Callable[[object], str]:
    def parse(value: object) -> str:
        if not re.fullmatch(pattern, given := _not_null(value)):
            raise _refuse(given, "is not valid here", f"Write {what}.")
        return given

    return parse


def keyword(*choices: str) -> Callable[[object], str]:
    def parse(value: object) -> str:
        if (given := text(value)).lower() not in choices:
            raise _refuse(given, "is not a choice here", f"Write one of: {', '.join(choices)}.")
        return given.lower()

    return parse


def switch(value: object) -> bool:
    if (given := text(value)).lower() not in _SWITCHES:
        raise _refuse(given, "is neither true nor false", "Write true or false.")
    return _SWITCHES[given.lower()]


def number(value: object) -> Decimal:
    if not _NUMBER.fullmatch(given := text(value)):
        raise _refuse(given, "is not a plain decimal number", "Write it like 1500 or 0.5, with no leading zero.")
    return Decimal(given)


def length(value: object) -> int:
    if (amount := number(value)) < 0 or amount != int(amount):
        raise _refuse(str(value), "is not a whole number", "Write one like 100.")
    return int(amount)


def count(value: object) -> int:
    if not (amount := length(value)):
        raise Fault("must be at least 1", "For no limit, remove the key.")
    return amount


def _amount(given: str, units: dict[str, Any], examples: str) -> Decimal:
    parts = _AMOUNT.fullmatch(given.lower())
    if not parts or parts[2] not in units or not Decimal(parts[1]) or re.match(r"0\d", given):
        raise _refuse(given, "is not an amount above zero in a known unit", f"Write it like {examples}.")
    return Decimal(parts[1]) * Decimal(units[parts[2]])


def size(value: object) -> int:
    return max(1, int(_amount(text(value), _BYTES, "512KiB, 64MiB or 2GB")))


def duration(value: object) -> float:
    return float(_amount(text(value), _SECONDS, "30s, 10m or 2h"))


def rate(value: object) -> tuple[int, float, str]:
    parts = re.fullmatch(r"([1-9]\d{0,8}) ?/ ?([\d.]*) ?([a-zA-Z]+)", given := text(value))
    if not parts:
        raise _refuse(given, "is not a rate", "Write it like 10/min, 100/hour or 5/30s.")
    return int(parts[1]), float(_amount((parts[2] or "1") + parts[3], _SECONDS, "10/min or 5/30s")), given


def literal(value: object) -> str | bool | Decimal | None:
    """A value to compare with. Where YAML's versions disagree on its type, the author has to say."""
    scalar = _scalar(value)
    word = scalar.lower()
    if not scalar.is_plain:
        return str(scalar)
    if word in ("true", "false", "null"):
        return _SWITCHES.get(word)
    if _PLAIN_NUMBER.fullmatch(scalar):
        return Decimal(scalar)
    if word in _SWITCHES or word == "~":
        meant = str(_SWITCHES.get(word, "null")).lower()
        raise _refuse(scalar, f"could be text or {meant}", f'Write "{scalar}" or {meant}.')
    if _NUMBER_TO_YAML.fullmatch(scalar):
        raise _refuse(scalar, "could be text or a number", f'Write "{scalar}", or a plain number like 8 or 1.1.')
    return str(scalar)


def json_value(value: object) -> Any:
    if isinstance(value, dict):
        return {str(key): json_value(item) for key, item in value.items()}
    if isinstance(value, list):
        return [json_value(item) for item in value]
    if isinstance(value, Scalar) and not value.is_plain:
        return str(value)
    parsed = literal(value)
    return int(parsed) if isinstance(parsed, Decimal) and parsed == int(parsed) else parsed


def _pattern(value: object, expression: Callable[[str], str] | None) -> str:
    given = _not_null(value)
    if not set(given).isdisjoint("\a\b\v\f\x1b\x85\xa0\u2028\u2029"):
        raise _refuse(given, "holds a control character", r"In double quotes, \b is a backspace. Use single quotes.")
    if expression and (problem := globs.fault_in(expression(given))):
        raise _refuse(given, f"is not a valid pattern: {problem}", "Patterns are RE2: no lookaround, no \\1.")
    return given


def expression(value: object) -> str:
    _pattern(value, str)
    return _pattern(value, globs.whole)


def glob(value: object) -> str:
    # Only these can make a glob's expression invalid, and compiling each of 1,000 would slow the start.
    return _pattern(value, globs.translate if set(text(value)) & set("[{") else None)


def name_glob(value: object) -> str:
    given = glob(value)
    if _scalar(value).is_plain and (" " in given or ("," in given and "{" not in given)):
        raise _refuse(given, "looks like several names", f"Write a list: [a, b]. {_QUOTE_IT}")
    if given.startswith(("^", "!")) or given.endswith("$") or "|" in given or "_.*" in given or given == ".*":
        raise _refuse(given, "is not a glob", "Write * for any text, and a list for alternatives.")
    return given


def value_glob(value: object) -> str:
    if re.match(r"\$\{?\w+\}?/|~\w+/", given := glob(value)):
        raise _refuse(given, "is not a path here", _PATH_HINT)
    return given


def content_expression(value: object) -> str:
    if globs.Expressions([given := expression(value)]).found_in(""):
        raise _refuse(given, "matches everywhere, since it matches no text at all", "Write + instead of *.")
    return given


def selector(value: object) -> str:
    given = text(value)
    for step in re.split(r"(?<!\\)\.", given):
        if not step or step == "$" or ("*" in step and step not in ("*", "**")) or re.search(r"\[[\d*]", step):
            raise _refuse(given, "is not a key", "Write it like path, options.force, edits.*.path or '**'.")
    if given.split(".").count("**") > 1:
        raise _refuse(given, "has ** twice", "One is enough to reach any depth.")
    return given


def path(value: object) -> str:
    given = "~" if value == "~" else _not_null(value)
    if re.match(r"~[^/]|[A-Za-z]:[\\/]|[a-z]+://|%\w+%", given) or re.search(r"(^|/)\$|^[.~]*\\", given):
        raise _refuse(given, "is not a path here", _PATH_HINT)
    if "*" in given:
        raise _refuse(given, "has a wildcard", "Name the folder itself: all that is in it is covered.")
    if _scalar(value).is_plain and re.search(r"(, ?| (- )?)(~|\.{0,2})/", given):
        raise _refuse(given, "looks like several paths", f"Write a list: [a, b]. {_QUOTE_IT}")
    return given


def host_grant(value: object) -> HostGrant:
    try:
        return HostGrant.parse(given := _not_null(value))
    except UsageError:
        raise _refuse(given, "is not a host", "Write api.example.com, '*.example.com' or localhost:5432.") from None


def host_pattern(value: object) -> HostPattern:
    given = _not_null(value)
    try:
        return parse_host_pattern(given)
    except (UsageError, ValueError):
        raise _refuse(given, "is not a host", "Write api.example.com, '*.example.com' or 10.0.0.0/8.") from None


def web_address(value: object) -> str:
    url = parse_url((given := text(value)).replace(":*", "").replace("*", "x"))
    if not url or url.scheme not in ("http", "https"):
        raise _refuse(given, "is not a web address", "Write it like https://example.com/path, with no password.")
    return given


def version(value: object) -> int:
    if (given := text(value)) not in ("1", "1.0"):
        raise _refuse(given, "is not a policy version that this release knows", "Write `version: 1`, or upgrade.")
    return 1
