"""Server-sent events: cuts change nothing, and the events are those that the standard's steps give."""

import re
from codecs import BOM_UTF8

from mcpguard.protocol.framing import Oversized
from mcpguard.transport.http_common.sse import EventReader
from tests.fuzz.mutation import splits

LIMIT = 100


def seeds():
    return [
        BOM_UTF8 + b'event: message\r\nid: 7\r\nretry: 250\r\ndata: {"id":1,\r\ndata: "result":{}}\r\n\r\n',
        b": comment\rdata\r\revent:other\ndata:x\n\nid\ndata: unfinished",
        b"data: %b\n\ndata: next\n\n" % (b"x" * 2 * LIMIT),
    ]


def check(data):
    outcomes = []
    for pieces in splits(data):
        reader = EventReader(LIMIT)
        outcomes.append(([event for piece in pieces for event in reader.feed(piece)], reader.last_id, reader.retry))
    assert all(outcome == outcomes[0] for outcome in outcomes)
    assert all(isinstance(body, Oversized) or len(body) <= LIMIT for _, body in outcomes[0][0])
    if len(data) <= LIMIT:
        assert [(kind, body.replace(b"\r", b"\n")) for kind, body in outcomes[0][0]] == list(_events(data))


def _events(stream):
    """Empty data lines at an event's start mean nothing to JSON, so they are left out."""
    kind, lines = b"", []
    for line in re.split(rb"\r\n|\r|\n", stream.removeprefix(BOM_UTF8))[:-1]:
        name, _, value = line.partition(b":")
        if name == b"data":
            lines.append(value.removeprefix(b" "))
        elif name == b"event":
            kind = value.removeprefix(b" ")
        elif not line:
            if body := b"\n".join(lines).lstrip(b"\n"):
                yield kind or b"message", body
            kind, lines = b"", []
