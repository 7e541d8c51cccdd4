"""The principal of a gateway's session: a person, and the agent that acts for them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from mcpguard.errors import GuardError
from mcpguard.identity import Identity
from mcpguard.principal import Principal, as_file_name, digest

if TYPE_CHECKING:
    from mcpguard.host_process import HostProcess


@dataclass(frozen=True)
class Caller(Principal):
    """Whom an access token stands for. Two tokens that give equal callers may share a server process."""

    issuer: str
    person: str
    """The issuer's lasting id for the person."""
    agent: str | None = None
    scopes: frozenset[str] = frozenset()
    memberships: frozenset[str] | None = frozenset()
    """None if the issuer left the groups out of the token."""
    user_name: str | None = None
    """A name that the operator trusts the issuer to keep unique."""
    display_name: str | None = field(default=None, compare=False)
    """Only for readers of the log: people can often change it."""
    actors: tuple[str, ...] = ()
    """The agents that passed the token along before `agent`, latest first. They decide nothing."""
    account_page: str | None = None
    owns_machine = False

    @classmethod
    def from_record(cls, start: Mapping[str, Any]) -> Self | None:
        """The caller that `describe` put into a session's first record."""
        if not start.get("person"):
            return None
        groups = None if start.get("groups") is None else frozenset(start["groups"])
        scopes = frozenset(start.get("scopes") or ())
        return cls(str(start.get("issuer")), start["person"], start.get("agent"), scopes, groups, start.get("login"))

    @cached_property
    def user(self) -> frozenset[str]:
        return frozenset(filter(None, (self.person, self.user_name)))

    @property
    def groups(self) -> frozenset[str]:
        if self.memberships is None:  # taking that for no groups would let the person escape their group's rules
            raise GuardError(
                "The token leaves out the person's groups, and the policy selects on groups. "
                "Have the issuer send only the groups that are assigned to this application, or use roles."
            )
        return self.memberships

    @cached_property
    def person_key(self) -> str:
        """Names what is the person's through every agent: keys, budgets and limits."""
        return digest(self.issuer, self.person)

    @cached_property
    def key(self) -> str:
        """Names what is the person's through this agent: sessions, homes, consent and labels."""
        return f"{self.person_key}-{digest(self.agent)}"

    @property
    def host(self) -> "HostProcess":
        from mcpguard.host_process import HostProcess

        return HostProcess(self.agent or "", f"principal:{self.key}")

    def storage_key(self, server: Identity) -> str:
        return f"{self.key}-{server.key}"

    @property
    def folder_name(self) -> str:
        return as_file_name(self.user_name or self.person)

    def describe(self) -> dict[str, Any]:
        return {
            "issuer": self.issuer,
            "person": self.person,
            "login": self.user_name,
            "person_name": self.display_name,
            "groups": None if self.memberships is None else sorted(self.memberships),
            "agent": self.agent,
            "actors": list(self.actors),
            "scopes": sorted(self.scopes),
        }
