"""Signing in to a remote server. The SDK runs OAuth; this says where its tokens live and how the user is asked."""

import logging
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from pathlib import Path

import httpx2
from mcp.client import oauth

from mcpguard import folders
from mcpguard.detect.keys import installation_key
from mcpguard.notices import tell_user

# Without a handler, its warnings would put a server's text on stderr, past the redactor.
logging.getLogger("mcp").addHandler(logging.NullHandler())


def sign_in(url: str, folder: Path, on_secrets: Callable[[Mapping[str, str]], None]) -> httpx2.Auth:
    """Tokens are bound to their issuer, and go to `url`'s origin only."""

    async def open_url(start_url: str) -> None:
        tell_user(f"{httpx2.URL(url).host} asks you to sign in. If no browser opens, visit {start_url}")
        threading.Thread(target=_open_browser, args=[start_url], daemon=True).start()

    return oauth.BrowserAuth("mcpguard", store=_Store(folder, on_secrets), open_url=open_url).for_server(url)


def explain(error: Exception) -> str | None:
    """What to tell the user, if `error` is a failure to sign in."""
    if isinstance(error, oauth.PreRegistrationRequiredError):
        return f"{error.issuer} does not let clients register themselves. Give a token with --header-env instead."
    return f"Signing in to the server failed: {error}." if isinstance(error, oauth.OAuthError) else None


def _open_browser(url: str) -> None:
    # In a process of its own: a browser would inherit stdin and stdout, which carry the protocol.
    nowhere = subprocess.DEVNULL
    command = [sys.executable, "-I", "-m", "webbrowser", url]
    subprocess.run(command, stdin=nowhere, stdout=nowhere, stderr=nowhere, start_new_session=True, check=False)


class _Store(oauth.FileOAuthStore):
    """Shows the redactor every credential that the SDK reads or writes, which is before it can send it."""

    def __init__(self, folder: Path, on_secrets: Callable[[Mapping[str, str]], None]) -> None:
        super().__init__(folders.private(folder), encryption_key=installation_key())
        self._on_secrets = on_secrets
        self._shown: str | None = None

    async def get(self, key: oauth.StoreKey) -> str | None:
        value = await super().get(key)
        self._show(key, value)
        return value

    async def compare_and_set(
        self, key: oauth.StoreKey, expected: str | None, value: str | None, ttl: int | None
    ) -> bool:
        self._show(key, value)
        return await super().compare_and_set(key, expected, value, ttl)

    def _show(self, key: oauth.StoreKey, value: str | None) -> None:
        if key.kind != "tokens" or not value or value == self._shown:
            return
        if tokens := oauth.StoredTokens.model_validate_json(value).tokens:
            secrets = {
                "access_token": tokens.access_token,
                "refresh_token": tokens.refresh_token,
                "client_secret": tokens.client.client_secret if tokens.client else None,
            }
            self._on_secrets({name: secret for name, secret in secrets.items() if secret})
        self._shown = value
