"""The modern revision repeats parts of a request in its headers. This writes them, and checks them."""

from collections.abc import Mapping

from mcp.shared import inbound

from mcpguard.protocol import revisions
from mcpguard.protocol.messages import member
from mcpguard.protocol.wire import Json, Object

_NAMED_BY = {**inbound.NAME_BEARING_METHODS, **dict.fromkeys(["tasks/get", "tasks/update", "tasks/cancel"], "taskId")}
_MAX_TOOLS = 10_000


class Mirror:
    def __init__(self) -> None:
        self._schemas: dict[str, Json] = {}
        """Of the tools that mark arguments with `x-mcp-header`."""

    def learn(self, listing: Object) -> list[Json]:
        """Takes a page of `tools/list`. Returns the tools whose marks are invalid, which no HTTP client may use."""
        tools = listing.get("tools")
        invalid = []
        for tool in tools if type(tools) is list else []:
            name, schema = str(member(tool).get("name")), member(tool, "inputSchema")
            self._schemas.pop(name, None)
            if inbound.find_invalid_x_mcp_header(schema):
                invalid.append(tool)
            elif inbound.x_mcp_header_map(schema) and len(self._schemas) < _MAX_TOOLS:
                self._schemas[name] = schema
        return invalid

    def headers(self, request: Object) -> dict[str, str]:
        params = member(request, "params")
        values = {
            "mcp-protocol-version": member(params, "_meta").get(revisions.VERSION),
            "mcp-method": request["method"],
            "mcp-name": params.get(_NAMED_BY.get(request["method"], "")),
        }
        headers = {name: inbound.encode_header_value(value) for name, value in values.items() if type(value) is str}
        if schema := self._schema(request):
            headers |= inbound.mcp_param_headers(inbound.x_mcp_header_map(schema), member(params, "arguments"))
        return headers

    def fault(self, request: Object, headers: Mapping[str, str]) -> Object | None:
        """The JSON-RPC error for a request that lacks its metadata, or whose headers disagree with it."""
        name_key = _NAMED_BY.get(request["method"])
        verdict: object = inbound.classify_inbound_request(request, headers=headers, name_param=name_key)
        if isinstance(verdict, inbound.InboundModernRoute) and (schema := self._schema(request)):
            verdict = inbound.validate_mcp_param_headers(schema, member(request, "params", "arguments"), headers)
        if not isinstance(verdict, inbound.InboundLadderRejection):
            return None
        return {"code": verdict.code, "message": verdict.message} | ({"data": verdict.data} if verdict.data else {})

    def _schema(self, request: Object) -> Json:
        is_call = request["method"] == "tools/call"
        return self._schemas.get(str(member(request, "params").get("name"))) if is_call else None
