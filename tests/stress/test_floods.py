"""Peers that say too much, or do not listen."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from subprocess import PIPE

import pytest

from tests.e2e.hosts import MEGABYTE, SERVER, BareHost, eventually, logs_of
from tests.guard.conversation import words_of
from tests.stress.support import CAP, WORDS, CappedHost, capped, line, log_size

NOTE = line(method="notifications/message", params={"data": "word " * 10})
LARGE_NOTE = line(method="notifications/message", params={"data": WORDS.decode()})
PAST_THE_CAP = CAP // MEGABYTE  # times LARGE_NOTE
SMALL_LOG = "audit: {max_size: 2MiB}"


def wait_until_the_log_stands_still(home):
    def stands_still():
        size = log_size(home)
        return size > 100_000 and not eventually(lambda: log_size(home) != size, seconds=0.5)

    assert eventually(stands_still, seconds=60)


@pytest.mark.parametrize(
    "noise",
    [NOTE, line(id="unasked", result={}), b'{"id":null}\n', b"{broken\n", line(id=1, method="no/such/method")],
    ids=["notifications", "unmatched answers", "invalid", "broken", "refused requests"],
)
def test_a_servers_flood_ends_at_the_logs_limit(me, noise):
    with CappedHost(me, SMALL_LOG) as host:
        host.play((noise * 100, 100))
        *passed, answer = map(json.loads, host.process.stdout)
        assert host.process.wait(60) == 1
    (log,) = logs_of(me)
    assert "audit.max_size" in words_of(answer)
    assert len(passed) == sum(record.get("kind") == "notification" for record in log)
    assert log[-1]["final"]
    assert log_size(me.home) < 2 * MEGABYTE + 20_000


def test_a_hosts_flood_ends_at_the_logs_limit(me):
    with CappedHost(me, SMALL_LOG) as host:
        host.start_call("hang")
        host.pour((line(method="notifications/roots/list_changed") * 100, 100_000))
        assert "audit.max_size" in words_of(host.receive())
        assert host.process.wait(60) == 1
    assert log_size(me.home) < 2 * MEGABYTE + 20_000


@pytest.mark.parametrize("stream", ["stderr", "stdout"])
def test_a_flood_of_text_that_nobody_reads_stops_nothing_and_fills_no_disk(me, stream):
    with CappedHost(me, stderr=PIPE) as host:
        if stream == "stderr":
            host.start_call("stderr", count=100_000, line="x" * 3000)
        else:
            host.play(((b"x" * 3000 + b"\n") * 1000, 100))
        assert words_of(host.receive()) == "done"
        assert host.close() == 0
    assert log_size(me.home) < 10 * MEGABYTE
    assert sum(record.get("dropped", 0) for record in logs_of(me)[0]) > 90_000


def test_lines_for_a_stderr_that_nobody_reads_do_not_pile_up():
    """A server may write 16 KiB a second, so a real session would take hours to come this far."""
    show = "from mcpguard import notices\nfor _ in range(10_000): notices.show('x' * 65536)\nprint('done')"
    with subprocess.Popen([*capped(), sys.executable, "-uc", show], stdout=PIPE, stderr=PIPE) as process:
        assert process.stdout.readline() == b"done\n"
        process.kill()


def test_a_host_that_stops_reading_holds_the_server_back(me):
    with CappedHost(me) as host:
        host.play((LARGE_NOTE, PAST_THE_CAP))
        wait_until_the_log_stands_still(me.home)
        assert sum(record.get("kind") == "notification" for record in logs_of(me)[0]) < 10
        assert all(len(host.process.stdout.readline()) > len(WORDS) for _ in range(PAST_THE_CAP))
        assert words_of(host.receive()) == "done"


def test_a_server_that_stops_reading_holds_the_host_back_until_it_is_stopped(me):
    calls = [line(id=id, method="tools/call", params={"name": "echo", "pad": "PAD"}) for id in range(2, PAST_THE_CAP)]
    with CappedHost(me, "limits: {call_timeout: 1s}") as host:
        host.start_call("stop_reading")
        host.pour(*(part for call in calls for part in around(call, WORDS)))
        answers = list(map(json.loads, host.process.stdout))
        assert host.process.wait(60) == 1
    taken = [record for record in logs_of(me)[0] if record.get("kind") == "request"]
    assert sorted(answer["id"] for answer in answers) == [request["id"] for request in taken]
    assert sum(request["decision"] == "allow" for request in taken) < 10
    assert "did not read its input within limits.call_timeout" in host.stderr


def around(message, padding):
    before, after = message.split(b"PAD")
    return (before, 1), (padding, 1), (after, 1)


def test_a_host_that_never_reads_our_refusals_ends_the_session(me):
    with CappedHost(me) as host:
        host.pour((line(id="word " * 200, method="no/such/method") * 100, 500))
        assert host.process.wait(60) == 1
    assert b'"final":true' in next(me.home.rglob("*.jsonl")).read_bytes()[-1000:]


def test_a_thousand_calls_in_flight_each_get_their_own_answer(me):
    calls = [{"name": "mirror", "arguments": {"n": n, "pad": "x " * 2000}} for n in range(1000)]
    with CappedHost(me) as host:
        host.pour(*((line(id=n, method="tools/call", params=call), 1) for n, call in enumerate(calls)))
        answers = [host.receive() for _ in calls]
    assert [(answer["id"], answer["result"]["got"]["params"]) for answer in answers] == list(enumerate(calls))


def test_requests_that_are_never_answered_stop_at_the_limit_each_way(me):
    pings = b"".join(line(id=id, method="ping") for id in range(100, 10_101))
    with CappedHost(me) as host:
        host.play((pings, 1))
        assert [host.receive().get("method") for _ in range(10_001)] == ["ping"] * 10_000 + [None]
        host.pour((pings, 1))
        refused = host.receive()
    assert (refused["id"], "10,000 requests are already in flight" in words_of(refused)) == (10_100, True)


def test_calls_held_for_consent_stop_at_the_limit(me):
    with CappedHost(me, "ask: [{tool: echo}]") as host:
        host.send("initialize", {"protocolVersion": "2025-11-25", "capabilities": {"elicitation": {}}})
        host.receive()
        *prompts, refused = (host.call("echo", pad="word " * 8000) for _ in range(101))
        assert "100 messages are already waiting" in words_of(refused)
        host.write(line(id=prompts[-1]["id"], result={"action": "accept"}))
        answer = host.receive()
    assert (answer["id"], words_of(answer)) == (101, "done")


def test_twenty_guards_share_one_new_state_folder(me):
    def session(_):
        with BareHost(me, *SERVER, launcher=capped()) as host:
            host.send("tools/list")
            return [tool["name"] for tool in host.receive()["result"]["tools"]], host.close()

    with ThreadPoolExecutor(20) as pool:
        assert list(pool.map(session, range(20))) == [(["echo"], 0)] * 20
    assert me.mcpguard("log", "verify").returncode == 0
    assert sum(record.get("change") == "pinned" for log in logs_of(me) for record in log) == 1


def test_large_requests_that_are_never_answered_stop_at_the_limit_each_way(me):
    pings = [around(line(id=id, method="ping", params={"pad": "PAD"}), WORDS) for id in range(100, 240)]
    with CappedHost(me, cap=2 * CAP) as host:
        host.play(*(part for ping in pings for part in ping))
        assert [host.receive().get("method") for _ in range(129)] == ["ping"] * 128 + [None]
        host.pour(*(part for ping in pings for part in ping))
        assert "128 MiB in all are already in flight" in words_of(host.receive())
