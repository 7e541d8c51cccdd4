"""One conversation between a host and a server.

A line comes in at `receive` and becomes a Passage. `_pass` runs the checks, seeks consent if a check asked for it,
writes the record and only then forwards. Whatever raises on the way ends in `Replies`, which answers whoever waits.
"""

from collections.abc import Callable
from functools import partial

from mcpguard.detect.scanner import Scanner
from mcpguard.errors import GuardError
from mcpguard.guard.call_rules import subject
from mcpguard.guard.calls import Calls
from mcpguard.guard.checks import Checks
from mcpguard.guard.consent import ANSWER_KEY, Consent, Hold
from mcpguard.guard.journal import Journal
from mcpguard.guard.passage import OURS, TO_HOST, TO_SERVER, Call, Direction, Passage, Refusal
from mcpguard.guard.replies import SENDER, Replies
from mcpguard.guard.wording import Wording
from mcpguard.guard.world import Outlet, World
from mcpguard.policy.engine import Policy
from mcpguard.protocol import batches, revisions
from mcpguard.protocol.batches import Batch, Encoded
from mcpguard.protocol.messages import NOTIFICATION, REQUEST, Code, Remains, classify, member, without
from mcpguard.protocol.methods import CANCELLED, SUBSCRIPTION, TARGETS
from mcpguard.protocol.wire import Json, Malformed, Object, encode, parse

_ROUND_KEYS = ("requestState", "inputResponses")


class Session:
    def __init__(self, server: str, policy: Policy, scanner: Scanner, world: World, outlet: Outlet) -> None:
        self._world = world
        self._outlet = outlet
        self._calls = Calls(world, outlet)
        self._checks = Checks(server, policy, scanner, world, outlet)
        self._journal = Journal(self._checks, scanner, world, outlet)
        self._consent = Consent(Wording(server, scanner, self._journal), self._timeout, world, outlet)
        self._replies = Replies(self._calls, self._consent, self._journal, scanner, outlet)
        self._host_capabilities: Object = {}
        self._batched: list[Encoded] | None = None
        self._halted: str | None = None
        self.has_answered = False
        """Whether the server has ever answered, and so has started."""

    # What drivers call

    def receive(self, direction: Direction, line: bytes) -> None:
        try:
            value, wire = parse(line)
        except Malformed as fault:
            self._replies.reject_line(direction, line, fault)
            return
        if type(value) is list and 0 < len(value) <= batches.MAX_MEMBERS:
            self._receive_batch(direction, value)
        elif type(value) is list and value and direction is TO_SERVER:
            cause = f"it is a batch of more than {batches.MAX_MEMBERS:,} members"
            self._replies.reject(direction, Remains(None, False), {}, cause, Code.INVALID_REQUEST)
        elif type(value) is not dict and direction is TO_HOST:
            self._outlet.stray(line)
        else:
            self._receive(direction, value, wire, None)

    def oversized(self, direction: Direction, head: bytes, tail: bytes) -> None:
        cause = f"it is larger than limits.message_size ({self._checks.policy.limits.message_size:,} bytes)"
        # The body is not logged: a secret cut in half would not be recognised.
        self._replies.reject(direction, Remains.of_bytes(head, tail), {}, cause, Code.REFUSED)

    def adopt(self, policy: Policy) -> None:
        self._checks.adopt(policy)

    def halt(self, reason: str) -> None:
        """Nothing passes from now on."""
        self._halted = reason

    def waiting(self) -> list[Call]:
        """The calls that are due an answer. A subscription stays open for good."""
        return [call for call in self._calls if call.method != SUBSCRIPTION]

    def with_server(self, within: float) -> list[Object]:
        return self._calls.with_server(within)

    def expire(self) -> None:
        timeout = self._timeout()
        before = self._world.now() - timeout
        for call in self.waiting():
            if call.started < before:
                if call.awaits_peer:
                    self._replies.cancel(call.direction, call.id)
                self._replies.abandon(call, f"No answer came within limits.call_timeout ({timeout:g} s).")

    def close(self, reason: str) -> None:
        for call in self._calls:
            if call.direction is TO_SERVER:
                self._replies.abandon(call, reason)

    def _timeout(self) -> float:
        return self._checks.policy.limits.call_timeout

    # Sorting what comes in

    def _receive_batch(self, direction: Direction, members: list[Json]) -> None:
        batch = Batch(partial(self._outlet.send, direction.back))
        batch.expect()
        passed: list[Encoded] = []
        self._batched = passed
        for message in members:
            self._receive(direction, message, encode(message), batch)
        self._batched = None
        if len(passed) == len(members):
            self._outlet.send(direction, *batches.join(passed))
        else:  # one by one, which also suits the many peers that drop batches
            for wire, message in passed:
                self._outlet.send(direction, wire, message)
        batch.settle(None)

    def _receive(self, direction: Direction, message: Json, wire: bytes, batch: Batch | None) -> None:
        try:
            kind = classify(message)
        except Malformed as fault:
            self._replies.reject(
                direction, Remains.of_value(message), {"value": message}, str(fault), Code.INVALID_REQUEST, batch
            )
            return
        passage = Passage(direction, kind, message.get("method"), None, message, wire, message)
        if kind is REQUEST:
            passage.call = self._call_for(direction, message, batch)
            self._guarded(self._begin_call, passage)
        elif kind is NOTIFICATION:
            self._guarded(self._notify, passage)
        else:
            self._guarded(self._respond, passage)

    def _call_for(self, direction: Direction, request: Object, batch: Batch | None) -> Call:
        method, params = request["method"], request.get("params") or {}
        own = revisions.stateless_capabilities(params) if direction is TO_SERVER else None
        if method == "initialize" and direction is TO_SERVER:
            self._host_capabilities = revisions.handshake_capabilities(params)
        capabilities = self._host_capabilities if own is None else own
        call = Call(
            direction, request["id"], method, params, self._world.now(), capabilities, own is not None, batch=batch
        )
        if kind := TARGETS.get(method):
            target = params.get("uri" if kind == "resource" else "name")
            call.target = target if type(target) is str else None
        return call

    def _begin_call(self, passage: Passage) -> None:
        call = passage.call
        assert call is not None
        self._calls.open(call, len(passage.wire))
        if call.modern and "requestState" in call.params and str(call.params["requestState"]).startswith(OURS):
            self._resume_modern(passage, call)
        else:
            self._pass(passage)

    def _notify(self, passage: Passage) -> None:
        if passage.method == CANCELLED:
            id = passage.get("params").get("requestId")
            call = self._calls.find(passage.direction, id)
            ended = self._calls.find(TO_SERVER, id)
            if call is None and ended and ended.method == SUBSCRIPTION:
                call = ended  # the one request of the host's that a server may cancel
            if call:
                self._calls.close(call, None)
            self._replies.withdraw_prompts(passage.direction, id)
        self._pass(passage)

    def _respond(self, passage: Passage) -> None:
        id = passage.sent.get("id")
        if passage.direction is TO_SERVER and type(id) is str and id.startswith(OURS):
            if hold := self._consent.take(id):
                self._guarded(partial(self._release, hold, passage.get("result")), _again(hold.passage))
            return
        call = self._calls.answered_by(passage.direction, id)
        if call is None:
            raise Refusal("It answers no request that is in flight.")
        if type(id) is not type(call.id):
            passage.sent = passage.message = {**passage.sent, "id": call.id}
            passage.wire = encode(passage.sent)
        passage.call, passage.method = call, call.method
        self.has_answered |= passage.direction is TO_HOST
        self._calls.end(call, passage.wire)
        self._pass(passage)

    # The way through

    def _guarded(self, step: Callable[[Passage], None], passage: Passage) -> None:
        try:
            step(passage)
        except Refusal as refusal:
            self._replies.refuse(passage, refusal)
        except Malformed as fault:
            code = Code.INVALID_PARAMS if passage.kind is REQUEST else Code.REFUSED
            self._replies.refuse(
                passage, Refusal(f"{SENDER[passage.direction]} message is malformed: {fault}.", code=code)
            )
        except GuardError as error:
            self._replies.refuse(passage, Refusal(str(error)))
        except Exception as error:  # its text could quote the unchecked message
            self._replies.refuse(
                passage, Refusal(f"A check failed with {type(error).__name__}, so the message was stopped.")
            )

    def _pass(self, passage: Passage, agreed: Hold | None = None) -> None:
        if self._halted:
            raise Refusal(self._halted)
        self._checks.run(passage)
        call = passage.call
        if passage.questions and (prompt := self._consent.seek(passage, agreed)):
            self._journal.record(passage)
            self._replies.say(TO_HOST, prompt.message, call if call and call.modern else None, for_log=prompt.for_log)
            return
        message = passage.message
        wire = passage.wire if message is passage.sent else encode(message)
        self._checks.settle(passage)
        self._journal.record(passage)

        batched = None if agreed else self._batched  # what an answer releases is no member of the answer's batch
        if call and passage.kind is not REQUEST:
            if batched is None or call.batch:
                self._calls.close(call, (wire, message))
                return
            self._calls.close(call, None)
        elif call:
            self._calls.begin(call, wire)
        if batched is None:
            self._outlet.send(passage.direction, wire, message)
        else:
            batched.append((wire, message))

    def _release(self, hold: Hold, answer: Object, passage: Passage) -> None:
        """The checks run again: rules, labels and budgets may have changed while the user thought."""
        passage.consent = hold.id
        self._consent.hear(hold, answer)
        self._pass(passage, hold)

    def _resume_modern(self, retry: Passage, call: Call) -> None:
        """The host repeats its call with the user's answer. The server must see neither that nor our state."""
        hold = self._consent.take(call.params["requestState"])
        if hold is None or subject(hold.call) != subject(call):
            raise Refusal("This answer is to a prompt that has expired, was used, or was about another call.")
        answer = member(call.params, "inputResponses", ANSWER_KEY)
        theirs = {key: hold.call.params[key] for key in _ROUND_KEYS if key in hold.call.params}
        call.params = without(call.params, *_ROUND_KEYS) | theirs
        if hold.passage.kind is REQUEST:
            passage = Passage.of(TO_SERVER, REQUEST, call, {**retry.sent, "params": call.params})
        else:
            retry.decision, retry.reason = "drop", "It fetches the answer that was held for consent."
            self._journal.record(retry)
            passage = Passage.of(TO_HOST, hold.passage.kind, call, {**hold.passage.sent, "id": call.id})
        self._guarded(partial(self._release, hold, answer), passage)


def _again(held: Passage) -> Passage:
    return Passage(held.direction, held.kind, held.method, held.call, held.sent, held.wire, held.sent)
