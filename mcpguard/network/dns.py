"""The part of the DNS wire format (RFC 1035) that a stub resolver uses."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

from mcpguard.network.rules import Address

A, TXT, AAAA, SRV = 1, 16, 28, 33
TTL = 30
"""Seconds for which an answer is reused, by the server and by us."""

_HEADER = struct.Struct("!HHHHHH")
INTERNET = 1
_RESPONSE, _OPCODE, _RECURSION = 0x8000, 0x7800, 0x0180
_QUESTION_NAME = 0xC000 | _HEADER.size  # a pointer to it
_DATAGRAM = 512


class Code(IntEnum):
    OK = 0
    SERVER_FAILURE = 2
    NO_SUCH_NAME = 3


@dataclass(frozen=True)
class Query:
    id: int
    labels: tuple[bytes, ...]
    type: int
    question: bytes

    @property
    def name(self) -> str:
        """In lower case. A dot inside a label is escaped, so that it cannot pass for a boundary."""
        return ".".join(label.lower().decode("ascii", "backslashreplace").replace(".", "\\.") for label in self.labels)


def parse(message: bytes) -> Query:
    """Raises ValueError unless `message` asks one plain question."""
    try:
        query_id, flags, questions, *_ = _HEADER.unpack_from(message)
        labels, at = [], _HEADER.size
        while size := message[at]:
            if size > 63 or at + size > _HEADER.size + 253:
                raise ValueError("the name is compressed or too long")
            labels.append(message[at + 1 : at + 1 + size])
            at += 1 + size
        record_type, record_class = struct.unpack_from("!HH", message, at + 1)
    except (struct.error, IndexError):
        raise ValueError("the query is cut short") from None
    if flags & (_RESPONSE | _OPCODE) or questions != 1 or record_class != INTERNET:
        raise ValueError("not a standard query")
    return Query(query_id, tuple(labels), record_type, message[_HEADER.size : at + 5])


def reply(query: Query, code: Code, addresses: Sequence[Address] = ()) -> bytes:
    """Answer with those addresses that are of the type asked for, as many as fit in a datagram."""
    size = {A: 4, AAAA: 16}.get(query.type, 0)
    record = struct.pack("!HHHIH", _QUESTION_NAME, query.type, INTERNET, TTL, size)
    room = (_DATAGRAM - _HEADER.size - len(query.question)) // (len(record) + size)
    answers = [record + address.packed for address in addresses if len(address.packed) == size][:room]
    header = _HEADER.pack(query.id, _RESPONSE | _RECURSION | code, 1, len(answers), 0, 0)
    return header + query.question + b"".join(answers)


def readdressed(response: bytes, query: Query) -> bytes:
    """A response to the same question, with this query's id and letter case."""
    rest = response[_HEADER.size + len(query.question) :]
    return query.id.to_bytes(2) + response[2 : _HEADER.size] + query.question + rest
