"""Each person's own key: asked for, stored on the page or exchanged, and never held by the server."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from mcpguard.transport.http_server.team.keys import ASKED
from tests.gateway.harness import Browser, records
from tests.gateway.issuer import Api
from tests.transport.harness import HELLO, eventually, request, text_of

URLS = {"elicitation": {"url": {}}}


@pytest.fixture
def api():
    with Api("alice", "bob", "service") as api:
        yield api


def at_rest(home):
    return b"".join(file.read_bytes() for file in (home / ".local").rglob("*") if file.is_file())


def test_each_persons_key_reaches_the_api_and_not_the_server(start, issuer, api, era, scratch_home):
    gateway = start({"notes": {"key": f"API_KEY@{api.host}"}}, env={"API_KEY": api.keys["service"]})
    agents = {name: gateway.agent(issuer.token(name), era=era) for name in ("alice", "bob")}
    for name, agent in agents.items():
        assert "fetch" in agent.tools()
        assert f"add it at {gateway.origin}/account" in agent.call("fetch", url=api.address)
        Browser(gateway.origin, issuer, name).store_key("notes", "API_KEY", f" {api.keys[name]}\r\n")
    for name, agent in agents.items():
        assert agent.call("fetch", url=api.address) == f'"{name}"'
        held = agent.call("key_backwards")[::-2]
        assert (len(held), held in api.keys.values()) == (len(api.keys[name]), False)
        assert agent.token not in "".join(api.heard)
    assert len(api.heard) == 2
    assert not any(key.encode() in at_rest(scratch_home) for key in api.keys.values())

    Browser(gateway.origin, issuer, "bob").submit("remove-key", server="notes", name="API_KEY")
    assert "needs your own API_KEY" in agents["bob"].call("fetch", url=api.address)
    changes = [(each["person"], each["action"]) for each in records(scratch_home) if each.get("name") == "API_KEY"]
    assert changes == [("alice", "key-stored"), ("bob", "key-stored"), ("bob", "key-removed")]


def test_a_plain_key_is_the_real_one_and_a_key_with_a_source_is_shared(start, issuer, api, tmp_path):
    (tmp_path / "key").write_text(api.keys["service"])
    shared = f"sandbox: {{keys: {{API_KEY: {{hosts: ['{api.host}'], from: {{file: {tmp_path}/key}}}}}}}}"
    gateway = start({"notes": {"plain_key": "API_KEY"}, "wiki": {"policy": shared}})
    Browser(gateway.origin, issuer, "alice").store_key("notes", "API_KEY", api.keys["alice"])
    assert gateway.agent(issuer.token("alice")).call("key_backwards")[::-2] == api.keys["alice"]
    assert gateway.agent(issuer.token("alice"), "wiki").call("fetch", url=api.address) == '"service"'


def test_an_optional_key_is_never_the_services_or_that_of_another_server(start, issuer, api):
    policy = f"sandbox: {{keys: {{API_KEY: {{hosts: ['{api.host}']}}}}}}"
    gateway = start({"notes": {}, "wiki": {}}, policy=policy, env={"API_KEY": api.keys["service"]})
    Browser(gateway.origin, issuer, "alice").store_key("wiki", "API_KEY", api.keys["alice"])
    assert gateway.agent(issuer.token("alice")).call("key_backwards") == ""
    assert gateway.agent(issuer.token("alice"), "wiki").call("fetch", url=api.address) == '"alice"'


def test_url_elicitation_offers_the_page(start, issuer, api):
    gateway = start({"notes": {"key": f"API_KEY@{api.host}"}})
    legacy = gateway.agent(issuer.token("alice"), era="legacy", capabilities=URLS)
    error = legacy.ask(legacy.calling("instance"))["error"]
    assert (error["code"], error["data"]["elicitations"][0]["url"]) == (-32042, f"{gateway.origin}/account")

    alice = gateway.agent(issuer.token("alice"), capabilities=URLS)
    asked = alice.ask(message := alice.calling("heard"))["result"]
    [(name, elicitation)] = asked["inputRequests"].items()
    assert (elicitation["params"]["mode"], elicitation["params"]["url"]) == ("url", f"{gateway.origin}/account")
    message["params"] |= {"requestState": asked["requestState"], "inputResponses": {name: {"action": "decline"}}}
    assert "needs your own API_KEY" in text_of(alice.ask(message))

    message["params"]["inputResponses"][name]["action"] = "accept"
    with ThreadPoolExecutor() as pool:
        repeated = pool.submit(alice.ask, message)  # before the key is there
        Browser(gateway.origin, issuer, "alice").store_key("notes", "API_KEY", api.keys["alice"])
        assert json.loads(text_of(repeated.result())) == [["tools/call", ["_meta", "arguments", "name"]]]


def test_an_answer_to_our_own_request_for_a_key_never_reaches_the_server(start, issuer, api, era):
    gateway = start({"notes": {"key": f"API_KEY@{api.host}"}})
    Browser(gateway.origin, issuer, "alice").store_key("notes", "API_KEY", api.keys["alice"])
    alice = gateway.agent(issuer.token("alice"), era=era)
    message = alice.calling("instance")
    message["params"] |= {"requestState": ASKED, "inputResponses": {ASKED: {"action": "accept"}}}
    alice.ask(message)
    heard = alice.call("heard")
    assert ("arguments" in heard, "inputResponses" in heard) == (True, False)


def test_the_page_takes_a_key_only_from_its_signed_in_owner(start, issuer, api):
    gateway = start({"notes": {"key": f"API_KEY@{api.host}"}})
    hers, his = (Browser(gateway.origin, issuer, name) for name in ("alice", "bob"))
    form = {"token": hers.token[1], "action": "store-key", "server": "notes", "name": "API_KEY", "value": "a" * 20}
    bearer = {"authorization": f"Bearer {issuer.token('alice')}"}
    refused = [
        gateway.http.post(hers.url, data=form),
        gateway.http.post(hers.url, data=form, headers=bearer),
        gateway.http.post(hers.url, data=form, headers={"cookie": "mcpguard-person=00ff"}),
        his.http.post(hers.url, data=form),
        hers.http.post(hers.url, data=form | {"token": ""}),
        hers.http.post(hers.url, data=form, headers={"origin": "https://other.example.com"}),
        hers.http.post(hers.url, data=form | {"name": "OTHER"}),
        hers.http.post(hers.url, data=form | {"value": "a key of two\nlines"}),
        hers.http.post(hers.url, data=form | {"value": "short"}),
        hers.http.post(hers.url, data=form | {"value": "x" * 70_000}),
    ]
    assert all(response.status_code in (400, 403) for response in refused)
    assert all("not added yet" in browser.page() for browser in (hers, his))
    assert ": stored" in hers.http.post(hers.url, data=form).text


def test_a_sign_in_ends_only_in_the_browser_that_began_it(start, issuer):
    gateway = start()
    with httpx2.Client(trust_env=False) as one, httpx2.Client(trust_env=False) as other:
        callbacks = [each.get(each.get(f"{gateway.origin}/account").headers["location"]) for each in (one, other)]
        assert other.get(callbacks[0].headers["location"]).status_code == 400
        assert one.get(callbacks[0].headers["location"]).status_code == 303


def test_a_token_is_exchanged_and_renewed_while_the_server_runs(start, issuer, api, era, scratch_home):
    issuer.exchanged_lifetime = 8
    exchange = {"API_KEY": {"audience": "api://upstream", "scope": ["read", "write"]}}
    gateway = start({"notes": {"key": f"API_KEY@{api.host}", "exchange": exchange}})
    alice = gateway.agent(issuer.token("alice"), era=era)
    instance = alice.call("instance")

    def upstream_heard():
        alice.call("fetch", url=api.address)
        [used] = [each for each in issuer.exchanges if f"Bearer {each['issued']}" in api.heard[-1]]
        return used

    first = upstream_heard()
    assert (first["person"], first["audience"], first["scope"]) == ("alice", "api://upstream", "read write")
    eventually(lambda: time.sleep(0.5) or upstream_heard() is not first)
    assert alice.call("instance") == instance
    assert alice.call("key_backwards")[::-2] not in [each["issued"] for each in issuer.exchanges]
    assert alice.token not in "".join(api.heard)
    assert first["issued"].encode() not in at_rest(scratch_home)

    outsider = gateway.agent(issuer.token("outsider"))
    assert "The issuer refused: invalid_target" in outsider.ask(outsider.calling("instance"))["error"]["message"]


@pytest.mark.parametrize("key", ["API_KEY", "API_KEY@header=X-Api-Key"])
def test_a_remote_server_gets_each_persons_key_and_not_their_token(start, issuer, api, key):
    gateway = start({"wiki": {"url": f"{api.url}/mcp", "key": key}})
    stranger = gateway.agent(issuer.token("alice"), "wiki")
    assert "needs your own API_KEY" in stranger.ask(request(0, "initialize", **HELLO))["error"]["message"]
    assert api.heard == []
    for name in ("alice", "bob"):
        Browser(gateway.origin, issuer, name).store_key("wiki", "API_KEY", api.keys[name])
        for era in ("legacy", "modern"):
            agent = gateway.agent(issuer.token(name), "wiki", era=era)
            assert agent.call("whoami").startswith(f"{name} with [REDACTED")
            assert agent.token not in "".join(api.heard)


def test_a_remote_server_that_wants_a_sign_in_gets_none_of_the_services(start, issuer, api):
    alice = start({"wiki": {"url": f"{api.url}/mcp"}}).agent(issuer.token("alice"), "wiki")
    assert "401" in alice.ask(alice.calling("whoami"))["error"]["message"]
    assert len(api.heard) == 1
