"""What the detectors report."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

from mcpguard.errors import GuardError

Json = Any
Path = tuple[str | int, ...]


class Category(StrEnum):
    SECRETS = "secrets"
    HIDDEN_TEXT = "hidden_text"
    INJECTION = "injection"
    PII = "pii"
    PATTERN = "pattern"
    MARKER = "marker"


class TooManyFindings(GuardError):
    """Each finding takes memory, and a message can be made of little else."""


@dataclass(slots=True, unsafe_hash=True)  # never changed, but a frozen class takes five times as long to create
class Finding:
    """A stretch of one string in a JSON value. Only `path` holds a peer's text, so scrub it before storing it."""

    category: Category
    kind: str
    path: Path
    start: int
    end: int
    strong: bool = True  # a secret that results lose as well as logs, or text that withholds a definition
    in_key: bool = False  # the string is the last key of `path`, not the value under it
    fingerprint: str | None = None
    provider: bool = False  # a secret in a provider's format, or a private key
    given: bool = False  # this server was given it, or handed it out itself
    inner: "Finding | None" = field(default=None, repr=False)  # its place in base64 that must stay base64


class Hit(NamedTuple):
    """A finding as a detector reports it: byte offsets into the one string that it was shown."""

    category: Category
    kind: str
    start: int
    end: int
    strong: bool = True
    secret: bytes = b""  # as decoded, for the fingerprint
    provider: bool = False
    inner: "Hit | None" = None  # offsets into the decoded run, when start and end enclose base64

    def at(self, start: int, end: int, inner: "Hit | None" = None) -> "Hit":
        return Hit(self.category, self.kind, start, end, self.strong, self.secret, self.provider, inner)

    def moved(self, by: int) -> "Hit":
        return self.at(self.start + by, self.end + by, self.inner)
