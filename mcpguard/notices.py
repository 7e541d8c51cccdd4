"""mcpguard's own words on stderr."""

import os
import sys
from functools import cache
from typing import TYPE_CHECKING

from mcpguard.terminal import printable

if TYPE_CHECKING:
    from mcpguard.detect.scanner import Scanner


def tell_user(text: str) -> None:
    """For use outside a session, which has its own redactor and must never wait for stderr."""
    print(as_notice(redactor().scrub(text)), file=sys.stderr, flush=True)


def as_notice(text: str) -> str:
    return "mcpguard: " + printable(text, keep="\n").replace("\n", "\n  ")


@cache
def redactor() -> "Scanner":
    from mcpguard.detect.scanner import Scanner

    # A throwaway key: the error to report may be that the state folder cannot be used.
    return Scanner(os.urandom(32), os.environ)
