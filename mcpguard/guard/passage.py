"""One message on its way through the guard, and the call that it belongs to."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum

from mcpguard.detect.findings import Finding
from mcpguard.policy.model import ALLOWED, Decision, Effect, RuleRef
from mcpguard.protocol.batches import Batch
from mcpguard.protocol.messages import ERROR, RESULT, Code, Kind, RequestId, member, replaced
from mcpguard.protocol.wire import Json, Object, encode

OURS = "mcpguard-"
"""Starts every id, key and state that we make up. A server may not use it."""


class Direction(StrEnum):
    TO_SERVER = "to_server"
    TO_HOST = "to_host"

    @property
    def back(self) -> "Direction":
        return TO_HOST if self is TO_SERVER else TO_SERVER


TO_SERVER, TO_HOST = Direction


class Refusal(Exception):
    """Raised by a check to stop a message. The reason is a sentence for the model."""

    def __init__(self, reason: str, rules: Iterable[RuleRef] = (), code: Code = Code.REFUSED) -> None:
        super().__init__(reason)
        self.rules = tuple(rules)
        self.code = code


@dataclass(slots=True)
class Call:
    """A request that has not been answered yet."""

    direction: Direction
    id: RequestId
    method: str
    params: Object
    started: float
    capabilities: Object
    """The client's, as this request or the handshake stated them."""
    modern: bool
    target: str | None = None
    """The tool, prompt or resource that it names."""
    logged_target: str | None = None
    awaits_peer: bool = False
    """Forwarded and unanswered. No response counts otherwise."""
    key: int | None = None
    """Names the call to the sandbox while the server works on it."""
    batch: Batch | None = None
    is_large: bool = False
    notices: tuple[str, ...] = ()
    """What the model should know about its request, once there is an answer to add it to."""


@dataclass(slots=True)
class Passage:
    direction: Direction
    kind: Kind
    method: str | None
    call: Call | None
    sent: Object
    wire: bytes
    """`sent`, encoded."""
    message: Object
    """What will be forwarded: `sent` itself until a check rewrites it."""
    findings: Sequence[Finding] | None = None
    """None until it has been scanned."""
    decision: str = "allow"
    reason: str | None = None
    rules: tuple[RuleRef, ...] = ()
    observed: tuple[tuple[Effect | str, RuleRef], ...] = ()
    facts: Object | None = None
    questions: tuple[str, ...] = ()
    """Why the user must agree first."""
    notices: tuple[str, ...] = ()
    """What the model should know about this result."""
    charges: tuple[str, ...] = ()
    consent: str | None = None
    continues: bool = False
    """A later round of a call that has been judged and agreed to."""

    @classmethod
    def of(cls, direction: Direction, kind: Kind, call: Call | None, message: Object) -> "Passage":
        return cls(
            direction, kind, call.method if call else message.get("method"), call, message, encode(message), message
        )

    @property
    def body(self) -> str:
        """The key under which its content stands."""
        return "result" if self.kind is RESULT else "error" if self.kind is ERROR else "params"

    def get(self, *path: str) -> Object:
        return member(self.message, *path)

    def put(self, path: tuple[str, ...], value: Json) -> None:
        self.message = replaced(self.message, path, value)

    def ask(self, question: str, rules: Iterable[RuleRef] = ()) -> None:
        if question not in self.questions:
            self.questions += (question,)
        self.cite(rules)

    def cite(self, rules: Iterable[RuleRef]) -> None:
        self.rules += tuple(rule for rule in rules if rule not in self.rules)

    def obey(self, decision: Decision, code: Code = Code.REFUSED) -> None:
        if decision is ALLOWED:
            return
        self.observed += decision.observed
        if decision.effect is Effect.DENY:
            raise Refusal(decision.reason, decision.rules, code)
        if decision.effect is Effect.ASK and not self.continues:
            self.ask(decision.reason)
        if decision.rules:
            self.cite(decision.rules)
