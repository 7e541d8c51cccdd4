"""Who may use `serve`: the Host and Origin checks, and the bearer token."""

import hmac
import ipaddress
import secrets
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from mcpguard import folders
from mcpguard.errors import UsageError
from mcpguard.identity import Identity
from mcpguard.transport.http_common import read_secret_file
from mcpguard.transport.http_server.responses import HttpError

_SHORTEST_TOKEN = 16


def generated_token_file(identity: Identity) -> Path:
    """The token lies where no sandbox can read it. It is kept, so that clients' configs survive a restart."""
    file = folders.private(folders.state() / "serve") / f"{identity.key}.token"
    if not file.exists():
        folders.write_atomically(file, f"{secrets.token_urlsafe(32)}\n".encode(), replace=False)
    return file


def read_token(file: Path) -> bytes:
    token = read_secret_file(str(file)).strip()
    if len(token) < _SHORTEST_TOKEN or not (token.isascii() and token.isprintable()) or set(token) & set(' "\\'):
        raise UsageError(
            f"{file} must hold only a token: at least {_SHORTEST_TOKEN} ASCII characters, without spaces, "
            "quotes or backslashes.\nMake one with: openssl rand -hex 32"
        )
    return token.encode()


@dataclass(frozen=True, repr=False)
class AccessRules:
    token: bytes | None
    token_file: Path | None
    """The file of --token-file. None for a generated token."""
    hosts: frozenset[str]
    origins: frozenset[str]

    @classmethod
    def of(cls, token: bytes | None, token_file: Path | None, hosts: Iterable[str], origins: Iterable[str]) -> Self:
        """From names as users write them."""
        names = frozenset(name.lower().partition(":")[0] for name in hosts)
        return cls(token, token_file, names, frozenset(origin.lower().rstrip("/") for origin in origins))

    def check_site(self, headers: Mapping[str, str]) -> None:
        """Refuses a request that a web page could have made."""
        host = headers.get("host", "")
        if not is_our_host(host, self.hosts):
            raise HttpError(403, "This Host is not ours. If it should be, start `serve` with --allow-host.")
        if "origin" in headers and not is_our_origin(headers["origin"], host, self.origins):
            raise HttpError(403, "This Origin may not connect. If it should, start `serve` with --allow-origin.")

    def check_token(self, headers: Mapping[str, str]) -> None:
        if self.token is None:
            return
        scheme, _, offered = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not hmac.compare_digest(offered.strip().encode(), self.token):
            reason = "Send `Authorization: Bearer TOKEN`, with the token from the file that `serve` named at its start."
            raise HttpError(401, reason, headers=[(b"www-authenticate", b'Bearer realm="mcpguard"')])

    def check_message(self, wire: bytes) -> None:
        if self.token and self.token in wire:
            raise HttpError(
                400, "The message holds this service's own token, which must not reach the server or the log."
            )


@lru_cache(maxsize=16)
def is_our_host(header: str, names: frozenset[str]) -> bool:
    """A page that rebinds its DNS name to our address still sends that name, so an address is always fine."""
    try:
        parts = urlsplit(f"//{header}")
    except ValueError:
        return False
    host = parts.hostname
    if not host or parts.netloc != header or "@" in header:
        return False
    return host == "localhost" or host in names or _is_address(host)


def is_our_origin(origin: str, host_header: str, origins: Collection[str]) -> bool:
    """The port must match too, since another port of this machine is another site."""
    return origin.lower() in (f"http://{host_header.lower()}", f"https://{host_header.lower()}", *origins)


def _is_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True
