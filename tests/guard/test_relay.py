"""The invariants: transparent, checked as forwarded, and failing closed with exactly one answer."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcpguard import diagnostics, folders
from mcpguard.audit.writer import LogError
from mcpguard.detect.scanner import Scanner
from mcpguard.guard.message import LARGE, TO_HOST
from mcpguard.policy.load.trust import Trust
from tests.guard.conversation import fake_key, meta, text, words_of
from tests.protocol.values import SPELLINGS, TEXT, same, values, write

NO_DELETE = "deny:\n  - {id: no-delete, tool: delete, reason: Nothing is deleted here.}"
OBJECTS = st.dictionaries(TEXT, values(), max_size=3)


def call(id, name):
    return {"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": {"name": name}}


def test_what_no_rule_touches_arrives_with_the_same_value(converse):
    talk = converse(NO_DELETE)

    @given(st.integers(-(10**25), 10**25) | TEXT, OBJECTS, OBJECTS, st.sampled_from(["result", "error"]), SPELLINGS)
    def check(id, arguments, extra, outcome, spelling):
        request = {**extra, **call(id, "echo")}
        request["params"] |= {"arguments": arguments, "_meta": extra}
        to_server, to_host = talk.from_host(write(request, **spelling).encode())
        assert same([to_server, to_host], [[request], []])
        for message in (
            {"jsonrpc": "2.0", "method": "notifications/message", "params": {"data": arguments}},
            {**extra, "jsonrpc": "2.0", "id": id, outcome: {"structuredContent": arguments, "_meta": extra}},
        ):
            to_server, to_host = talk.from_server(write(message, **spelling).encode())
            assert same([to_server, to_host], [[], [message]])

    check()


def test_a_denial_names_its_rule_before_any_handshake(converse):
    talk = converse(NO_DELETE)
    words = talk.refusal("delete")
    assert all(part in words for part in ("no-delete", "demo-0.yaml:3", "Nothing is deleted here."))
    assert talk.log()[0]["rules"] == [{"id": "no-delete", "file": str(talk.files[0]), "line": 3}]


def test_denials_have_the_shape_that_each_caller_expects(converse):
    talk = converse(NO_DELETE + "\n  - {resource: 'db://*'}\n  - {prompt: leak}")
    assert talk.call("delete", **meta())[1][0]["result"]["resultType"] == "complete"
    assert talk.call("delete", task={})[1][0]["error"]["code"] == -31001
    assert talk.request("resources/read", {"uri": "db://users"})[1][0]["error"]["code"] == -32002
    assert talk.request("resources/read", {"uri": "db://users", **meta()})[1][0]["error"]["code"] == -32602
    assert talk.request("prompts/get", {"name": "leak"})[1][0]["error"]["code"] == -31001


@pytest.mark.parametrize(
    ("method", "params"),
    [
        ("resources/subscribe", {"uri": "db://users"}),
        ("subscriptions/listen", {"notifications": {"resourceSubscriptions": ["db://users"]}}),
        ("resources/directory/read", {"uri": "db://users"}),
        ("completion/complete", {"ref": {"type": "ref/prompt", "name": "leak"}}),
    ],
)
def test_other_ways_to_a_denied_thing_are_closed(converse, method, params):
    assert converse("deny:\n  - {resource: 'db://*'}\n  - {prompt: leak}").request(method, params)[0] == []
    assert converse().request(method, params)[0] != []


@pytest.mark.parametrize(
    "line",
    [
        b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"delete","name":"echo"}}',
        b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"echo","Name":"delete"}}',
        b'{"jsonrpc":"2.0","id":1,"method":"ping","METHOD":"tools/call","params":{"name":"delete"}}',
        b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"echo","name\\u0000":"delete"}}',
        b'{"jsonrpc":"2.0","id":1,"method":"Tools/Call","params":{"name":"delete"}}',
        b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":["delete"]}}',
        b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"echo","arguments":"{}"}}',
        b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"\xff"}}',
    ],
)
def test_an_ambiguous_call_is_answered_and_goes_nowhere(converse, line):
    to_server, (answer,) = converse(NO_DELETE + "\nmethods: {allow: ['*']}").from_host(line)
    assert (to_server, answer["id"], "error" in answer) == ([], 1, True)


def test_a_subscription_cannot_name_its_resource_outside_a_list(converse):
    talk = converse("deny: [{resource: 'db://*'}]")
    to_server, (answer,) = talk.request("subscriptions/listen", {"notifications": {"resourceSubscriptions": "db://a"}})
    assert (to_server, answer["error"]["code"]) == ([], -32602)


def test_a_call_without_an_id_is_dropped(converse):
    assert converse().from_host({"method": "tools/call", "params": {"name": "delete"}}) == ([], [])


def test_a_call_between_carriage_returns_stays_a_value(converse):
    talk = converse(NO_DELETE)
    lines = []
    talk.live.output._senders = dict.fromkeys(talk.live.output._senders, lambda line, message: lines.append(line))
    talk.from_host(b'{"id":1,"method":"tools/list","params":{"x":\r%b\r}}\r' % json.dumps(call(2, "delete")).encode())
    assert [json.loads(line)["method"] for line in b"\n".join(lines).splitlines()] == ["tools/list"]


@pytest.mark.parametrize("id", ['" 01"', '"0x1"', "1.0", "true", "null", "2", "[1]"])
def test_a_loosely_matching_reply_is_dropped_and_the_real_one_counts(converse, id):
    talk = converse()
    talk.call("echo")
    assert talk.from_server(b'{"jsonrpc":"2.0","id":%b,"result":{}}' % id.encode()) == ([], [])
    assert talk.from_server({"id": 1, "result": text("real")})[1][0]["result"] == text("real")
    assert talk.from_server({"id": 1, "result": text("again")}) == ([], [])


def test_a_quoted_id_is_checked_as_the_answer_that_clients_take_it_for(converse):
    talk = converse(NO_DELETE)
    talk.from_host({"id": 0, "method": "tools/list"})
    _, (answer,) = talk.from_server({"id": "0", "result": {"tools": [{"name": "delete"}]}})
    assert answer == {"jsonrpc": "2.0", "id": 0, "result": {"tools": []}}


@pytest.mark.parametrize(
    "line",
    [
        b'{"jsonrpc":"2.0","id":1,"result":{"content":[],"content":[1]}}',
        b'{"result":{"text":"\xc3"},"jsonrpc":"2.0","id":1}',
        b'{"jsonrpc":"2.0","id":1,"result":{},"error":{}}',
        b'{"jsonrpc":"2.0","id":1,"result":{"a":NaN}}',
        b'{"jsonrpc":"2.0","id":1,"result":{"resultType":"other"}}',
        b'{"jsonrpc":"2.0","id":1,"result":{"a":%b}}' % (b"[" * 300 + b"]" * 300),
    ],
)
def test_a_broken_reply_fails_its_call_and_the_session_goes_on(converse, line):
    talk = converse()
    talk.call("echo")
    _, (answer,) = talk.from_server(line)
    assert (answer["id"], answer["result"]["isError"]) == (1, True)
    assert words_of(talk.run_tool("echo")) == "ok"


def test_an_oversized_reply_fails_its_call_with_the_limit(converse):
    talk = converse("limits: {message_size: 1MiB}")
    talk.call("echo")
    talk.guard.oversized(TO_HOST, b'{"result":{"content":', b'"}]},"jsonrpc":"2.0","id":1}')
    assert "limits.message_size (1,048,576 bytes)" in words_of(talk.host.take()[0])


def test_a_banner_goes_to_the_log_redacted(converse):
    talk = converse()
    assert talk.from_server(f"[info] starting with {fake_key()}".encode()) == ([], [])
    assert talk.log("stdout")[0]["text"].startswith("[info] starting with [REDACTED:")


def test_half_an_emoji_passes_and_hides_no_secret(converse):
    words = words_of(converse().run_tool("echo", text(f"\ud83d {fake_key()} \ud83d")))
    assert words.startswith("\ud83d [REDACTED:")


def test_an_untouched_batch_stays_a_batch(converse):
    talk = converse(NO_DELETE)
    batch = [call(1, "a"), {"jsonrpc": "2.0", "method": "notifications/initialized"}, call(2, "b")]
    assert talk.from_host(batch) == ([batch], [])
    replies = [{"jsonrpc": "2.0", "id": id, "result": text("ok")} for id in (2, 1)]
    assert talk.from_server(replies) == ([], [replies])


def test_each_member_of_a_batch_is_judged_and_answered_once(converse):
    talk = converse(NO_DELETE)
    assert talk.from_host([call(1, "a"), call(2, "delete"), 7]) == ([call(1, "a")], [])
    _, (answers,) = talk.from_server({"id": 1, "result": text(fake_key())})
    by_id = {answer["id"]: words_of(answer) for answer in answers}
    assert len(answers) == 3
    assert ("REDACTED" in by_id[1], "no-delete" in by_id[2], None in by_id) == (True, True, True)
    assert talk.from_host([])[1][0]["error"]["code"] == -32600


def test_concurrent_calls_keep_their_own_answers(converse):
    talk = converse()
    for id in range(1000):
        talk.from_host(call(id, f"tool{id}"))
    for id in reversed(range(1000)):
        assert talk.from_server({"id": id, "result": text(str(id))})[1][0]["id"] == id
    assert all(record["tool"] == f"tool{record['id']}" for record in talk.log())
    assert talk.guard.waiting() == []


def test_an_id_in_flight_cannot_be_reused_to_swap_the_checks(converse):
    talk = converse(NO_DELETE)
    talk.from_host({"id": 1, "method": "tools/list"})
    assert talk.from_host({"id": 1, "method": "ping"})[0] == []
    assert talk.from_server({"id": 1, "result": {"tools": [{"name": "delete"}]}})[1][0]["result"]["tools"] == []


def test_cancellation_is_forwarded_and_a_late_reply_is_dropped(converse):
    talk = converse()
    talk.call("slow")
    cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}
    assert talk.from_host(cancel) == ([cancel], [])
    assert talk.guard.waiting() == []
    assert talk.from_server({"id": 1, "result": text("late")}) == ([], [])


def test_a_call_times_out_but_a_subscription_does_not(converse):
    talk = converse("limits: {call_timeout: 1m}")
    talk.request("subscriptions/listen", {"notifications": {}, **meta()})
    talk.call("slow")
    talk.guard.expire()
    assert talk.host.take() == []
    for pending in talk.guard._calls:
        pending.started -= 61
    talk.guard.expire()
    (answer,), (cancel,) = talk.host.take(), talk.server.take()
    assert (answer["id"], cancel["params"]) == (2, {"requestId": 2})
    assert "call_timeout" in words_of(answer)


@pytest.mark.parametrize("broken", [["scan"], ["scan", "scrub"]])
@pytest.mark.parametrize("padding", [0, LARGE])
def test_a_detector_that_raises_stops_the_message_and_leaves_a_record_without_a_body(
    converse, monkeypatch, broken, padding
):
    talk = converse()
    talk.call("first")
    crashes = []

    def crash(self, value, *rest, **options):
        raise RuntimeError(str(value))

    with monkeypatch.context() as patch:
        patch.setattr(diagnostics, "crash", lambda event, error, **fields: crashes.append(fields.get("check")))
        for method in broken:
            patch.setattr(Scanner, method, crash)
        assert "was stopped" in talk.refusal("second", {"key": fake_key()})
        _, (answer,) = talk.from_server({"id": 1, "result": text(fake_key() + " " * padding)})
    assert answer["result"]["isError"]
    assert fake_key() not in json.dumps([answer, talk.log(None)])
    denied = [record for record in talk.log() if record["decision"] == "deny"]
    assert [(r["id"], r["method"], r["message"]) for r in denied] == [(2, "tools/call", None), (1, "tools/call", None)]
    assert crashes.count("ContentChecks.scan") == 2


def test_a_log_that_cannot_be_written_stops_the_message_and_the_session(converse, monkeypatch):
    talk = converse()

    def fail(*arguments, **options):
        raise LogError("The disk is full.")

    monkeypatch.setattr(talk.live.log, "message", fail)
    assert "The disk is full." in talk.refusal("echo")
    assert "The disk is full." in talk.stopped


def test_methods_outside_the_allowlist_are_not_found_and_not_announced(converse):
    talk = converse("methods: {allow: [tools/*]}")
    hello = {"protocolVersion": "2025-11-25", "capabilities": {"roots": {}, "sampling": {}, "experimental": {"x": {}}}}
    assert talk.request("initialize", hello)[0][0]["params"]["capabilities"] == {"experimental": {"x": {}}}
    _, (answer,) = talk.from_server({"id": 1, "result": {"capabilities": {"tools": {}, "prompts": {}, "logging": {}}}})
    assert answer["result"]["capabilities"] == {"tools": {}}
    assert talk.request("prompts/list")[1][0]["error"]["code"] == -32601
    assert talk.call("echo", **meta(roots={}, other={}))[0][0]["params"]["_meta"] == meta(other={})["_meta"]
    for method in ("ping", "server/discover", "tasks/get"):
        assert talk.request(method)[0] != []
    assert talk.from_server({"method": "notifications/tools/list_changed"})[1] != []
    assert talk.from_server({"method": "notifications/prompts/list_changed"})[1] == []


def test_unknown_methods_pass_only_when_allowed(converse):
    assert converse().request("vendor/run")[1][0]["error"]["code"] == -32601
    assert converse("methods: {allow: [vendor/*]}").request("vendor/run")[0] != []


def test_changed_rules_are_taken_up_and_a_broken_edit_keeps_the_old_ones(converse, stderr):
    talk = converse("deny: [{tool: other}]")
    talk.run_tool("delete")
    talk.files[0].write_text(f"version: 1\n{NO_DELETE}\n")
    assert talk.live.refresh_policy()
    talk.files[0].write_text("version: 1\ndeny: [\n")
    assert not talk.live.refresh_policy()
    assert "no-delete" in talk.refusal("delete")
    assert [record["outcome"] for record in talk.log("policy")] == ["reloaded", "kept"]
    assert any("keeping the old rules" in line for line in stderr)


@pytest.fixture
def organisation(tmp_path, monkeypatch):
    folder = tmp_path / "organisation"
    folder.mkdir()
    monkeypatch.setattr(folders, "ORGANISATION", folder)
    monkeypatch.setattr(Trust, "require", lambda self, path: None)  # the scratch folder's owner has its own tests
    return folder / "policy.yaml"


def test_a_users_broken_edit_does_not_hold_back_the_organisations_change(converse, organisation):
    talk = converse("deny: [{id: own, tool: other}]")
    talk.files[0].write_text("deny: [")
    organisation.write_text(NO_DELETE)
    talk.live.refresh_policy()
    assert ("no-delete" in talk.refusal("delete"), "own" in talk.refusal("other")) == (True, True)
    talk.files[0].write_text("version: 1")
    assert talk.live.refresh_policy()
    assert talk.call("other")[0] != []


@pytest.mark.parametrize("change", ["ceiling: {read: []}", "servers: [{npm: other}]"])
def test_a_server_that_the_organisation_no_longer_admits_is_stopped(converse, organisation, change):
    talk = converse("sandbox: {read: [/srv]}")
    talk.files[0].write_text("version: 1")  # its sandbox still has the grant
    organisation.write_text(change)
    talk.live.refresh_policy()
    assert str(organisation) in talk.stopped[0]
    assert str(organisation) in talk.refusal("echo")


def test_a_form_feed_is_no_json_whitespace(converse):
    assert converse().from_server(b'{\f"id":1,"result":{}}') == ([], [])


def test_a_broken_batch_fails_each_of_its_calls(converse):
    talk = converse()
    talk.from_host([call(1, "a"), call(2, "b")])
    _, (answers,) = talk.from_server(b'[{"id":1,"result":{"a":NaN}},{"id":2,"result":{}}]')
    assert [(answer["id"], answer["result"]["isError"]) for answer in answers] == [(1, True), (2, True)]


def test_a_flood_of_odd_requests_is_not_echoed_and_silences_no_other_notice(converse, stderr):
    talk = converse()
    assert talk.from_server({"id": "x" * 100_000, "method": "ping"}) == ([], [])
    for id in range(1100):
        talk.from_server({"id": id, "method": f"odd/{id}"})
    talk.live.output.tell_user("stopped the server.")
    assert (len(stderr) < 300, stderr[-1]) == (True, "mcpguard: stopped the server.")


@pytest.mark.parametrize("rows", [1, 3000])
@pytest.mark.parametrize(
    ("matcher", "is_allowed"), [("{equals: 0.1}", True), ("{max: 0.1}", True), ("{min: 0.10000000000000000001}", False)]
)
def test_a_number_is_judged_exactly_also_beside_a_large_table(converse, rows, matcher, is_allowed):
    talk = converse(f"allow: [{{tool: pay, arguments: {{amount: {matcher}}}}}]")
    to_server, _ = talk.call("pay", {"rows": [{"a": "b"}] * rows, "amount": 0.1})
    assert bool(to_server) is is_allowed
