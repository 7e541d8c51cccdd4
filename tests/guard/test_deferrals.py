"""Deferred checks: what passes meanwhile, what keeps its place, and what is never delivered."""

import json

import pytest

from mcpguard.caller import Caller
from mcpguard.guard.message import LARGE, LARGE_AMONG_PEOPLE, TO_HOST, TO_SERVER
from mcpguard.guard.verdicts import PASS, Verdict, refuse
from mcpguard.protocol.messages import REQUEST
from tests.guard.conversation import fake_key, text, words_of

PADDING = " " * LARGE


def cancel(id):
    return {"method": "notifications/cancelled", "params": {"requestId": id}}


@pytest.fixture
def talk(converse):
    conversation = converse("deny: [{tool: other}]")
    conversation.holds_background = True
    return conversation


def test_other_calls_pass_a_large_result_which_then_arrives_redacted(talk):
    talk.call("big")
    assert talk.from_server({"id": 1, "result": text(fake_key() + PADDING)}) == ([], [])
    assert talk.exchange("ping", {}, {})["result"] == {}
    assert words_of(talk.run_tool("small")) == "ok"
    _, (answer,) = talk.finish_background()
    assert (answer["id"], words_of(answer).startswith("[REDACTED:")) == (1, True)


@pytest.mark.parametrize(("principal", "is_deferred"), [(None, False), (Caller("https://issuer.test", "alice"), True)])
def test_among_other_people_a_much_smaller_result_is_scanned_in_the_background(converse, principal, is_deferred):
    talk = converse(principal=principal)
    talk.holds_background = True
    talk.call("big")
    _, at_once = talk.from_server({"id": 1, "result": text(fake_key() + " " * LARGE_AMONG_PEOPLE)})
    _, later = talk.finish_background()
    assert (bool(later), words_of(*at_once, *later).startswith("[REDACTED:")) == (is_deferred, True)


@pytest.mark.parametrize("cancelled_first", [True, False])
def test_a_cancelled_result_is_recorded_but_not_delivered(talk, cancelled_first):
    talk.call("big")
    steps = [
        lambda: talk.from_server({"id": 1, "result": text(fake_key() + PADDING)}),
        lambda: talk.from_host(cancel(1)),
    ]
    outcomes = [step() for step in (reversed(steps) if cancelled_first else steps)]
    assert sum(len(to_server) for to_server, _ in outcomes) == len(talk.background) == 1
    talk.from_host({"id": 1, "method": "ping"})  # the id is free again, and its new call is not the old one
    assert talk.finish_background() == ([], [])
    record = talk.log()[-1]
    assert (record["decision"], record["findings"][0]["category"]) == ("drop", "secrets")
    assert fake_key() not in json.dumps(record)
    assert talk.from_server({"id": 1, "result": {}})[1] != []


def test_only_pings_and_cancellations_overtake_a_large_request(talk):
    assert talk.call("write", {"text": PADDING}) == talk.call("read") == talk.call("unwanted") == ([], [])
    assert talk.request("ping")[0] != []
    assert talk.from_host(cancel(3))[0] != []
    to_server, to_host = talk.finish_background()
    assert ([request["params"]["name"] for request in to_server], to_host) == (["write", "read"], [])


def test_a_result_waits_behind_a_large_notification(talk):
    talk.call("a")
    talk.from_server({"method": "notifications/progress", "params": {"progressToken": 1, "message": PADDING}})
    assert talk.from_server({"id": 1, "result": text("ok")}) == ([], [])
    assert ["id" in message for message in talk.finish_background()[1]] == [False, True]


def test_rules_that_change_meanwhile_apply(talk):
    talk.call("big")
    talk.from_server({"id": 1, "result": text("EMP-123456" + PADDING)})
    talk.files[0].write_text("version: 1\noutput: {patterns: [{id: staff, matches: 'EMP-\\d+', action: deny}]}\n")
    talk.live.refresh_policy()
    assert "staff" in words_of(talk.finish_background()[1][0])


def test_the_driver_is_told_when_too_much_waits(talk):
    while not talk.guard.is_full(TO_HOST):
        talk.guard.receive(TO_HOST, b'{"id":1,"result":{"a":"%b"}}' % (b" " * 8 * 2**20))
        assert len(talk.background) <= 4
    assert not talk.guard.is_full(TO_SERVER)
    talk.finish_background()
    assert not talk.guard.is_full(TO_HOST)


def test_a_batch_with_a_large_member_gets_all_its_answers(talk):
    talk.from_host([{"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": {"name": "a"}} for id in (1, 2)])
    assert talk.from_server([{"id": 1, "result": text(PADDING)}, {"id": 2, "result": text("ok")}]) == ([], [])
    _, (answers,) = talk.finish_background()
    assert sorted(answer["id"] for answer in answers) == [1, 2]


@pytest.mark.parametrize(
    ("work", "words"),
    [
        (lambda: PASS, None),
        (lambda: refuse("The scanner said no."), "The scanner said no."),
        (lambda: Verdict(questions=("The scanner is unsure.",)), "mcpguard approve"),
        (lambda: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_any_check_can_be_deferred(talk, work, words):
    talk.guard._pipeline.checks[TO_SERVER, REQUEST] += (lambda message, earlier: Verdict(deferred=work),)
    assert talk.call("a") == ([], [])
    to_server, to_host = talk.finish_background()
    assert (len(to_server), len(to_host)) == ((0, 1) if words else (1, 0))
    assert all(words in words_of(answer) for answer in to_host)
