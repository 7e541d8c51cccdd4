"""Hands a remote server's messages to the guard, and notices which request each one answers."""

from collections.abc import Callable
from dataclasses import dataclass, field

import anyio
import msgspec

from mcpguard.protocol.framing import Oversized
from mcpguard.protocol.messages import Code, Remains, RequestId, is_id
from mcpguard.protocol.wire import Json, Malformed, Object, encode, parse
from mcpguard.transport.http.endpoint import Failure, Rejection
from mcpguard.transport.http.events import Data
from mcpguard.transport.peer import Inbox


@dataclass(eq=False)
class Wait:
    """A request that is due its one answer."""

    id: RequestId
    review: Callable[[Object], Object | None] | None
    """Sees the answer first, and returns what the guard gets in its place."""
    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    over: anyio.Event = field(default_factory=anyio.Event)


class _Envelope(msgspec.Struct):
    id: int | str | None = None
    method: str | None = None


# Skips over the rest without building it: the guard does the strict parse.
_peek = msgspec.json.Decoder(_Envelope | list[_Envelope]).decode


class Answers:
    def __init__(self, inbox: Inbox) -> None:
        self.inbox = inbox
        self._waits: dict[RequestId, Wait] = {}

    def expect(self, id: RequestId, review: Callable[[Object], Object | None] | None = None) -> Wait:
        wait = self._waits[id] = Wait(id, review)
        return wait

    def cancel(self, id: Json) -> None:
        if is_id(id) and (wait := self._take(id)):
            wait.scope.cancel()

    def deliver(self, data: Data, *, about: Wait | None = None) -> None:
        """`about` is the request on whose response this came, which an error without an id must mean."""
        ids = _answered_ids(data)
        if about and ids == [None] and isinstance(data, bytes) and "error" in (answer := _object(data)):
            self._answer(about, answer)
            return
        waits = [wait for id in ids if (wait := self._take(id))]
        if isinstance(data, Oversized):
            self.inbox.oversized(*data)
        elif len(waits) == 1 and (review := waits[0].review) and (answer := _object(data)):
            if reviewed := review(answer):
                self.inbox.message(data if reviewed is answer else encode(reviewed))
        else:
            self.inbox.message(data)

    def fail(self, wait: Wait, failure: Failure) -> None:
        theirs = failure.error if isinstance(failure, Rejection) else None
        error = theirs or {"code": Code.UNANSWERED.value, "message": f"mcpguard: {failure}"}
        self._answer(wait, {"jsonrpc": "2.0", "error": error})

    def _answer(self, wait: Wait, answer: Object) -> None:
        if not wait.over.is_set():
            self.deliver(encode({**answer, "id": wait.id}))

    def _take(self, id: RequestId | None) -> Wait | None:
        if type(id) is str and id not in self._waits:  # some servers quote the number, and the guard accepts that
            id = next((ours for ours in self._waits if str(ours) == id), None)
        if id is None or id not in self._waits:
            return None
        wait = self._waits.pop(id)
        wait.over.set()
        return wait


def _answered_ids(data: Data) -> list[RequestId | None]:
    if isinstance(data, Oversized):
        remains = Remains.of_bytes(*data)
    else:
        try:
            found = _peek(data)
            return [item.id for item in (found if isinstance(found, list) else [found]) if item.method is None]
        except (ValueError, RecursionError):
            remains = Remains.of_bytes(data[:1024], data[-1024:])
    return [remains.id] if remains.is_response else []


def _object(data: bytes) -> Object:
    try:
        value = parse(data)[0]
    except Malformed:
        return {}
    return value if type(value) is dict else {}
