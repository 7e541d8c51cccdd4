"""What the user asked for. It stands apart so that `run` can start the backend before the rest is imported."""

from pathlib import Path
from typing import NamedTuple

from mcpguard.grants import Grants
from mcpguard.oauth_client import OAuthClient


class Invocation(NamedTuple):
    """The flags and the server's command, as the user gave them."""

    command: tuple[str, ...] = ()
    url: str | None = None
    policies: tuple[str, ...] = ()
    grants: Grants = Grants()
    name: str | None = None
    log_dir: Path | None = None
    sandboxed: bool = True
    learn: Path | None = None
    header_env: tuple[str, ...] = ()
    header_files: tuple[str, ...] = ()
    client: OAuthClient | None = OAuthClient()
    """None where nobody is there to sign in, as in a gateway."""
