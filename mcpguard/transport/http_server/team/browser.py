"""Signs a person in to the account page, as an OpenID Connect client. All its state is in sealed cookies."""

import base64
import hashlib
import hmac
import json
import secrets
import time
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import urlencode

import jwt

from mcpguard.caller import Caller
from mcpguard.errors import GuardError
from mcpguard.state.sealing import Seal
from mcpguard.transport.http_server.responses import Headers
from mcpguard.transport.http_server.team.issuer import Issuer
from mcpguard.transport.http_server.team.tokens import InvalidToken, display_name, person_of

ACCOUNT_PATH = "/account"
CALLBACK_PATH = f"{ACCOUNT_PATH}/callback"

_LIFETIME = 900


class Visitor(NamedTuple):
    caller: Caller
    form_token: str
    """Each form carries it, and no other site can know it."""


class SignIn:
    def __init__(self, issuer: Issuer, origin: str, key: bytes) -> None:
        assert issuer.client is not None
        self._issuer = issuer
        self._client = issuer.client.id
        self._callback = origin + CALLBACK_PATH
        self._seal = Seal(key, "cookies")
        is_secure = origin.startswith("https:")
        # With this prefix, a neighbouring site cannot plant its own person's cookie and so be given someone's key.
        self._prefix = "__Host-mcpguard-" if is_secure else "mcpguard-"
        self._attributes = f"Path=/; Max-Age={_LIFETIME}; HttpOnly; SameSite=Lax{'; Secure' * is_secure}"

    def visitor(self, headers: Mapping[str, str]) -> Visitor | None:
        if not (kept := self._read_cookie("person", headers)):
            return None
        return Visitor(Caller(self._issuer.url, kept["person"], display_name=kept["name"]), kept["form"])

    def begin(self) -> Headers:
        """The headers of a redirect to the issuer."""
        attempt = {name: secrets.token_urlsafe(32) for name in ("state", "nonce", "verifier")}
        query = {
            "response_type": "code",
            "client_id": self._client,
            "redirect_uri": self._callback,
            "scope": "openid profile",
            "state": attempt["state"],
            "nonce": attempt["nonce"],
            "code_challenge": _encoded(hashlib.sha256(attempt["verifier"].encode()).digest()),
            "code_challenge_method": "S256",
        }
        endpoint = self._issuer.endpoint("authorization_endpoint")
        location = f"{endpoint}{'&' if '?' in endpoint else '?'}{urlencode(query)}"
        return [(b"location", location.encode()), self._cookie("attempt", attempt)]

    async def finish(self, query: Mapping[str, str], headers: Mapping[str, str]) -> tuple[Caller, Headers]:
        """Who has signed in, and the headers of a redirect to the page. Raises GuardError."""
        attempt = self._read_cookie("attempt", headers)
        if not attempt or not is_same(query.get("state"), attempt["state"]):
            raise GuardError("This sign-in did not begin in this browser, or took too long.")
        if "code" not in query or query.get("iss", self._issuer.url) != self._issuer.url:
            raise GuardError("The issuer did not sign you in.")
        answer = await self._issuer.request_token(
            grant_type="authorization_code",
            code=query["code"],
            redirect_uri=self._callback,
            code_verifier=attempt["verifier"],
        )
        try:
            _, claims = await self._issuer.verify(str(answer.get("id_token")), [self._client])
            caller = Caller(self._issuer.url, person_of(claims), display_name=display_name(claims))
        except (jwt.PyJWTError, InvalidToken):
            raise GuardError("The issuer's ID token is not valid.") from None
        if not is_same(claims.get("nonce"), attempt["nonce"]):
            raise GuardError("The issuer's ID token is for another sign-in.")
        kept = {"person": caller.person, "name": caller.display_name, "form": secrets.token_urlsafe(24)}
        return caller, [(b"location", ACCOUNT_PATH.encode()), self._cookie("person", kept)]

    def _cookie(self, name: str, content: Mapping[str, Any]) -> tuple[bytes, bytes]:
        sealed = self._seal.close(json.dumps([time.time() + _LIFETIME, content]).encode(), name, self._issuer.url)
        return b"set-cookie", f"{self._prefix}{name}={sealed.hex()}; {self._attributes}".encode()

    def _read_cookie(self, name: str, headers: Mapping[str, str]) -> dict[str, Any] | None:
        cookies = dict(cookie.strip().partition("=")[::2] for cookie in headers.get("cookie", "").split(";"))
        try:
            opened = self._seal.open(bytes.fromhex(cookies.get(self._prefix + name, "")), name, self._issuer.url)
        except ValueError:
            return None
        expires, content = json.loads(opened) if opened else (0, None)
        return content if expires > time.time() else None


def is_same(offered: object, secret: str) -> bool:
    return type(offered) is str and hmac.compare_digest(offered.encode(errors="replace"), secret.encode())


def _encoded(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")
