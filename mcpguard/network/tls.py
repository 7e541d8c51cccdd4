"""Reads the server names in a TLS ClientHello (RFC 8446, RFC 6066), however it is cut into records."""

_HANDSHAKE, _CLIENT_HELLO, _SERVER_NAME = 22, 1, b"\0\0"
_RECORD_HEADER, _MESSAGE_HEADER = 5, 4
_MAX_HELLO = 64 * 1024  # a hello with post-quantum key shares and a ticket is under 4 KiB


class HelloReader:
    def __init__(self) -> None:
        self.received = bytearray()
        self._next_record = 0
        self._message = bytearray()

    def feed(self, data: bytes) -> list[bytes] | None:
        """The names once the hello is whole, and None until then. Raises ValueError if it is no hello."""
        self.received += data
        while len(header := self.received[self._next_record : self._next_record + _RECORD_HEADER]) == _RECORD_HEADER:
            start = self._next_record + _RECORD_HEADER
            end = start + int.from_bytes(header[3:])
            if header[0] != _HANDSHAKE or end == start or end > _MAX_HELLO:
                raise ValueError("a TLS connection that does not start with a ClientHello of a sane size")
            if end > len(self.received):
                break
            self._message += self.received[start:end]
            self._next_record = end
            if self._message[0] != _CLIENT_HELLO:
                raise ValueError("a TLS connection that does not start with a ClientHello")
            if len(self._message) >= _MESSAGE_HEADER + int.from_bytes(self._message[1:_MESSAGE_HEADER]):
                return _server_names(_split(memoryview(bytes(self._message))[1:], 3)[0])
        return None


def _server_names(hello: memoryview) -> list[bytes]:
    rest = hello[2 + 32 :]  # after the version and the random
    for width in (1, 2, 1):  # session id, cipher suites, compression methods
        _, rest = _split(rest, width)
    extensions = _split(rest, 2)[0] if rest else rest
    names = []
    while extensions:
        kind, (body, extensions) = extensions[:2], _split(extensions[2:], 2)
        entries = _split(body, 2)[0] if kind == _SERVER_NAME else body[:0]
        while entries:
            name, entries = _split(entries[1:], 2)
            names.append(bytes(name))
    return names


def _split(data: memoryview, width: int) -> tuple[memoryview, memoryview]:
    """A field with a length of `width` bytes in front, and what follows it."""
    end = width + int.from_bytes(data[:width])
    if end > len(data):
        raise ValueError("a malformed TLS ClientHello")
    return data[width:end], data[end:]
