"""Single messages, as long, deep and wide as a peer can make them."""

import json

import pytest

from tests.audit.support import wait_for
from tests.bench.scaling import private_memory
from tests.e2e.hosts import MEGABYTE
from tests.guard.conversation import fake_key, words_of
from tests.stress.support import CAP, WORDS, CappedHost, line, log_size

PAST_THE_CAP = CAP // MEGABYTE + 50  # times WORDS


def call_with(id, value, tool=b"echo"):
    request = b'{"jsonrpc":"2.0","id":%d,"method":"tools/call","params":{"name":"%b","arguments":{"value":%b}}}\n'
    return request % (id, tool, value)


def nested(depth):
    return b"[" * depth + b"]" * depth


def test_an_endless_line_fails_alone_with_the_reason(me):
    with CappedHost(me, "limits: {message_size: 32MiB}") as host:
        host.play((b'{"id":1,"result":"', 1), (WORDS, PAST_THE_CAP), (b'"}\n', 1), then_answer=False)
        from_server = host.receive()
        host.pour((b'{"id":7,"method":"tools/call","params":"', 1), (WORDS, PAST_THE_CAP), (b'"}\n', 1))
        from_host = host.receive()
        assert words_of(host.call("echo")) == "done"
    assert (from_server["id"], "limits.message_size" in words_of(from_server)) == (1, True)
    assert (from_host["id"], "limits.message_size" in words_of(from_host)) == (7, True)
    assert log_size(me.home) < MEGABYTE


def test_the_cap_stops_a_guard_that_keeps_an_endless_line(me):
    with CappedHost(me, "limits: {message_size: 1GiB}") as host:
        assert words_of(host.call("echo")) == "done"
        host.play((WORDS, PAST_THE_CAP), (b"\n", 1))
        assert b"done" not in host.process.stdout.readline()
        assert host.process.wait(60) != 0
        assert "MemoryError" in host.stderr


def test_nesting_passes_up_to_the_limit_and_is_refused_past_it(me):
    with CappedHost(me) as host:
        host.write(call_with(100, nested(190), b"mirror"))
        assert host.receive()["result"]["got"]["params"]["arguments"]["value"] == json.loads(nested(190))
        for depth in (201, 2 * MEGABYTE):
            host.write(call_with(100, nested(depth)))
            assert "nested more than 200" in words_of(host.receive())
            host.play_result(nested(depth))
            assert "nested more than 200" in words_of(host.receive())


@pytest.mark.parametrize(
    ("unit", "megabytes", "bytes_per_byte"),
    [(b"0,", 8, 12), (b"{},", 3, 40), (b"1.5,", 6, 50), (b'"ab",', 8, 30), (nested(100) + b",", 4, 60)],
    ids=["integers", "objects", "fractions", "strings", "lists"],
)
def test_a_line_of_tiny_values_takes_memory_in_step_with_its_size(me, unit, megabytes, bytes_per_byte):
    size = megabytes * MEGABYTE - 200
    value = b"[%b0]" % (unit * (size // len(unit)))
    with CappedHost(me, cap=CAP // 2 + size * bytes_per_byte) as host:
        host.play_result(value)
        arrived_whole = host.process.stdout.readline().endswith(b'"value":%b}}\n' % value)
        assert arrived_whole, host.stderr
    assert log_size(me.home) < MEGABYTE


def test_a_line_whose_values_would_take_too_much_memory_is_refused(me):
    with CappedHost(me, cap=4 * CAP) as host:
        host.play_result(b"[%b0]" % (b"0," * (32 * MEGABYTE - 100)))
        assert "250 MB of memory" in words_of(host.receive())
        assert words_of(host.call("echo")) == "done"


def test_a_small_call_that_would_fill_pages_is_too_large_for_consent(me):
    with CappedHost(me, "ask: [{tool: echo}]") as host:
        host.write(call_with(1, b"[" * 190 + b"0," * 400_000 + b"0" + b"]" * 190))
        assert "too large to show" in words_of(host.receive())


def test_a_call_of_tiny_values_is_judged_to_its_last(me):
    rows = json.dumps([{"id": number, "name": f"row {number}", "tags": ["a", 1]} for number in range(100_000)]).encode()
    with CappedHost(me, 'deny: [{id: no-keys, tool: "*", arguments: {"**": {glob: "**/*.pem"}}}]') as host:
        host.write(call_with(1, rows))
        assert words_of(host.receive()) == "done"
        for value in (b'[%b,"a.pem"]' % rows, b'["a.pem",%b]' % rows):
            host.write(call_with(2, value))
            assert "no-keys" in words_of(host.receive())


def test_a_message_of_nothing_but_findings_loses_each(me):
    keys = [fake_key(seed) for seed in range(10_000)]  # one holds `Xxxx`
    with CappedHost(me, "input: {secrets: redact}") as host:
        host.play_result(json.dumps(keys).encode())
        from_server = host.receive()["result"]["value"]
        from_host = host.call("mirror", value=" ".join(keys))["result"]["got"]["params"]["arguments"]["value"]
        host.play_result(json.dumps("a\U000e0041" * 50_000).encode())
        assert host.receive()["result"]["value"].count("a[REDACTED:") == 50_000
    assert from_server == from_host.split()
    assert sum(marker.startswith("[REDACTED:") for marker in from_server) == len(keys)


def test_large_answers_to_a_batch_come_in_parts(me):
    params = {"name": "big", "arguments": {"size": MEGABYTE}}
    with CappedHost(me) as host:
        host.write(b"[%b]\n" % b",".join(line(id=id, method="tools/call", params=params).strip() for id in range(100)))
        ids = []
        while len(ids) < 100:
            ids += [answer["id"] for answer in json.loads(host.process.stdout.readline())]
    assert ids == list(range(100))


def test_a_full_batch_is_answered_as_one_and_a_larger_one_is_refused(me):
    def batch(size):
        calls = (line(id=id, method="tools/call", params={"name": "echo"}).strip() for id in range(size))
        return b"[%b]\n" % b",".join(calls)

    with CappedHost(me) as host:
        host.write(batch(10_000))
        answers = json.loads(host.process.stdout.readline())
        host.write(batch(10_001))
        assert "more than 10,000 members" in words_of(host.receive())
        note = line(method="notifications/message", params={"data": "word"}).strip()
        host.play((b"[%b]\n" % b",".join([note] * 10_000), 1))
        assert json.loads(host.process.stdout.readline()) == [json.loads(note)] * 10_000
    assert [(answer["id"], words_of(answer)) for answer in answers] == [(id, "done") for id in range(10_000)]


def test_one_finding_behind_many_values_far_down_takes_little_memory(me):
    deep = b"[" * 180 + b"0," * MEGABYTE + json.dumps(fake_key()).encode() + b"]" * 180
    with CappedHost(me) as host:
        host.play_result(b"[%b%b]" % (b"0," * 100, deep))
        assert b"[REDACTED:" in host.process.stdout.readline()[-1000:]


def test_a_table_that_ends_in_a_vast_list_arrives(me):
    value = b"[%b%b0]" % (b'{"a":1},' * 3000, b"0," * 4 * MEGABYTE)
    with CappedHost(me) as host:
        host.play_result(value)
        arrived_whole = host.process.stdout.readline().endswith(b'"value":%b}}\n' % value)
        assert arrived_whole, host.stderr


def test_an_idle_guard_gives_back_what_large_messages_took(me):
    with CappedHost(me, cap=4 * CAP) as host:
        for _ in range(3):
            host.play_result(b'"%b\\n%b"' % (WORDS * 20, fake_key().encode()))
            assert b"[REDACTED:" in host.process.stdout.readline()[-1000:]
        wait_for(lambda: private_memory(host.process.pid, "Private_Dirty") < 60)
