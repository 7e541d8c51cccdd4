"""What a check returns, and how the verdicts of several checks become one."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

from msgspec import Struct

from mcpguard import diagnostics
from mcpguard.detect.findings import Finding
from mcpguard.errors import GuardError
from mcpguard.guard.edits import Edit, Redact
from mcpguard.guard.message import SENDER, Message
from mcpguard.policy.decisions import ALLOWED, Decision, Effect, RuleRef
from mcpguard.protocol.messages import REQUEST, Code
from mcpguard.protocol.wire import Json, Malformed, Object

_Item = TypeVar("_Item")


class Refusal(Exception):
    """Why a message is stopped. The reason is a sentence for the model."""

    def __init__(self, reason: str, rules: Iterable[RuleRef] = (), code: Code = Code.REFUSED) -> None:
        super().__init__(reason)
        self.rules = tuple(rules)
        self.code = code


class Scan(Struct, frozen=True):
    """What the detectors found in a message, with all the work that grows with the number of findings."""

    findings: Sequence[Finding]
    verdict: "Verdict"
    """What the content rules make of the findings."""
    at_rest: Json = None
    """The message as it may be stored, or None if that is the message itself."""
    summary: Sequence[Object] = ()
    """The findings as the log lists them."""


class Verdict(Struct, frozen=True):
    """The default lets the message pass unchanged."""

    refusal: Refusal | None = None
    questions: tuple[str, ...] = ()
    """Why the user must agree first."""
    deferred: "Callable[[], Verdict] | None" = None
    """Slow work that gives the real verdict. It runs on another thread, so it may not use the session's state."""
    edits: tuple[Edit, ...] = ()
    notices: tuple[str, ...] = ()
    """What to tell the model."""

    # What changes in the session if the message is forwarded
    charges: tuple[str, ...] = ()
    labels: frozenset[str] = frozenset()
    originals: Mapping[str, set[str]] | None = None
    """The texts that each marker in the edits replaces."""

    # For the log
    is_warning: bool = False
    rules: tuple[RuleRef, ...] = ()
    observed: tuple[tuple[Effect | str, RuleRef], ...] = ()
    facts: Object | None = None
    scan: Scan | None = None

    @property
    def decision(self) -> str:
        """What the log says of a message that is forwarded with this verdict."""
        if self.edits and any(isinstance(edit, Redact) for edit in self.edits):
            return "redact"
        return "warn" if self.is_warning else "allow"

    def plus(self, later: "Verdict") -> "Verdict":
        """Both verdicts as one. A later verdict can only add to an earlier one."""
        if later is PASS:
            return self
        if self is PASS:
            return later
        return Verdict(
            refusal=self.refusal or later.refusal,
            questions=_union(self.questions, later.questions),
            edits=self.edits + later.edits,
            notices=_union(self.notices, later.notices),
            charges=_union(self.charges, later.charges),
            labels=self.labels | later.labels,
            originals=_merged(self.originals, later.originals),
            is_warning=self.is_warning or later.is_warning,
            rules=_union(self.rules, later.rules),
            observed=_union(self.observed, later.observed),
            facts=_merged(self.facts, later.facts),
            scan=self.scan or later.scan,
        )


PASS = Verdict()


def refuse(reason: str, rules: Iterable[RuleRef] = (), code: Code = Code.REFUSED) -> Verdict:
    return Verdict(Refusal(reason, rules, code))


def combine(verdicts: Iterable[Verdict]) -> Verdict:
    """The verdicts as one, up to the first refusal."""
    total = PASS
    for verdict in verdicts:
        total = total.plus(verdict)
        if total.refusal:
            break
    return total


def from_decision(decision: Decision, message: Message, code: Code = Code.REFUSED) -> Verdict:
    """The verdict that carries out a decision of the policy."""
    if decision is ALLOWED:
        return PASS
    if decision.effect is Effect.DENY:
        return Verdict(Refusal(decision.reason, decision.rules, code), observed=decision.observed)
    asks = decision.effect is Effect.ASK and not message.is_later_round
    return Verdict(
        questions=(decision.reason,) if asks else (),
        charges=decision.charges,
        rules=decision.rules,
        observed=decision.observed,
    )


def from_error(error: Exception, message: Message, step: str) -> Verdict:
    """Whatever goes wrong with a message stops it. `step` names the code that raised."""
    if isinstance(error, Refusal):
        return Verdict(error.with_traceback(None))  # its frames hold the message and this verdict, in a cycle
    if isinstance(error, Malformed):
        code = Code.INVALID_PARAMS if message.kind is REQUEST else Code.REFUSED
        return refuse(f"{SENDER[message.direction]} message is malformed: {error}.", code=code)
    if isinstance(error, GuardError):
        return refuse(str(error))
    diagnostics.crash("check crashed", error, check=step, direction=message.direction.value)
    # The error's own text could quote the unchecked message.
    return refuse(f"A check failed with {type(error).__name__}, so the message was stopped.")


def _union(first: tuple[_Item, ...], second: tuple[_Item, ...]) -> tuple[_Item, ...]:
    return tuple(dict.fromkeys(first + second)) if first and second else first or second


def _merged(first: Json, second: Json) -> Json:
    return {**first, **second} if first and second else first or second
