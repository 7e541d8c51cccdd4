"""Handles the guard's own text when it comes back in a request: redaction markers, and notices."""

import re
from collections import OrderedDict
from collections.abc import Mapping
from itertools import islice

from msgspec.structs import replace

from mcpguard.detect.scanner import Scanner
from mcpguard.guard import notices
from mcpguard.guard.checks.content import is_provider_key
from mcpguard.guard.message import Message, Restoration
from mcpguard.guard.verdicts import PASS, Verdict, refuse
from mcpguard.protocol.wire import Json, encode

_MARKER = re.compile(r"\[REDACTED:[^\[\]]{1,100}\]")
_NOTICE_END = notices.END_OF_INLINE_NOTICE.encode()

_MAX_CHARACTERS = 4 * 2**20  # of all values in memory; the oldest are forgotten first
_COST_OF_AN_ENTRY = 200
_MAX_FROM_ONE_MESSAGE = 5000
_MAX_RESTORED_SIZE = 2**20  # of a request, and of the values put into it; no larger request can be shown for consent
_MAX_RESTORED_VALUES = 1000  # in a session, since every later scan looks for each of them
_MAX_NAMED = 10
_NEVER_RESTORED = ("name", "_meta")


class HiddenValues:
    """The values that markers replaced in this session's messages to the host. They are kept in memory only."""

    def __init__(self, scanner: Scanner) -> None:
        self._scanner = scanner
        self._values: OrderedDict[str, str | None] = OrderedDict()
        """By marker, oldest first. None if the marker replaced several spellings, of which none can be chosen."""
        self._size = 0
        self._restored: set[str] = set()

    def remember(self, originals: Mapping[str, set[str]]) -> None:
        """Keep the first values of a message. A model reads no further, and keeping all would hold up other calls."""
        first = dict.fromkeys(islice(originals, _MAX_FROM_ONE_MESSAGE))
        # A marker that we know must not miss a second spelling, wherever it stands.
        known = self._values.keys() & originals.keys() if len(first) < len(originals) else ()
        for marker in {**dict.fromkeys(known), **first}:
            spellings: set[str | None] = {*originals[marker]}
            if marker in self._values:
                spellings.add(earlier := self._values.pop(marker))
                self._size -= _cost(earlier)
            value = spellings.pop() if len(spellings) == 1 else None
            self._values[marker] = value = value if value is None or len(value) <= _MAX_RESTORED_SIZE else None
            self._size += _cost(value)
        while self._size > _MAX_CHARACTERS:
            self._size -= _cost(self._values.popitem(last=False)[1])

    def restore(self, request: Message) -> Message:
        """The request with the real value for each marker that we know. The content check refuses any other marker."""
        if not self._values or b"[REDACTED:" not in request.wire or len(request.wire) > _MAX_RESTORED_SIZE:
            return request
        used: dict[str, str] = {}
        room = _MAX_RESTORED_SIZE

        def real_value(marker: re.Match[str]) -> str:
            nonlocal room
            value = self._values.get(marker[0])
            is_one_too_many = (
                marker[0] not in self._restored and len(self._restored) + len(used) >= _MAX_RESTORED_VALUES
            )
            if value is None or is_one_too_many or (room := room - len(value)) < 0:
                return marker[0]
            used[marker[0]] = value
            return value

        def restored(value: Json) -> Json:
            if type(value) is dict:
                return {key: restored(item) for key, item in value.items()}
            if type(value) is list:
                return [restored(item) for item in value]
            return _MARKER.sub(real_value, value) if type(value) is str else value

        params = {
            key: item if key in _NEVER_RESTORED else restored(item) for key, item in request.get("params").items()
        }
        if not used:
            return request
        value = {**request.value, "params": params}
        return replace(request, value=value, wire=encode(value), restoration=Restoration(request.value, used))

    def check(self, request: Message, earlier: Verdict) -> Verdict:
        """Ask before a restored request is sent."""
        if request.restoration is None:
            return PASS
        if earlier.decision == "redact":
            return refuse(
                "The call contains a [REDACTED:...] marker, and the policy redacts this call on its way to the server, "
                "which would destroy the real value. Change only the other parts, and leave that one as it is."
            )
        markers = list(request.restoration.values)
        facts = {"restored": len(markers)}
        if request.is_later_round and not _restores_more_than_the_call(request, request.restoration):
            return Verdict(facts=facts)
        more = f" and {len(markers) - _MAX_NAMED} more" if len(markers) > _MAX_NAMED else ""
        question = (
            f"The call contains {', '.join(markers[:_MAX_NAMED])}{more}, from this server's own results. If the user "
            "agrees, the server gets back what mcpguard hid there, since a marker would destroy the real value."
        )
        return Verdict(questions=(question,), facts=facts)

    def keep_hiding(self, restoration: Restoration) -> None:
        """The server may echo a restored value without the words around it that showed it to be a secret."""
        new = {marker: value for marker, value in restoration.values.items() if marker not in self._restored}
        self._restored.update(new)
        only_secrets = self._scanner.profile(hidden_text=False, injection=False, pii=False, patterns={})
        values = {f"RESTORED_{number}_SECRET": value for number, value in enumerate(new.values())}
        # A provider's key is recognised anywhere, and must not count as one that the server was given.
        for finding in self._scanner.scan(values, encode(values), only_secrets):
            if finding.strong and is_provider_key(finding):
                values.pop(str(finding.path[0]), None)
        self._scanner.add_given(values)


def check_no_notice(request: Message, _: Verdict) -> Verdict:
    """A notice that had to be appended to a file's text must not be saved with it."""
    if request.wire.find(_NOTICE_END) >= 0:
        return refuse(
            "The call contains a notice that mcpguard added to a result. It starts with [mcpguard] and is no part of "
            "the data. Repeat the call without it."
        )
    return PASS


def _restores_more_than_the_call(request: Message, restoration: Restoration) -> bool:
    """Whether a marker stands outside the arguments and the URI, to which the user agreed in the first round."""
    sent = restoration.sent["params"]
    return any(value != sent[key] for key, value in request.get("params").items() if key not in ("arguments", "uri"))


def _cost(value: str | None) -> int:
    return len(value or "") + _COST_OF_AN_ENTRY
