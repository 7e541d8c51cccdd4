"""Who may use `serve`, and where its token may go."""

import secrets
import socket
import stat
import sys

import pytest

from tests.transport.harness import META, PLAIN_SERVER, Serve, call, logs_in, text_of


def test_every_request_needs_the_generated_token_which_outlives_a_restart():
    with Serve() as serve:
        session = serve.session()
        assert serve.url.startswith("http://127.0.0.1:")
        assert stat.S_IMODE(serve.token_file.stat().st_mode) == 0o600
        for wrong in ["", "Bearer", f"Bearer {serve.token}x", f"Basic {serve.token}", serve.token, b"Bearer \xe9"]:
            for verb in ("POST", "GET", "DELETE"):
                refused = serve.http.request(verb, serve.url, headers={**session, "authorization": wrong})
                assert (refused.status_code, refused.headers["www-authenticate"][:6]) == (401, "Bearer")
        assert serve.post(call(1, "instance"), {**session, "authorization": f"bearer {serve.token}"}).is_success
        assert serve.http.get(serve.url.replace("/mcp", "/health"), headers={"authorization": ""}).is_success
    with Serve() as again:
        assert again.token == serve.token


def test_the_token_reaches_neither_the_server_nor_the_log(tmp_path, scratch_home):
    token = secrets.token_hex(16)
    (tmp_path / "token").write_bytes(f"\ufeff{token}\r\n\r\n".encode())
    with Serve("--token-file", tmp_path / "token") as serve:
        assert "PATH" in text_of(serve.post(call(1, "surroundings", META)).json())
        refused = serve.post(call(2, "echo", META, text=f"the token is {token}"))
        assert refused.status_code == 400 and "own token" in refused.text
        serve.stop()
        assert "surroundings" in logs_in(scratch_home)
        assert token not in logs_in(scratch_home) + serve.stderr


def test_pages_of_other_sites_are_refused():
    with Serve("--no-auth", "--allow-host", "Guard.test", "--allow-origin", "app://desk") as serve:
        own = serve.url.removesuffix("/mcp")
        cases = {
            ("host", "rebound.test"): 403,
            ("origin", "http://rebound.test"): 403,
            ("origin", "http://127.0.0.1:1"): 403,
            ("origin", "null"): 403,
            ("origin", own): 200,
            ("origin", "app://desk"): 200,
            ("host", "guard.test:443"): 200,
        }
        assert {case: serve.post(call(1, "instance", META), dict([case])).status_code for case in cases} == cases


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--no-auth", "--host", "0.0.0.0"], "loopback only"),
        (["--no-auth", "--token-file", "kept/token"], "not both"),
        (["--token-file", "missing"], "No such file"),
        (["--token-file", "short"], "at least 16"),
        (["--token-file", "kept/token", "--read", "kept"], "Keep the token elsewhere"),
        (["--token-file", "link", "--write", "kept"], "Keep the token elsewhere"),
        (["--token-file", "kept/token", "--env", "SHARED"], "token in SHARED"),
    ],
)
def test_an_unsafe_start_is_refused(me, flags, cause):
    token = secrets.token_hex(16)
    (me.folder / "kept").mkdir()
    (me.folder / "kept" / "token").write_text(token)
    (me.folder / "link").symlink_to("kept/token")
    (me.folder / "short").write_text("abc")
    refused = me.mcpguard("serve", "--port", 0, *flags, "--", *PLAIN_SERVER, env={"SHARED": token})
    assert refused.returncode == 2 and cause in refused.stderr and token not in refused.stderr


def test_a_port_in_use_is_named(me):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        refused = me.mcpguard("serve", "--port", port, "--", *PLAIN_SERVER)
    assert refused.returncode == 1 and f"port {port}: Address already in use" in refused.stderr


@pytest.mark.parametrize("arguments", [["serve", "--", "true"], ["run", "--url", "http://127.0.0.1:1/mcp"]])
def test_a_missing_extra_is_named(me, arguments):
    without_extra = "import sys; sys.modules.update(mcp=None, uvicorn=None); from mcpguard.cli import main; main()"
    refused = me.run(sys.executable, "-c", without_extra, *arguments)
    assert refused.returncode == 2 and "`http` extra" in refused.stderr
