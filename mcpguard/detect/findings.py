"""What the detectors report."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

Json = Any
Path = tuple[str | int, ...]


class Category(StrEnum):
    SECRETS = "secrets"
    HIDDEN_TEXT = "hidden_text"
    INJECTION = "injection"
    PII = "pii"
    PATTERN = "pattern"
    MARKER = "marker"


@dataclass(frozen=True)
class Finding:
    """A stretch of one string in a JSON value. Only `path` holds a peer's text, so scrub it before storing it."""

    category: Category
    kind: str
    path: Path
    start: int
    end: int
    strong: bool = True  # a secret that results lose too, or text that withholds a definition
    in_key: bool = False  # the string is the last key of `path`, not the value under it
    fingerprint: str | None = None
    provider: bool = False  # in a provider's format, or a private key
    given: bool = False  # this server was given it
    inner: "Finding | None" = field(default=None, repr=False)  # its place in base64 that must stay base64


class Hit(NamedTuple):
    """A finding in a detector's own terms: byte offsets into the text that it was shown."""

    category: Category
    kind: str
    start: int
    end: int
    strong: bool = True
    secret: bytes = b""  # as decoded, for the fingerprint
    provider: bool = False
    inner: "Hit | None" = None  # offsets into the decoded run, when start and end enclose base64
