"""Each principal has their own rules, process, files, consent, labels and budgets."""

import asyncio
import json
import re
from concurrent.futures import ThreadPoolExecutor

import aiohttp
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcpguard.principal import as_file_name
from tests.gateway.harness import SERVER, Browser, records
from tests.support import program
from tests.transport.harness import (
    HELLO,
    META,
    call,
    eventually,
    logs_in,
    messages_of,
    mirrored,
    notification,
    request,
    text_of,
)

RULES = """
scoped:
  - {when: {group: interns}, deny: {tool: send}}
  - {when: {user: carol}, deny: {tool: read}}
  - {when: {agent: crawler}, deny: {tool: fetch}}
  - {unless: {scope: [notes.write, admin]}, deny: {tool: [append, send]}}
  - {unless: {scope: shout}, deny: {tool: echo, arguments: {text: {matches: '!'}}}}
"""


def test_rules_select_on_person_group_agent_and_scope(start, issuer, era, scratch_home):
    gateway = start(policy=RULES)

    def hidden(person, **claims):
        agent = gateway.agent(issuer.token(person, **{"scope": "notes.write"} | claims), era=era)
        return {"send", "read", "fetch", "append"} - agent.tools()

    assert hidden("alice") == hidden("alice", scope="admin") == set()
    assert hidden("bob", groups=["interns"]) == {"send"}
    assert hidden("carol") == {"read"}
    assert hidden("alice", client_id="crawler") == hidden("alice", act={"sub": "crawler"}) == {"fetch"}
    assert hidden("dave", act={"sub": "planner", "act": {"sub": "crawler"}}) == set()
    assert hidden("alice", scope=None, roles=["admin"]) == {"append", "send"}

    starts = {record.get("person"): record for record in records(scratch_home) if record["event"] == "start"}
    assert (starts["dave"]["agent"], starts["dave"]["actors"]) == ("planner", ["crawler", "editor"])
    assert [starts["bob"][key] for key in ("groups", "scopes", "issuer")] == [["interns"], ["notes.write"], issuer.url]


def test_a_missing_scope_gets_a_challenge_and_a_wider_token_goes_on(start, issuer, era, scratch_home):
    gateway = start(policy=RULES)
    bob = gateway.agent(issuer.token("bob", scope="shout", groups=["interns"]), era=era)
    refused = bob.post(bob.calling("append", path="note", text="x"))
    assert refused.status_code == 403
    assert refused.headers["www-authenticate"] == (
        'Bearer error="insufficient_scope", scope="shout notes.write", '
        f'resource_metadata="{gateway.origin}/.well-known/oauth-protected-resource/notes/mcp"'
    )
    beyond_any_scope = bob.post(bob.calling("send", text="x"))
    assert (beyond_any_scope.status_code, "Refused by mcpguard" in beyond_any_scope.text) == (200, True)

    bob.token = issuer.token("bob", scope="notes.write", groups=["interns"])
    assert bob.call("append", path="note", text="x") == "x"
    assert bob.call("echo", text="quiet") == "quiet"
    assert bob.post(bob.calling("echo", text="loud!")).status_code == 403
    calls = [each for each in records(scratch_home) if each.get("tool") == "append" and each["kind"] == "request"]
    assert {(each["decision"], *each["start"]["scopes"]) for each in calls} == {
        ("deny", "shout"),
        ("allow", "notes.write"),
    }


def test_each_has_their_own_process_home_and_folder(start, issuer, era, tmp_path, scratch_home):
    (files := tmp_path / "files").mkdir()
    gateway = start({"notes": {"write": f"{files}/{{user}}", "env": "NOTES={user}"}})
    alice, bob, odd = (gateway.agent(issuer.token(name), era=era) for name in ("alice", "bob", "../alice"))
    other_agent = gateway.agent(issuer.token("alice", client_id="crawler"), era=era)
    assert len({agent.call("instance") for agent in (alice, bob, odd, other_agent)}) == 4

    for path in ("note", files / "alice" / "note"):
        alice.call("append", path=path, text="of alice")
        assert alice.call("read", path=path) == "of alice\n"
        assert "of alice" not in bob.call("read", path=path) + odd.call("read", path=path)
    assert "of alice" not in other_agent.call("read", path="note")
    assert other_agent.call("read", path=files / "alice" / "note") == "of alice\n"
    [hers] = scratch_home.rglob("homes/*/.note")
    assert json.loads(bob.call("surroundings"))[1]["NOTES"] == "bob"
    assert "of alice" not in bob.call("read", path=hers)
    assert sorted(path.name for path in files.iterdir()) == ["%2e.%2falice", "alice", "bob"]
    assert "mcpguard allow" not in json.dumps(bob.ask(bob.calling("read", path=files / "alice" / "note")))


def test_a_link_cannot_make_a_folder_another_persons(start, issuer, tmp_path):
    (files := tmp_path / "files").mkdir()
    for name in ("alice/inbox", "bob"):
        (files / name).mkdir(parents=True)
    (files / "bob" / "inbox").symlink_to(files / "alice" / "inbox")
    gateway = start({"notes": {"read": f"{files}/{{user}}/inbox"}})
    assert gateway.agent(issuer.token("alice")).status() == 200
    bob = gateway.agent(issuer.token("bob"))
    assert "leads through a link" in bob.post(bob.calling("instance")).text


@given(st.text(min_size=1, max_size=200), st.text(min_size=1, max_size=200))
def test_no_two_names_share_a_folder(one, other):
    assert (as_file_name(one) == as_file_name(other)) == (one == other)
    assert re.fullmatch(r"[\w%@][\w%@.-]{0,127}", as_file_name(one), re.ASCII)


@pytest.mark.usefixtures("network")
def test_a_real_server_that_keeps_data_beside_its_code_keeps_it_for_each_person(start, issuer):
    gateway = start({"memory": {"command": [program("mcp-server-memory")]}})
    alice, bob = (gateway.agent(issuer.token(name), "memory", era="legacy") for name in ("alice", "bob"))
    alice.call("create_entities", entities=[{"name": "plan of alice", "entityType": "note", "observations": []}])
    assert "plan of alice" in gateway.agent(alice.token, "memory", era="legacy").call("read_graph")
    assert "plan of alice" not in bob.call("read_graph")


def test_nobody_can_use_hear_answer_cancel_or_end_anothers_session(start, issuer, tmp_path):
    gateway = start({"notes": {}, "wiki": {}})
    alice = gateway.agent(issuer.token("alice"), era="legacy", capabilities={"roots": {}})
    bob = gateway.agent(issuer.token("bob"), era="legacy")
    with alice.stream(asking := alice.calling("ask")) as stream:
        heard = messages_of(stream)
        question = next(heard)
        answer = {"jsonrpc": "2.0", "id": question["id"], "result": {"roots": [], "from": "bob"}}
        cancel = notification("notifications/cancelled", requestId=asking["id"])
        assert [bob.post(message).status_code for message in (answer, cancel)] == [202, 202]  # in his own session

        others = [(issuer.token("bob"), "notes"), (issuer.token("alice", client_id="other"), "notes")]
        for token, server in [*others, (alice.token, "wiki")]:
            other = gateway.agent(token, server)
            other.session, other.meta = alice.session, None
            statuses = [other.post(message).status_code for message in (answer, cancel, other.calling("instance"))]
            statuses += [
                other.http.request(verb, other.url, headers=other.headers).status_code for verb in ("GET", "DELETE")
            ]
            assert statuses == [404] * 5

        alice.token = issuer.token("alice", scope="more")  # the question is still that of the earlier process
        alice.call("instance")
        alice.post({**answer, "result": {"roots": [], "from": "alice"}})
        assert json.loads(text_of(next(heard)))["result"]["from"] == "alice"
    assert alice.http.delete(alice.url, headers=alice.headers).status_code == 200
    assert alice.status() == 404


def test_no_list_may_be_cached_for_others(start, issuer):
    alice = start().agent(issuer.token("alice"))
    response = alice.post(alice.request("tools/list"))
    assert (response.json()["result"]["cacheScope"], response.json()["result"]["ttlMs"]) == ("private", 60000)


def test_a_task_is_known_only_to_its_owners_server(start, issuer):
    gateway = start(policy="methods: {allow: ['*']}")
    alice, bob = (gateway.agent(issuer.token(name)) for name in ("alice", "bob"))
    message = bob.request("tasks/cancel", taskId="of-alice")
    gateway.http.post(bob.url, json=message, headers=bob.headers | mirrored(message) | {"mcp-name": "of-alice"})
    assert ("of-alice" in bob.call("heard"), "of-alice" in alice.call("heard")) == (True, False)


def test_a_prompt_and_its_consent_are_one_persons(start, issuer):
    gateway = start(policy="ask: {tool: send}")
    alice, bob = (gateway.agent(issuer.token(name), capabilities={"elicitation": {}}) for name in ("alice", "bob"))
    asked = alice.ask(sending := alice.calling("send", text="x"))["result"]
    [key] = asked["inputRequests"]
    yes = {key: {"action": "accept", "content": {"scope": "1h"}}}
    sending["params"] |= {"requestState": asked["requestState"], "inputResponses": yes}
    assert "Refused" in text_of(bob.ask(sending))
    assert text_of(alice.ask(sending)) == alice.call("send", text="x") == "x"
    assert bob.ask(bob.calling("send", text="x"))["result"]["resultType"] == "input_required"


def test_a_host_that_cannot_ask_sends_its_person_to_the_page(start, issuer):
    gateway = start(policy="ask: {tool: send}")
    alice, bob = (gateway.agent(issuer.token(name)) for name in ("alice", "bob"))
    text = "<script>alert(1)</script>"
    assert f"{gateway.origin}/account" in alice.call("send", text=text)
    bob.call("send", text="of bob")
    hers, his = (Browser(gateway.origin, issuer, name) for name in ("alice", "bob"))
    assert ("&lt;script&gt;" in hers.page(), "<script>" in hers.page(), "of bob" in hers.page()) == (True, False, False)
    [id] = re.findall(r'name="name" value="(\w{8})"', hers.page())

    assert his.submit("grant", name=id, scope="1h").status_code == 400
    assert "Refused" in alice.call("send", text=text)
    hers.submit("grant", name=id, scope="1h")
    assert alice.call("send", text=text) == text
    assert "Refused" in bob.call("send", text=text)
    hers.submit("revoke", name=id)
    assert "Refused" in alice.call("send", text=text)


def test_labels_follow_a_principal_across_servers_and_hold_nobody_else(start, issuer, era):
    gateway = start({"notes": {}, "mail": {}}, policy="labels: {private: echo}\ndeny: {tool: send, after: private}")
    alice, bob = (gateway.agent(issuer.token(name), "mail", era=era) for name in ("alice", "bob"))
    assert alice.call("send", text="x") == "x"
    gateway.agent(alice.token, "notes", era=era).call("echo", text="secret plans")
    assert ("Refused" in alice.call("send", text="x"), bob.call("send", text="x")) == (True, "x")

    Browser(gateway.origin, issuer, "alice").submit("clear-labels", name="editor")
    assert alice.call("send", text="x") == "x"


def test_a_budget_is_the_persons_through_all_agents_and_sessions(start, issuer):
    gateway = start(policy="deny: [{tool: send, max_calls: 3}]")
    agents = [
        gateway.agent(issuer.token("alice", client_id=client), era=era)
        for client in ("editor", "crawler")
        for era in ("legacy", "modern")
    ]
    assert [agent.call("send", text="x") == "x" for agent in agents] == [True, True, True, False]
    assert gateway.agent(issuer.token("bob")).call("send", text="x") == "x"


def test_a_budget_outlasts_a_killed_gateway(start, issuer):
    passed = []
    for _ in range(2):
        gateway = start(policy="deny: [{tool: send, max_calls: 3}]")
        alice = gateway.agent(issuer.token("alice"))
        passed += [alice.call("send", text="x") == "x" for _ in range(2)]
        gateway.process.kill()
    assert passed == [True, True, True, False]


def test_requests_are_bounded_for_each_person(start, issuer):
    gateway = start(limits={"requests_per_person": "5/hour"})
    alice = gateway.agent(issuer.token("alice"))
    assert [alice.status() for _ in range(6)] == [200] * 5 + [429]
    assert gateway.agent(issuer.token("alice", client_id="crawler")).status() == 429
    assert gateway.agent(issuer.token("bob")).status() == 200


def test_processes_are_bounded_for_each_person(start, issuer, tmp_path, scratch_home):
    (gate := tmp_path / "gate").mkdir()
    gateway = start({"notes": {"read": gate}}, limits={"processes_per_person": 2})
    sessions = [gateway.agent(issuer.token("alice"), era="legacy") for _ in range(3)]
    assert ([session.status() for session in sessions], gateway.running()) == ([200] * 3, 2)  # they take turns

    with ThreadPoolExecutor() as pool:
        waiting = [pool.submit(session.call, "wait_for", path=gate / "open") for session in sessions[1:]]
        eventually(lambda: logs_in(scratch_home).count('"tool":"wait_for"') == 2)
        assert sessions[0].status() == 429
        assert gateway.agent(issuer.token("bob")).status() == 200
        (gate / "open").touch()
        assert len({each.result() for each in waiting}) == 2


def test_an_idle_server_ends_and_returns(start, issuer, era):
    gateway = start(limits={"idle_timeout": "1s"})
    alice = gateway.agent(issuer.token("alice"), era=era)
    first = alice.call("instance")
    alice.call("append", path="note", text="kept")
    if era == "modern":
        eventually(lambda: gateway.running() == 0)
    else:
        alice.ask(alice.request("logging/setLevel", level="debug"))
        with alice.stream() as listening:  # which keeps no server alive, and hears the next one
            eventually(lambda: gateway.running() == 0)
            alice.call("announce")
            assert next(messages_of(listening))["method"] == "notifications/prompts/list_changed"
        assert json.loads(alice.call("heard"))[:3] == [
            ["initialize", HELLO],
            ["notifications/initialized", {}],
            ["logging/setLevel", {"level": "debug"}],
        ]
    assert (alice.call("instance") != first, alice.call("read", path="note")) == (True, "kept\n")


def test_one_persons_stuck_start_or_crash_holds_up_nobody(start, issuer, era, tmp_path):
    (gate := tmp_path / "gate").mkdir()
    (gate / "bob").touch()
    server = ["/bin/sh", "-c", 'until [ -e "$0" ]; do sleep 0.05; done; exec python3 -S "$1"', f"{gate}/{{user}}"]
    gateway = start({"notes": {"command": [*server, SERVER[-1]], "read": [gate, SERVER[-1]]}})
    with ThreadPoolExecutor() as pool:
        starting = pool.submit(gateway.agent(issuer.token("alice")).call, "instance")
        eventually(gateway.running)
        bob = gateway.agent(issuer.token("bob"), era=era)
        his = bob.call("instance")
        assert not starting.done()
        (gate / "alice").touch()
        hers = starting.result()
    alice = gateway.agent(issuer.token("alice"))
    assert "exited with status 3" in bob.ask(bob.calling("crash"))["error"]["message"]
    assert alice.call("instance") == hers
    eventually(lambda: gateway.running() == 1)
    assert bob.call("instance") != his


def test_the_callers_token_never_reaches_a_server_or_the_log(start, issuer, era, scratch_home):
    alice = start().agent(issuer.token("alice"), era=era)
    assert alice.post(alice.calling("echo", text=f"use {alice.token}")).status_code == 400
    seen = alice.call("surroundings") + alice.call("heard") + logs_in(scratch_home)
    assert alice.token.rpartition(".")[2] not in seen


@pytest.mark.parametrize("count", [20, pytest.param(200, marks=[pytest.mark.interop, pytest.mark.timeout(900)])])
def test_people_who_all_use_the_same_ids_get_their_own_replies(start, issuer, count):
    gateway = start({"notes": {"env": "WHO={user}"}})

    async def work(http, number, everyone):
        name, meta = f"person-{number}", META if number % 2 else None
        headers = {"authorization": f"Bearer {issuer.token(name)}", "accept": "application/json, text/event-stream"}

        async def post(message):
            async with http.post(
                f"{gateway.origin}/notes/mcp", json=message, headers=headers | mirrored(message)
            ) as got:
                if "mcp-session-id" in got.headers:
                    headers["mcp-session-id"] = got.headers["mcp-session-id"]
                return json.loads(re.search(r"\{.*", await got.text())[0])

        if not meta:
            await post(request(0, "initialize", **HELLO))
        assert json.loads(text_of(await post(call(0, "surroundings", meta))))[1]["WHO"] == name
        await everyone.wait()
        for round in range(5):
            answers = await asyncio.gather(
                *(post(call(id, "echo", meta, text=f"{name} {round} {id}")) for id in (1, 2))
            )
            assert [(each["id"], text_of(each)) for each in answers] == [(id, f"{name} {round} {id}") for id in (1, 2)]

    async def main():
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0), timeout=aiohttp.ClientTimeout()
        ) as http:
            everyone = asyncio.Barrier(count)
            await asyncio.gather(*(work(http, number, everyone) for number in range(count)))

    asyncio.run(main())
    assert gateway.running() == count
