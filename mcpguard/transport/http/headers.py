"""The headers that a user gives a remote server, from variables and files. No error here quotes a value."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from mcpguard.errors import UsageError

HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_OURS = re.compile(
    r"(?i)accept(-encoding)?|connection|content-(length|type)|transfer-encoding|last-event-id"
    r"|mcp-(session-id|protocol-version|method|name|param-.*)"
)


def read_headers(header_env: Sequence[str], header_files: Sequence[str]) -> dict[str, str]:
    found = [*map(_from_variable, header_env), *(header for file in header_files for header in _from_file(file))]
    headers: dict[str, str] = {}
    for where, name, value in found:
        if _OURS.fullmatch(name):
            raise UsageError(f"{where}: mcpguard sets {name} itself; leave it out")
        if name.lower() in map(str.lower, headers):
            raise UsageError(f"{where}: {name} is given twice")
        if not value:
            raise UsageError(f"{where}: the value of {name} is empty")
        if not (value.isascii() and value.isprintable()):
            raise UsageError(f"{where}: the value of {name} must be one line of printable ASCII")
        headers[name] = value
    return headers


def read_secret_file(file: str) -> str:
    try:
        return Path(file).expanduser().read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UsageError(f"{file}: {error.strerror}") from None
    except UnicodeError:
        raise UsageError(f"{file}: it is not UTF-8 text") from None


def _from_variable(flag: str) -> tuple[str, str, str]:
    name, _, variable = map(str.strip, flag.partition("="))
    if not (HEADER_NAME.fullmatch(name) and _VARIABLE.fullmatch(variable)):
        raise UsageError("--header-env takes a header's name and a variable's name: Authorization=MY_AUTH_HEADER")
    if variable not in os.environ:
        # Not named: a key put here by mistake looks like a variable too.
        raise UsageError(f"--header-env {name}: the variable that it names is not set")
    return f"--header-env {name}", name, os.environ[variable].strip()


def _from_file(file: str) -> list[tuple[str, str, str]]:
    found = []
    for number, line in enumerate(read_secret_file(file).split("\n"), 1):
        name, colon, value = map(str.strip, line.partition(":"))
        if not line.strip() or name.startswith("#"):
            continue
        if not (colon and HEADER_NAME.fullmatch(name)):
            raise UsageError(f"{file}:{number}: write each header as `Name: value`")
        found.append((f"{file}:{number}", name, value))
    if not found:
        raise UsageError(f"{file}: it holds no header")
    return found
