"""How the gateway describes its servers to OAuth clients: RFC 9728 metadata, and the challenges that point to it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from mcpguard.caller import Caller
from mcpguard.protocol.wire import Object
from mcpguard.transport.http_server.responses import Headers
from mcpguard.transport.http_server.team.offers import Offer

METADATA_PATH = "/.well-known/oauth-protected-resource"


@dataclass(frozen=True)
class Resources:
    origin: str
    """Where clients reach the gateway."""
    is_public: bool
    """Whether the operator named `origin`. Otherwise it is the listener's address, which is no audience of ours."""
    issuer: str
    required_scopes: Sequence[str] = ()
    scope_prefix: str = ""
    """What a client must put before a scope when it asks for it, and the token then leaves out."""

    def audience(self, offer: Offer) -> str | None:
        return self.origin + offer.path if self.is_public else None

    def metadata(self, offer: Offer) -> Object:
        scopes = self._to_ask_for([*self.required_scopes, *offer.scopes])
        return {
            "resource": self.origin + offer.path,
            "resource_name": offer.name,
            "authorization_servers": [self.issuer],
            "bearer_methods_supported": ["header"],
            **({"scopes_supported": scopes} if scopes else {}),
        }

    def sign_in(self, offer: Offer, error: str | None = None) -> Headers:
        """It names every scope, since a client cannot step up for a tool that it was never shown."""
        return self._challenge(offer, error, [*self.required_scopes, *offer.scopes])

    def insufficient_scope(self, offer: Offer, caller: Caller, missing: Sequence[str]) -> Headers:
        """It repeats the scopes that the caller has, since older clients ask for these alone."""
        held = [scope for scope in offer.scopes if scope in caller.scopes]
        return self._challenge(offer, "insufficient_scope", [*self.required_scopes, *held, *missing])

    def _challenge(self, offer: Offer, error: str | None, scopes: Iterable[str]) -> Headers:
        fields = {
            "error": error,
            "scope": " ".join(self._to_ask_for(scopes)),
            "resource_metadata": f"{self.origin}{METADATA_PATH}{offer.path}",
        }
        value = ", ".join(f'{name}="{value}"' for name, value in fields.items() if value)
        return [(b"www-authenticate", f"Bearer {value}".encode())]

    def _to_ask_for(self, scopes: Iterable[str]) -> list[str]:
        return [self.scope_prefix + scope for scope in dict.fromkeys(scopes)]
