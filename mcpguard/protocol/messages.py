"""The JSON-RPC envelope: what kind of message this is, and whether every peer would agree."""

import json
from codecs import BOM_UTF8
from collections.abc import Iterable
from enum import IntEnum, StrEnum
from typing import NamedTuple

import re2

from mcpguard.protocol.batches import MAX_MEMBERS
from mcpguard.protocol.wire import Json, Malformed, Object, fits_in_memory

RequestId = int | str

_LONGEST_NAME = 1000  # of an id or a method, which our answers and records repeat


class Kind(StrEnum):
    REQUEST = "request"
    NOTIFICATION = "notification"
    RESULT = "result"
    ERROR = "error"
    INVALID = "invalid"


# Reading a member off an enum's class is slow enough to show on a small call.
REQUEST, NOTIFICATION, RESULT, ERROR, INVALID = Kind


class Code(IntEnum):
    PARSE_ERROR = -32700
    INVALID_REQUEST = -32600
    METHOD_NOT_FOUND = -32601
    INVALID_PARAMS = -32602
    LEGACY_RESOURCE_NOT_FOUND = -32002
    # Ours lie outside the range that JSON-RPC and MCP reserve.
    REFUSED = -31001
    UNANSWERED = -31002


def fold(name: str) -> str:
    """What lenient parsers make of a name: Go and .NET ignore case, and pydantic takes snake_case too."""
    return name.upper().casefold().replace("\u0307", "").replace("_", "").replace("-", "")


class Keys:
    """Keys that a decision rests on, so that no other spelling of them may appear."""

    def __init__(self, checked: Iterable[str], ordinary: Iterable[str] = ()) -> None:
        self._by_fold = {fold(key): key for key in checked}
        self._usual = frozenset(self._by_fold.values()).union(ordinary)

    def check(self, value: Json) -> Object:
        if type(value) is not dict:
            raise Malformed("it has something else where an object belongs")
        if not self._usual.issuperset(value):
            for key in value.keys() - self._usual:
                if meant := self._by_fold.get(fold(key)):
                    raise Malformed(f"it has a key that some parsers would read as {meant!r}")
        return value


_ENVELOPE = Keys(["jsonrpc", "id", "method", "params", "result", "error"])
_PARAMS = Keys(
    [
        "name",
        "arguments",
        "uri",
        "ref",
        "notifications",
        "requestId",
        "inputResponses",
        "inputRequests",
        "requestState",
    ],
    ordinary=["_meta", "cursor", "progressToken", "progress", "total", "message"],
)
_RESULT = Keys(
    [
        "tools",
        "prompts",
        "resources",
        "skills",
        "resourceTemplates",
        "contents",
        "instructions",
        "resultType",
        "inputRequests",
        "requestState",
    ],
    ordinary=["_meta", "content", "structuredContent", "isError"],
)


def is_id(value: Json) -> bool:
    # By exact type: to a dict, True and 1.0 are the key 1.
    return type(value) is int or (type(value) is str and len(value) <= _LONGEST_NAME)


def classify(message: Json) -> Kind:
    _ENVELOPE.check(message)
    if ("method" in message) + ("result" in message) + ("error" in message) != 1:
        raise Malformed("it must have exactly one of method, result and error")
    if "result" in message:
        _RESULT.check(message["result"])
        return RESULT
    if "error" in message:
        return ERROR
    if type(message["method"]) is not str or len(message["method"]) > _LONGEST_NAME:
        raise Malformed(f"its method is not a string of at most {_LONGEST_NAME:,} characters")
    if message.get("params") is not None:
        _PARAMS.check(message["params"])
    if "id" not in message:
        return NOTIFICATION
    if not is_id(message["id"]):
        raise Malformed(f"its id is neither an integer nor a string of at most {_LONGEST_NAME:,} characters")
    return REQUEST


def member(value: Json, *path: str) -> Object:
    """The object at `path`, or an empty one."""
    for key in path:
        value = value.get(key) if type(value) is dict else None
    return value if type(value) is dict else {}


def replaced(value: Object, path: tuple[str, ...], new: Json) -> Object:
    """A copy of `value` with `new` at `path`. Messages are shared with the log, so none is changed in place."""
    key, rest = path[0], path[1:]
    return {**value, key: replaced(member(value, key), rest, new) if rest else new}


def without(value: Object, *keys: str) -> Object:
    return {key: item for key, item in value.items() if key not in keys}


def request(id: RequestId, method: str, params: Object) -> Object:
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": params}


def notification(method: str, params: Object) -> Object:
    return {"jsonrpc": "2.0", "method": method, "params": params}


def result(id: RequestId, value: Object) -> Object:
    return {"jsonrpc": "2.0", "id": id, "result": value}


def error(id: RequestId | None, code: Code, text: str) -> Object:
    return {"jsonrpc": "2.0", "id": id, "error": {"code": code.value, "message": text}}


class Remains(NamedTuple):
    """What can be made out of a refused message, so that whoever waits for it can be told."""

    id: RequestId | None
    is_response: bool

    @classmethod
    def of_value(cls, message: Json) -> "Remains":
        fields = member(message)
        is_response = "method" not in fields and ("result" in fields or "error" in fields)
        return cls(fields["id"] if is_id(fields.get("id")) else None, is_response)

    @classmethod
    def of_batch(cls, line: bytes) -> "list[Remains]":
        """The members with an id, if a lenient parser finds a batch."""
        is_batch = line.removeprefix(BOM_UTF8).lstrip().startswith(b"[") and fits_in_memory(line)
        try:
            members = json.loads(line.decode("utf-8-sig", errors="replace")) if is_batch else []
        except (ValueError, RecursionError):
            return []
        return [remains for remains in map(cls.of_value, members[:MAX_MEMBERS]) if remains.id is not None]

    @classmethod
    def of_bytes(cls, head: bytes, tail: bytes) -> "Remains":
        """Reads the plain members at the two ends of a line, around the large or broken one."""
        plain = rb'[ \t\r\n]*"\w+"[ \t\r\n]*:[ \t\r\n]*(?:"[ !#-\[\]-~]*"|0|-?[1-9]\d{0,30})[ \t\r\n]*'
        opening = re2.match(rb'[ \t\r\n]*\{((?:%b,)*)[ \t\r\n]*(?:("\w+"))?' % plain, head.removeprefix(BOM_UTF8))
        closing = re2.search(rb"((?:,%b)+)\}[ \t\r\n]*$" % plain, tail)
        if not opening:
            return cls(None, False)
        members = [opening[1], (opening[2] or b'""') + b":0", closing[1] if closing else b""]
        return cls.of_value(json.loads(b"{%b}" % b"".join(members)))
