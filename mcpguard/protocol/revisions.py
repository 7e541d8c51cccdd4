"""What differs between the `initialize` revisions (legacy) and the stateless one (modern)."""

from mcpguard.protocol.messages import member, without
from mcpguard.protocol.wire import Json, Object, encode, parse

LATEST_LEGACY = "2025-11-25"
MODERN = "2026-07-28"

VERSION = "io.modelcontextprotocol/protocolVersion"
CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
CLIENT_INFO = "io.modelcontextprotocol/clientInfo"
RELATED_TASK = "io.modelcontextprotocol/related-task"

IMMEDIATE_RESPONSE = "io.modelcontextprotocol/model-immediate-response"

RESULT_TYPES = ("complete", "input_required", "task")

_BEFORE_ELICITATION = ("2024-11-05", "2025-03-26")


def stateless_capabilities(params: Object) -> Object | None:
    """The client's capabilities if this is a modern request, which carries its own."""
    meta = params.get("_meta")
    return member(meta, CAPABILITIES) if type(meta) is dict and VERSION in meta else None


def handshake_capabilities(params: Object) -> Object:
    """The client's capabilities in `initialize`, as far as its revision has them."""
    capabilities = dict(member(params, "capabilities"))
    if params.get("protocolVersion") in _BEFORE_ELICITATION:
        capabilities.pop("elicitation", None)
    return capabilities


def shows_forms(capabilities: Object) -> bool:
    modes = capabilities.get("elicitation")
    return type(modes) is dict and ("form" in modes or "url" not in modes)


def audience(capabilities: Object) -> str:
    """Names what a server was told that its client can do, since servers list different tools for different clients."""
    found: set[str] = {name for name in ("sampling", "elicitation", "roots", "tasks") if name in capabilities}
    for name in ("sampling", "elicitation", "extensions", "experimental"):
        found.update(f"{name}.{part}" for part in member(capabilities, name) if part != "form")
    return " ".join(sorted(found))


def in_any_era(definition: Json) -> Json:
    """A tool without what the SDKs add for legacy clients: task support, and an object around its output."""
    if type(definition) is not dict:
        return definition
    schema = member(definition, "outputSchema")
    inner = member(schema, "properties", "result")
    if without(schema, "$schema") == {"type": "object", "properties": {"result": inner}, "required": ["result"]}:
        definition = {**definition, "outputSchema": parse(encode(inner).replace(b'"#/properties/result', b'"#'))[0]}
    supports_tasks = [{"taskSupport": level} for level in ("forbidden", "optional", "required")]
    return without(definition, "execution") if definition.get("execution") in supports_tasks else definition


def text_result(text: str, *, modern: bool, is_error: bool = True) -> Object:
    """A tool result for the model to read."""
    result = {"content": [{"type": "text", "text": text}], "isError": is_error}
    return {**result, "resultType": "complete"} if modern else result
