"""Writes out a message for the user to agree to. Stored approvals are bound to this text, so keep it stable."""

import json
import re
from decimal import Decimal
from functools import reduce
from operator import getitem

from mcpguard.detect.findings import Finding
from mcpguard.detect.scanner import Scanner
from mcpguard.guard.message import TO_SERVER, Call, Message
from mcpguard.guard.ports import ConsentText
from mcpguard.guard.verdicts import Refusal, Verdict
from mcpguard.protocol.messages import REQUEST, member, without
from mcpguard.protocol.wire import Json, Object, encode
from mcpguard.terminal import printable

# Nobody can agree to what they have not been shown, so nothing is cut: past this size the message is refused.
_MAX_SHOWN = 2**20
_ONE_WORD = re.compile(r"[\w+/=.-]+")
# By whether the message goes to the server, and whether it is a request.
_WHAT = {
    (True, True): "Send to the server",
    (True, False): "Give the server this answer to",
    (False, True): "Let the server ask the host",
    (False, False): "Show the model this answer to",
}


def consent_text(
    server: str, message: Message, call: Call, verdict: Verdict, edited: Object, scanner: Scanner
) -> ConsentText:
    """`edited` is the value that would be forwarded. A request with restored values is shown with its markers."""
    value = message.restoration.sent if message.restoration else edited
    if len(message.wire) > _MAX_SHOWN or _indentation(value) > 4 * _MAX_SHOWN:
        raise Refusal(f"{' '.join(verdict.questions)} It is too large to show for consent.", verdict.rules)
    what = _WHAT[message.direction is TO_SERVER, message.kind is REQUEST]
    heading = [f"Server: {server}", *verdict.questions, f"{what}: {call.method} {call.target or ''}".strip()]
    exact: list[Json] = [heading, _content(message, value)]

    # A "password" such as `x;reboot` is part of what the user agrees to, so only a plain word may be hidden.
    only_secrets = scanner.profile(hidden_text=False, injection=False, pii=False, patterns={})
    secrets = scanner.scan(exact, encode(exact), only_secrets)
    on_terminal = scanner.redact(exact, [secret for secret in secrets if _is_one_word(secret, exact)])

    assert verdict.scan is not None
    at_rest = _text(scanner.scrub(heading), _content(message, verdict.scan.at_rest or message.value))
    return ConsentText(_text(*exact), _text(*on_terminal), at_rest)


def _content(message: Message, value: Object) -> Object:
    """The body without what differs between a call and its retry. A server's `_meta` stays: a model may read it."""
    varying = ("requestState", "_meta") if message.direction is TO_SERVER else ("requestState",)
    return without(member(value, message.body), *varying)


def _indentation(value: Json) -> int:
    """Estimate the spaces that indenting a value takes. Deep nesting needs hundreds for each item."""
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
