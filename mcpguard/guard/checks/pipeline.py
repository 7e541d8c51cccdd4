"""Runs the checks on a message, in order."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from mcpguard.detect.scanner import Scanner
from mcpguard.guard import edits, notices
from mcpguard.guard.checks.call_rules import CallRules
from mcpguard.guard.checks.content import ContentChecks
from mcpguard.guard.checks.definitions import Catalog
from mcpguard.guard.checks.markers import HiddenValues, check_no_notice
from mcpguard.guard.checks.methods import MethodRules
from mcpguard.guard.checks.server_requests import ServerRequests
from mcpguard.guard.continuations import Continuations
from mcpguard.guard.conversations import conversation_of
from mcpguard.guard.message import TO_HOST, TO_SERVER, Call, Direction, Message
from mcpguard.guard.ports import Environment, Reporter
from mcpguard.guard.verdicts import PASS, Scan, Verdict, from_error, refuse
from mcpguard.policy.engine import Policy
from mcpguard.protocol.messages import ERROR, NOTIFICATION, REQUEST, RESULT, Kind
from mcpguard.protocol.methods import TARGETS
from mcpguard.protocol.wire import Object

Check = Callable[[Message, Verdict], Verdict]
"""Takes a message and the combined verdict of the checks before it."""


class Deferral(NamedTuple):
    """A check that needs time. Run `work`, and then the pipeline again with the result under `check`."""

    check: Check
    work: Callable[[], Verdict]


class Checks:
    def __init__(
        self, server: str, policy: Policy, scanner: Scanner, environment: Environment, reporter: Reporter
    ) -> None:
        self._server = server
        self._scanner = scanner
        self._environment = environment
        self._catalog = Catalog(server, environment, reporter)
        self._call_rules = CallRules(self._catalog, scanner, environment)
        self._hidden_values = HiddenValues(scanner)
        self._continuations = Continuations()
        self.adopt(policy)

    def adopt(self, policy: Policy) -> None:
        """Judge messages by `policy` from now on. Budgets, pins and hidden values carry over."""
        methods = MethodRules(policy)
        request_content = ContentChecks(TO_SERVER, policy.input, self._scanner, self._environment.large)
        result_content = ContentChecks(TO_HOST, policy.output, self._scanner, self._environment.large)
        server_requests = ServerRequests(self._server, policy, methods, self._scanner, self._environment)
        self.checks: dict[tuple[Direction, Kind], tuple[Check, ...]] = {
            (TO_SERVER, REQUEST): (
                request_content.scan,
                _check_awaited,
                methods.check,
                request_content.check,
                check_no_notice,
                self._hidden_values.check,
                partial(self._call_rules.check_call, policy),
                methods.hide_host_capabilities,
                server_requests.check_input_responses,
            ),
            (TO_SERVER, NOTIFICATION): (request_content.scan, methods.check, request_content.check),
            (TO_SERVER, RESULT): (
                request_content.scan,
                _check_awaited,
                request_content.check,
                server_requests.check_response,
            ),
            (TO_SERVER, ERROR): (request_content.scan, _check_awaited, request_content.check),
            (TO_HOST, RESULT): (
                result_content.scan,
                _check_awaited,
                methods.check_result_type,
                result_content.check,
                partial(self._catalog.check, policy, methods, result_content),
                methods.hide_server_capabilities,
                partial(self._call_rules.check_contents, policy),
                server_requests.check_embedded,
            ),
            (TO_HOST, ERROR): (
                result_content.scan,
                _check_awaited,
                result_content.check,
                server_requests.check_embedded,
            ),
        }
        self.checks[TO_HOST, REQUEST] = self.checks[TO_HOST, NOTIFICATION] = (
            result_content.scan,
            _check_awaited,
            server_requests.check_id,
            methods.check,
            partial(self._call_rules.check_update, policy),
            result_content.check,
            server_requests.check_request,
            server_requests.check_embedded,
        )
        self._content = {TO_SERVER: request_content, TO_HOST: result_content}
        self.policy = policy

    def prepare(self, message: Message) -> Message:
        """The message that the checks judge: with real values for its markers, and marked if it is a later round."""
        if message.direction is TO_SERVER and message.kind is REQUEST:
            message = self._hidden_values.restore(message)
            if self._continuations.is_later_round(message):
                return replace(message, is_later_round=True)
        return message

    def run(self, message: Message, finished: Mapping[Check, Verdict]) -> Verdict | Deferral:
        """Run the checks up to the first that refuses or defers. `finished` has the results of earlier deferrals."""
        total = PASS
        for check in self.checks[message.direction, message.kind]:
            try:
                verdict = finished[check] if finished and check in finished else check(message, total)
            except Exception as error:
                verdict = from_error(error, message, _name(check))
            if verdict is not PASS:
                if verdict.deferred:
                    return Deferral(check, partial(_finish, verdict.deferred, message, check))
                total = total.plus(verdict)
                if total.refusal:
                    break
        return total

    def run_to_end(self, message: Message) -> Verdict:
        """Run the checks and their deferred work on this thread, for a caller that keeps nobody waiting."""
        finished: dict[Check, Verdict] = {}
        while isinstance(outcome := self.run(message, finished), Deferral):
            finished[outcome.check] = outcome.work()
        return outcome

    def scan(self, message: Message) -> Scan:
        """Scan a message that was stopped before its checks, so that it can be recorded."""
        return self._content[message.direction].scan_now(message)

    def tool_definition(self, call: Call) -> Object | None:
        """For a call that has passed its checks."""
        is_tool = call.method == "tools/call" and call.direction is TO_SERVER
        return self._catalog.trusted_definition("tool", call.target, self.policy) if is_tool and call.target else None

    def edited(self, message: Message, verdict: Verdict) -> Object:
        """The value to forward: the message with the verdict's edits and, on its way to the host, with notices."""
        value = edits.apply(message.value, verdict.edits, self._scanner) if verdict.edits else message.value
        if message.direction is TO_HOST and (texts := self._continuations.notices_for(message, verdict)):
            schema = self._catalog.output_schema(self._continuations.tool_of(message))
            return notices.add(message, value, texts, schema)
        return value

    def commit(self, message: Message, verdict: Verdict) -> None:
        """Update the session's state for a message that is about to be forwarded."""
        call = message.call
        if message.direction is TO_SERVER:
            if call and message.kind is REQUEST:
                call.notices += verdict.notices
                if message.restoration:
                    self._hidden_values.keep_hiding(message.restoration)
                if message.is_later_round:
                    self._continuations.begin_round(message, call)
                elif verdict.charges:
                    self._call_rules.charge(self.policy, verdict.charges)
            return
        labels = verdict.labels
        if call and message.kind is not REQUEST:
            self._continuations.note_answer(message, call, verdict)
            if call.target is not None and call.method != "resources/subscribe":
                kind: Any = TARGETS[call.method]
                labels |= self.policy.labels_for(call.target, kind)
        if labels:
            self._environment.add_labels(labels, conversation_of(call))
        if verdict.originals:
            self._hidden_values.remember(verdict.originals)


def _check_awaited(message: Message, _: Verdict) -> Verdict:
    if message.call:
        return refuse("Its call was cancelled or timed out meanwhile.") if message.call.is_closed else PASS
    return PASS if message.kind is NOTIFICATION else refuse("It answers no request that is in flight.")


def _finish(work: Callable[[], Verdict], message: Message, check: Check) -> Verdict:
    try:
        verdict = work()
        return _finish(verdict.deferred, message, check) if verdict.deferred else verdict
    except Exception as error:
        return from_error(error, message, _name(check))


def _name(check: Check) -> str:
    return str(getattr(check.func if isinstance(check, partial) else check, "__qualname__", check))
