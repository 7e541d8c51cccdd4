"""From a request's bearer token to the caller that it stands for."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jwt

from mcpguard.caller import Caller
from mcpguard.transport.http_server.team.issuer import Issuer

_LONGEST_TOKEN = 32 * 1024  # 200 of Entra's groups take about 11 KB
_MAX_REMEMBERED = 20_000
_MAX_ACTORS = 10
_ACCESS_TYPES = ("at+jwt", "application/at+jwt", "jwt")
_AGENT_CLAIMS = ("client_id", "azp", "appid", "cid")
_CAUSES: dict[type[Exception], str] = {
    jwt.ExpiredSignatureError: "It has expired.",
    jwt.ImmatureSignatureError: "It is not valid yet.",
    jwt.InvalidAudienceError: "It was issued for another audience.",
    jwt.InvalidIssuerError: "It is from another issuer.",
    jwt.InvalidAlgorithmError: "Its algorithm is not accepted.",
    jwt.InvalidSignatureError: "Its signature is wrong.",
    jwt.InvalidKeyError: "Its key is not among the issuer's, or is too weak.",
    jwt.MissingRequiredClaimError: "It lacks one of iss, aud, sub and exp.",
}


class InvalidToken(Exception):
    """The message says why, and quotes nothing of the token."""


@dataclass(frozen=True)
class AccessToken:
    caller: Caller
    expires: float
    text: str = field(repr=False)
    signature: bytes = field(repr=False)
    """The part without which the rest is of no use."""


@dataclass(frozen=True)
class Claims:
    """Which claims say what."""

    user: str | None = None
    groups: str = "groups"

    def caller(self, claims: Mapping[str, Any], account_page: str | None = None) -> Caller:
        """Raises InvalidToken."""
        actors = _actors(claims)
        client = next(filter(None, (_text(claims, name) for name in _AGENT_CLAIMS)), None)
        # In Entra, an application that acts for itself has roles where a person's token has scopes.
        sources = ("scope", "scp", "roles") if "tid" in claims else ("scope", "scp")
        scopes = next((claims[name] for name in sources if name in claims), ())
        elsewhere = claims.get("_claim_names") or ()
        is_overage = self.groups in _names(elsewhere) or (self.groups == "groups" and claims.get("hasgroups"))
        return Caller(
            issuer=claims["iss"],
            person=person_of(claims),
            agent=actors[0] if actors else client,
            scopes=frozenset(scopes.split() if type(scopes) is str else _names(scopes)),
            memberships=None if is_overage else frozenset(_names(self._groups(claims))),
            user_name=self._user_name(claims),
            display_name=display_name(claims),
            actors=(*actors[1:], *([client] if actors and client and client not in actors else ())),
            account_page=account_page,
        )

    def _groups(self, claims: Mapping[str, Any]) -> object:
        """A name with dots may lead into an object, as realm_access.roles does."""
        found: Any = claims
        for step in [self.groups] if self.groups in claims else self.groups.split("."):
            found = found.get(step, ()) if isinstance(found, Mapping) else ()
        return found

    def _user_name(self, claims: Mapping[str, Any]) -> str | None:
        if self.user is None:
            return None
        if self.user == "email" and claims.get("email_verified", True) not in (True, "true"):
            raise InvalidToken("Its e-mail address is not verified.")
        if not (name := _text(claims, self.user)):  # without it, the person would escape the rules that name them
            raise InvalidToken(f"It lacks the claim {self.user}.")
        return name


class Verifier:
    """Checks a signature once for each token. A token is checked afresh when the issuer's keys change."""

    def __init__(self, issuer: Issuer, audiences: Sequence[str], claims: Claims, account_page: str | None) -> None:
        self._issuer = issuer
        self._audiences = audiences
        self._claims = claims
        self._account_page = account_page
        self._verified: dict[tuple[str, str | None], AccessToken] = {}
        self._keys = issuer.keys

    async def verify(self, text: str, resource: str | None) -> AccessToken:
        """`resource` is an audience besides the configured ones. Raises InvalidToken."""
        if self._keys is not self._issuer.keys or len(self._verified) > _MAX_REMEMBERED:
            self._verified, self._keys = {}, self._issuer.keys
        if not (token := self._verified.get((text, resource))):
            token = self._verified[text, resource] = await self._read(text, resource)
        if token.expires <= time.time():
            raise InvalidToken(_CAUSES[jwt.ExpiredSignatureError])
        return token

    async def _read(self, text: str, resource: str | None) -> AccessToken:
        if len(text) > _LONGEST_TOKEN or not text.isascii():
            raise InvalidToken("It is not a signed JWT.")
        try:
            header, claims = await self._issuer.verify(text, [*self._audiences, *filter(None, [resource])])
        except (jwt.PyJWTError, TypeError, OverflowError, RecursionError) as error:
            raise InvalidToken(_CAUSES.get(type(error), "It is not a signed JWT.")) from None
        caller = self._claims.caller(claims, self._account_page)
        is_id_token = "at_hash" in claims or claims.get("typ") == "ID" or claims.get("token_use") == "id"
        if is_id_token or not caller.agent or str(header.get("typ", "jwt")).lower() not in _ACCESS_TYPES:
            raise InvalidToken("It is not an access token that names its client.")
        if "cnf" in claims:
            raise InvalidToken("It is bound to a key of the client's, and only bearer tokens are accepted.")
        return AccessToken(caller, int(claims["exp"]), text, text.rpartition(".")[2].encode())


def person_of(claims: Mapping[str, Any]) -> str:
    """Entra's `sub` differs for each application, and its `oid` does not."""
    if not (person := _text(claims, "oid" if "tid" in claims and "oid" in claims else "sub")):
        raise InvalidToken("It names nobody.")
    return person


def display_name(claims: Mapping[str, Any]) -> str | None:
    names = (claims.get(name) for name in ("preferred_username", "upn", "email", "name"))
    return next((name[:200] for name in names if type(name) is str and name.isprintable()), None)


def _actors(claims: Mapping[str, Any]) -> list[str]:
    actors: list[str] = []
    while "act" in claims and len(actors) < _MAX_ACTORS:
        claims = claims["act"]
        if not isinstance(claims, Mapping) or not (actor := _text(claims, "sub") or _text(claims, "client_id")):
            raise InvalidToken("Its claim act names no actor.")
        actors.append(actor)
    return actors


def _text(claims: Mapping[str, Any], name: str) -> str | None:
    if (value := claims.get(name)) is None or (type(value) is str and value.isprintable()):
        return value
    raise InvalidToken(f"Its claim {name} is not printable text.")


def _names(value: object) -> list[str]:
    """A claim that cannot be read must not pass for an empty one."""
    names = list(value) if isinstance(value, list | tuple | dict) else [value]
    if not all(type(name) in (str, int) for name in names):
        raise InvalidToken("Its groups or scopes are not lists of names.")
    return list(map(str, names))
