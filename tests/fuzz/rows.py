"""The shortcut for tables takes a line only if the strict parser would, and reads the same value."""

from mcpguard.detect import document
from mcpguard.protocol.rows import parse_rows
from mcpguard.protocol.wire import _decode, encode
from tests.protocol.values import read, same


def seeds():
    return [b'{"a":1.50,"b":[1e-05,-0,1E2],"c":"1.0\\n\\u001e"}', b'{"a":0.1,"b":{"a":1.0,"c":1.00}}, "\\u0030\\/"']


def check(data):
    for row in b'{"a":1},', b'{"a": 1}, ', b'"\\u003c",':
        line = b"[%b%b]" % (row * 2559, data)  # the first of them ends just before the edge of a block
        if table := parse_rows(line):
            value, wire = table
            strict = _decode(line)[2559:]
            assert same(read(encode(value[2559:])), strict)
            assert same(_decode(wire)[2559:], strict)
            assert document.from_wire(wire).count(b"\\") == document.from_wire(encode(value)).count(b"\\")
            assert b"\r" not in wire and b"\n" not in wire
