"""All layers together: the one object that the guard asks. With no layers, it loads none of the rules' machinery."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from mcpguard.errors import GuardError, UsageError
from mcpguard.grants import Grants
from mcpguard.identity import Identity
from mcpguard.policy import settings
from mcpguard.policy.model import (
    ALLOWED,
    Decision,
    Effect,
    Facts,
    Kind,
    Limits,
    Sampling,
    Source,
    built_in,
    decision,
    strictest,
)
from mcpguard.policy.sources import Stamp, stamp

if TYPE_CHECKING:
    from mcpguard.policy.layer import Layer
    from mcpguard.policy.router import Definition, Router

_SAMPLING = "sampling/createMessage"
_OFF = decision(Effect.DENY, [built_in("methods")], "The method is off unless methods.allow or methods.ask names it.")


class CeilingError(UsageError):
    """The files are sound, and the server is given too much. At a reload this is no broken edit."""


class Policy:
    def __init__(
        self, layers: Sequence[Layer], flags: Grants, sources: Sequence[Source], stamps: Mapping[str, Stamp]
    ) -> None:
        """Raises CeilingError if the grants do not fit a ceiling."""
        self.layers = layers
        self._enforcing = enforcing = [layer for layer in layers if not layer.observes]
        self._observing = observing = [layer for layer in layers if layer.observes]
        self.input = settings.content(enforcing, observing, "input")
        self.output = settings.content(enforcing, observing, "output")
        self.limits = settings.lowest(Limits(), enforcing, "limits", "message_size", "call_timeout")
        self.sampling = settings.lowest(Sampling(), enforcing, "sampling", "max_tokens")
        self.audit = settings.audit(enforcing)
        self.elicitation = settings.Elicitation(enforcing)
        self.pins: bool = any(settings.values(enforcing, "pins") or [True])
        self.grants = settings.grants(layers, flags)
        for layer in enforcing:
            if breach := next(layer.breaches(self.grants), None):
                raise CeilingError(breach)

        self.sources = sources
        self.digest = hashlib.sha256("".join(source.digest for source in sources).encode()).hexdigest()
        self.files = tuple(path for path in stamps if os.path.isfile(path))
        self.stamps = stamps
        self._router: Router | None = None
        if layers:
            from mcpguard.policy import router

            self._router = router.Router(layers)

    def decide(self, kind: Kind, name: str, arguments: object, facts: Facts, definition: Definition = None) -> Decision:
        """`definition` is the tool as it was pinned, if it is known."""
        return self._router.decide(kind, name, arguments, facts, definition) if self._router else ALLOWED

    def listable(self, kind: Kind | Literal["template"], name: str, definition: Definition = None) -> bool:
        """False for what can never be called."""
        if not self._router:
            return True
        return self._router.can_fill(name) if kind == "template" else self._router.can_pass(kind, name, definition)

    def labels_for(self, tool: str) -> frozenset[str]:
        return self._router.labels_for(tool) if self._router else frozenset()

    def method(self, method: str, *, known: bool = True, feature: str | None = None) -> Decision:
        """`known`: the protocol has this method. `feature`: the method that it serves, and whose verdict it follows."""
        verdicts = [layer.methods.judge(method, feature) for layer in self._enforcing]
        is_off = not known or (feature or method) == _SAMPLING
        if is_off and not any(layer.methods.opens(feature or method) for layer in self._enforcing):
            verdicts = [verdict for verdict in verdicts if verdict.effect is Effect.DENY] or [_OFF]
        return strictest(verdicts, [layer.methods.judge(method, feature) for layer in self._observing])

    def admit(self, identity: Identity, *, sandboxed: bool, log_dir: Path | None) -> list[str]:
        """Raises GuardError unless this server may start so. Returns what observing layers would have refused."""
        for layer in self._enforcing:
            if objection := next(layer.objections(identity, sandboxed, log_dir), None):
                raise GuardError(objection)
        return [
            objection.partition("\n")[0]
            for layer in self._observing
            for objection in (*layer.breaches(self.grants), *layer.objections(identity, sandboxed, log_dir))
        ]

    def stale(self) -> bool:
        """Whether one of its files, or the organisation's folder, has changed since it was loaded."""
        return any(stamp(path) != seen for path, seen in self.stamps.items())
