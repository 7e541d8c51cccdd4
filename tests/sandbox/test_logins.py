"""`--login` gives a server one AWS profile or one kube context, and nothing of the others."""

import base64
import json
import os
import signal
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from mcpguard.paths import remove_folder
from mcpguard.sandbox import logins
from tests.e2e.hosts import BareHost, eventually

# Answers any request with its files: those that its variables name, and those that the request names.
READER = """
import json, os, subprocess, sys
def read(path):
    try:
        return open(path).read()
    except OSError as error:
        return error.strerror
for line in sys.stdin:
    request = json.loads(line)
    names = ["AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "KUBECONFIG"]
    paths = [os.environ[name] for name in names if name in os.environ] + request["params"]["arguments"]["also"]
    text = "\\n".join(map(read, paths))
    with open("seen/files", "w") as seen:
        seen.write(text)
    result = {"content": [{"type": "text", "text": text}]}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""


def key(name):
    return base64.b64encode(name.encode() * 20).decode()[:40]


@pytest.fixture
def user(account):
    (account.home / ".aws").mkdir()
    (account.home / ".aws/config").write_text("[default]\nregion = eu-west-1\n[profile work]\nregion = us-east-2\n")
    sections = [f"[{name}]\r\naws_secret_access_key = {key(name)}\r\n" for name in ("default", "work")]
    (account.home / ".aws/credentials").write_text("\ufeff" + "".join(sections))
    (account.home / ".kube").mkdir()
    (account.home / ".kube/test.crt").write_text("the test certificate")
    write_kubeconfig(account.home, {"token": key("test"), "client-certificate": "test.crt"})
    (account.folder / "seen").mkdir()
    return account


def write_kubeconfig(home, test_user):
    names = ("live", "test")
    config = {
        "current-context": "live",
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}} for name in names],
        "clusters": [{"name": name, "cluster": {"server": f"https://{name}.example:6443"}} for name in names],
        "users": [{"name": "live", "user": {"token": key("live")}}, {"name": "test", "user": test_user}],
    }
    (home / ".kube").mkdir(exist_ok=True)
    (home / ".kube/config").write_text(json.dumps(config))


def seen_by_server(user, *flags, also=()):
    """What the server read, what the host got, and the guard's stderr."""
    with BareHost(user, *flags, "--write", "seen", "--", sys.executable, "-c", READER) as host:
        answer = host.call("read", also=list(map(str, also)))
        host.close()
        return (user.folder / "seen/files").read_text(), json.dumps(answer), host.stderr


def test_one_aws_profile_is_handed_over_and_removed_afterwards(user):
    credentials = user.home / ".aws/credentials"
    seen, answer, _ = seen_by_server(user, "--login", "AWS:work", also=[credentials])
    assert key("work") in seen
    assert "us-east-2" in seen
    assert key("default") not in seen
    assert key("work") not in answer
    assert not os.listdir(user.home / ".local/share/mcpguard/logins")
    assert key("default") in seen_by_server(user, "--read", credentials, also=[credentials])[0]


def test_the_next_start_removes_a_copy_that_nobody_lived_to_remove_and_no_other(user):
    copies, line = user.home / ".local/share/mcpguard/logins", ["--write", "seen", "--", sys.executable, "-c", READER]
    with BareHost(user, "--login", "aws:work", *line) as killed:
        killed.call("read", also=[])
        [left] = copies.iterdir()
        with BareHost(user, "--login", "aws:default", *line) as alive:
            alive.call("read", also=[])
            guard = killed.process.pid
            children = Path(f"/proc/{guard}/task/{guard}/children").read_text().split()
            for number in signal.SIGSTOP, signal.SIGKILL:
                for pid in guard, *map(int, children):
                    os.kill(pid, number)
            killed.process.wait()
            assert any(key("work") in file.read_text() for file in left.iterdir())
            seen_by_server(user)
            assert not left.exists()
            alive.call("read", also=[])
            assert key("default") in (user.folder / "seen/files").read_text()


def test_a_sandbox_that_cannot_be_built_leaves_no_copy_of_a_login(user):
    done = user.mcpguard("run", "--login", "aws:work", "--", "/bin/cat", env={"MCPGUARD_LANDLOCK_ABI": "1"})
    assert "needs Landlock" in done.stderr
    assert not os.listdir(user.home / ".local/share/mcpguard/logins")


def test_a_kube_context_brings_its_files_and_its_cluster(user):
    seen, _, summary = seen_by_server(user, "--login", "kube:test")
    assert key("test") in seen
    assert base64.b64encode(b"the test certificate").decode() in seen
    assert "live" not in seen
    assert "test.example:6443" in summary


def test_a_login_without_a_name_is_the_current_one(user):
    seen = seen_by_server(user, "--login", "kube", "--login", "aws")[0]
    assert [key(name) in seen for name in ("live", "default", "test", "work")] == [True, True, False, False]


@pytest.mark.parametrize(
    ("flags", "ceiling", "cause"),
    [
        (["--login", "aws:home"], "{}", "Found: default, work"),
        (["--login", "gcp:x"], "{}", "is not a login"),
        (["--login", "aws:work", "--login", "aws:default"], "{}", "gets one aws login"),
        (["--login", "aws:work"], "{logins: ['kube:*']}", "the login aws:work is outside the ceiling"),
        (["--login", "aws:work"], "{read: [/usr]}", "the login aws:work is outside the ceiling"),
        (["--login", "kube:live"], "{network: ['test.example:6443']}", "live.example:6443 is outside the ceiling"),
    ],
)
def test_a_login_that_cannot_be_given_is_refused(user, flags, ceiling, cause):
    (user.folder / "p.yaml").write_text(f"ceiling: {ceiling}")
    done = user.mcpguard("run", "-p", "./p.yaml", *flags, "--", "/bin/cat")
    assert done.returncode == 2
    assert cause in done.stderr


def test_a_refused_store_is_offered_by_login_with_the_current_one_first(scratch_home):
    write_kubeconfig(scratch_home, {})
    assert logins.offers(str(scratch_home / ".kube/config")) == ["kube:live", "kube:test"]
    assert logins.offers(str(scratch_home / "notes")) == []


def helper_login(home, folder):
    """A kube user whose program prints a new token each time, which has all but expired."""
    helper = folder / "helper"
    expiry = (datetime.now(UTC) + timedelta(milliseconds=10)).isoformat()
    helper.write_text(f"""#!/bin/sh\necho '{{"status": {{"token": "t'$$'", "expirationTimestamp": "{expiry}"}}}}'\n""")
    helper.chmod(0o755)
    write_kubeconfig(home, {"exec": {"command": str(helper), "apiVersion": "client.authentication.k8s.io/v1"}})


def test_a_helper_runs_outside_and_its_result_is_renewed(scratch_home, tmp_path, monkeypatch):
    monkeypatch.setattr(logins, "_SHORTEST_RENEWAL", 0.05)
    helper_login(scratch_home, tmp_path)
    handover = logins.Handover(["kube:test"], [], [])
    try:
        (user,) = json.loads((handover.folder / "kubeconfig").read_text())["users"]
        session, helper = handover.folder / "kube-session", user["user"]["exec"]
        assert [helper["command"], *helper["args"]] == ["/bin/cat", str(session)]
        first = session.read_text()
        assert eventually(lambda: session.read_text() != first)
    finally:
        remove_folder(str(handover.folder))


def test_a_helper_that_the_server_could_rewrite_does_not_run(scratch_home, tmp_path):
    helper_login(scratch_home, tmp_path)
    with pytest.raises(logins.GuardError, match="outside the server's grants"):
        logins.Handover(["kube:test"], [str(tmp_path)], [])
    assert not os.listdir(scratch_home / ".local/share/mcpguard/logins")
