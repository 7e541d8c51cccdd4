"""The one way from mcpguard to the user's stderr."""

import sys

from mcpguard.terminal import printable


def tell_user(text: str) -> None:
    print(f"mcpguard: {printable(text, keep=chr(10))}", file=sys.stderr, flush=True)
