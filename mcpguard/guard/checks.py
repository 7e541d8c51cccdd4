"""Every check on a message, in order. A check rewrites the passage, adds a question to it, or raises Refusal."""

from mcpguard.detect.findings import Category
from mcpguard.detect.scanner import Scanner
from mcpguard.guard import results
from mcpguard.guard.call_rules import CallRules
from mcpguard.guard.catalog import LISTINGS, Catalog
from mcpguard.guard.method_rules import MethodRules
from mcpguard.guard.passage import OURS, TO_HOST, TO_SERVER, Call, Passage, Refusal
from mcpguard.guard.screening import Screen
from mcpguard.guard.server_requests import ServerRequests
from mcpguard.guard.world import Outlet, World
from mcpguard.policy.engine import Policy
from mcpguard.protocol import revisions
from mcpguard.protocol.messages import NOTIFICATION, REQUEST, RESULT, member
from mcpguard.protocol.methods import HANDSHAKES, MULTI_ROUND

_UNTRUSTED = frozenset({"untrusted"})
_DEFINING = HANDSHAKES | {"tools/list", "prompts/list", "resources/templates/list", "skills/list"}


class Checks:
    def __init__(self, server: str, policy: Policy, scanner: Scanner, world: World, outlet: Outlet) -> None:
        self._server = server
        self._scanner = scanner
        self._world = world
        self._outlet = outlet
        self._tasks = results.Tasks()
        self.catalog = Catalog(server, world, outlet)
        self._calls = CallRules(self.catalog, world)
        self.adopt(policy)

    def adopt(self, policy: Policy) -> None:
        methods = MethodRules(policy)
        self.screens = {
            TO_SERVER: Screen(TO_SERVER, policy.input, self._scanner),
            TO_HOST: Screen(TO_HOST, policy.output, self._scanner),
        }
        self._server_requests = ServerRequests(self._server, policy, methods, self._scanner, self._world)
        self._methods = methods
        self.policy = policy

    def run(self, passage: Passage) -> None:
        screen = self.screens[passage.direction]
        defines = passage.kind is RESULT and passage.method in _DEFINING
        passage.findings = self._scanner.scan(passage.sent, passage.wire, screen.profile, definition=defines)
        if passage.direction is TO_SERVER:
            self._check_from_host(passage, screen)
        else:
            self._check_from_server(passage, screen)

    def settle(self, passage: Passage) -> None:
        """The message is about to be forwarded: note what that changes."""
        call = passage.call
        if passage.direction is TO_SERVER:
            if call and (passage.charges or passage.continues):
                self._calls.settle(passage, call)
            return
        # A few honest tools in a thousand get a weak finding, and that must not taint the host for good.
        if passage.findings and any(
            finding.category is Category.INJECTION and (finding.strong or passage.method not in LISTINGS)
            for finding in passage.findings
        ):
            self._world.add_labels(_UNTRUSTED)
        if call and passage.kind is not REQUEST:
            result = passage.sent.get("result", {})
            if call.method == "tools/call" and call.target is not None:
                if labels := self.policy.labels_for(call.target):
                    self._world.add_labels(labels)
                if "content" not in result:
                    self._tasks.note(result, call.target)
            if result.get("resultType") == "input_required" and call.method in MULTI_ROUND:
                self._calls.expect_later_round(call, result.get("requestState"))

    def _check_from_host(self, passage: Passage, screen: Screen) -> None:
        call = passage.call
        if call and passage.kind is REQUEST:
            passage.continues = self._calls.is_later_round(call)
            self._methods.check(passage, call.method)
        elif passage.kind is NOTIFICATION:
            self._methods.check(passage, passage.sent["method"])
        if passage.findings:
            screen.apply(passage, passage.findings)
        if call and passage.kind is REQUEST:
            call.notices = passage.notices
            self._calls.judge(passage, call, self.policy)
            self._methods.hide_client_capabilities(passage)
            if "inputResponses" in call.params:
                for key in passage.get("params", "inputResponses"):
                    self._server_requests.check_answer(passage, ("params", "inputResponses", key))
        elif passage.kind is RESULT:
            self._server_requests.check_answer(passage, ("result",))

    def _check_from_server(self, passage: Passage, screen: Screen) -> None:
        call = passage.call
        if passage.kind is REQUEST or passage.kind is NOTIFICATION:
            self._check_server_initiative(passage, screen)
        elif call and passage.kind is RESULT:
            self._check_result(passage, call, screen)
        elif passage.findings:
            screen.apply(passage, passage.findings)
        self._server_requests.check_embedded(passage)
        if call and call.notices:
            passage.notices += call.notices
        if passage.notices:
            self._explain_changes(passage)

    def _check_server_initiative(self, passage: Passage, screen: Screen) -> None:
        method, params = passage.sent["method"], member(passage.sent, "params")
        if str(passage.sent.get("id", params.get("requestId"))).startswith(OURS):
            raise Refusal("The server used an id that is reserved for mcpguard's own prompts.")
        self._methods.check(passage, method)
        if method == "notifications/resources/updated" and not self.policy.listable("resource", str(params.get("uri"))):
            raise Refusal("The policy denies the resource that this is about.")
        if passage.findings:
            screen.apply(passage, passage.findings)
        self._server_requests.check_request(passage, method, ("params",))

    def _check_result(self, passage: Passage, call: Call, screen: Screen) -> None:
        result_type = passage.sent["result"].get("resultType", "complete")
        # Definitions that came by way of a task would pass the pins by.
        shows_definitions = call.method in LISTINGS or call.method in HANDSHAKES
        if result_type != "complete" and (shows_definitions or result_type not in revisions.RESULT_TYPES):
            raise Refusal("The server answered with a result type that mcpguard cannot check.")
        if call.method in LISTINGS:
            self.catalog.filter_listing(passage, call, self._methods.audience(call), self.policy, screen)
        elif call.method in HANDSHAKES:
            self.catalog.filter_handshake(passage, self._methods.audience(call), self.policy, screen)
            self._methods.hide_server_capabilities(passage)
        elif passage.findings:
            screen.apply(passage, passage.findings)
        if call.method == "resources/read":
            self._drop_denied_contents(passage, call)

    def _drop_denied_contents(self, passage: Passage, call: Call) -> None:
        """Reading a folder can bring its files along."""
        contents = passage.get("result").get("contents")
        if type(contents) is list:
            uris = [str(member(item).get("uri")) for item in passage.sent["result"]["contents"]]
            kept = [
                item
                for item, uri in zip(contents, uris, strict=True)
                if uri == call.target or self._calls.lets_through(passage, uri, self.policy)
            ]
            if len(kept) < len(contents):
                passage.put(("result", "contents"), kept)
                passage.notices += ("Contents that the policy denies were left out.",)

    def _explain_changes(self, passage: Passage) -> None:
        path = results.tool_output_path(passage)
        call = passage.call
        if path:
            tool = (call and call.target) or self._tasks.tool_of(call.params if call else passage.get("params"))
            if tool and (schema := self.catalog.output_schema(tool)):
                results.fit_schema(passage, path, schema)
        results.add_notices(passage, path)
