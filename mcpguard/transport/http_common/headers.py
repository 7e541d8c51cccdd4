"""MCP's HTTP headers. The modern revision mirrors parts of a request in them, and this writes and checks those.

The SDK can do both, but loading it costs a third of a second and 30 MB. Tests hold the two to the same answers.
"""

import base64
import re
from collections.abc import Iterator, Mapping
from decimal import Decimal

from mcpguard.protocol import revisions
from mcpguard.protocol.messages import Code, member
from mcpguard.protocol.wire import Json, Object

HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
SESSION_HEADER = "mcp-session-id"
VERSION_HEADER = "mcp-protocol-version"
HEADER_MISMATCH = -32020
MISSING_CAPABILITY = -32021
UNSUPPORTED_VERSION = -32022

_NAMED_BY = {
    **dict.fromkeys(["tools/call", "prompts/get"], "name"),
    **dict.fromkeys(["tasks/get", "tasks/update", "tasks/cancel"], "taskId"),
    "resources/read": "uri",
}
_MARK = "x-mcp-header"
_NAMED_SCHEMAS = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_DATA = ("default", "examples", "const", "enum")
_OPENING, _CLOSING = "=?base64?", "?="
_MAX_TOOLS = 10_000

_Path = tuple[str, ...]


class HeaderMirror:
    """Knows which arguments a tool's schema marks with `x-mcp-header`."""

    def __init__(self) -> None:
        self._marks: dict[str, dict[str, _Path]] = {}
        """For each tool that has any: its parameter headers, and where in the arguments each value is."""

    def learn(self, listing: Object) -> list[Json]:
        """Takes a page of `tools/list`. Returns the tools whose marks are invalid, which no HTTP client may use."""
        tools = listing.get("tools")
        invalid = []
        for tool in tools if type(tools) is list else []:
            name, marks = str(member(tool).get("name")), _valid_marks(member(tool, "inputSchema"))
            self._marks.pop(name, None)
            if marks is None:
                invalid.append(tool)
            elif marks and len(self._marks) < _MAX_TOOLS:
                self._marks[name] = marks
        return invalid

    def headers(self, request: Object) -> dict[str, str]:
        texts = {name: _text(value) for name, value in self._values(request).items()}
        return {name: _encoded(text) for name, text in texts.items() if text is not None}

    def fault(self, request: Object, headers: Mapping[str, str]) -> Object | None:
        """The JSON-RPC error for a request that lacks its metadata, or whose headers disagree with it."""
        meta = member(request, "params", "_meta")
        if type(meta.get(revisions.VERSION)) is not str or type(meta.get(revisions.CAPABILITIES)) is not dict:
            return _error(Code.INVALID_PARAMS, f"params._meta needs {revisions.VERSION} and {revisions.CAPABILITIES}.")
        for name, value in self._values(request).items():
            if not _agrees(headers.get(name), value):
                return _error(HEADER_MISMATCH, f"The {name} header does not match the body.")
        if meta[revisions.VERSION] != revisions.MODERN:
            versions = {"supported": [revisions.MODERN], "requested": meta[revisions.VERSION]}
            return _error(UNSUPPORTED_VERSION, "Unsupported protocol version.") | {"data": versions}
        return None

    def _values(self, request: Object) -> Object:
        method, params = request["method"], member(request, "params")
        values = {VERSION_HEADER: member(params, "_meta").get(revisions.VERSION), "mcp-method": method}
        if method in _NAMED_BY and _NAMED_BY[method] in params:
            values["mcp-name"] = params[_NAMED_BY[method]]
        if method == "tools/call":
            for header, (*parents, key) in self._marks.get(str(params.get("name")), {}).items():
                values[header] = member(params, "arguments", *parents).get(key)
        return values


def _valid_marks(schema: Object) -> dict[str, _Path] | None:
    marks: dict[str, _Path] = {}
    for path, marked in _marked(schema, ()):
        name = marked[_MARK]
        is_usable = type(name) is str and HEADER_NAME.fullmatch(name)
        header = f"mcp-param-{name}".lower()
        if not path or not is_usable or header in marks or marked.get("type") not in ("string", "integer", "boolean"):
            return None
        marks[header] = path
    return marks


def _marked(schema: Json, path: _Path | None) -> Iterator[tuple[_Path | None, Object]]:
    """Each schema with a mark. Its path is None unless `properties` alone lead to it."""
    for item in schema if type(schema) is list else []:
        yield from _marked(item, None)
    for keyword, value in member(schema).items():
        if keyword == _MARK:
            yield path, schema
        elif keyword in _NAMED_SCHEMAS:
            for name, part in member(value).items():
                yield from _marked(part, (*path, name) if keyword == "properties" and path is not None else None)
        elif keyword not in _DATA:
            yield from _marked(value, None)


def _text(value: Json) -> str | None:
    if type(value) is bool:
        return str(value).lower()
    return str(value) if type(value) in (str, int, Decimal) else None


def _is_wrapped(text: str) -> bool:
    return text.startswith(_OPENING) and text[len(_OPENING) :].endswith(_CLOSING)


def _wrapped(text: str) -> str:
    return _OPENING + base64.b64encode(text.encode(errors="surrogatepass")).decode() + _CLOSING


def _encoded(text: str) -> str:
    is_safe = text.isascii() and text.isprintable() and text == text.strip() and not _is_wrapped(text)
    return text if is_safe else _wrapped(text)


def _agrees(header: str | None, value: Json) -> bool:
    text = _text(value)
    if header is None or text is None:
        return header is text
    if type(value) in (int, Decimal) and _without_zero_fraction(header) == _without_zero_fraction(text):
        return True
    return header in (_encoded(text), _wrapped(text))


def _without_zero_fraction(number: str) -> str:
    whole, _, fraction = number.partition(".")
    return number if fraction.strip("0") else whole


def _error(code: int, text: str) -> Object:
    return {"code": int(code), "message": f"mcpguard: {text}"}
