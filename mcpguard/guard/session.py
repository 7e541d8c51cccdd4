"""One conversation between a host and a server.

A line enters at `receive` and moves down this file. It is parsed, paired with its call, checked, put to the user if a
check asks, recorded, and only then forwarded. A message that waits, for the user or for a deferred check, is checked
again afterwards, because rules, labels and budgets may have changed. Whatever raises on the way becomes a refusal.
"""

from collections.abc import Callable, Mapping
from functools import partial

from mcpguard.detect.scanner import Scanner
from mcpguard.guard.access import TOKEN_PREFIX, Access, AccessPrompts, Question, can_ask
from mcpguard.guard.calls import Calls
from mcpguard.guard.checks.pipeline import Check, Checks, Deferral
from mcpguard.guard.consent import ANSWER_KEY, Prompt, Prompter
from mcpguard.guard.continuations import call_identity
from mcpguard.guard.deferrals import Deferrals
from mcpguard.guard.message import RESERVED_PREFIX, TO_HOST, TO_SERVER, Call, Direction, Message
from mcpguard.guard.ports import Consents, Environment, Output
from mcpguard.guard.records import Recorder
from mcpguard.guard.replies import Replies
from mcpguard.guard.verdicts import PASS, Refusal, Verdict, from_error, refuse
from mcpguard.policy.engine import Policy
from mcpguard.protocol import batches, revisions
from mcpguard.protocol.batches import Batch, Encoded
from mcpguard.protocol.messages import NOTIFICATION, REQUEST, Code, Remains, classify, member, without
from mcpguard.protocol.methods import CANCELLED, SUBSCRIPTION, TARGETS
from mcpguard.protocol.wire import Json, Malformed, Object, encode, parse

_ROUND_KEYS = ("requestState", "inputResponses")


class Session:
    def __init__(
        self,
        server: str,
        policy: Policy,
        scanner: Scanner,
        environment: Environment,
        consents: Consents,
        output: Output,
        access: Access | None = None,
    ) -> None:
        self._now = environment.now
        self._output = output
        self._calls = Calls(environment.now, output)
        self._pipeline = Checks(server, policy, scanner, environment, output)
        self._deferrals = Deferrals(output)
        self._prompter = Prompter(server, scanner, consents, environment.now, self._timeout, output)
        self._recorder = Recorder(self._pipeline.scan, scanner, environment.now, output)
        self._replies = Replies(self._calls, self._prompter, self._recorder, scanner, output)
        self._access = AccessPrompts(access, self._calls, self._recorder, environment.now, output) if access else None
        self._host_capabilities: Object = {}
        self._batched: list[Encoded] | None = None
        """While a batch is being received, its members that have passed."""
        self._halted: str | None = None
        self.has_answered = False
        """Whether the server has ever answered, and so has started."""

    # 1. Parse

    def receive(self, direction: Direction, line: bytes, parsed: Json = None) -> None:
        """`parsed` is given by a transport that has parsed the message, and `line` is then its canonical encoding."""
        try:
            value, wire = parse(line) if parsed is None else (parsed, line)
        except Malformed as fault:
            self._replies.reject_line(direction, line, fault)
            return
        if type(value) is dict:
            self._receive_one(direction, value, wire, None)
        elif type(value) is list and 0 < len(value) <= batches.MAX_MEMBERS:
            self._receive_batch(direction, value)
        elif direction is TO_HOST:
            self._output.stray(line)
        elif type(value) is list and value:
            cause = f"it is a batch of more than {batches.MAX_MEMBERS:,} members"
            self._replies.reject(direction, Remains(None, False), {}, cause, Code.INVALID_REQUEST)
        else:
            self._receive_one(direction, value, wire, None)

    def _receive_batch(self, direction: Direction, members: list[Json]) -> None:
        batch = Batch(partial(self._output.send, direction.back))
        batch.expect()
        passed: list[Encoded] = []
        self._batched = passed
        for value in members:
            self._receive_one(direction, value, encode(value), batch)
        self._batched = None
        if len(passed) == len(members):
            self._output.send(direction, *batches.join(passed))
        else:  # one by one, which also suits the many peers that drop batches
            for wire, value in passed:
                self._output.send(direction, wire, value)
        batch.settle(None)

    # 2. Pair the message with its call

    def _receive_one(self, direction: Direction, value: Json, wire: bytes, batch: Batch | None) -> None:
        try:
            kind = classify(value)
        except Malformed as fault:
            remains = Remains.of_value(value)
            self._replies.reject(direction, remains, {"value": value}, str(fault), Code.INVALID_REQUEST, batch)
            return
        if kind is REQUEST:
            call: Call | None = self._new_call(direction, value, batch)
        else:
            call = None if kind is NOTIFICATION else self._calls.answered_by(direction, value.get("id"))
        message = Message(direction, kind, call.method if call else value.get("method"), call, value, wire)
        try:
            if kind is NOTIFICATION:
                self._receive_notification(message)
            elif call and kind is REQUEST:
                self._receive_request(message, call)
            else:
                self._receive_response(message, call)
        except Exception as error:
            self._replies.refuse(message, from_error(error, message, "Session.receive"))

    def _new_call(self, direction: Direction, request: Object, batch: Batch | None) -> Call:
        method, params = request["method"], request.get("params") or {}
        own = revisions.stateless_capabilities(params) if direction is TO_SERVER else None
        if method == "initialize" and direction is TO_SERVER:
            self._host_capabilities = revisions.handshake_capabilities(params)
        capabilities = self._host_capabilities if own is None else own
        kind = TARGETS.get(method)
        target = params.get("uri" if kind == "resource" else "name") if kind else None
        target = target if type(target) is str else None
        return Call(direction, request["id"], method, params, self._now(), capabilities, own is not None, target, batch)

    def _receive_request(self, request: Message, call: Call) -> None:
        self._calls.open(call, len(request.wire))
        state = str(call.params.get("requestState")) if call.modern else ""
        if self._access and state.startswith(TOKEN_PREFIX):
            self._access.receive_retry(request, call)
        elif state.startswith(RESERVED_PREFIX):
            self._receive_retry(request, call)
        else:
            self._submit(request)

    def _receive_notification(self, notification: Message) -> None:
        if notification.method == CANCELLED:
            id = notification.get("params").get("requestId")
            call = self._calls.find(notification.direction, id)
            ended = self._calls.find(TO_SERVER, id)
            if call is None and ended and ended.method == SUBSCRIPTION:
                call = ended  # the one request of the host's that a server may cancel
            if call:
                self._calls.close(call, None)
            self._replies.withdraw_prompts(notification.direction, id)
        self._submit(notification)

    def _receive_response(self, response: Message, call: Call | None) -> None:
        id = response.value.get("id")
        if response.direction is TO_SERVER and type(id) is str and id.startswith(RESERVED_PREFIX):
            if self._access and id.startswith(TOKEN_PREFIX):
                self._access.receive_answer(id, response.get("result"))
            elif prompt := self._prompter.take(id):
                self._receive_consent(prompt, response.get("result"), prompt.message)
            return
        if call:
            self.has_answered |= response.direction is TO_HOST
            if type(id) is not type(call.id):
                response = Message.of(response.direction, response.kind, call, {**response.value, "id": call.id})
            access = self._access
            if access and can_ask(call) and access.holds_answer(call, response.wire, partial(self._end_call, response)):
                return
        self._end_call(response)

    def _end_call(self, response: Message) -> None:
        if response.call:
            self._calls.end(response.call, response.wire)
        self._submit(response)

    def _receive_retry(self, retry: Message, call: Call) -> None:
        """A modern host repeats its call with the user's answer. The server sees neither the answer nor our state."""
        prompt = self._prompter.take(call.params["requestState"])
        if prompt is None or call_identity(prompt.call) != call_identity(call):
            raise Refusal("This answer is to a prompt that has expired, was used, or was about another call.")
        answer = member(call.params, "inputResponses", ANSWER_KEY)
        theirs = {key: prompt.call.params[key] for key in _ROUND_KEYS if key in prompt.call.params}
        call.params = without(call.params, *_ROUND_KEYS) | theirs
        call.notices = prompt.call.notices
        kind = prompt.message.kind
        if kind is REQUEST:
            waiting = Message.of(TO_SERVER, kind, call, {**retry.value, "params": call.params})
        else:
            self._recorder.record(retry, PASS, "drop", "It fetches the answer that was held for consent.")
            waiting = Message.of(TO_HOST, kind, call, {**prompt.message.value, "id": call.id})
        self._receive_consent(prompt, answer, waiting)

    def _receive_consent(self, prompt: Prompt, answer: Object, waiting: Message) -> None:
        try:
            self._prompter.receive_answer(prompt, answer)
        except Exception as error:
            self._replies.refuse(waiting, from_error(error, waiting, "Prompter.receive_answer"), prompt.consent)
        else:
            self._submit(waiting, prompt)

    # 3. Check

    def _submit(self, message: Message, accepted: Prompt | None = None) -> None:
        """`accepted` is the prompt about this message to which the user has just said yes."""
        if self._deferrals.must_wait(message):
            self._deferrals.enqueue(message, partial(self._check, message, accepted, {}))
        else:
            self._check(message, accepted, {})

    def _check(self, message: Message, accepted: Prompt | None, finished: Mapping[Check, Verdict]) -> None:
        verdict = PASS
        try:
            if not finished:
                message = self._pipeline.prepare(message)
            outcome = refuse(self._halted) if self._halted else self._pipeline.run(message, finished)
            if isinstance(outcome, Deferral):
                self._defer(message, accepted, finished, outcome)
                return
            verdict = outcome
            if not verdict.refusal:
                self._deliver(message, verdict, accepted)
                return
        except Exception as error:
            verdict = verdict.plus(from_error(error, message, "Session.deliver"))
        self._replies.refuse(message, verdict, accepted.consent if accepted else None)

    def _defer(
        self, message: Message, accepted: Prompt | None, finished: Mapping[Check, Verdict], deferral: Deferral
    ) -> None:
        def resume(verdict: Verdict) -> None:
            self._check(message, accepted, {**finished, deferral.check: verdict})

        self._deferrals.start(message, deferral.work, resume)

    # 4. Ask, record and forward

    def _deliver(self, message: Message, verdict: Verdict, accepted: Prompt | None) -> None:
        if self._access and message.call and message.kind is REQUEST and not accepted and can_ask(message.call):
            resume = partial(self._submit, message.as_sent())
            if self._access.holds_request(message.call, self._pipeline.tool_definition(message.call), resume):
                return
        value = self._pipeline.edited(message, verdict)
        consent = accepted.consent if accepted else None
        if verdict.questions:
            found = self._prompter.seek(message, verdict, value, accepted)
            if isinstance(found, Prompt):
                self._recorder.record(message, verdict, "ask", " ".join(verdict.questions), found.consent)
                self._replies.ask(found)
                return
            consent = found
        wire = message.wire if value is message.value else encode(value)
        self._pipeline.commit(message, verdict)
        if self._access and verdict.edits and message.direction is TO_SERVER:
            self._access.note_edits(message, verdict.edits)
        self._recorder.record(message, verdict, verdict.decision, None, consent)
        # A message that a user's answer releases is no member of the batch that the answer came in.
        self._forward(message, wire, value, None if accepted else self._batched)

    def _forward(self, message: Message, wire: bytes, value: Object, batched: list[Encoded] | None) -> None:
        call = message.call
        if call and message.kind is REQUEST:
            self._calls.begin(call, wire)
        elif call and (batched is None or call.batch or call.divert):
            self._calls.close(call, (wire, value))
            return
        elif call:
            self._calls.close(call, None)
        if batched is None:
            self._output.send(message.direction, wire, value)
        else:
            batched.append((wire, value))

    # The rest of what a driver calls

    def oversized(self, direction: Direction, head: bytes, tail: bytes) -> None:
        """Refuse a line that was too long to keep, of which `head` and `tail` are the two ends."""
        cause = f"it is larger than limits.message_size ({self._pipeline.policy.limits.message_size:,} bytes)"
        # The ends are not logged: a secret cut in half would not be recognised.
        self._replies.reject(direction, Remains.of_bytes(head, tail), {}, cause, Code.REFUSED)

    def is_full(self, direction: Direction) -> bool:
        """Whether so much waits for deferred checks that the driver should read no more from this direction."""
        return self._deferrals.is_full(direction)

    def waiting(self) -> list[Call]:
        """The calls that are due an answer. A subscription is not, since it stays open."""
        return [call for call in self._calls if call.method != SUBSCRIPTION]

    def with_server(self, within: float) -> list[Object]:
        return self._calls.with_server(within)

    def expire(self) -> None:
        """End the calls that have waited longer than the policy's timeout."""
        timeout = self._timeout()
        before = self._now() - timeout
        for call in self.waiting():
            if call.started < before:
                if call.awaits_peer:
                    self._replies.cancel(call.direction, call.id)
                self._replies.abandon(call, f"No answer came within limits.call_timeout ({timeout:g} s).")
        if self._access:
            self._access.advance()

    def holds_server(self, question: Callable[[], Question | None], resume: Callable[[], None]) -> bool:
        """Ask the user about something that the server waits for in a call. If this returns True, `resume` follows."""
        return self._access is not None and self._access.holds_server(question, resume)

    def abandon_forwarded(self, reason: str, is_lost: Callable[[int], bool]) -> None:
        """The server's process has ended, and another takes its place. `is_lost` takes a call's key."""
        for call in self._calls:
            if call.direction is TO_HOST:
                if call.awaits_peer:
                    self._replies.cancel(TO_HOST, call.id)
                self._replies.withdraw_prompts(TO_HOST, call.id)
                self._calls.close(call, None)
            elif call.awaits_peer and call.key and is_lost(call.key):
                self._replies.abandon(call, reason)

    def adopt(self, policy: Policy) -> None:
        self._pipeline.adopt(policy)

    def halt(self, reason: str) -> None:
        """Refuse every message from now on."""
        self._halted = reason

    def close(self, reason: str) -> None:
        """Answer the host's open calls with `reason`."""
        for call in self._calls:
            if call.direction is TO_SERVER:
                self._replies.abandon(call, reason)

    def _timeout(self) -> float:
        return self._pipeline.policy.limits.call_timeout
