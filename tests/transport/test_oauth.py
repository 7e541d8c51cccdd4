"""Signing in for `run --url`, against an authorisation server on loopback."""

import re
import secrets
import stat
import time

import httpx2
import pytest

from tests.support import program
from tests.transport.authorization import Issuer, Protected, browser
from tests.transport.harness import HELLO, Host, call, eventually, logs_in, request, text_of
from tests.transport.scripted import text


@pytest.fixture(autouse=True)
def _browser(tmp_path, monkeypatch):
    monkeypatch.setenv("BROWSER", browser(tmp_path))


@pytest.fixture
def issuer():
    with Issuer() as server:
        yield server


@pytest.fixture
def remote(issuer):
    with Protected(issuer) as server:
        yield server


def use(remote, *flags, **options):
    with Host(remote.url, *flags, **options) as host:
        host.initialize()
        assert text_of(host.ask(call(1, "read"))) == "done"


def traffic(server):
    return "".join(f"{seen.path}{seen.headers}{seen.body}" for seen in server.seen)


def test_signs_in_once_refreshes_and_steps_up(issuer, remote):
    use(remote)
    with Host(remote.url) as host:
        host.initialize()
        host.ask(request(1, "ping"))
        assert issuer.grants == ["authorization_code"]

        issuer.access.clear()
        host.send(*(call(id, "read") for id in range(2, 7)))
        assert [text_of(host.receive()) for _ in range(5)] == ["done"] * 5
        assert issuer.grants[1:] == ["refresh_token"]

        assert text_of(host.ask(call(7, "write"))) == "done"
        assert issuer.grants[2:] == ["authorization_code"]
        assert set(issuer.access[issuer.issued[-2]]["scope"].split()) == {"read", "write"}


def test_an_expired_token_is_refreshed_before_it_is_sent(issuer, remote):
    issuer.lifetime = 3
    use(remote)
    issuer.lifetime, earlier = 3600, list(issuer.issued)
    time.sleep(3)
    remote.seen.clear()
    use(remote)
    assert issuer.grants[-1] == "refresh_token" and issuer.grants.count("authorization_code") == 1
    assert not any(token in traffic(remote) for token in earlier)


def test_a_revoked_sign_in_is_asked_for_again(issuer, remote):
    use(remote)
    issuer.access.clear()
    issuer.refresh.clear()
    use(remote)
    assert issuer.grants == ["authorization_code"] * 2


def test_tokens_are_private_on_disk_and_never_shown(issuer, remote, scratch_home):
    remote.on["tools/call"] = lambda exchange: exchange.result(text(f"I know {' and '.join(issuer.issued)}"))
    for _ in ("signing in", "from the store"):
        with Host(remote.url) as host:
            host.initialize()
            shown = text_of(host.ask(call(1, "read")))
            host.leave()
            assert shown.count("[REDACTED:") == 2
            assert not any(token in shown + host.stderr + logs_in(scratch_home) for token in issuer.issued)
    [store] = scratch_home.glob("**/oauth/*/*")
    assert (stat.S_IMODE(store.stat().st_mode), stat.S_IMODE(store.parent.stat().st_mode)) == (0o600, 0o700)
    assert not any(token.encode() in store.read_bytes() for token in issuer.issued)


def test_without_a_browser_the_printed_address_signs_in(issuer, remote):
    with Host(remote.url, env={"BROWSER": program("true")}) as host:
        host.send(request(1, "ping"))
        address = eventually(lambda: re.search(r"visit (\S+)\n", host.stderr))[1]
        httpx2.get(address, follow_redirects=True, trust_env=False)
        assert host.receive()["id"] == 1
    use(remote)
    assert issuer.grants == ["authorization_code"]


@pytest.mark.parametrize(("lie", "cause"), [("name_in_metadata", "different issuer"), ("name_in_redirect", "iss")])
def test_a_mismatched_issuer_is_refused(issuer, remote, lie, cause):
    with Issuer() as other, Host(remote.url) as host:
        setattr(issuer, lie, other.origin)
        reason = host.ask(request(0, "initialize", **HELLO))["error"]["message"]
        assert "Signing in to the server failed" in reason and cause in reason
        assert other.seen == [] and "/token" not in traffic(issuer)


def test_a_token_goes_to_no_other_resource(issuer, remote):
    use(remote)
    tokens = list(issuer.issued)
    with Protected(issuer) as other:
        use(other)
        assert not any(token in traffic(other) for token in tokens)
    with Protected(issuer) as impostor, Host(impostor.url) as host:
        impostor.resource = remote.url
        assert "different resource" in host.ask(request(0, "initialize", **HELLO))["error"]["message"]
        assert "Bearer" not in traffic(impostor)


def test_a_new_issuer_gets_nothing_from_the_old_one(issuer, remote):
    use(remote)
    with Issuer() as remote.issuer:
        use(remote)
        assert remote.issuer.grants == ["authorization_code"]
        assert not any(token in traffic(remote.issuer) for token in issuer.issued)


def test_the_users_headers_stay_with_the_server(issuer, remote):
    key = secrets.token_hex(16)
    use(remote, "--header-env", "X-Api-Key=KEY", env={"KEY": key})
    assert key in traffic(remote) and key not in traffic(issuer)
