"""The requests in flight. Each gets exactly one answer, unless it is cancelled."""

import itertools
from collections import deque
from collections.abc import Iterator

from mcpguard.guard.passage import TO_HOST, TO_SERVER, Call, Direction, Refusal
from mcpguard.guard.world import Outlet, World
from mcpguard.protocol.batches import Encoded
from mcpguard.protocol.messages import Code, RequestId, is_id
from mcpguard.protocol.methods import SUBSCRIPTION
from mcpguard.protocol.wire import Json, Object

_MAX_IN_FLIGHT = 10_000
_MAX_HELD_BYTES = 128 * 2**20  # of the requests in flight each way, which are kept until they are answered
_SMALL = 4096
_MAX_NAMED = 20


class Calls:
    def __init__(self, world: World, outlet: Outlet) -> None:
        self._now = world.now
        self._outlet = outlet
        self._keys = itertools.count(1)
        self._ended: deque[tuple[float, RequestId, str, str | None]] = deque(maxlen=_MAX_NAMED)
        self._open: dict[Direction, dict[object, Call]] = {TO_SERVER: {}, TO_HOST: {}}
        self._large: dict[Direction, dict[object, int]] = {TO_SERVER: {}, TO_HOST: {}}

    def __iter__(self) -> Iterator[Call]:
        return iter([*self._open[TO_SERVER].values(), *self._open[TO_HOST].values()])

    def open(self, call: Call, size: int) -> None:
        if call.batch:
            call.batch.expect()
        calls = self._open[call.direction]
        if call.id in calls:
            raise Refusal("A request with this id is still in flight.", code=Code.INVALID_REQUEST)
        if len(calls) >= _MAX_IN_FLIGHT:
            raise Refusal(f"{_MAX_IN_FLIGHT:,} requests are already in flight.")
        if size > _SMALL:
            large = self._large[call.direction]
            if sum(large.values()) > _MAX_HELD_BYTES:
                raise Refusal(f"Requests of more than {_MAX_HELD_BYTES // 2**20} MiB in all are already in flight.")
            large[call.id], call.is_large = size, True
        calls[call.id] = call

    def begin(self, call: Call, wire: bytes) -> None:
        """The request is about to be forwarded."""
        call.awaits_peer = True
        if call.direction is TO_SERVER:
            call.key = next(self._keys)
            self._outlet.begin_call(call.key, wire)

    def end(self, call: Call, answer: bytes | None) -> None:
        """The server has answered the call, or nobody waits for its answer any more."""
        if call.key is not None:
            key, call.key = call.key, None
            call.notices += tuple(self._outlet.end_call(key, answer))

    def find(self, direction: Direction, id: Json) -> Call | None:
        return self._open[direction].get(id) if is_id(id) else None

    def answered_by(self, direction: Direction, id: Json) -> Call | None:
        """The call that a response travelling in `direction` answers. No second response will match it."""
        calls = self._open[TO_SERVER if direction is TO_HOST else TO_HOST]
        call = calls.get(id) if is_id(id) else None
        if call is None and type(id) is str and id.isascii() and id.isdigit() and len(id) < 20 and str(int(id)) == id:
            call = calls.get(int(id))  # some servers quote the number, and clients accept that
        if call is None or not call.awaits_peer:
            return None
        call.awaits_peer = False
        if direction is TO_HOST:
            self._ended.append((self._now(), call.id, call.method, call.logged_target))
        return call

    def with_server(self, within: float) -> list[Object]:
        """What the server is working on, or was in the last `within` seconds."""
        since = self._now() - within
        named = [call for ended, *call in self._ended if ended > since] + [
            [call.id, call.method, call.logged_target]
            for call in self._open[TO_SERVER].values()
            if call.awaits_peer and call.method != SUBSCRIPTION
        ]
        return [{"id": id, "method": method, "tool": tool} for id, method, tool in named[-_MAX_NAMED:]]

    def close(self, call: Call, answer: Encoded | None) -> None:
        self.end(call, None)
        calls = self._open[call.direction]
        if calls.get(call.id) is call:
            del calls[call.id]
            if call.is_large:
                del self._large[call.direction][call.id]
        if call.batch:
            call.batch.settle(answer)
        elif answer:
            self._outlet.send(TO_HOST if call.direction is TO_SERVER else TO_SERVER, *answer)
