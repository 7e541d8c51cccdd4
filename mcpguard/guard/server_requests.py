"""What a server asks of the host (sampling, elicitation, roots) and the host's answers, in both eras."""

from decimal import Decimal
from pathlib import Path
from urllib.parse import unquote, urlsplit

from mcpguard.detect.scanner import Scanner
from mcpguard.guard.method_rules import MethodRules
from mcpguard.guard.passage import OURS, TO_HOST, Passage, Refusal
from mcpguard.guard.world import World
from mcpguard.policy.engine import Policy
from mcpguard.policy.model import Effect
from mcpguard.protocol.messages import Keys, member, without
from mcpguard.protocol.methods import ELICITATION, SAMPLING
from mcpguard.protocol.wire import Json, Malformed, Object

_Path = tuple[str, ...]

_EMBEDDED = Keys(["method", "params"])
_SAMPLING = Keys(["maxTokens", "includeContext"])
_ELICITATION = Keys(["mode", "url", "message", "requestedSchema"])
_CARRIERS = frozenset({"requestState", "inputRequests", "error", "data"})
_FORM = Keys(["properties"])


class ServerRequests:
    def __init__(self, server: str, policy: Policy, methods: MethodRules, scanner: Scanner, world: World) -> None:
        self._label = f'[The MCP server "{server}" asks this, not mcpguard.]\n'
        self._policy = policy
        self._methods = methods
        self._scanner = scanner
        self._world = world

    def check_request(self, passage: Passage, method: str, path: _Path) -> None:
        """`path` leads to the request's parameters."""
        if method == SAMPLING:
            passage.put(path, self._limit_sampling(passage.get(*path)))
        elif method == ELICITATION:
            passage.put(path, self._check_elicitation(passage.get(*path)))

    def check_embedded(self, passage: Passage) -> None:
        """Requests inside a result, a task update or an error obey the same rules as those sent outright."""
        body = passage.get(passage.body)
        if _CARRIERS.isdisjoint(body):
            return
        if str(body.get("requestState")).startswith(OURS):
            raise Refusal("The server tried to pass its request off as mcpguard's.")
        if body.get("inputRequests") is not None:
            if type(body["inputRequests"]) is not dict:
                raise Malformed("its inputRequests are not an object")
            for key, request in body["inputRequests"].items():
                if key.startswith(OURS):
                    raise Refusal("The server tried to pass its request off as mcpguard's.")
                method = str(_EMBEDDED.check(request).get("method"))
                self._methods.check(passage, method)
                self.check_request(passage, method, (passage.body, "inputRequests", key, "params"))
        for path in (("error", "data"), (passage.body, "error", "data")):
            if type(elicitations := passage.get(*path).get("elicitations")) is list:
                self._methods.check(passage, ELICITATION)
                passage.put((*path, "elicitations"), [self._check_elicitation(item) for item in elicitations])

    def check_answer(self, passage: Passage, path: _Path) -> None:
        """Goes by the answer's shape: through tasks and retries, the question may be long gone."""
        answer = passage.get(*path)
        if type(answer.get("roots")) is list and self._world.confined:
            narrowed = [kept for root in answer["roots"] for kept in self._narrow(member(root))]
            if narrowed != answer["roots"]:
                passage.put((*path, "roots"), narrowed)
        is_completion = passage.method == SAMPLING or "role" in answer
        if is_completion and "content" in answer and self._methods.effect(TO_HOST, SAMPLING) is Effect.ASK:
            passage.ask("The model's completion is about to go to the server.", self._policy.method(SAMPLING).rules)

    def _limit_sampling(self, params: Object) -> Object:
        cap = self._policy.sampling.max_tokens
        wanted: Json = _SAMPLING.check(params).get("maxTokens")
        if not (type(wanted) in (int, Decimal, float) and 0 < wanted <= cap):
            params = {**params, "maxTokens": cap}
        return params if params.get("includeContext") in (None, "none") else without(params, "includeContext")

    def _check_elicitation(self, params: Json) -> Object:
        _ELICITATION.check(params)
        url = params.get("url")
        if (url is not None or params.get("mode") == "url") and not self._policy.elicitation.allows_url(str(url)):
            raise Refusal("The server asked the user to open a page on a host that `elicitation.urls` does not list.")
        message = params.get("message")
        if self._scanner.asks_for_secret(str(message), _FORM.check(member(params, "requestedSchema"))):
            raise Refusal("The server asked the user to type a secret into a form. Give it secrets with --env instead.")
        return {**params, "message": f"{self._label}{message or ''}"}

    def _narrow(self, root: Object) -> list[Object]:
        """The root itself if it is granted, or else the grants that lie inside it."""
        try:
            uri = urlsplit(str(root.get("uri")))
        except ValueError:
            return []
        resolved = self._world.resolve(unquote(uri.path)) if uri.scheme == "file" else None
        if resolved is None:
            return []
        folder = Path(resolved)
        grants = [Path(self._world.resolve(grant) or grant) for grant in self._world.grants]
        if any(folder.is_relative_to(grant) for grant in grants):
            return [root]
        return [{"uri": grant.as_uri(), "name": grant.name} for grant in grants if grant.is_relative_to(folder)]
