"""A local server that can be replaced by a new process, without the host having to notice.

The host's requests wait meanwhile. The new process is first told again what lasts for a session: the handshake, the
log level and the subscriptions. No other request is ever sent twice.
"""

import contextlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

import anyio
import anyio.to_thread

from mcpguard.errors import GuardError
from mcpguard.protocol import messages
from mcpguard.protocol.messages import member
from mcpguard.protocol.methods import SUBSCRIPTION
from mcpguard.protocol.wire import Json, Malformed, Object, encode, parse
from mcpguard.transport.peer import Inbox, Observer, ServerPeer

_TIME_TO_ANSWER = 60.0  # for the new process, to each repeated request
_TIME_FOR_LAST_OUTPUT = 1.0
_MAX_REPEATED = 1000
_REPEATED = ("initialize", "notifications/initialized", "logging/setLevel", "resources/subscribe", SUBSCRIPTION)


class _Held(NamedTuple):
    line: bytes
    message: Json
    keys: Sequence[int]


class RelaunchablePeer(ServerPeer):
    """A subclass hears of each call when it really reaches a process, and of each new process."""

    def __init__(self, first: ServerPeer) -> None:
        self.home, self.confined, self.summary = first.home, first.confined, first.summary
        self._adopt(first)
        self._repeated: dict[tuple[str, str], Object] = {}
        self._begun: dict[int, bytes] = {}
        """Calls whose request has not reached a process yet."""
        self._unsent: list[int] = []
        self._working: dict[int, tuple[str, str] | None] = {}
        """Calls that the process has. A subscription comes with its name in `_repeated`."""
        self._held: list[_Held] | None = None
        """Not None from when a relaunch is due until the new process is ready."""
        self._start: Callable[[], ServerPeer] | None = None
        self._observing: ServerPeer | None = None
        self._hurry = self._is_replacing = self._has_ended = False
        self._changed = anyio.Event()
        self._stopping = anyio.Lock()
        self._answers: list[Object] | None = None
        """Not None while the process answers repeated requests, which the host must not see."""
        self.failure: str | None = None
        """Why a new process did not come up."""

    def _adopt(self, peer: ServerPeer) -> None:
        self.current, self.given, self.walls, self.process = peer, peer.given, peer.walls, peer.process
        self._status: int | None = None
        self._is_observed = False
        peer.on_given = lambda given: self.on_given(given) if self.on_given else None
        peer.referee = lambda: self.referee()

    def relaunch(self, start: Callable[[], ServerPeer], *, hurry: bool) -> None:
        """`start` runs on a thread once the old process is gone. Without `hurry`, that first finishes its calls."""
        self._start, self._hurry = start, self._hurry or hurry
        self._held = self._held or []
        self._announce()

    def call_reached(self, key: int, wire: bytes, request: Object) -> None:
        """Its request is about to be written."""

    def leaving(self) -> None:
        """The old process has ended, so what it left unanswered stays so."""

    def launched(self) -> None:
        """`current` is a new process."""

    @property
    def is_relaunch_due(self) -> bool:
        return self._held is not None

    @property
    def has_later_start(self) -> bool:
        """Whether `relaunch` was called again while the current process was being launched."""
        return self._start is not None

    @property
    def working(self) -> list[int]:
        """The keys of the calls that the process owes an answer."""
        return [key for key, subscription in self._working.items() if subscription is None]

    # Calls

    def begin_call(self, key: int, wire: bytes) -> None:
        self._begun[key] = wire
        self._unsent.append(key)

    def send(self, line: bytes, message: Json) -> None:
        keys, self._unsent = self._unsent, []
        if self._held is None:
            self._pass_on(line, message, keys)
        elif keys or self._is_replacing or self._answers is not None or self._held:
            if isinstance(message, dict) and "method" not in message:  # the calls that go on may be waiting for it
                self.current.send(line, message)
            else:
                self._held.append(_Held(line, message, keys))
        else:
            self._pass_on(line, message, keys)

    def _pass_on(self, line: bytes, message: Json, keys: Sequence[int]) -> None:
        members = message if isinstance(message, list) else [message]
        is_wanted, unpaired = not keys, iter(keys)
        for request in members:
            key = next(unpaired, 0) if "method" in request and "id" in request else 0
            if (wire := self._begun.pop(key, None)) is not None:  # or it was cancelled while it waited
                is_wanted = True
                self._working[key] = _name(request) if request["method"] == SUBSCRIPTION else None
                self.current.begin_call(key, wire)
                self.call_reached(key, wire, request)
        if is_wanted:
            for each in members:
                self._remember(each)
            self.current.send(line, message)

    def _remember(self, message: Object) -> None:
        method = message.get("method")
        if method in _REPEATED and len(self._repeated) < _MAX_REPEATED:
            self._repeated[_name(message)] = message
        elif method == "resources/unsubscribe":
            self._repeated.pop(_name({**message, "method": "resources/subscribe"}), None)

    def end_call(self, key: int, wire: bytes | None) -> Sequence[str]:
        if key not in self._working:
            self._begun.pop(key, None)
            return ()
        if subscription := self._working.pop(key):
            self._repeated.pop(subscription, None)
        if self._start:
            self._announce()
        return self.current.end_call(key, wire)

    # One process after another

    async def run(self, inbox: Inbox) -> None:
        try:
            while await self._run_current(inbox):
                await self._replace()
                if self._has_ended:
                    break
        except (GuardError, OSError) as error:
            self.failure = str(error)
        else:
            if self._answers is not None and not self._has_ended:
                self.failure = self.failure or "It ended before it had answered."
        finally:
            self._has_ended = True
            self._announce()

    async def _run_current(self, inbox: Inbox) -> bool:
        """Returns whether the process ended because another is to take its place."""
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._attend, inbox, tasks.cancel_scope)
            await self.current.run(_Sieve(inbox, self))
            tasks.cancel_scope.cancel()
        return self._is_replacing and not self._has_ended

    async def _attend(self, inbox: Inbox, life: anyio.CancelScope) -> None:
        if self._is_replacing:
            self._is_replacing = False
            with anyio.move_on_after(_TIME_TO_ANSWER) as patience:
                await self._repeat_session(inbox)
            if patience.cancelled_caught:
                self.failure = f"It did not answer the repeated handshake within {_TIME_TO_ANSWER:g} s."
            if self.failure:
                life.cancel()
                return
            if not self._start:
                held, self._held = self._held or [], None
                for each in held:
                    self._pass_on(*each)
                self._announce()
        await self._until(lambda: self._start is not None and (self._hurry or not self.working))
        self._is_replacing = True
        await self._stop_current(hurry=self._hurry)

    async def _replace(self) -> None:
        await self._stop_current(hurry=True)
        with anyio.move_on_after(_TIME_FOR_LAST_OUTPUT):
            await self._until(lambda: self._is_observed)
        self.leaving()
        async with self._stopping:
            start, self._start, self._hurry = self._start, None, False
            if start is None or self._has_ended:
                return
            with anyio.CancelScope(shield=True):  # or nobody would stop the new process
                old, new = self.current, await anyio.to_thread.run_sync(start)
            for key in self._working:
                old.end_call(key, None)
                new.begin_call(key, b"")
            self._adopt(new)
            self._announce()
            with anyio.CancelScope(shield=True):
                await self._until(lambda: self._observing is not old)  # which waits on its descriptors
            old.close()
        self._answers = []
        self.launched()

    async def _repeat_session(self, inbox: Inbox) -> None:
        answers, capabilities = self._answers, {}
        assert answers is not None
        subscriptions = [each for each in self._repeated.values() if each["method"] == SUBSCRIPTION]
        for message in [each for each in self._repeated.values() if each["method"] != SUBSCRIPTION]:
            answers.clear()
            self.current.send(encode(message), message)
            await self._until(lambda: bool(answers) or "id" not in message)  # noqa: B023
            if message["method"] == "initialize":
                capabilities = member(answers[0], "result", "capabilities")
        self._answers = None
        for message in subscriptions:
            self.current.send(encode(message), message)
        for kind in ("tools", "prompts", "resources"):  # it may offer more now
            if member(capabilities, kind).get("listChanged") is True:
                inbox.message(encode(messages.notification(f"notifications/{kind}/list_changed", {})))

    def takes_answer(self, line: bytes) -> bool:
        """Keeps the answer to a repeated request."""
        if self._answers is not None:
            with contextlib.suppress(Malformed):
                if isinstance(value := parse(line)[0], dict) and "method" not in value and "id" in value:
                    self._answers.append(value)
                    self._announce()
                    return True
        return False

    async def observe(self, observer: Observer) -> None:
        observed = None
        while observed is not self.current:
            observed = self.current
            await self._observe_while_current(observed, observer)

    async def _observe_while_current(self, peer: ServerPeer, observer: Observer) -> None:
        self._observing = peer
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._observe_one, peer, observer)
                await self._until(lambda: peer is not self.current or (self._has_ended and self._is_observed))
                tasks.cancel_scope.cancel()
        finally:
            self._observing = None
            self._announce()

    async def _observe_one(self, peer: ServerPeer, observer: Observer) -> None:
        await peer.observe(observer)
        self._is_observed = peer is self.current
        self._announce()

    async def stop(self, *, hurry: bool = False) -> int:
        self._has_ended = True
        self._announce()
        status = await self._stop_current(hurry=hurry)
        self.was_killed = self.current.was_killed and not self.failure
        return status or int(bool(self.failure))

    async def _stop_current(self, *, hurry: bool) -> int:
        with anyio.CancelScope(shield=True):
            async with self._stopping:
                if self._status is None:
                    self._status = await self.current.stop(hurry=hurry)
        assert self._status is not None
        return self._status

    def close(self) -> None:
        self.current.close()

    def resolve(self, path: str) -> str | None:
        return self.current.resolve(path)

    def is_behind(self) -> bool:
        return self.current.is_behind()

    async def drained(self) -> None:
        await self.current.drained()

    async def flush(self) -> None:
        await self._until(lambda: not self._held or self._has_ended)
        await self.current.flush()

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            await self._changed.wait()

    def _announce(self) -> None:
        self._changed.set()
        self._changed = anyio.Event()


def _name(message: Object) -> tuple[str, str]:
    """A later message of the same name takes the place of an earlier one."""
    method = message["method"]
    return method, str(message.get("id") if method == SUBSCRIPTION else member(message, "params").get("uri"))


class _Sieve:
    def __init__(self, inbox: Inbox, peer: RelaunchablePeer) -> None:
        self._inbox, self._peer = inbox, peer
        self.oversized, self.is_behind, self.ready = inbox.oversized, inbox.is_behind, inbox.ready

    @property
    def limit(self) -> int:
        return self._inbox.limit

    def message(self, line: bytes, value: Json = None) -> None:
        if not self._peer.takes_answer(line):
            self._inbox.message(line, value)
