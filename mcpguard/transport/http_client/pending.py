"""Hands a remote server's messages to the guard, and tracks which requests still wait for their response."""

from collections.abc import Callable
from dataclasses import dataclass, field

import anyio
import msgspec

from mcpguard.protocol.framing import Oversized
from mcpguard.protocol.messages import Code, Remains, RequestId, is_id
from mcpguard.protocol.wire import Json, Malformed, Object, encode, parse
from mcpguard.transport.http_client.endpoint import DeliveryError, StatusError
from mcpguard.transport.http_common.sse import Data
from mcpguard.transport.peer import Inbox


@dataclass(eq=False)
class PendingRequest:
    """A request that waits for its response."""

    id: RequestId
    review: Callable[[Object], Object | None] | None
    """Sees the answer first, and returns what the guard gets in its place."""
    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    done: anyio.Event = field(default_factory=anyio.Event)


class _Envelope(msgspec.Struct):
    id: int | str | None = None
    method: str | None = None


# Skips over the rest without building it: the guard does the strict parse.
_peek = msgspec.json.Decoder(_Envelope | list[_Envelope]).decode


class PendingRequests:
    def __init__(self, inbox: Inbox) -> None:
        self.inbox = inbox
        self._pending: dict[RequestId, PendingRequest] = {}

    def expect(self, id: RequestId, review: Callable[[Object], Object | None] | None = None) -> PendingRequest:
        pending = self._pending[id] = PendingRequest(id, review)
        return pending

    def cancel(self, id: Json) -> None:
        if is_id(id) and (pending := self._take(id)):
            pending.scope.cancel()

    def deliver(self, data: Data, *, about: PendingRequest | None = None) -> None:
        """`about` is the request whose HTTP response carried `data`. An error without an id is taken to answer it."""
        ids = _answered_ids(data)
        if about and ids == [None] and isinstance(data, bytes) and "error" in (answer := _object(data)):
            self._answer(about, answer)
            return
        answered = [pending for id in ids if (pending := self._take(id))]
        if isinstance(data, Oversized):
            self.inbox.oversized(*data)
        elif len(answered) == 1 and (review := answered[0].review) and (answer := _object(data)):
            if reviewed := review(answer):
                self.inbox.message(data if reviewed is answer else encode(reviewed))
        else:
            self.inbox.message(data)

    def fail(self, pending: PendingRequest, failure: DeliveryError) -> None:
        theirs = failure.error if isinstance(failure, StatusError) else None
        error = theirs or {"code": Code.UNANSWERED.value, "message": f"mcpguard: {failure}"}
        self._answer(pending, {"jsonrpc": "2.0", "error": error})

    def _answer(self, pending: PendingRequest, answer: Object) -> None:
        if not pending.done.is_set():
            self.deliver(encode({**answer, "id": pending.id}))

    def _take(self, id: RequestId | None) -> PendingRequest | None:
        if type(id) is str and id not in self._pending:  # some servers quote the number, and the guard accepts that
            id = next((ours for ours in self._pending if str(ours) == id), None)
        if id is None or id not in self._pending:
            return None
        pending = self._pending.pop(id)
        pending.done.set()
        return pending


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
