"""Each person's server processes: started on demand, bounded, and ended when idle or outdated."""

import time
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import anyio
from anyio.abc import TaskGroup

from mcpguard.caller import Caller
from mcpguard.protocol.messages import Code
from mcpguard.transport.http_server.channels import Channel
from mcpguard.transport.http_server.responses import HttpError
from mcpguard.transport.http_server.sessions import IDLE_WHEN_FULL, report_failure
from mcpguard.transport.http_server.team import metrics
from mcpguard.transport.http_server.team.offers import Offer, Suppliers

_POLL = 0.05
_Kind = TypeVar("_Kind", bound=Channel, covariant=True)


@dataclass(frozen=True)
class Limits:
    processes: int = 500
    processes_per_person: int = 10
    requests: int = 10_000
    """What one person may send to one replica within `requests_within` seconds."""
    requests_within: float = 60
    idle_timeout: float = 1800


class Allowance:
    """A token bucket."""

    def __init__(self) -> None:
        self._spent = 0.0
        self._since = time.monotonic()

    def take(self, count: int, within: float) -> bool:
        now = time.monotonic()
        self._spent = max(0, self._spent - (now - self._since) * count / within)
        self._since = now
        if self._spent + 1 > count:
            return False
        self._spent += 1
        return True

    def unused_for(self) -> float:
        return time.monotonic() - self._since


@dataclass(eq=False)
class Process(Generic[_Kind]):
    channel: _Kind
    offer: Offer
    caller: Caller
    fixed_keys: Hashable
    """The keys that it got for good."""
    is_retired: bool = False
    """It takes no more calls, and ends with the last."""
    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)

    def suits(self, offer: Offer, caller: Caller, fixed_keys: Hashable) -> bool:
        is_alive = not (self.is_retired or self.channel.has_left)
        return is_alive and (self.offer, self.caller, self.fixed_keys) == (offer, caller, fixed_keys)


class _Share:
    """One person's part of the processes."""

    def __init__(self, size: int) -> None:
        self.processes: set[Process[Channel]] = set()
        self.places = anyio.Semaphore(size)
        """A process keeps its place until it is really gone."""
        self.launching = anyio.Semaphore(1)
        """So that nobody holds more than one of the threads that start servers."""


class Processes:
    def __init__(self, tasks: TaskGroup, limits: Limits) -> None:
        self.limits = limits
        self.failures = 0
        self._tasks = tasks
        self._shares: dict[str, _Share] = {}
        self._is_closed = False

    def all(self, person: str | None = None) -> list[Process[Channel]]:
        shares = self._shares.values() if person is None else filter(None, [self._shares.get(person)])
        return [process for share in shares for process in share.processes if not process.channel.has_left]

    def start(self, process: Process[Channel], keys: Suppliers) -> None:
        if self._is_closed:
            raise HttpError(503, "This service is shutting down.", code=Code.UNANSWERED)
        person, limits = process.caller.person_key, self.limits
        if len(own := self.all(person)) >= limits.processes_per_person:
            _make_room(own, 0, 429, f"All {len(own)} of your server processes are busy. Wait for a call to end.")
        elif len(every := self.all()) >= limits.processes:
            _make_room(every, IDLE_WHEN_FULL, 503, f"All {len(every)} server processes of this gateway are in use.")
        share = self._shares.setdefault(person, _Share(limits.processes_per_person))
        share.processes.add(process)
        self._tasks.start_soon(self._run, process, keys, share)

    def retire(self, process: Process[Channel]) -> None:
        if not process.is_retired:
            process.is_retired = True
            self._tasks.start_soon(_leave_after_calls, process.channel)

    def close(self) -> None:
        self._is_closed = True
        for share in self._shares.values():
            for process in share.processes:
                process.scope.cancel()

    async def _run(self, process: Process[Channel], keys: Suppliers, share: _Share) -> None:
        channel, name = process.channel, process.offer.name
        reason, has_failed = "The server has ended. The next request starts it again.", False
        async with anyio.create_task_group() as reaper:
            reaper.start_soon(self._leave_when_idle, channel)
            try:
                with process.scope:
                    async with share.places:
                        if not channel.has_left:
                            await _relay(process, keys, share.launching)
                    has_failed = not channel.has_left
            except Exception as error:  # the other servers go on
                reason, has_failed = report_failure(error), True
            finally:
                self.failures += has_failed
                metrics.FAILURES.labels(name).inc(has_failed)
                channel.end(reason)
                reaper.cancel_scope.cancel()
                share.processes.remove(process)
                if not share.processes:
                    del self._shares[process.caller.person_key]

    async def _leave_when_idle(self, channel: Channel) -> None:
        while (left := self.limits.idle_timeout - channel.idle_for()) > 0:
            await anyio.sleep(left)
        await _leave_after_calls(channel)


async def _relay(process: Process[Channel], keys: Suppliers, launching: anyio.Semaphore) -> None:
    metrics.STARTS.labels(process.offer.name).inc()
    with metrics.PROCESSES.labels(process.offer.name).track_inprogress():
        await process.offer.run(process.caller, keys, process.channel, launching)


async def _leave_after_calls(channel: Channel) -> None:
    while channel.is_busy:
        await anyio.sleep(_POLL)
    channel.leave()


def _make_room(processes: list[Process[Channel]], idle_for: float, status: int, reason: str) -> None:
    """Ends the one that has been idle longest. Its next request starts it again."""
    idle = [each.channel for each in processes if not each.channel.is_busy and each.channel.idle_for() >= idle_for]
    if not idle:
        raise HttpError(status, reason, code=Code.REFUSED, headers=[(b"retry-after", b"5")])
    max(idle, key=lambda channel: channel.idle_for()).leave()
