"""Keeps what we change or refuse in a shape that clients accept and models read."""

import re

from mcpguard.guard.passage import TO_SERVER, Call, Passage, Refusal
from mcpguard.protocol import messages, revisions
from mcpguard.protocol.messages import ERROR, member, without
from mcpguard.protocol.wire import Json, Object

_MAX_TASKS = 10_000
_TASK_OUTPUTS = {
    "tasks/result": ("result",),
    "tasks/get": ("result", "result"),
    "notifications/tasks": ("params", "result"),
}
_CLOCK = ("createdAt", "lastUpdatedAt", "ttlMs", "pollIntervalMs")
_TIMESTAMP = re.compile(r"[0-9:.+TZ-]{1,40}")
_OFF_SCHEMA = "After redaction the structured result no longer fits the tool's output schema, so it was left out."


class Tasks:
    """Which tool each task runs, since its output arrives under another method."""

    def __init__(self) -> None:
        self._tools: dict[str, str] = {}

    def note(self, result: Object, tool: str) -> None:
        task = result.get("taskId") or member(result, "task").get("taskId")
        if type(task) is str:
            self._tools[task[:1000]] = tool
            if len(self._tools) > _MAX_TASKS:
                del self._tools[next(iter(self._tools))]

    def tool_of(self, params: Object) -> str | None:
        task = params.get("taskId")
        return self._tools.get(task[:1000]) if type(task) is str else None


def tool_output_path(passage: Passage) -> tuple[str, ...] | None:
    """Where this message holds a tool's finished output, if it does."""
    path = ("result",) if passage.method == "tools/call" else _TASK_OUTPUTS.get(passage.method or "")
    return path if path and not passage.get(*path).keys().isdisjoint(("content", "structuredContent")) else None


def fit_schema(passage: Passage, path: tuple[str, ...], schema: Json) -> None:
    """Clients throw on structured content that breaks the tool's schema, even in an error result."""
    output = passage.get(*path)
    structured = output.get("structuredContent")
    if structured is not member(passage.sent, *path).get("structuredContent") and not _fits(structured, schema):
        passage.put(path, {**without(output, "structuredContent"), "isError": True})
        passage.notices += (_OFF_SCHEMA,)


def _fits(value: Json, schema: Json) -> bool:
    import jsonschema_rs  # needed only after a redaction

    try:
        # The schema is the server's: it may fetch nothing, and its patterns may not backtrack for long.
        validator = jsonschema_rs.validator_for(
            schema,
            validate_formats=True,
            retriever=_refuse_to_fetch,
            pattern_options=jsonschema_rs.FancyRegexOptions(backtrack_limit=10_000),
        )
        return validator.is_valid(value)
    except ValueError:
        return False


def _refuse_to_fetch(uri: str) -> Json:
    raise LookupError(uri)


def add_notices(passage: Passage, output_path: tuple[str, ...] | None) -> None:
    """After the server's own content, in the places that reach a model."""
    text = f"[mcpguard] {' '.join(passage.notices)}"
    block = {"type": "text", "text": text}
    if output_path:
        _append(passage, (*output_path, "content"), block)
    elif immediate := passage.get("result", "_meta").get(revisions.IMMEDIATE_RESPONSE):
        passage.put(("result", "_meta", revisions.IMMEDIATE_RESPONSE), f"{immediate}\n{text}")
    elif passage.kind is ERROR:
        passage.put(("error", "message"), f"{passage.get('error').get('message')}\n{text}")
    elif passage.method == "prompts/get" and "messages" in passage.get("result"):
        _append(passage, ("result", "messages"), {"role": "user", "content": block})
    elif passage.method == "resources/read" and "contents" in passage.get("result"):
        _append(passage, ("result", "contents"), {"uri": "mcpguard:notice", "mimeType": "text/plain", "text": text})


def _append(passage: Passage, path: tuple[str, ...], item: Object) -> None:
    items = passage.get(*path[:-1]).get(path[-1])
    passage.put(path, [*items, item] if type(items) is list else [item])


def refusal_of(call: Call, refusal: Refusal, reason: str, response: Object | None = None) -> Object:
    """The answer to `call`. `response` is the peer's own, if it is that which was refused."""
    if call.direction is not TO_SERVER:
        # The rules, and where they are kept, are none of the server's business.
        return messages.error(call.id, refusal.code, "Refused by mcpguard.")
    text = f"Refused by mcpguard: {reason}"
    denial = revisions.text_result(text, modern=call.modern)
    if refusal.code is messages.Code.REFUSED:
        if call.method == "tools/call" and "task" not in call.params:
            return messages.result(call.id, denial)
        if call.method == "tasks/result":
            task = {revisions.RELATED_TASK: {"taskId": call.params.get("taskId")}}
            return messages.result(call.id, {**denial, "_meta": task})
        if call.method == "tasks/get" and "result" in member(response, "result"):
            return messages.result(call.id, _finished_task(call, member(response, "result"), denial))
    return messages.error(call.id, refusal.code, text)


def _finished_task(call: Call, task: Object, output: Object) -> Object:
    """Keeps the server's clock readings, which clients require, and none of its words."""
    clock: Object = {key: task[key] for key in _CLOCK if key in task and _is_clock_reading(task[key])}
    return clock | {
        "resultType": "complete",
        "taskId": call.params.get("taskId"),
        "status": "completed",
        "result": output,
    }


def _is_clock_reading(value: Json) -> bool:
    return value is None or type(value) is int or (type(value) is str and _TIMESTAMP.fullmatch(value) is not None)
