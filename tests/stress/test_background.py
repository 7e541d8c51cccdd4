"""Large messages, which the installed guard scans off its event loop."""

import json
import time
from pathlib import Path

from mcpguard.guard.message import LARGE
from tests.e2e.hosts import SERVER, BareHost, eventually, logs_of
from tests.guard.conversation import fake_key, text, words_of
from tests.guard.test_content import fake_jwt
from tests.stress.support import CAP, CappedHost, line

LOG = "".join(f"GET /items 200 Authorization: Bearer {fake_jwt(number)}\n" for number in range(20_000)) + fake_key()
NOTE = {"method": "notifications/message", "params": {"level": "info", "data": "sent"}}


def test_other_traffic_passes_during_a_scan_and_a_cancelled_result_is_not_delivered(me):
    with CappedHost(me, cap=4 * CAP) as host:
        host.play((line(id=1, result=text(LOG)) + line(**NOTE), 1), then_answer=False)
        assert host.receive()["params"] == NOTE["params"]  # so the result before it has arrived, and waits
        host.write(line(method="notifications/cancelled", params={"requestId": 1}))
        assert host.call("echo")["id"] == 2
        assert eventually(lambda: any(record.get("decision") == "drop" for record in logs_of(me)[0]), 120)
        assert host.call("echo")["id"] == 3
    assert fake_key() not in json.dumps(logs_of(me))


def test_a_large_answer_is_delivered_though_its_server_exits_at_once(me):
    with CappedHost(me, cap=4 * CAP) as host:
        host.play((line(id=1, result=text(LOG)), 1), then_answer=False)
        host.start_call("crash", status=3)
        answer, failure = host.receive(), host.receive()
    assert (answer["id"], "GET /items" in words_of(answer), fake_key() in words_of(answer)) == (1, True, False)
    assert "exited with status 3" in words_of(failure)


def test_a_large_request_is_sent_and_answered_though_the_host_closes_its_end_at_once(me):
    with BareHost(me, *SERVER) as host:
        host.start_call("echo", text=" " * LARGE)
        host.start_call("echo")
        host.process.stdin.close()
        assert [host.receive()["id"] for _ in range(2)] == [1, 2]


def test_an_idle_guard_never_wakes(me):
    def wake_ups():
        statuses = [path.read_text() for path in Path(f"/proc/{host.process.pid}/task").glob("*/status")]
        return [row for status in statuses for row in status.splitlines() if "ctxt_switches" in row]

    def sleeps_through(seconds):
        before = wake_ups()
        time.sleep(seconds)
        return wake_ups() == before

    with BareHost(me, *SERVER) as host:
        host.call("big", size=LARGE)
        assert eventually(lambda: sleeps_through(3), 30)
        before = wake_ups()
        host.call("echo")
        assert wake_ups() != before
