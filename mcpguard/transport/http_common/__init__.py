"""What `http_client` and `http_server` share: server-sent events, MCP's headers, and two small helpers.

It imports neither of them, and none of the `http` extra's libraries.
"""

import ipaddress
from pathlib import Path

from mcpguard.errors import UsageError


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def read_secret_file(file: str) -> str:
    """The text of a file of headers or a token. No error quotes it."""
    try:
        return Path(file).expanduser().read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UsageError(f"{file}: {error.strerror}") from None
    except UnicodeError:
        raise UsageError(f"{file}: it is not UTF-8 text") from None
