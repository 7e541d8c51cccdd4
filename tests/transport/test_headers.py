"""Our reading and writing of the modern revision's headers, held against the official SDK's."""

from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcp.shared import inbound

from mcpguard.transport.http_common.headers import HeaderMirror
from tests.transport.harness import META, call

TEXTS = st.text() | st.sampled_from(["", " a", "=?base64?YQ==?=", "=?base64??=", "=?base64?=", "a\tb", "true", "1"])
VALUES = TEXTS | st.integers() | st.booleans() | st.none() | st.just([])
LEAVES = st.fixed_dictionaries(
    {},
    optional={
        "type": st.sampled_from(["string", "string", "integer", "boolean", "number", ["string"]]),
        "x-mcp-header": st.sampled_from(["A", "a", "B", "C", "", "a b", "a\n", 1]),
    },
)
SCHEMAS = st.recursive(
    LEAVES,
    lambda inner: st.one_of(
        *[
            st.fixed_dictionaries({key: st.dictionaries(st.sampled_from(["a", "b", "x-mcp-header", "default"]), inner)})
            for key in ("properties", "properties", "$defs")
        ],
        *[st.fixed_dictionaries({key: inner}) for key in ("items", "not", "default")],
        st.fixed_dictionaries({"anyOf": st.lists(inner, max_size=2)}),
    ),
    max_leaves=4,
)
MARKED = {"properties": {"outer": {"properties": {"a": {"type": "string", "x-mcp-header": "A"}}}}}


def knowing(schema, name="tool"):
    mirror = HeaderMirror()
    return mirror, mirror.learn({"tools": [{"name": name, "inputSchema": schema}]})


@given(st.dictionaries(st.sampled_from("abc"), SCHEMAS))
def test_the_same_schemas_are_invalid(properties):
    schema = {"properties": properties}
    assert bool(knowing(schema)[1]) == bool(inbound.find_invalid_x_mcp_header(schema))


@given(TEXTS, VALUES)
def test_the_same_headers_are_written_and_accepted(name, value):
    mirror, _ = knowing(MARKED, name)
    request = call(1, name, META, outer={"a": value})
    theirs = inbound.mcp_param_headers(inbound.x_mcp_header_map(MARKED), request["params"]["arguments"])
    ours = mirror.headers(request)
    assert (ours["mcp-name"], ours.get("mcp-param-a")) == (inbound.encode_header_value(name), theirs.get("Mcp-Param-A"))
    assert isinstance(inbound.classify_inbound_request(request, headers=ours), inbound.InboundModernRoute)
    assert mirror.fault(request, ours) is None


@pytest.mark.parametrize(
    ("value", "header", "agrees"),
    [
        ("a", "=?base64?YQ==?=", True),
        (42, "42.0", True),
        (Decimal("42.0"), "42", True),
        (None, None, True),
        ("a", "A", False),
        ("a", "=?base64?YQ?=", False),
        ("=?base64?YQ==?=", "=?base64?YQ==?=", False),
        ("42", "42.0", False),
        (42, "42.5", False),
        ("a", None, False),
        (None, "a", False),
        ("\ud83d", "a", False),
    ],
)
def test_a_header_must_agree_with_its_argument(value, header, agrees):
    mirror, _ = knowing(MARKED)
    headers = mirror.headers(call(1, "tool", META)) | ({"mcp-param-a": header} if header else {})
    fault = mirror.fault(call(1, "tool", META, outer={"a": value}), headers)
    assert (fault and fault["code"]) == (None if agrees else -32020)
