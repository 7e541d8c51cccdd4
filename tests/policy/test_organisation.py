"""The organisation's layers. `load` reads them from the test's own `etc` folder."""

import grp
import os
import pwd
import subprocess
from pathlib import Path

import pytest

from mcpguard.cli.policy.options import HypotheticalUser
from mcpguard.errors import GuardError, UsageError
from mcpguard.grants import Grants
from mcpguard.identity import Identity
from mcpguard.launch.parsing import parse_command
from tests.policy.support import effect
from tests.support import MCPGUARD, NOBODY, program, require

SERVER = Identity("any", "program", "/usr/bin/any")
USER = pwd.getpwuid(os.getuid())


def test_every_file_is_a_layer_that_the_user_cannot_lift(load, write):
    write("deny: [{tool: a}]", "etc/policy.yaml")
    write("deny: [{tool: b}]", "etc/policy.d/10-b.YML")
    for ignored in ("etc/policy.d/old.yaml.bak", "etc/policy.d/.hidden.yaml", "etc/policy.d/README"):
        write("default: deny", ignored)
    policy = load("allow: [{tool: '*'}]", "mode: observe")
    assert [effect(policy, tool) for tool in "abc"] == ["deny", "deny", "allow"]


@pytest.mark.parametrize("name", ["etc/policy.yaml", "etc/policy.d/a.yaml", "etc/bundle.json"])
@pytest.mark.parametrize("text", ["", "denny: []"])
def test_a_broken_file_stops_everything(load, write, name, text):
    write(text, name)
    with pytest.raises(UsageError, match=name):
        load()


def test_a_dangling_link_stops_everything(load, tmp_path):
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc/policy.yaml").symlink_to("gone.yaml")
    with pytest.raises(UsageError, match="cannot be read"):
        load()


PLACES = [".", "etc", "etc/policy.d", "etc/policy.d/a.yaml", "shared", "shared/base.yaml", "far", "far/real.yaml"]


@pytest.fixture
def tree(write, tmp_path):
    write("extends: [../../shared/base.yaml, default]", "etc/policy.d/a.yaml")
    write("version: 1", "shared/base.yaml")
    (tmp_path / "etc/policy.yaml").symlink_to(write("version: 1", "far/real.yaml"))
    return tmp_path


@pytest.mark.parametrize("bit", [0o020, 0o002])
@pytest.mark.parametrize("place", PLACES)
def test_what_others_can_write_stops_everything(load, tree, place, bit):
    assert len(load().layers) == 2
    (tree / place).chmod((tree / place).stat().st_mode | bit)
    with pytest.raises(UsageError, match=f"{tree / place} is writable by others"):
        load()


@pytest.mark.parametrize("place", [*PLACES[1:], "etc/policy.yaml"])
def test_what_a_user_owns_stops_everything(load, tree, place):
    require(os.getuid() == 0, "root")
    os.chown(tree / place, NOBODY, -1, follow_symlinks=False)
    with pytest.raises(UsageError, match=f"{tree / place} belongs to user {NOBODY}"):
        load()


def test_a_sticky_drop_in_folder_is_not_trusted(load, tree):
    (tree / "etc/policy.d").chmod(0o1777)
    with pytest.raises(UsageError, match="writable by others"):
        load()


def test_home_comes_from_the_account_and_not_from_a_variable(load, write, scratch_home):
    write("ceiling: {read: [~/projects]}", "etc/policy.yaml")
    load(flags=Grants(read=(f"{USER.pw_dir}/projects/a",)))
    with pytest.raises(UsageError, match="outside the ceiling"):
        load(flags=Grants(read=(f"{scratch_home}/projects/a",)))


def test_a_users_symlink_widens_neither_a_ceiling_nor_an_allow_rule(load, write, tmp_path):
    require(os.getuid() == 0, "root")
    (link := tmp_path / "projects").symlink_to("/usr")
    rule = f"{{tool: t, arguments: {{p: {{under: {link}}}}}}}"
    write(f"{{ceiling: {{read: [{link}]}}, allow: [{rule}]}}", "etc/policy.yaml")
    assert effect(load(flags=Grants(read=(str(link),))), "t", {"p": f"{link}/bin"}) == "allow"
    os.chown(link, NOBODY, -1, follow_symlinks=False)
    assert effect(load(), "t", {"p": f"{link}/bin"}) == "deny"
    with pytest.raises(UsageError, match="outside the ceiling"):
        load(flags=Grants(read=(str(link),)))
    write(f"deny: [{rule}]", "etc/policy.yaml")
    assert effect(load(), "t", {"p": "/usr/bin"}) == "deny"


def test_the_sandbox_and_the_log_can_be_required(load, write):
    write("{sandbox: {required: true}, audit: {directory: /logs, content: redacted}}", "etc/policy.yaml")
    policy = load("{sandbox: {required: false}, audit: {content: metadata}}")
    assert (policy.audit.directory, policy.audit.content) == (Path("/logs"), "redacted")
    assert policy.admit(SERVER, sandboxed=True, log_dir=Path("/logs")) == []
    with pytest.raises(GuardError, match="--no-sandbox is forbidden"):
        policy.admit(SERVER, sandboxed=False, log_dir=None)
    with pytest.raises(GuardError, match="logs must go to /logs"):
        policy.admit(SERVER, sandboxed=True, log_dir=Path("/mine"))
    with pytest.raises(UsageError, match=r"audit.directory differs"):
        load("audit: {directory: /mine}")


def launched(line, version=None):
    if "://" in line.split()[0]:
        return Identity("good", "url", line)
    identity = parse_command(line.split(), "good").identity
    return Identity("good", identity.kind, identity.source, version, identity.command)


@pytest.mark.parametrize(
    ("line", "version", "may_run"),
    [
        ("npx -y @a/good@1.10 --flag", "1.10", True),
        ("npx -y @a/good", None, True),
        ("npx -y @a/good", "1.1", False),
        ("npx -y @a/good-not", None, False),
        ("npx -p @a/good -p other good", None, False),
        ("npx --registry https://registry.example @a/good", None, False),
        ("uvx Good_Server==2.5", "2.5", True),
        ("uvx good-server", "3.0", False),
        ("uvx --with other good-server", None, False),
        ("uvx --from good-server python -c pass", None, False),
        ("uvx good-server@git+https://example.com/other", None, False),
        ("npx good-server", None, False),
        ("/bin/cat /srv/a/config --more", None, True),
        ("cat /srv/a/config", None, True),
        ("cat /srv/../etc/config", None, False),
        ("cat", None, False),
        ("/bin/ls /srv/a/config", None, False),
        ("https://a.example.com:443/mcp/?key=1", None, True),
        ("http://a.example.com/mcp", None, False),
        ("https://a.example.com:8443/mcp", None, False),
        ("https://example.org/.example.com/mcp", None, False),
        ("https://a.example.com@example.org/mcp", None, False),
        ("https://b.example/team/../other", None, False),
        ("https://b.example/team/x", None, True),
    ],
)
def test_which_servers_may_run(load, write, line, version, may_run):
    listed = f"""
        servers:
          - {{npm: "@a/good", version: 1.10}}
          - {{pypi: good-server*, version: 2.*}}
          - {{command: {os.path.realpath("/bin/cat")} /srv/*/config}}
          - {{url: ["https://*.example.com/mcp", "https://b.example/team/**"]}}
    """
    write(listed, "etc/policy.yaml")
    policy = load("servers: [{npm: '*'}, {pypi: '*'}, {command: '**/*'}, {url: 'http://**'}, {url: 'https://**'}]")
    if may_run:
        policy.admit(launched(line, version), sandboxed=True, log_dir=None)
    else:
        with pytest.raises(GuardError, match=r"etc/policy.yaml:1: this server .* is not among those"):
            policy.admit(launched(line, version), sandboxed=True, log_dir=None)


def test_rules_follow_a_server_however_it_is_started(load, write):
    scoped = """
        scoped:
          - when: {server: [{pypi: mcp-server-git}, {npm: "*/server-memory"}, {url: "https://a.example/mcp"}]}
            default: deny
    """
    write(scoped, "etc/policy.yaml")
    covered = ["uvx --with x mcp_server_git", program("mcp-server-git"), program("mcp-server-memory")]
    for line in [*covered, "https://u@A.example/x/../mcp"]:
        assert effect(load(identity=launched(line)), "t") == "deny"
    for line in ["uvx mcp-server-time", "https://a.example/other"]:
        assert effect(load(identity=launched(line)), "t") == "allow"


def test_rules_by_user_and_group_go_by_the_user_id(load, write, monkeypatch):
    scoped = f"""
        scoped:
          - {{when: {{user: {USER.pw_name}}}, deny: [{{tool: a}}]}}
          - {{when: {{group: {grp.getgrgid(USER.pw_gid).gr_name}, user: {USER.pw_uid}}}, deny: [{{tool: b}}]}}
          - {{unless: {{user: admin}}, deny: [{{tool: c}}]}}
          - {{when: {{group: others}}, deny: [{{tool: d}}]}}
    """
    write(scoped, "etc/policy.yaml")
    for name in ("USER", "LOGNAME", "SUDO_USER"):
        monkeypatch.setenv(name, "admin")
    assert [effect(load(), tool) for tool in "abcd"] == ["deny", "deny", "deny", "allow"]
    admin = load(principal=HypotheticalUser("admin", ["others"]))
    assert [effect(admin, tool) for tool in "abcd"] == ["allow", "allow", "allow", "deny"]


def test_the_command_line_obeys_etc(account, write, tmp_path):
    require(os.getuid() == 0 and subprocess.run(["unshare", "--mount", "true"]).returncode == 0, "a mount namespace")
    write("{sandbox: {required: true}, deny: [{id: no-clock, tool: get_current_time}]}", "upper/mcpguard/policy.yaml")
    private_etc = f'mount -t overlay overlay -o lowerdir={tmp_path}/upper:/etc /etc && exec "$@"'
    account.own()

    def call(*flags, wrapper=("unshare", "--mount", "sh", "-c", private_etc, "sh")):
        command = [
            MCPGUARD,
            "call",
            "get_current_time",
            '{"timezone": "UTC"}',
            *flags,
            "--",
            program("mcp-server-time"),
        ]
        options = {"env": account.env, "cwd": account.folder, "capture_output": True, "text": True}
        done = subprocess.run([*wrapper, *account.prefix, *command], **options)
        return done.returncode, done.stdout + done.stderr

    assert call(wrapper=())[0] == 0
    status, output = call("-p", "time")
    assert (status, "no-clock (/etc/mcpguard/policy.yaml:1)" in output) == (1, True)
    status, output = call("--no-sandbox")
    assert (status, "--no-sandbox is forbidden" in output) == (1, True)
