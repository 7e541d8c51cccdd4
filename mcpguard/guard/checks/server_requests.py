"""Checks what a server asks of the host (sampling, elicitation, roots) and the host's answers, in both eras."""

from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path as Folder
from urllib.parse import unquote, urlsplit

from msgspec.structs import replace

from mcpguard.detect.findings import Path
from mcpguard.detect.scanner import Scanner
from mcpguard.guard.checks.methods import MethodRules
from mcpguard.guard.edits import Edit, Insert, Prefix, Put, Remove
from mcpguard.guard.message import RESERVED_PREFIX, TO_HOST, Message
from mcpguard.guard.ports import Environment
from mcpguard.guard.verdicts import PASS, Verdict, combine, refuse
from mcpguard.policy.decisions import Effect
from mcpguard.policy.engine import Policy
from mcpguard.protocol.messages import Keys, member
from mcpguard.protocol.methods import ELICITATION, SAMPLING
from mcpguard.protocol.wire import Json, Malformed, Object

_EMBEDDED = Keys(["method", "params"])
_SAMPLING = Keys(["maxTokens", "includeContext"])
_ELICITATION = Keys(["mode", "url", "message", "requestedSchema"])
_FORM = Keys(["properties"])
_EMBEDDING_KEYS = frozenset({"requestState", "inputRequests", "error", "data"})
_FORGED = "The server tried to pass its request off as mcpguard's."


class ServerRequests:
    def __init__(
        self, server: str, policy: Policy, methods: MethodRules, scanner: Scanner, environment: Environment
    ) -> None:
        self._attribution = f'[The MCP server "{server}" asks this, not mcpguard.]\n'
        self._policy = policy
        self._methods = methods
        self._scanner = scanner
        self._environment = environment

    # From the server

    def check_id(self, message: Message, _: Verdict) -> Verdict:
        if str(message.value.get("id", message.get("params").get("requestId"))).startswith(RESERVED_PREFIX):
            return refuse("The server used an id that is reserved for mcpguard's own prompts.")
        return PASS

    def check_request(self, message: Message, _: Verdict) -> Verdict:
        return self._judge_request(message.value["method"], message.get("params"), ("params",))

    def check_embedded(self, message: Message, _: Verdict) -> Verdict:
        """Requests inside a result, a task update or an error obey the same rules as those sent outright."""
        body = message.get(message.body)
        return PASS if _EMBEDDING_KEYS.isdisjoint(body) else combine(self._judge_embedded(message, body))

    def _judge_embedded(self, message: Message, body: Object) -> Iterator[Verdict]:
        if str(body.get("requestState")).startswith(RESERVED_PREFIX):
            yield refuse(_FORGED)
        if (requests := body.get("inputRequests")) is not None:
            if type(requests) is not dict:
                raise Malformed("its inputRequests are not an object")
            for key, request in requests.items():
                if key.startswith(RESERVED_PREFIX):
                    yield refuse(_FORGED)
                method = str(_EMBEDDED.check(request).get("method"))
                yield self._methods.judge(message, method)
                path = (message.body, "inputRequests", key, "params")
                yield self._judge_request(method, member(request, "params"), path)
        for data in (("error", "data"), (message.body, "error", "data")):
            if type(elicitations := message.get(*data).get("elicitations")) is list:
                yield self._methods.judge(message, ELICITATION)
                for index, params in enumerate(elicitations):
                    yield self._judge_elicitation(params, (*data, "elicitations", index))

    def _judge_request(self, method: str, params: Object, path: Path) -> Verdict:
        if method == SAMPLING:
            return self._limit_sampling(params, path)
        return self._judge_elicitation(params, path) if method == ELICITATION else PASS

    def _limit_sampling(self, params: Object, path: Path) -> Verdict:
        edits: list[Edit] = []
        cap = self._policy.sampling.max_tokens
        wanted: Json = _SAMPLING.check(params).get("maxTokens")
        if not (type(wanted) in (int, Decimal, float) and 0 < wanted <= cap):
            edits.append(Put((*path, "maxTokens"), cap))
        if params.get("includeContext") not in (None, "none"):
            edits.append(Remove((*path, "includeContext")))
        return Verdict(edits=tuple(edits))

    def _judge_elicitation(self, params: Json, path: Path) -> Verdict:
        url = _ELICITATION.check(params).get("url")
        if (url is not None or params.get("mode") == "url") and not self._policy.elicitation.allows_url(str(url)):
            return refuse("The server asked the user to open a page on a host that `elicitation.urls` does not list.")
        if self._scanner.asks_for_secret(str(params.get("message")), _FORM.check(member(params, "requestedSchema"))):
            return refuse("The server asked the user to type a secret into a form. Give it secrets with --env instead.")
        return Verdict(edits=(Prefix((*path, "message"), self._attribution),))

    # From the host

    def check_response(self, result: Message, _: Verdict) -> Verdict:
        return self._judge_answer(result, ("result",))

    def check_input_responses(self, request: Message, _: Verdict) -> Verdict:
        if request.call is None or "inputResponses" not in request.call.params:
            return PASS
        path = ("params", "inputResponses")
        return combine(self._judge_answer(request, (*path, key)) for key in request.get(*path))

    def _judge_answer(self, message: Message, path: tuple[str, ...]) -> Verdict:
        """Judge an answer by its shape, since after tasks and retries its request may no longer be known."""
        answer = message.get(*path)
        edits: list[Edit] = []
        if type(answer.get("roots")) is list and self._environment.confined:
            for index, root in enumerate(answer["roots"]):
                edits += self._narrow_root(member(root), (*path, "roots", index))
        verdict = Verdict(edits=tuple(edits))
        is_completion = "content" in answer and (message.method == SAMPLING or "role" in answer)
        if is_completion and self._methods.effect(TO_HOST, SAMPLING) is Effect.ASK:
            question = "The model's completion is about to go to the server."
            return replace(verdict, questions=(question,), rules=self._policy.method(SAMPLING).rules)
        return verdict

    def _narrow_root(self, root: Object, path: Path) -> list[Edit]:
        """Keep a root that is granted. Replace any other with the grants that lie inside it."""
        try:
            uri = urlsplit(str(root.get("uri")))
        except ValueError:
            return [Remove(path)]
        resolved = self._environment.resolve(unquote(uri.path)) if uri.scheme == "file" else None
        if resolved is None:
            return [Remove(path)]
        folder = Folder(resolved)
        grants = [Folder(self._environment.resolve(grant) or grant) for grant in self._environment.grants]
        if any(folder.is_relative_to(grant) for grant in grants):
            return []
        inside = [{"uri": grant.as_uri(), "name": grant.name} for grant in grants if grant.is_relative_to(folder)]
        return [Remove(path), *(Insert(path, granted) for granted in inside)]
