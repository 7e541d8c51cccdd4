"""A server that crashes or hangs, at each stage of a session."""

import pytest

from tests.e2e.hosts import logs_of
from tests.guard.conversation import words_of
from tests.stress.support import CappedHost

SESSION = {
    "initialize": {"protocolVersion": "2025-11-25", "capabilities": {}},
    "tools/list": {},
    "tools/call": {"name": "echo"},
}
STAGES = ["start", *SESSION]


def first_failure(host):
    """The method that failed, and why."""
    for method, params in SESSION.items():
        host.send(method, params)
        answer = host.receive()
        assert answer["id"] == host.last_id
        if "error" in answer:
            return method, words_of(answer)
    return None


@pytest.mark.parametrize("stage", STAGES)
def test_a_crash_fails_the_request_and_the_guard(me, stage):
    with CappedHost(me, "{}", "--crash", stage) as host:
        method, reason = first_failure(host)
        assert host.process.wait(60) == 3
    assert (method, "status 3" in reason) == (stage.replace("start", "initialize"), True)
    assert logs_of(me)[0][-1]["final"]


@pytest.mark.parametrize("stage", STAGES)
def test_a_hang_times_out_and_does_not_keep_the_guard_alive(me, stage):
    with CappedHost(me, "limits: {call_timeout: 0.5s}", "--hang", stage) as host:
        for method, params in SESSION.items():
            host.send(method, params)
        # On a loaded machine, the earlier requests may time out too.
        assert "call_timeout" in words_of([host.receive() for _ in SESSION][-1])
        assert host.close() == 0
    assert logs_of(me)[0][-1]["final"]


@pytest.mark.parametrize(("failure", "statuses"), [("--crash", {3, 0}), ("--hang", {0})])
def test_a_failure_at_the_end_loses_nothing(me, failure, statuses):
    with CappedHost(me, "{}", failure, "end") as host:
        assert first_failure(host) is None
        assert host.close() in statuses  # 0 if it was slow enough to be killed first
    assert logs_of(me)[0][-1]["final"]


@pytest.mark.parametrize(("status", "passed_on"), [(3, 3), (0, 1)])
def test_a_crash_within_a_message_fails_every_pending_call(me, status, passed_on):
    with CappedHost(me) as host:
        host.start_call("hang")
        host.play((b'{"jsonrpc":"2.0","method":"notifications/mess', 1), then_answer=False)
        host.start_call("crash", status=status)
        answers = [host.receive() for _ in range(3)]
        assert host.process.wait(60) == passed_on
    assert [answer["id"] for answer in answers if f"status {status}" in words_of(answer)] == [1, 2, 3]


@pytest.mark.parametrize("descriptor", [0, 1], ids=["stdin", "stdout"])
def test_a_server_that_closes_a_pipe_and_lives_on_is_stopped(me, descriptor):
    with CappedHost(me) as host:
        host.start_call("close", descriptor=descriptor)
        host.pour((b'{"jsonrpc":"2.0","method":"notifications/roots/list_changed"}\n' * 100, 500))
        assert "gave up its stdin or stdout" in words_of(host.receive())
        assert host.process.wait(60) == 1
