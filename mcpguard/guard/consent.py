"""Asks the user about a held message, through the host where it can and through the terminal where not."""

import json
import secrets
from dataclasses import dataclass
from decimal import Decimal

from mcpguard.guard.passage import OURS, REQUEST, TO_SERVER, Call, Passage, Refusal
from mcpguard.guard.world import Outlet, World
from mcpguard.protocol import messages, revisions
from mcpguard.protocol.messages import member, without
from mcpguard.protocol.methods import ELICITATION, MULTI_ROUND
from mcpguard.protocol.wire import Json, Object
from mcpguard.terminal import printable

ANSWER_KEY = f"{OURS}consent"

# Nobody can agree to what they have not been shown, so nothing is cut: past this size the message is refused.
_MAX_SHOWN = 2**20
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
    shown: str
    since: float


class Consent:
    def __init__(self, server: str, world: World, outlet: Outlet) -> None:
        self._server = server
        self._world = world
        self._outlet = outlet
        self._holds: dict[str, Hold] = {}
        """By an unguessable token, which is the prompt's id or its `requestState`."""

    def seek(self, passage: Passage, agreed: Hold | None) -> Object | None:
        """None if the user has agreed to exactly this. Otherwise holds it, and returns the prompt for the host."""
        call = passage.call
        if call is None:
            raise Refusal(f"{' '.join(passage.questions)} A notification cannot wait for consent.", passage.rules)
        shown = self._show(passage, call)
        if agreed and agreed.shown == shown:
            passage.consent = agreed.id
            return None
        if stored := self._world.consents.use(shown):
            passage.consent = stored
            self._record(stored, call, "used")
            return None

        passage.decision, passage.reason = "ask", " ".join(passage.questions)
        can_wait = not call.modern or call.method in MULTI_ROUND
        if not (can_wait and revisions.shows_forms(call.capabilities)):
            passage.consent = self._world.consents.request(shown)
            self._record(passage.consent, call, "asked", via="terminal")
            raise NeedsApproval(
                f"{passage.reason} This needs the user's consent, and this host cannot ask for it. Ask the user to run "
                f"`mcpguard approve {passage.consent}` in their own terminal, then repeat the call unchanged.",
                passage.rules,
            )
        if len(self._holds) >= _MAX_HOLDS:
            raise Refusal(f"{_MAX_HOLDS} messages are already waiting for the user's consent.", passage.rules)
        token, passage.consent = OURS + secrets.token_urlsafe(24), secrets.token_hex(4)
        self._record(passage.consent, call, "asked", via="elicitation")
        self._holds[token] = Hold(passage.consent, passage, call, shown, self._world.now())
        params = {"message": f"mcpguard needs your consent.\n\n{shown}", "requestedSchema": _FORM}
        if not call.modern:
            return messages.request(token, ELICITATION, params)
        prompts = {ANSWER_KEY: {"method": ELICITATION, "params": {"mode": "form", **params}}}
        return messages.result(
            call.id, {"resultType": "input_required", "inputRequests": prompts, "requestState": token}
        )

    def take(self, token: str) -> Hold | None:
        """A token works once."""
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
            self._world.consents.remember(hold.id, hold.shown, scope)

    def withdraw(self, call_key: tuple[object, object]) -> list[str]:
        """Forgets the holds of a call, given by direction and id. Returns the ids of prompts that are still open."""
        holds = {token: hold for token, hold in self._holds.items() if (hold.call.direction, hold.call.id) == call_key}
        for token in holds:
            del self._holds[token]
        for hold in holds.values():
            self._record(hold.id, hold.call, "cancelled")
        return [token for token, hold in holds.items() if not hold.call.modern]

    def expire(self, before: float) -> None:
        """Modern prompts only: no call stays open behind them to time out."""
        self._holds = {
            token: hold for token, hold in self._holds.items() if hold.since >= before or not hold.call.modern
        }

    def _show(self, passage: Passage, call: Call) -> str:
        if passage.kind is REQUEST:
            what = "Send to the server" if passage.direction is TO_SERVER else "Let the server ask the host"
        else:
            what = (
                "Give the server this answer to" if passage.direction is TO_SERVER else "Show the model this answer to"
            )
        content = without(passage.get(passage.body), "_meta", "requestState")
        lines = [f"Server: {self._server}", *passage.questions, f"{what}: {call.method} {call.target or ''}".strip()]
        body = json.dumps(content, indent=2, sort_keys=True, ensure_ascii=False, default=_exact_number)
        if len(body) > _MAX_SHOWN:
            raise Refusal(f"{' '.join(passage.questions)} It is too large to show for consent.", passage.rules)
        return "\n".join([*map(printable, lines), printable(body, keep="\n")])

    def _record(self, id: str, call: Call, outcome: str, **details: str) -> None:
        about = {"id": call.id, "method": call.method, "tool": call.target}
        short = {key: value if len(str(value)) <= 1000 else None for key, value in about.items()}
        self._outlet.record("consent", consent=id, outcome=outcome, **short, **details)


def _exact_number(number: Decimal) -> Json:
    return float(number) if Decimal(repr(float(number))) == number else str(number)
