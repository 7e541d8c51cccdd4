"""Today's code opens what each release stored."""

import contextlib
import csv
import fcntl
import hashlib
import json
import os
import re
import shutil
import sqlite3
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from mcpguard.cli import cli
from mcpguard.grants import Grants
from mcpguard.policy.files import load_policy
from mcpguard.state import consents
from mcpguard.state.store import Store
from tests.guard.conversation import words_of
from tests.policy.support import effect
from tests.stored import scene
from tests.support import MCPGUARD, program

RELEASES = sorted(path.parent for path in scene.HERE.glob("*/state"))
POLICIES = [file for release in RELEASES for file in sorted(release.glob("policies/*.yaml"))]


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request, me):
    """Its files are in place in `me`'s home."""
    shutil.copytree(request.param / "state", me.home / scene.STATE)
    shutil.copytree(request.param / "data", me.home / scene.DATA, symlinks=True)
    for path in (me.home / scene.STATE).rglob("*"):
        path.chmod(0o700 if path.is_dir() else 0o600)  # git keeps no such modes
    scene.furnish(me)
    return request.param


@pytest.fixture
def output(me):
    def run(*arguments, **options):
        done = me.mcpguard(*arguments, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


@pytest.fixture
def session(me, release):
    """Runs the stored server, while its registry offers a newer one."""
    program("npx")
    with scene.registry_offering("2.0.0") as registry:
        yield lambda calls, *flags: scene.session(me, MCPGUARD, registry, calls, *flags)
        assert registry.requests == []


@pytest.fixture
def ledger_session(me, release):
    """The same for the server from a Python index."""
    venv = next((me.home / scene.DATA).glob("packages/ledger-*/installs/*"), None)
    if venv is None:
        pytest.skip("this release's folder has no Python package")
    relocate(venv)
    with scene.registry_offering("2.0.0") as registry:
        yield lambda *texts: [words_of(answer) for answer in scene.ledger_session(me, MCPGUARD, registry, texts)]
        assert registry.requests == []


def relocate(venv):
    """A venv names its own folder and its Python, and both are others now."""
    python = Path(sys.executable).resolve()
    for file, old, new in [("bin/ledger", "#!.*", f"#!{venv}/bin/python"), ("pyvenv.cfg", "/usr/bin", python.parent)]:
        (venv / file).write_text(re.sub(old, str(new), (venv / file).read_text()))
    (venv / "bin/python").unlink()
    (venv / "bin/python").symlink_to(python)
    next(venv.glob("lib/python*")).rename(venv / "lib/python{}.{}".format(*sys.version_info))


def log_of(release):
    (log,) = release.glob("state/logs/*.jsonl")
    return log


def names_in(listing):
    return [tool["name"] for tool in listing["result"]["tools"]]


def records_in(text):
    return [json.loads(line) for line in text.splitlines()]


def test_a_log_verifies_until_it_is_changed(me, release, output):
    output("log", "verify")
    copy = me.home / scene.STATE / "logs" / log_of(release).name
    copy.write_bytes(copy.read_bytes().replace(b"/a.pem", b"/a.txt"))
    assert me.mcpguard("log", "verify").returncode == 1


def test_a_log_is_shown_and_searched(release, output):
    assert records_in(output("log", "show", "--json")) == records_in(log_of(release).read_text())
    assert all(word in output("log", "show", "--full") for word in ("caf\u00e9", "no-keys", "The notebook is open."))
    (denied,) = records_in(output("log", "search", "--rule", "no-keys", "--json"))
    assert denied["message"]["params"]["arguments"] == {"text": "/a.pem"}
    leaks = records_in(output("log", "search", "--secret", "--json", input=scene.SECRET))
    assert [record.get("tool", record["event"]) for record in leaks] == ["start", "leak"]


def test_a_log_is_replayed_reported_and_exported(me, release, output):
    (me.folder / "stricter.yaml").write_text("{extends: [./policy.yaml], deny: [{id: no-notes, tool: note}]}")
    changes = json.loads(me.mcpguard("log", "replay", "-p", "stricter.yaml", "--json").stdout)
    assert [(change["tool"], change["after"]) for change in changes if not change["unknowable"]] == [("note", "deny")]

    output("log", "report", "-o", "report.html")
    assert all(word in (me.folder / "report.html").read_text() for word in ("stored-notebook", "no-keys", "ask-first"))

    output("log", "export", "--table", "calls", "-o", "calls.csv")
    rows = csv.DictReader((me.folder / "calls.csv").read_text(encoding="utf-8-sig").splitlines())
    verdicts = [f"{row['tool']} {row['decision']}" for row in rows if row["tool"]]
    assert verdicts == ["note allow", "echo allow", "echo deny", "leak allow", "erase ask", "echo ask"]


def test_pins_catch_a_change_and_still_match(session):
    changed, refused = session([("echo", "hello")], "--env", "DESCRIPTION=Takes any text.")
    assert (names_in(changed), "changed after it was pinned" in words_of(refused)) == (["mcpguard_notice"], True)
    same, answer = session([("echo", "hello")])
    assert (names_in(same), words_of(answer)) == (["echo", "note", "erase", "leak"], "hello")


def test_standing_approvals_hold_for_their_calls_only(me, session, monkeypatch):
    monkeypatch.setenv("HOME", str(me.home))
    store = Store()
    assert "drafts" in "".join(consents.terminal_text(store, consent.id) for consent in consents.current(store))
    store.close()
    _, *approved, other = session([*scene.APPROVED, ("erase", "everything")])
    assert [answer["result"].get("isError") for answer in approved] == [None, None]
    assert "mcpguard approve" in words_of(other)


def test_the_pinned_package_runs_in_its_old_home(session, output):
    assert words_of(session([("note", "Added.")])[1]) == "Kept. Added."
    assert re.search(r"stored-notebook.*1\.0\.0", output("pins", "list"))


def test_the_pinned_python_package_runs_in_its_old_home(ledger_session, output):
    assert ledger_session("public note") == ["1.0.0: Kept. public note"]
    assert re.search(r"ledger.*1\.0\.0", output("pins", "list"))


def test_a_label_holds_for_a_host_that_has_run_since_before_the_upgrade(me, ledger_session):
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    started = Path("/proc/self/stat").read_text().rpartition(")")[2].split()[19]
    with contextlib.closing(sqlite3.connect(me.home / scene.STATE / "state.db")) as state, state:
        assert state.execute("UPDATE labels SET host = ?", [f"{boot} {os.getpid()} {started}"]).rowcount == 1
    assert "not-after-private" in ledger_session("public note")[0]


def test_a_secret_keeps_its_marker_which_may_not_be_written_back(release, session):
    (leak,) = [line for line in log_of(release).read_text().splitlines() if '"tool":"leak","decision":"redact"' in line]
    marker = re.search(r"\[REDACTED:[\w-]+:\w+\]", leak)[0]
    _, leaked, written_back = session([("leak", ""), ("note", marker)])
    assert marker in words_of(leaked)
    assert "would destroy the real value" in words_of(written_back)


@pytest.mark.parametrize("has_backup", [True, False])
def test_unwrap_restores_a_config_from_its_backup(me, release, output, has_backup):
    config = Path(shutil.copy(release / "mcp.json", me.folder))
    if has_backup:  # its folder is named after the config's path, which is another now
        (backup,) = (me.home / scene.STATE).glob("config-backups/v1/*")
        (backup / "origin").write_text(str(config))
        backup.rename(backup.with_name(hashlib.sha256(bytes(config)).hexdigest()[:32]))
    output("unwrap", "--yes", config)
    assert b"mcpguard" not in config.read_bytes()
    assert (config.read_bytes() == scene.CONFIG) == has_backup


def test_a_signed_bundle_is_installed_and_obeyed(me, release, output):
    public = scene.bundle_key().public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
    (me.folder / "key.pub").write_bytes(public)
    output("policy", "pull", release / "bundle.json", "--key", "key.pub", "--to", "etc")
    shutil.copyfile(release / "bundle.json", me.folder / "etc/bundle.json")  # as the release installed it
    policy = load_policy([], Grants(), organisation=me.folder / "etc")
    assert [effect(policy, "echo", {"text": "/a.pem"}), effect(policy, "erase")] == ["deny", "ask"]


def test_a_stored_sign_in_is_refreshed_without_a_browser(release, output):
    with open(scene.__file__) as turn, contextlib.ExitStack() as running:
        fcntl.flock(turn, fcntl.LOCK_EX)  # every release's tokens name the same ports
        server = running.enter_context(scene.protected_server())
        consent = {"client_id": scene.token("client"), "resource": server.url, "scope": "read"}
        server.issuer.refresh[scene.token("refresh")] = consent
        output("inspect", "--url", server.url, env={"BROWSER": "false"}, timeout=60)
    assert server.issuer.grants == ["refresh_token"]


@pytest.mark.parametrize("file", POLICIES, ids=lambda file: f"{file.parent.parent.name}-{file.stem}")
def test_a_shipped_policys_copy_passes_its_tests_and_its_name_still_loads(file):
    for policy in (str(file), file.stem):
        result = CliRunner().invoke(cli, ["policy", "test", policy])
        assert result.exit_code == 0, (result.output, result.exception)
