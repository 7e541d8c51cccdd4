"""Asks the user about a held message, through the host where it can and through the terminal where not."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from mcpguard.guard.passage import OURS, Call, Passage, Refusal
from mcpguard.guard.wording import Wording
from mcpguard.guard.world import Outlet, Question, World
from mcpguard.protocol import messages, revisions
from mcpguard.protocol.messages import member
from mcpguard.protocol.methods import ELICITATION, MULTI_ROUND
from mcpguard.protocol.wire import Object

ANSWER_KEY = f"{OURS}consent"

_MAX_HOLDS = 100
_SCOPES = {"once": "This once", "session": "Until this session ends", "1h": "For an hour", "1d": "For a day"}
_FORM = {
    "type": "object",
    "properties": {
        "scope": {
            "type": "string",
            "title": "Allow exactly this",
            "enum": list(_SCOPES),
            "enumNames": list(_SCOPES.values()),
            "default": "once",
        }
    },
}


class NeedsApproval(Refusal):
    """The host cannot ask, so the user must answer on a terminal."""


@dataclass(frozen=True)
class Hold:
    id: str
    passage: Passage
    call: Call
    question: Question
    since: float


class Prompt(NamedTuple):
    message: Object
    for_log: Object


class Consent:
    def __init__(self, wording: Wording, timeout: Callable[[], float], world: World, outlet: Outlet) -> None:
        self._wording = wording
        self._timeout = timeout
        self._world = world
        self._outlet = outlet
        self._holds: dict[str, Hold] = {}
        """By an unguessable token, which is the prompt's id or its `requestState`."""

    def seek(self, passage: Passage, agreed: Hold | None) -> Prompt | None:
        """None if the user has agreed to exactly this. Otherwise holds it, and returns the prompt for the host."""
        call = passage.call
        if call is None:
            raise Refusal(f"{' '.join(passage.questions)} A notification cannot wait for consent.", passage.rules)
        question = self._wording.question(passage, call)
        if agreed and agreed.question.exact == question.exact:
            passage.consent = agreed.id
            return None
        if stored := self._world.consents.use(question):
            passage.consent = stored
            self._record(stored, call, "used")
            return None

        passage.decision, passage.reason = "ask", " ".join(passage.questions)
        can_wait = not call.modern or call.method in MULTI_ROUND
        if not (can_wait and revisions.shows_forms(call.capabilities)):
            passage.consent = self._world.consents.request(question)
            self._record(passage.consent, call, "asked", via="terminal")
            raise NeedsApproval(
                f"{passage.reason} This needs the user's consent, and this host cannot ask for it. Ask the user to run "
                f"`mcpguard approve {passage.consent}` in their own terminal, then repeat the call unchanged.",
                passage.rules,
            )
        self._expire()
        if len(self._holds) >= _MAX_HOLDS:
            raise Refusal(f"{_MAX_HOLDS} messages are already waiting for the user's consent.", passage.rules)
        token, passage.consent = OURS + secrets.token_urlsafe(24), secrets.token_hex(4)
        self._record(passage.consent, call, "asked", via="elicitation")
        self._holds[token] = Hold(passage.consent, passage, call, question, self._world.now())
        return Prompt(_prompt(call, token, question.exact), _prompt(call, token, question.at_rest))

    def take(self, token: str) -> Hold | None:
        """A token works once."""
        self._expire()
        return self._holds.pop(token, None)

    def hear(self, hold: Hold, answer: Object) -> None:
        """Raises Refusal unless the user agreed."""
        if answer.get("action") != "accept":
            self._record(hold.id, hold.call, "refused", via="elicitation")
            raise Refusal(f"The user did not agree. {' '.join(hold.passage.questions)}", hold.passage.rules)
        scope = str(member(answer, "content").get("scope"))
        scope = scope if scope in _SCOPES else "once"
        self._record(hold.id, hold.call, "granted", via="elicitation", scope=scope)
        if scope != "once":
            self._world.consents.remember(hold.id, hold.question, scope)

    def withdraw(self, call_key: tuple[object, object]) -> list[str]:
        """Forgets the holds of a call, given by direction and id. Returns the ids of prompts that are still open."""
        holds = {token: hold for token, hold in self._holds.items() if (hold.call.direction, hold.call.id) == call_key}
        for token in holds:
            del self._holds[token]
        for hold in holds.values():
            self._record(hold.id, hold.call, "cancelled")
        return [token for token, hold in holds.items() if not hold.call.modern]

    def _expire(self) -> None:
        """Modern prompts only: no call stays open behind them to time out."""
        before = self._world.now() - self._timeout()
        self._holds = {
            token: hold for token, hold in self._holds.items() if hold.since >= before or not hold.call.modern
        }

    def _record(self, id: str, call: Call, outcome: str, **details: str) -> None:
        about = {"id": call.id, "method": call.method, "tool": call.target}
        short = {key: value if len(str(value)) <= 1000 else None for key, value in about.items()}
        self._outlet.record("consent", consent=id, outcome=outcome, **short, **details)


def _prompt(call: Call, token: str, text: str) -> Object:
    params = {"message": f"mcpguard needs your consent.\n\n{text}", "requestedSchema": _FORM}
    if not call.modern:
        return messages.request(token, ELICITATION, params)
    prompts = {ANSWER_KEY: {"method": ELICITATION, "params": {"mode": "form", **params}}}
    return messages.result(call.id, {"resultType": "input_required", "inputRequests": prompts, "requestState": token})
