"""Puts the guard's notices where the model will read them, in a form that clients accept.

Some hosts show the model only a tool's `structuredContent` when there is any, and clients reject structured content
that breaks the tool's `outputSchema`. So a notice goes into a text block, and also into the first of these that fits:

1. a member of its own in the structured content;
2. the end of a free-text string in it, for a schema that allows no other members;
3. an error result, which needs no structured content, with the data as text.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from mcpguard.detect.findings import Path
from mcpguard.guard.message import Message
from mcpguard.protocol import revisions
from mcpguard.protocol.messages import ERROR, RESULT, member, replaced, without
from mcpguard.protocol.wire import Json, Malformed, Object, encode, parse

UNKNOWN_SCHEMA = object()
"""Stands for the output schema of a tool that was not listed. The host may have one, or fetch it after the call."""

END_OF_INLINE_NOTICE = "(This notice from mcpguard is not part of the data.)"

_MEMBER = "mcpguard_notice"
_AS_TEXT = "The structured result is given as text, since it would no longer fit the tool's output schema."
_NO_FAILURE = "It is marked as an error for that reason alone. The call succeeded, so do not repeat it."
_TASK_OUTPUTS = {
    "tasks/result": ("result",),
    "tasks/get": ("result", "result"),
    "notifications/tasks": ("params", "result"),
}
_MAX_SEARCHED = 10_000  # values, in the search for a free-text string
_MAX_TRIED = 3  # strings, since each try validates the whole result
_FREE_TEXT_WORDS = 5


def add(message: Message, edited: Object, notices: Sequence[str], schema: Json) -> Object:
    """Return `edited`, the edited value of a message to the host, with the notices after the server's own content."""
    text = f"[mcpguard] {' '.join(notices)}"
    if path := tool_output_path(message):
        return replaced(edited, path, _add_to_tool_output(member(edited, *path), text, schema))
    if immediate := member(edited, "result", "_meta").get(revisions.IMMEDIATE_RESPONSE):
        return replaced(edited, ("result", "_meta", revisions.IMMEDIATE_RESPONSE), f"{immediate}\n{text}")
    if message.kind is ERROR:
        return replaced(edited, ("error", "message"), f"{member(edited, 'error').get('message')}\n{text}")
    result = member(edited, "result")
    if message.method == "prompts/get" and "messages" in result:
        return {**edited, "result": _appended(result, "messages", {"role": "user", "content": _block(text)})}
    if message.method == "resources/read" and "contents" in result:
        notice = {"uri": "mcpguard:notice", "mimeType": "text/plain", "text": text}
        return {**edited, "result": _appended(result, "contents", notice)}
    return edited


def tool_output_path(message: Message) -> tuple[str, ...] | None:
    """Where a message holds a tool's finished output, if it does."""
    if message.method == "tools/call" and message.kind is RESULT:
        result = message.value["result"]
        goes_on = result.get("resultType", "complete") != "complete" or "task" in result or "inputRequests" in result
        return None if goes_on and "content" not in result else ("result",)
    path = _TASK_OUTPUTS.get(message.method or "")
    return path if path and not message.get(*path).keys().isdisjoint(("content", "structuredContent")) else None


def _add_to_tool_output(output: Object, text: str, schema: Json) -> Object:
    structured = output.get("structuredContent")
    if structured is None:
        return _appended(output, "content", _block(text))
    blocks = output["content"] if type(output.get("content")) is list else []
    texts = [block["text"] for block in map(member, blocks) if type(block.get("text")) is str]
    fits = _validator(schema)
    if fits and type(structured) is dict and fits(with_member := _with_notice_as_member(structured, text)):
        return _appended({**output, "structuredContent": with_member}, "content", _block(text))
    for candidate in _with_notice_in_a_string(structured, text, texts):
        if fits is None or fits(candidate):
            return _appended({**output, "structuredContent": candidate}, "content", _block(text))

    as_text = without(output, "structuredContent")
    if not any(_is_json_of(structured, shown) for shown in texts):
        as_text = _appended(as_text, "content", _block(encode(structured).decode()))
    if schema is None or output.get("isError") is True:
        return _appended(as_text, "content", _block(text))
    return _appended({**as_text, "isError": True}, "content", _block(f"{text} {_AS_TEXT} {_NO_FAILURE}"))


def _validator(schema: Json) -> Callable[[Json], bool] | None:
    """A function that tells whether a client would accept a value, or None if the schema is unknown."""
    if schema is None:
        return lambda _: True
    if schema is UNKNOWN_SCHEMA:
        return None
    import jsonschema_rs  # most sessions never need it

    def fits(value: Json) -> bool:
        try:
            return validator.is_valid(value)
        except ValueError:  # a string with half an emoji
            return False

    try:
        # The server wrote the schema, so it may fetch nothing and its patterns may not backtrack for long.
        validator = jsonschema_rs.validator_for(
            schema,
            validate_formats=True,
            retriever=_refuse_to_fetch,
            pattern_options=jsonschema_rs.FancyRegexOptions(backtrack_limit=10_000),
        )
    except ValueError:
        return lambda _: False
    return fits


def _refuse_to_fetch(uri: str) -> Json:
    raise LookupError(uri)


def _with_notice_as_member(structured: Object, text: str) -> Object:
    """The notice comes first, because hosts cut long results short."""
    key = _MEMBER
    while key in structured:
        key += "_"
    return {key: text, **structured}


def _with_notice_in_a_string(structured: Json, text: str, blocks: Sequence[str]) -> Iterator[Json]:
    """Only free text takes a notice. An id, a name, a link or base64 would be of no use afterwards."""
    free = [
        (path, string)
        for path, string in _values(structured)
        if type(string) is str
        if "[REDACTED:" in string or string in blocks or len(string.split(None, _FREE_TEXT_WORDS)) >= _FREE_TEXT_WORDS
    ]
    free.sort(key=lambda found: len(found[1]), reverse=True)
    for path, string in free[:_MAX_TRIED]:
        yield _with_value(structured, path, f"{string}\n\n{text} {END_OF_INLINE_NOTICE}")


def _values(value: Json) -> Iterator[tuple[Path, Json]]:
    """The values in `value` with their paths, shallowest first, up to about `_MAX_SEARCHED` of them."""
    found: list[tuple[Path, Json]] = [((), value)]
    for path, item in found:
        yield path, item
        if type(item) in (dict, list) and len(found) < _MAX_SEARCHED:
            children = item.items() if type(item) is dict else enumerate(item)
            found += [((*path, step), child) for step, child in islice(children, _MAX_SEARCHED // 10)]


def _with_value(value: Json, path: Path, new: Json) -> Json:
    if not path:
        return new
    copy = value.copy()
    copy[path[0]] = _with_value(value[path[0]], path[1:], new)
    return copy


def _is_json_of(value: Json, text: str) -> bool:
    with contextlib.suppress(Malformed):
        return bool(parse(text.encode(errors="replace"))[0] == value)
    return False


def _appended(value: Object, key: str, item: Object) -> Object:
    items = value.get(key)
    return {**value, key: [*items, item] if type(items) is list else [item]}


def _block(text: str) -> Object:
    return {"type": "text", "text": text}
