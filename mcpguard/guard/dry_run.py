"""What the guard would do with one call."""

import os
from collections.abc import Mapping
from functools import cache

from mcpguard.detect.scanner import Scanner
from mcpguard.guard.checks.pipeline import Checks
from mcpguard.guard.message import TO_SERVER, Call, Message
from mcpguard.guard.offline import OfflineEnvironment, SilentReporter
from mcpguard.policy.decisions import Decision, Effect
from mcpguard.policy.engine import Policy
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
    """Run a session's own checks, with this machine's folders and with no pins, consents or used budgets."""
    grants = [*policy.grants.write, *policy.grants.read]
    environment = OfflineEnvironment(os.path.expanduser("~"), os.getcwd(), grants, os.path.realpath, labels)
    if definition:
        environment.pins.definitions[name] = dict(definition)
    params = {"uri": name} if kind == "resource" else {"name": name, "arguments": arguments}
    try:
        request, _ = parse(encode(messages.request(1, _METHOD[kind], params)))
    except Malformed as fault:
        return Decision(Effect.DENY, (), f"The call is malformed: {fault}.")
    call = Call(TO_SERVER, 1, _METHOD[kind], request["params"], 0, {}, False, name)
    pipeline = Checks("server", policy, _scanner(), environment, SilentReporter())
    verdict = pipeline.run_to_end(Message.of(TO_SERVER, REQUEST, call, request))

    observed = tuple((Effect(effect), rule) for effect, rule in verdict.observed if effect in list(Effect))
    if verdict.refusal:
        return Decision(Effect.DENY, verdict.refusal.rules, str(verdict.refusal), observed)
    effect = Effect.ASK if verdict.questions else Effect.ALLOW
    return Decision(effect, verdict.rules, " ".join(verdict.questions), observed)


@cache
def _scanner() -> Scanner:
    """A scanner with a throwaway key, so that a dry run needs no state folder."""
    return Scanner(os.urandom(32))
