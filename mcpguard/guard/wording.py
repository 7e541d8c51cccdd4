"""Puts a held message into words for the user."""

import json
import re
from decimal import Decimal
from functools import reduce
from operator import getitem

from mcpguard.detect.findings import Finding
from mcpguard.detect.scanner import Scanner
from mcpguard.guard.journal import Journal
from mcpguard.guard.passage import TO_SERVER, Call, Passage, Refusal
from mcpguard.guard.world import Question
from mcpguard.protocol.messages import REQUEST, member, without
from mcpguard.protocol.wire import Json, Object, encode
from mcpguard.terminal import printable

# Nobody can agree to what they have not been shown, so nothing is cut: past this size the message is refused.
_MAX_SHOWN = 2**20
_ONE_WORD = re.compile(r"[\w+/=.-]+")
_WHAT = {
    (True, True): "Send to the server",
    (True, False): "Give the server this answer to",
    (False, True): "Let the server ask the host",
    (False, False): "Show the model this answer to",
}


class Wording:
    def __init__(self, server: str, scanner: Scanner, journal: Journal) -> None:
        self._server = server
        self._scanner = scanner
        self._journal = journal
        self._only_secrets = scanner.profile(hidden_text=False, injection=False, pii=False, patterns={})

    def question(self, passage: Passage, call: Call) -> Question:
        if len(passage.wire) > _MAX_SHOWN or _indentation(passage.message) > 4 * _MAX_SHOWN:
            raise Refusal(f"{' '.join(passage.questions)} It is too large to show for consent.", passage.rules)
        what = _WHAT[passage.direction is TO_SERVER, passage.kind is REQUEST]
        heading = [f"Server: {self._server}", *passage.questions, f"{what}: {call.method} {call.target or ''}".strip()]
        shown: list[Json] = [heading, _content(passage, passage.message)]
        # A "password" such as `x;reboot` is part of what the user agrees to, so only a plain word may be hidden.
        secrets = self._scanner.scan(shown, encode(shown), self._only_secrets)
        on_terminal = self._scanner.redact(shown, [secret for secret in secrets if _is_one_word(secret, shown)])
        at_rest: list[Json] = [self._scanner.scrub(heading), _content(passage, self._journal.at_rest(passage))]
        return Question(_text(*shown), _text(*on_terminal), _text(*at_rest))


def _content(passage: Passage, message: Object) -> Object:
    """Without what differs between a call and its retry. A server's `_meta` can reach the model, so that stays."""
    varying = ("requestState", "_meta") if passage.direction is TO_SERVER else ("requestState",)
    return without(member(message, passage.body), *varying)


def _indentation(value: Json) -> int:
    """About how many spaces showing it takes: many values far down need hundreds each."""
    level, depth, spaces = [value], 0, 0
    while level:
        spaces += 2 * depth * len(level)
        inner = (item.values() if type(item) is dict else item for item in level if type(item) in (dict, list))
        level, depth = [child for children in inner for child in children], depth + 1
    return spaces


def _is_one_word(finding: Finding, value: Json) -> bool:
    text = finding.path[-1] if finding.in_key else reduce(getitem, finding.path, value)
    return finding.fingerprint is not None and bool(_ONE_WORD.fullmatch(str(text), finding.start, finding.end))


def _text(heading: list[str], content: Object) -> str:
    body = json.dumps(content, indent=2, sort_keys=True, ensure_ascii=False, default=_exact_number)
    return "\n".join([*map(printable, heading), printable(body, keep="\n")])


def _exact_number(number: Decimal) -> Json:
    return float(number) if Decimal(repr(float(number))) == number else str(number)
