"""Framing and strict JSON: cuts change nothing, and what we write means to another parser what we read."""

from mcpguard.protocol.framing import LineSplitter, Oversized, frame
from mcpguard.protocol.messages import Remains, classify
from mcpguard.protocol.wire import Malformed, parse
from tests.fuzz.mutation import splits
from tests.protocol.values import read, same

LIMIT = 200


def seeds():
    return [
        b'{"jsonrpc":"2.0","id":1,"method":"ping"}\r\n\n{"id":"a","result":{"n":[-0.0,1e400,1E-99999999999999999,7]}}',
        rb'{"id":2,"error":{"message":"\ud83d \ud83d\ude00 \\ud83d \u2028 \u0000","n":1.50,"\udc00":null}}',
        b'{"id":3,"result":{"text":"%b"},"jsonrpc":"2.0"}\n[true,false]' % (b"x" * LIMIT),
        '{"a":1,"a":2}\n{"a\\u0000":NaN}\n"é\u2028\x85"'.encode(),
    ]


def check(data):
    lines = data.removesuffix(b"\n").split(b"\n") if data else []
    for pieces in splits(data):
        splitter = LineSplitter(LIMIT)
        found = [line for piece in pieces for line in splitter.feed(piece)] + splitter.finish()
        assert found == [line if len(line) <= LIMIT else Oversized(line[:1024], line[-1024:]) for line in lines]
    for line in lines:
        Remains.of_bytes(line[:1024], line[-1024:])
        try:
            value, wire = parse(line)
        except Malformed:
            continue
        assert same(value, read(line.decode()))
        assert same(value, read(frame(wire).decode()))
        assert same(value, parse(wire)[0])
        assert len(frame(wire).decode().splitlines()) == 1
        try:
            classify(value)
        except Malformed:
            Remains.of_value(value)
