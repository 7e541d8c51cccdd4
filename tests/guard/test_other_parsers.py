"""Python, Node and Go read every forwarded line as the guard did."""

import json
import random
import subprocess
from decimal import Decimal

import pytest

from mcpguard.guard.message import TO_HOST, TO_SERVER
from mcpguard.protocol.framing import frame
from tests.support import ROOT, program

READERS = ROOT / "tests/protocol/readers"
KEYS = [
    "name",
    "Name",
    "NAME",
    "n\\u0061me",
    "name\\u0000",
    "arguments",
    "argumentſ",
    "params",
    "PARAMS",
    "method",
    "x",
]
VALUES = [
    *(
        '"read"',
        '"delete"',
        '"de\\u006cete"',
        '"tools/call"',
        '"a\u2028b\u0085c"',
        '"\\ud83d"',
        '"\\ud83d\\ude00"',
        '"\\/"',
    ),
    *("1", "-0", "1.0", "1E+2", "0.1000000000000000000001", "12345678901234567890", "null", "true", "NaN", "01"),
]
ROWS = ",".join(['{"a":"' + "word " * 20 + '"}'] * 160)


def tricky_lines(count):
    chance = random.Random(1)

    def members(depth, *given):
        extra = [f'"{chance.choice(KEYS)}":{value(depth)}' for _ in range(chance.choice([0, 0, 1, 2]))]
        parts = chance.sample([*given, *extra], len(given) + len(extra))
        return "{" + f",{chance.choice(['', ' ', chr(13), chr(9)])}".join(parts) + "}"

    def value(depth):
        return members(depth - 1) if depth and chance.random() < 0.3 else chance.choice(VALUES)

    for id in range(count):
        params = members(2, f'"name":{chance.choice(VALUES[:6])}', f'"arguments":{members(2)}')
        yield members(1, f'"id":{id}', '"method":"tools/call"', f'"params":{params}').encode()


def as_doubles(value, surrogate=None):
    """What is left of a value in a language whose numbers are doubles. Go also has no half emoji."""
    if isinstance(value, dict):
        return {key: as_doubles(item, surrogate) for key, item in value.items()}
    if isinstance(value, list):
        return [as_doubles(item, surrogate) for item in value]
    if type(value) in (int, Decimal):
        return float(value)
    return value.replace("\ud83d", surrogate) if surrogate and isinstance(value, str) else value


@pytest.fixture
def forwarded(converse):
    """The bytes that reach the server, and the value that was checked for each line."""
    talk = converse("deny: [{tool: delete}]")
    sent = []
    talk.live.output._senders[TO_SERVER] = lambda wire, message: sent.append((frame(wire), message))
    for line in tricky_lines(5000):
        talk.from_host(line)
    assert 500 < len(sent) < 2500
    return b"".join(line for line, _ in sent), [message for _, message in sent]


@pytest.fixture
def forwarded_tables(converse):
    """The same for the host: a server's large tables take a shortcut."""
    talk, chance, sent = converse(), random.Random(1), []
    talk.live.output._senders[TO_HOST] = lambda wire, message: sent.append((frame(wire), message))
    for _ in range(300):
        talk.call("read")
        last = ",".join(f'"{chance.choice(KEYS)}":{chance.choice(VALUES)}' for _ in range(2))
        talk.from_server(f'{{"id":{talk.last_id},"result":{{"rows":[{ROWS},{{{last}}}]}}}}'.encode())
    assert 100 < sum("rows" in message.get("result", {}) for _, message in sent) < 290
    return b"".join(line for line, _ in sent), [message for _, message in sent]


def read_by(command, data):
    output = subprocess.run(command, input=data, capture_output=True, check=True).stdout
    return [json.loads(line, parse_int=float) for line in output.split(b"\n")[:-1]]


def test_python(forwarded):
    data, checked = forwarded
    assert [json.loads(line, parse_float=Decimal) for line in data.decode().splitlines()] == checked


def test_node(forwarded):
    data, checked = forwarded
    assert read_by([program("node"), READERS / "reader.mjs"], data) == list(map(as_doubles, checked))


def test_go_also_through_a_struct_that_ignores_case(forwarded, tmp_path):
    data, checked = forwarded
    subprocess.run([program("go"), "build", "-o", tmp_path / "reader", READERS / "reader.go"], check=True)
    expected = [as_doubles(message, "\ufffd") for message in checked]
    assert read_by([tmp_path / "reader"], data) == [
        {
            "value": message,
            "call": {"method": "tools/call", "params": {key: message["params"][key] for key in ("name", "arguments")}},
        }
        for message in expected
    ]
    unguarded = b'{"method":"tools/call","params":{"name":"read","NAME":"delete"}}'
    assert read_by([tmp_path / "reader"], unguarded)[0]["call"]["params"]["name"] == "delete"


def test_tables_in_all_three(forwarded_tables, tmp_path):
    data, checked = forwarded_tables
    assert [json.loads(line, parse_float=Decimal) for line in data.decode().splitlines()] == checked
    assert read_by([program("node"), READERS / "reader.mjs"], data) == list(map(as_doubles, checked))
    subprocess.run([program("go"), "build", "-o", tmp_path / "reader", READERS / "reader.go"], check=True)
    in_go = [read["value"] for read in read_by([tmp_path / "reader"], data)]
    assert in_go == [as_doubles(message, "\ufffd") for message in checked]
