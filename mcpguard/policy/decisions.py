"""Decisions, the facts that they may use, and the other values that a policy hands out."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

Kind = Literal["tool", "resource", "prompt"]
KINDS: tuple[Kind, ...] = ("tool", "resource", "prompt")
Definition = Mapping[str, Any] | None
"""A tool as it was pinned, or None if it was never listed."""
OUTBOUND = "outbound"
"""A rule's `outbound` is matched beside the tool's annotations, under this name. No server can state it."""
CATEGORIES = ("secrets", "hidden_text", "injection", "pii")


class Effect(StrEnum):
    ALLOW = "allow"
    ASK = "ask"
    DENY = "deny"


class Action(StrEnum):
    ALLOW = "allow"
    WARN = "warn"
    REDACT = "redact"
    ASK = "ask"
    DENY = "deny"


class RuleRef(NamedTuple):
    """A rule or a setting, by its name and where it is written."""

    id: str
    file: str
    line: int
    """0 for a built-in default."""
    reason: str | None = None

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file

    def __str__(self) -> str:
        return f"{self.id} ({self.place})"


def built_in(setting: str) -> RuleRef:
    return RuleRef(setting, "built-in", 0)


class Decision(NamedTuple):
    effect: Effect
    rules: tuple[RuleRef, ...] = ()
    reason: str = ""
    """For the model. It never quotes the call."""
    observed: tuple[tuple[Effect, RuleRef], ...] = ()
    """What `mode: observe` layers would have done."""
    charges: tuple[str, ...] = ()
    """The budgets that this call uses up if it is forwarded, as `Facts.used` names them."""


ALLOWED = Decision(Effect.ALLOW)


def decision(effect: Effect, rules: Iterable[RuleRef], detail: str = "") -> Decision:
    rules = tuple(rules)
    lead = "Denied by" if effect is Effect.DENY else "Approval is required by"
    named = f"{lead} rule{'s' * (len(rules) > 1)} {', '.join(map(str, rules))}."
    reasons = dict.fromkeys(rule.reason for rule in rules if rule.reason)
    return Decision(effect, rules, " ".join(filter(None, [named, *reasons, detail])))


def strictest(enforced: Sequence[Decision], observed: Sequence[Decision]) -> Decision:
    """Combines the layers' decisions: deny beats ask, and ask beats allow."""
    if len(enforced) == 1 and not observed:
        return enforced[0]
    effects = [verdict.effect for verdict in enforced]
    effect = next((effect for effect in (Effect.DENY, Effect.ASK) if effect in effects), Effect.ALLOW)
    deciding = [verdict for verdict in enforced if verdict.effect is effect]
    return Decision(
        effect,
        tuple(dict.fromkeys(rule for verdict in deciding for rule in verdict.rules)),
        " ".join(dict.fromkeys(verdict.reason for verdict in deciding)),
        tuple((would.effect, rule) for would in observed if would.effect is not Effect.ALLOW for rule in would.rules),
        tuple(dict.fromkeys(budget for verdict in (*enforced, *observed) for budget in verdict.charges)),
    )


class Files(Protocol):
    """Where paths lead for the server."""

    @property
    def home(self) -> str | None:
        """What `~` means to the server, if that is known."""

    @property
    def cwd(self) -> str: ...

    @property
    def grants(self) -> Sequence[str]: ...

    def resolve(self, path: str) -> str | None:
        """An absolute path with its symlinks resolved and a missing tail kept; None if that cannot be told."""


class Facts(Files, Protocol):
    """All that a decision may know of the world."""

    def labels(self) -> frozenset[str]: ...

    def used(self, budget: str, within: float | None) -> int:
        """Calls charged to `budget` in the last `within` seconds, or in the whole session."""


class Pattern(NamedTuple):
    """One of the user's own expressions under `input` or `output`."""

    key: str
    """Unique across layers."""
    matches: str
    action: Action
    rule: RuleRef
    observe: bool = False


Actions = Mapping[Action, tuple[RuleRef, ...]]


class ContentRules(NamedTuple):
    """What happens to findings in one direction. No actions means that they pass."""

    enforced: Mapping[str, Actions] = {}
    observing: Mapping[str, Actions] = {}
    patterns: Sequence[Pattern] = ()

    def actions(self, category: str) -> Actions:
        return self.enforced.get(category, {})

    def observed(self, category: str) -> Actions:
        return self.observing.get(category, {})


class Limits(NamedTuple):
    message_size: int = 64 << 20
    call_timeout: float = 600


@dataclass(frozen=True)
class Collector:
    """An OpenTelemetry collector, and how to reach it. All of it comes from one layer."""

    endpoint: str
    header_files: tuple[tuple[str, str], ...] = ()
    header_keys: tuple[tuple[str, str], ...] = ()
    """Each header's name, and the file or the stored key that holds its value."""
    ca: str | None = None
    certificate: str | None = None
    proxy: str | None = None
    is_organisation: bool = False
    is_scoped: bool = False


@dataclass(frozen=True)
class Retention:
    age: float | None = None
    size: int | None = None


@dataclass(frozen=True)
class Audit:
    content: str = "redacted"
    max_size: int = 1 << 30
    directory: Path | None = None
    otlp: Collector | None = None
    fingerprint_key: str | None = None
    retention: Retention | None = None

    @property
    def secret_files(self) -> list[str]:
        files = [self.fingerprint_key]
        if self.otlp:
            files += [self.otlp.certificate, *(path for _, path in self.otlp.header_files)]
        return [path for path in files if path]


class Sampling(NamedTuple):
    max_tokens: int = 4096


class Source(NamedTuple):
    """A policy file's text, as the log records it."""

    path: str
    text: str
    digest: str
    is_organisation: bool = False
    serial: int | None = None
    expires: int | None = None
    """Both are those of the bundle that holds it."""
