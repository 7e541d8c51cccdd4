"""`serve` as a client meets it."""

import json
import random
import signal
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp_types import ElicitResult

from tests.support import program
from tests.transport.harness import (
    HELLO,
    META,
    SDK_SERVER,
    Serve,
    call,
    eventually,
    logs_in,
    messages_of,
    mirrored,
    notification,
    request,
    text_of,
)

SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"
LOGGING = META | {"io.modelcontextprotocol/logLevel": "info"}


@pytest.fixture
def serve():
    with Serve() as service:
        yield service


def sdk_client(serve, **options):
    http = httpx2.AsyncClient(headers=serve.auth, timeout=60, trust_env=False)
    return Client(streamable_http_client(serve.url, http_client=http), **options)


def ended_logs(home):
    return logs_in(home).count('"event":"end"')


@pytest.mark.anyio
@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_the_sdk_lists_calls_and_is_denied_or_asked(mode, policy):
    progress, prompts = [], []

    async def on_progress(done, total, message):
        progress.append((done, total))

    async def agree(context, params):
        prompts.append(params.message)
        return ElicitResult(action="accept", content={})

    rules = "deny: [{tool: add, arguments: {a: 13}, reason: Unlucky.}]\nask: [{tool: locate}]"
    with Serve(*policy(rules), command=SDK_SERVER) as serve:
        async with sdk_client(serve, mode=mode, elicitation_callback=agree) as client:
            assert [tool.name for tool in (await client.list_tools()).tools] == ["add", "locate"]
            assert (await client.call_tool("add", {"a": 1, "b": 2}, progress_callback=on_progress)).content[
                0
            ].text == "3"
            denial = await client.call_tool("add", {"a": 13, "b": 2})
            assert (await client.call_tool("locate", {"region": "Zürich"})).content[0].text == "Zürich"
    assert denial.is_error and "Unlucky." in denial.content[0].text
    assert progress == [(1, 2)] and len(prompts) == 1


@pytest.mark.anyio
async def test_a_modern_client_falls_back_when_the_server_is_legacy():
    with Serve("--max-sessions", 1, command=[program("mcp-server-everything")]) as serve:
        async with sdk_client(serve) as client:
            assert (await client.call_tool("echo", {"message": "hi"})).content[0].text == "Echo: hi"


@pytest.mark.parametrize("era", ["legacy", "modern"])
def test_fifty_clients_with_the_same_ids_and_tokens_get_only_their_own_messages(serve, era):
    meta = {"progressToken": "same"} | (META if era == "modern" else {})

    def converse(client, session):
        pauses = random.Random(client)
        for id in range(1, 6):
            text = f"client {client} call {id}"
            *progress, answer = messages_of(
                serve.post(call(id, "echo", meta, text=text, pause=pauses.random() / 10), session)
            )
            assert [(note["params"]["progressToken"], note["params"]["message"]) for note in progress] == [
                ("same", text)
            ]
            assert (answer["id"], text_of(answer)) == (id, text)
        return text_of(serve.post(call(9, "instance", meta), session).json())

    with ThreadPoolExecutor(50) as clients:
        sessions = list(clients.map(lambda _: serve.session() if era == "legacy" else {}, range(50)))
        instances = set(clients.map(converse, range(50), sessions))
    assert len(instances) == serve.health()["sessions"] == (50 if era == "legacy" else 1)


def test_each_subscription_keeps_its_own_id(serve):
    def listen(id):
        return serve.stream(request(id, "subscriptions/listen", notifications={"promptsListChanged": True}, _meta=META))

    with listen("first") as first, listen(1) as second:
        assert text_of(serve.post(call(1, "announce", META)).json()) == "announced"
        for id, stream in [("first", messages_of(first)), (1, messages_of(second))]:
            heard = [next(stream), next(stream)]
            assert [note["method"].split("/")[-1] for note in heard] == ["acknowledged", "list_changed"]
            assert [note["params"]["_meta"][SUBSCRIPTION] for note in heard] == [id, id]


def test_a_modern_log_line_goes_only_where_it_surely_belongs(serve):
    with serve.stream(call(1, "echo", LOGGING, text="first", pause=2)) as response:
        first = messages_of(response)
        assert next(first)["params"]["data"] == "first"
        assert [text_of(answer) for answer in messages_of(serve.post(call(1, "echo", LOGGING, text="second")))] == [
            "second"
        ]
        assert [text_of(answer) for answer in first] == ["first"]


def test_hanging_up_cancels_a_modern_call_and_nobody_else_can(serve):
    def cancelled():
        return json.loads(text_of(serve.post(call(1, "cancelled", META)).json()))

    with serve.stream(call(1, "echo", META | {"progressToken": 1}, text="slow", pause=600)):
        assert serve.post(notification("notifications/cancelled", requestId=1, _meta=META)).status_code == 202
        assert cancelled() == []
    assert eventually(cancelled) == [1]


def test_hanging_up_cancels_a_call_that_has_sent_nothing_yet(serve):
    serve.post(call(1, "instance", META))
    silent = call(2, "echo", META, text="slow", pause=600)
    headers = serve.auth | mirrored(silent) | {"accept": "application/json, text/event-stream"}
    with pytest.raises(httpx2.ReadTimeout):
        httpx2.post(serve.url, json=silent, headers=headers, timeout=httpx2.Timeout(60, read=1), trust_env=False)
    assert eventually(lambda: json.loads(text_of(serve.post(call(3, "cancelled", META)).json()))) == [2]


@pytest.mark.parametrize(("pause", "media_type"), [(0.5, "application/json"), (17, "text/event-stream")])
def test_only_a_long_silence_becomes_a_stream_that_is_kept_alive(serve, pause, media_type):
    response = serve.post(call(1, "echo", META, text="late", pause=pause))
    assert (response.headers["content-type"], response.text.startswith(":")) == (media_type, pause > 15)
    assert [text_of(answer) for answer in messages_of(response)] == ["late"]


def test_hanging_up_does_not_cancel_a_legacy_call_but_a_notification_does(serve):
    session = serve.session()
    slow = {"meta": {"progressToken": 1}, "text": "slow", "pause": 600}
    with serve.stream(call(1, "echo", **slow), session):
        pass
    assert "still in flight" in serve.post(call(1, "instance"), session).json()["error"]["message"]
    with serve.stream(call(2, "echo", **slow), session) as response:
        serve.post(notification("notifications/cancelled", requestId=2), session)
        assert all("id" not in message for message in messages_of(response))
    assert text_of(serve.post(call(3, "cancelled"), session).json()) == "[2]"


def test_news_goes_to_the_get_stream_of_its_own_session(serve):
    mine, other = serve.session(), serve.session()
    with (
        serve.http.stream("GET", serve.url, headers=mine) as news,
        serve.http.stream("GET", serve.url, headers=other) as quiet,
    ):
        assert text_of(serve.post(call(1, "announce"), mine).json()) == "announced"
        assert next(messages_of(news))["method"] == "notifications/prompts/list_changed"
        serve.http.delete(serve.url, headers=other)
        assert list(messages_of(quiet)) == []


def test_a_batch_gets_each_answer(serve):
    session = serve.session(protocolVersion="2025-03-26")
    answers = messages_of(serve.post([call(1, "echo", text="a"), call("b", "echo", text="b")], session))
    assert {answer["id"]: text_of(answer) for answer in answers} == {1: "a", "b": "b"}


def test_values_arrive_exactly(serve):
    body = '{"jsonrpc":"2.0","id":123456789012345678901234567890,"method":"tools/call","params":%s}'
    params = json.dumps({"name": "echo", "arguments": {"text": "line\u2028é"}, "_meta": META | {"progressToken": 0}})
    headers = {"content-type": "application/json", "mcp-protocol-version": "2026-07-28", "mcp-method": "tools/call"}
    progress, answer = messages_of(
        serve.http.post(serve.url, content=body % params, headers=headers | {"mcp-name": "echo"})
    )
    assert progress["params"]["progressToken"] == 0
    assert (answer["id"], text_of(answer)) == (123456789012345678901234567890, "line\u2028é")


def test_bad_requests_get_a_status_and_a_reason(policy):
    with Serve(*policy("limits: {message_size: 64KiB}")) as serve:
        session, modern = serve.session(), call(1, "instance", META)

        def raw(content):
            return serve.http.post(serve.url, content=content, headers={"content-type": "application/json", **session})

        cases = [
            (raw(b"{"), 400, "not valid JSON"),
            (raw(b'{"id":1,"method":"ping","method":"tools/call"}'), 400, "duplicate key"),
            (raw(b"[]"), 400, "where an object belongs"),
            (raw(b'{"id":[],"method":"ping"}'), 400, "its id"),
            (raw(b"[" * 5000), 400, "nested"),
            (raw(b" " * 70_000), 413, "limits.message_size"),
            (serve.post(request(1, "ping")), 400, "`initialize` first"),
            (serve.post(request(1, "ping"), {"mcp-session-id": "other"}), 404, "session has ended"),
            (serve.post(modern, {"content-type": "text/plain"}), 415, "application/json"),
            (serve.post(modern, {"accept": "application/json"}), 406, "text/event-stream"),
            (serve.post(modern, {"mcp-name": "echo"}), 400, "mcp-name"),
            (serve.post(modern, {"mcp-protocol-version": "2025-11-25"}), 400, "mcp-protocol-version"),
            (serve.post(request(1, "initialize", _meta=META)), 404, "no `initialize`"),
            (serve.post(request(1, "prompts/list", _meta=META)), 404, "Method not found"),
            (serve.http.get(serve.url), 405, "POST"),
            (serve.http.get(serve.url.replace("/mcp", "/sse")), 404, "/mcp"),
        ]
        for response, status, reason in cases:
            assert response.status_code == status and reason in response.json()["error"]["message"], response.text
        assert serve.post(request(1, "ping"), session).json()["result"] == {}


def test_sessions_are_capped_and_a_deleted_one_makes_room(scratch_home):
    with Serve("--max-sessions", 2) as serve:
        first, _ = serve.session(), serve.session()
        refused = serve.post(request(0, "initialize", **HELLO))
        assert refused.status_code == 503 and "--max-sessions" in refused.text
        assert serve.http.delete(serve.url, headers=first).status_code == 200
        serve.session()
        assert serve.post(request(1, "ping"), first).status_code == 404
        assert eventually(lambda: ended_logs(scratch_home)) == 1


def test_an_idle_session_is_ended_but_not_one_that_listens(scratch_home):
    with Serve("--idle-timeout", 2) as serve:
        listening = serve.session()
        with serve.http.stream("GET", serve.url, headers=listening):
            idle = serve.session()
            eventually(lambda: ended_logs(scratch_home))
            assert serve.post(request(1, "ping"), idle).status_code == 404
            assert serve.post(request(1, "ping"), listening).status_code == 200


def test_a_new_session_gets_the_changed_grants(policy):
    def sees_variable():
        return "LATER" in text_of(serve.post(call(1, "surroundings"), serve.session()).json())

    with Serve(*policy("sandbox: {env: [LATER]}"), env={"LATER": "yes"}) as serve:
        assert sees_variable()
        policy("sandbox: {env: []}")
        assert not sees_variable()
        policy("sandbox: {envy: []}")
        refused = serve.post(request(0, "initialize", **HELLO))
        assert refused.status_code == 502 and "policy.yaml:2" in refused.text


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_answers_open_calls_and_seals_the_logs(serve, number, scratch_home):
    session = serve.session()
    with (
        serve.http.stream("GET", serve.url, headers=session),
        serve.stream(call(1, "echo", META | {"progressToken": 1}, text="slow", pause=600)) as response,
    ):
        serve.process.send_signal(number)
        assert "told to stop" in list(messages_of(response))[-1]["error"]["message"]
    assert serve.process.wait(30) == 0
    assert ended_logs(scratch_home) == 2 and "Traceback" not in serve.stderr
