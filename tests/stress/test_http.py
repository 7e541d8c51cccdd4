"""The same offences against `serve` and `run --url`, on loopback."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed
from itertools import repeat

import pytest

from tests.e2e.hosts import MEGABYTE, SCRIPTED, BareHost, with_policy
from tests.guard.conversation import words_of
from tests.stress.support import CAP, WORDS, capped, line, log_size, script
from tests.transport.harness import HELLO, META, Serve, call, eventually, messages_of, request, text_of
from tests.transport.scripted import Remote, text

PAST_THE_CAP = CAP // MEGABYTE + 50  # times WORDS
JSON = {"content-type": "application/json"}


def serving(account, policy="{}", *, cap=CAP, **options):
    flags = with_policy(account, policy)[:2]
    return Serve(*flags, "--read", account.folder / "scripts", env=account.env, launcher=capped(cap), **options)


@pytest.fixture
def scripts(me):
    (me.folder / "scripts").mkdir()
    return me.folder / "scripts"


def test_serve_refuses_endless_and_deep_messages_each_way(me, scripts):
    with serving(me, "limits: {message_size: 8MiB}", command=SCRIPTED) as serve:
        session = serve.session()
        endless = serve.http.post(serve.url, content=repeat(WORDS, PAST_THE_CAP), headers=JSON | session)
        deep = serve.http.post(serve.url, content=b"[" * MEGABYTE, headers=JSON | session)
        assert (endless.status_code, "limits.message_size" in endless.text) == (413, True)
        assert (deep.status_code, "nested" in deep.text) == (400, True)
        for middle, reason in [((WORDS, PAST_THE_CAP), "limits.message_size"), ((b"[" * MEGABYTE, 1), "nested")]:
            files = script(scripts, (b'{"id":1,"result":[', 1), middle, (b"]}\n", 1))
            (answer,) = messages_of(serve.post(call(1, "play", files=files), session))
            assert reason in words_of(answer)
        assert text_of(serve.post(call(2, "echo"), session).json()) == "done"


def test_serve_gives_each_answer_to_a_batch_however_large_they_are_together(me, scripts):
    with serving(me, "limits: {message_size: 1MiB}", command=SCRIPTED) as serve:
        session = serve.session()
        for count, size in [(10_000, 5), (10, MEGABYTE // 2)]:
            answers = messages_of(serve.post([call(id, "big", size=size) for id in range(count)], session))
            assert [answer["id"] for answer in answers] == list(range(count))


def test_serve_refuses_large_requests_while_too_many_are_open(me, scripts):
    body = json.dumps(call("ID", "hang", pad=WORDS.decode() * 8)).encode()
    with ThreadPoolExecutor(40) as pool, serving(me, command=SCRIPTED, cap=4 * CAP) as serve:
        session = serve.session()

        def post(id):
            return serve.http.post(serve.url, content=body.replace(b"ID", b"%d" % id), headers=JSON | session)

        refused = next(as_completed([pool.submit(post, id) for id in range(20)])).result()
        assert (refused.status_code, "128 MiB in all are still open" in refused.text) == (503, True)
        assert text_of(next(messages_of(serve.post(call(1, "echo"), session)))) == "done"


def test_serve_cuts_off_a_client_that_stops_reading_and_holds_up_nobody(me, scripts):
    flood = call(1, "flood", META | {"progressToken": 1}, count=3000)
    with serving(me, "limits: {message_size: 1MiB}") as serve, serve.stream(flood) as stalled:
        assert text_of(list(messages_of(serve.post(call(1, "echo", META, text="next"))))[-1]) == "next"
        assert len(list(messages_of(stalled))) < 600


def test_serve_answers_a_crashed_call_and_spares_the_others(me, scripts):
    with serving(me) as serve:
        doomed, other = serve.session(), serve.session()
        assert "status 3" in serve.post(call(1, "crash"), doomed).json()["error"]["message"]
        assert "status 3" in serve.post(call(1, "crash", META)).json()["error"]["message"]
        eventually(lambda: serve.health() == {"status": "ok", "sessions": 1, "failed_servers": 2})
        assert serve.post(request(2, "ping"), doomed).status_code == 404
        assert text_of(serve.post(call(2, "echo", text="here"), other).json()) == "here"
        assert text_of(serve.post(call(2, "echo", META, text="anew")).json()) == "anew"


@pytest.fixture
def remote():
    with Remote() as server:
        yield server


def connected(account, remote, policy="{}"):
    host = BareHost(account, *with_policy(account, policy)[:2], "--url", remote.url, launcher=capped())
    host.send("initialize", HELLO)
    return host


def pouring(content_type, *parts):
    def respond(exchange):
        exchange.start_stream(content_type=content_type)
        for data, times in parts:
            for _ in range(times):
                exchange.wfile.write(data.replace(b"ID", b"%d" % exchange.message["id"]) if times == 1 else data)

    return respond


def test_a_remote_servers_endless_and_deep_answers_fail_alone(me, remote):
    start, endless, deep = b'{"id":ID,"result":[', (WORDS, PAST_THE_CAP), (b"[" * MEGABYTE, 2)
    cases = [
        (pouring("application/json", (start, 1), endless), "limits.message_size"),
        (pouring("text/event-stream", (b"data: " + start, 1), endless, (b"]}\n\n", 1)), "limits.message_size"),
        (pouring("text/event-stream", (b"data: " + start, 1), deep, (b"]}\n\n", 1)), "nested"),
        (remote.behave, "done"),
    ]
    with connected(me, remote, "limits: {message_size: 8MiB}") as host:
        host.receive()
        for remote.on["tools/call"], reason in cases:
            assert reason in words_of(host.call("any"))


def test_a_remote_servers_flood_ends_at_the_logs_limit(me, remote):
    event = b"data: %b\n" % line(method="notifications/message", params={"data": "word"})
    remote.on["tools/call"] = pouring("text/event-stream", (event * 100, 100_000))
    with connected(me, remote, "audit: {max_size: 2MiB}") as host:
        host.start_call("any")
        assert "audit.max_size" in words_of(json.loads(host.process.stdout.readlines()[-1]))
        assert host.process.wait(60) == 1
    assert log_size(me.home) < 2 * MEGABYTE + 20_000


def test_a_host_that_stops_reading_holds_a_remote_server_back(me, remote):
    event = b"data: %b\n" % line(method="notifications/message", params={"data": WORDS.decode()})
    is_held_back = threading.Event()

    def flood(exchange):
        exchange.connection.settimeout(1)
        try:
            pouring("text/event-stream", (event, PAST_THE_CAP))(exchange)
        except TimeoutError:
            is_held_back.set()

    remote.on["tools/call"] = flood
    with connected(me, remote) as host:
        host.start_call("any")
        assert is_held_back.wait(60)
        assert "may have run" in words_of(next(m for m in iter(host.receive, None) if m.get("id") == 2))


def test_a_remote_server_that_hangs_times_out(me, remote):
    remote.on["initialize"] = lambda exchange: exchange.wait_for_client_to_hang_up()
    with connected(me, remote, "limits: {call_timeout: 0.5s}") as host:
        assert "call_timeout" in words_of(host.receive())
        assert host.close() == 0


def test_a_thousand_remote_calls_in_flight_are_all_answered(me, remote):
    remote.on["tools/call"] = lambda exchange: exchange.result(text(str(exchange.message["id"])))
    with connected(me, remote) as host:
        host.receive()
        for _ in range(1000):
            host.start_call("any")
        answers = [host.receive() for _ in range(1000)]
    assert {answer["id"]: words_of(answer) for answer in answers} == {id: str(id) for id in range(2, 1002)}
