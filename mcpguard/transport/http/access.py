"""Who may use `serve`: the Host and Origin checks, and the bearer token."""

import hmac
import os
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from mcpguard import folders
from mcpguard.app.startup import Setup
from mcpguard.errors import UsageError
from mcpguard.identity import Identity
from mcpguard.sandbox.profile import load_profile
from mcpguard.transport.http.addresses import is_our_host, is_our_origin
from mcpguard.transport.http.headers import read_secret_file
from mcpguard.transport.http.replies import Refused

_SHORTEST_TOKEN = 16


def generated_token_file(identity: Identity) -> Path:
    """Kept where no sandbox can read it, and for good, so that clients' configs survive a restart."""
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
class Access:
    token: bytes | None
    token_file: Path | None
    """If the user chose it."""
    hosts: frozenset[str]
    origins: frozenset[str]

    def check_site(self, headers: Mapping[str, str]) -> None:
        """Keeps web pages out."""
        host = headers.get("host", "")
        if not is_our_host(host, self.hosts):
            raise Refused(403, "This Host is not ours. If it should be, start `serve` with --allow-host.")
        if "origin" in headers and not is_our_origin(headers["origin"], host, self.origins):
            raise Refused(403, "This Origin may not connect. If it should, start `serve` with --allow-origin.")

    def check_token(self, headers: Mapping[str, str]) -> None:
        if self.token is None:
            return
        scheme, _, offered = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not hmac.compare_digest(offered.strip().encode(), self.token):
            reason = "Send `Authorization: Bearer TOKEN`, with the token from the file that `serve` named at its start."
            raise Refused(401, reason, headers=[(b"www-authenticate", b'Bearer realm="mcpguard"')])

    def check_message(self, wire: bytes) -> None:
        if self.token and self.token in wire:
            raise Refused(
                400, "The message holds this service's own token, which must not reach the server or the log."
            )

    def keep_from(self, setup: Setup) -> None:
        """Refuses grants that would hand the token to the server."""
        if self.token is None:
            return
        grants, token = setup.policy.grants, self.token.decode()
        variables = {name: os.environ.get(name, "") for name in grants.env} | dict(grants.settings)
        for name, value in [*variables.items(), *(("its command", word) for word in setup.invocation.command)]:
            if token in value:
                raise UsageError(f"The server would get this service's token in {name}. Give it a token of its own.")
        if not (self.token_file and setup.program):
            return
        system = load_profile(grants.profile).read
        for path in (*grants.read, *grants.write, *setup.program.read, *setup.program.write, *system):
            if self.token_file.resolve().is_relative_to(os.path.realpath(path)):
                raise UsageError(f"The server may read {path}, and so {self.token_file}. Keep the token elsewhere.")
