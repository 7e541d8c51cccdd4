"""Server-sent events, kept as bytes: the guard must judge a message's encoding, and survive its size."""

from codecs import BOM_UTF8

from mcpguard.protocol.framing import LineSplitter, Oversized, frame

EVENT_STREAM = "text/event-stream"
KEEP_ALIVE = b":\n\n"

Data = bytes | Oversized

_MAX_ID = 1024


def event(wire: bytes) -> bytes:
    return b"event: message\ndata: %b\n" % frame(wire)


class EventReader:
    """Turns chunks into (type, data) pairs. One reader follows a stream through all its reconnections."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self.last_id = b""
        self.retry = 1.0
        """Seconds to wait before connecting again."""
        self.restart()

    def restart(self) -> None:
        """Forgets the event that a dropped connection left unfinished."""
        self._lines = LineSplitter(self._limit + len(b"data: "))
        self._data = LineSplitter(self._limit)
        self._type = b""
        self._id = self.last_id
        self._after_cr = False
        self._at_start = True

    def feed(self, chunk: bytes) -> list[tuple[bytes, Data]]:
        if not chunk:
            return []
        rest = chunk.removeprefix(b"\n") if self._after_cr else chunk
        self._after_cr = chunk.endswith(b"\r")
        if b"\r" in rest:
            rest = rest.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        events: list[tuple[bytes, Data]] = []
        for line in self._lines.feed(rest):
            if isinstance(line, Oversized):
                self._take_oversized(line)
            elif line := line.removeprefix(BOM_UTF8) if self._at_start else line:
                self._take(line)
            else:
                events += [(self._type or b"message", data) for data in self._data.finish()]
                self._type, self.last_id = b"", self._id
            self._at_start = False
        return events

    def _take(self, line: bytes) -> None:
        name, _, value = line.partition(b":")
        value = value.removeprefix(b" ")
        if name == b"data":
            self._add_data(value)
        elif name == b"event":
            self._type = value
        elif name == b"id" and len(value) <= _MAX_ID and b"\0" not in value:
            self._id = value
        elif name == b"retry" and value.isdigit():
            self.retry = float(value) / 1000

    def _take_oversized(self, line: Oversized) -> None:
        if line.head.startswith(b"data:"):
            self._add_data(line.head.removeprefix(b"data:") + line.tail)
            self._data.pending += self._limit

    def _add_data(self, value: bytes) -> None:
        if self._data.pending:
            self._data.feed(b"\r")  # to JSON the same as the LF that joins data lines, which would end ours
        self._data.feed(value)
