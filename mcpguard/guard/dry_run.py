"""What the guard would do with one call."""

import os
from collections.abc import Mapping

from mcpguard.guard import offline
from mcpguard.guard.checks import Checks
from mcpguard.guard.passage import TO_SERVER, Call, Passage, Refusal
from mcpguard.policy.engine import Policy
from mcpguard.policy.model import Decision, Effect
from mcpguard.protocol import messages
from mcpguard.protocol.messages import REQUEST
from mcpguard.protocol.methods import MULTI_ROUND
from mcpguard.protocol.wire import Json, Malformed, encode, parse

_METHOD = {kind: method for method, kind in MULTI_ROUND.items()}


def judge(
    policy: Policy,
    kind: str,
    name: str,
    arguments: Json,
    *,
    labels: frozenset[str] = frozenset(),
    definition: Mapping[str, Json] | None = None,
) -> Decision:
    """Runs a session's own checks, with this machine's folders and no pins, consents or used budgets."""
    grants = [*policy.grants.write, *policy.grants.read]
    world = offline.OfflineWorld(os.path.expanduser("~"), os.getcwd(), grants, os.path.realpath, labels)
    if definition:
        world.pins.definitions[name] = dict(definition)
    params = {"uri": name} if kind == "resource" else {"name": name, "arguments": arguments}
    try:
        request, _ = parse(encode(messages.request(1, _METHOD[kind], params)))
        call = Call(TO_SERVER, 1, _METHOD[kind], request["params"], 0, {}, False, name)
        passage = Passage.of(TO_SERVER, REQUEST, call, request)
        Checks("server", policy, offline.scanner(), world, offline.Verdicts()).run(passage)
    except Malformed as fault:
        return Decision(Effect.DENY, (), f"The call is malformed: {fault}.")
    except Refusal as refusal:
        return Decision(Effect.DENY, refusal.rules, str(refusal), _observed(passage))
    effect = Effect.ASK if passage.questions else Effect.ALLOW
    return Decision(effect, passage.rules, " ".join(passage.questions), _observed(passage))


def _observed(passage: Passage) -> tuple[tuple[Effect, Json], ...]:
    return tuple((Effect(effect), rule) for effect, rule in passage.observed if effect in list(Effect))
