"""Calls that go on after their first answer: as a later round with more input, or as a task."""

import hashlib
import json
from typing import NamedTuple

from mcpguard.guard import notices
from mcpguard.guard.message import Call, Message
from mcpguard.guard.verdicts import Verdict
from mcpguard.protocol.messages import member
from mcpguard.protocol.methods import MULTI_ROUND
from mcpguard.protocol.wire import Json

_MAX_ROUNDS = 1000
_MAX_TASKS = 10_000
_LONGEST_TASK_ID = 1000
_MAX_CARRIED_NOTICES = 10


class _Task(NamedTuple):
    tool: str
    notices: tuple[str, ...]


class Continuations:
    """Remembers what the next part of a call needs: its tool, and the notices that the model has not seen yet."""

    def __init__(self) -> None:
        self._rounds: dict[bytes, tuple[str, ...]] = {}
        self._tasks: dict[str, _Task] = {}

    def note_answer(self, message: Message, call: Call, verdict: Verdict) -> None:
        result = message.value.get("result")
        if result is None or ("content" in result and "requestState" not in result and "inputRequests" not in result):
            return
        unseen = self.notices_for(message, verdict)[:_MAX_CARRIED_NOTICES]
        if result.get("resultType") == "input_required" and call.method in MULTI_ROUND:
            self._rounds[_round_key(call, result.get("requestState"))] = unseen
            if len(self._rounds) > _MAX_ROUNDS:
                del self._rounds[next(iter(self._rounds))]
        task = result.get("taskId") or member(result, "task").get("taskId")
        if call.method == "tools/call" and call.target is not None and type(task) is str:
            self._tasks[task[:_LONGEST_TASK_ID]] = _Task(call.target, unseen)
            if len(self._tasks) > _MAX_TASKS:
                del self._tasks[next(iter(self._tasks))]

    def is_later_round(self, request: Message) -> bool:
        """Whether the server asked for this repeat of a call. If so, it needs no new consent and uses no budget."""
        call = request.call
        if call is None or ("requestState" not in call.params and "inputResponses" not in call.params):
            return False
        return _round_key(call, request.get("params").get("requestState")) in self._rounds

    def begin_round(self, request: Message, call: Call) -> None:
        call.notices += self._rounds.pop(_round_key(call, request.get("params").get("requestState")), ())

    def tool_of(self, message: Message) -> str | None:
        """The tool whose output a message to the host holds."""
        if message.call and message.call.method == "tools/call":
            return message.call.target
        task = self._task_of(message)
        return task.tool if task else None

    def notices_for(self, message: Message, verdict: Verdict) -> tuple[str, ...]:
        """The notices about a message to the host, about its request, and about the task that it finishes."""
        texts = verdict.notices + message.call.notices if message.call else verdict.notices
        if self._tasks and (task := self._task_of(message)) and notices.tool_output_path(message):
            texts += task.notices
        return tuple(dict.fromkeys(texts)) if texts else ()

    def _task_of(self, message: Message) -> _Task | None:
        id = (message.call.params if message.call else message.get("params")).get("taskId")
        return self._tasks.get(id[:_LONGEST_TASK_ID]) if type(id) is str else None


def call_identity(call: Call) -> str:
    """Equal for two requests that make the same call, whatever their ids and rounds."""
    return json.dumps([call.method, call.target, call.params.get("arguments") or {}], sort_keys=True, default=repr)


def _round_key(call: Call, state: Json) -> bytes:
    return hashlib.sha256(f"{call_identity(call)}{state!a}".encode()).digest()
