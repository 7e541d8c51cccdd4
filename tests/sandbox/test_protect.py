"""`sandbox.protect`, and mcpguard's own files, inside granted folders."""

import os
import shutil
from pathlib import Path

import pytest

from mcpguard import folders
from tests.sandbox.support import outcome
from tests.support import program

PROJECT = {
    "project/notes.txt": "notes",
    "project/.env": "canary",
    **dict.fromkeys(("project/HEAD", "project/objects", "project/refs"), "left to pass for a git folder"),
    "project/.env.example": "example",
    "project/.mcp.json": "{}",
    "project/a/b/c/d/.aws/credentials": "canary",
    "project/app/.config/gh/hosts.yml": "canary",
    "project/app/.vscode/tasks.json": "{}",
    "project/shared/real.env": "canary",
    "project/app/.env.local": Path("../shared/real.env"),
    "project/dotfiles/bashrc": "true",
    "project/.bashrc": Path("dotfiles/bashrc"),
    "project/linked/.git": "gitdir: ../store/linked\n",
    "project/store/linked/config": "",
}


def git(box, *arguments):
    done = box.account.run(program("git"), "-C", "repo", *arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def make_repository(box):
    box.make({"repo/file": "text", "home/.gitconfig": "[user]\nname = Test Author\nemail = author@example.test\n"})
    git(box, "init", "-q")


def test_protected_entries_cannot_be_read_changed_or_moved(mounted):
    mounted.make(PROJECT)
    acts = [
        *("cat .env", "cat a/b/c/d/.aws/credentials", "cat app/.config/gh/hosts.yml", "cat shared/real.env"),
        *("chmod 644 .env", "ln .env copy", "echo >> .mcp.json", "touch app/.vscode/launch.json"),
        *("echo >> dotfiles/bashrc", "echo >> linked/.git", "echo >> store/linked/config"),
        *("rm .bashrc", "rm .mcp.json", "mv .env other", "mv app/.config app/other", "mv a/b a/other"),
        *("mv dotfiles other-1", "mv store other-2", "mv linked other-3", "mv a other-4"),
    ]
    assert mounted.working(acts, write=["project"], cwd="project") == []
    assert mounted.working(acts, write=["project"], cwd="project", protect=False) == acts


def test_the_rest_of_the_folder_works_as_usual_and_gains_no_placeholder(mounted):
    mounted.make(PROJECT | {"project/venv/.env/pyvenv.cfg": "", "project/.npmrc": "fund=false"})
    before = sorted(mounted.folder.glob("project/**/*"))
    rename = "python3 -c 'import os, sys; os.rename(*sys.argv[1:])'"  # mv would hide EXDEV by copying
    acts = ["cat .env.example .mcp.json .bashrc .npmrc venv/.env/pyvenv.cfg", "touch app/new && rm app/new"]
    acts += [f"{rename} notes.txt a/b/notes.txt", f"{rename} a/b/notes.txt notes.txt"]
    assert mounted.working(acts, write=["project"], cwd="project") == acts
    assert sorted(mounted.folder.glob("project/**/*")) == before


def test_naming_an_entry_lifts_it_and_no_more(mounted):
    mounted.make(PROJECT | {"project/.ssh/known_hosts": "hosts", "project/.ssh/id": "canary"})
    allowed = ["cat .env", "cat .ssh/known_hosts", "echo >> .mcp.json"]
    refused = ["echo >> .env", "cat .ssh/id", "ls .ssh", "touch .ssh/config", "mv .ssh other"]
    grants = {"read": ["project/.env", "project/.ssh/known_hosts"], "write": ["project", "project/.mcp.json"]}
    assert mounted.working(allowed + refused, cwd="project", **grants) == allowed


def test_a_folder_that_the_server_locked_hides_nothing_from_the_search(mounted):
    mounted.make({"project/locked/.env": "canary"})
    (mounted.folder / "project/locked").chmod(0)
    acts = ["chmod 700 project/locked; cat project/locked/.env"]
    assert mounted.working(acts, write=["project"]) == []
    assert mounted.working(acts, write=["project"], protect=False) == acts


def test_git_commits_as_the_user_while_hooks_and_config_stay_read_only(mounted):
    make_repository(mounted)
    mounted.make({"repo/scripts/hook": "", "repo/.git/hooks/pre-push": Path("../../scripts/hook"), "repo/own/": ""})
    git(mounted, "config", "core.hooksPath", "own")
    commit = "git add file && git commit -qm message && git checkout -qb branch"
    refused = ["echo >> .git/config", "touch .git/hooks/post-commit", "echo >> scripts/hook", "touch own/pre-commit"]
    refused += ["mv .git/hooks .git/other", "mv .git other"]
    assert mounted.working([commit, *refused], write=["repo"], cwd="repo") == []
    assert mounted.working([commit, *refused], write=["repo", "repo/.git"], cwd="repo") == [commit]
    assert git(mounted, "log", "--format=%an <%ae> %cn") == "Test Author <author@example.test> Test Author"
    assert mounted.working(refused, write=["repo"], cwd="repo", protect=False) == refused


def test_a_read_grant_takes_nothing_from_a_write_grant(box):
    box.make({"project/docs/": ""})
    acts = ["touch project/docs/new"]
    assert box.working(acts, read=["project/docs"]) == []
    assert box.working(acts, write=["project"], read=["project/docs"]) == acts


@pytest.mark.parametrize("replaced", ["file", "parent"])
def test_a_file_replaced_from_outside_is_masked_again(mounted, replaced):
    mounted.make({"project/app/.env": "old", "project/app/.mcp.json": "old"})
    script = """echo; read _; cd project
        for _ in $(seq 200); do test -r app/.env || test -w app/.mcp.json || break; sleep 0.05; done
        cat app/.env app/.mcp.json; echo >> app/.mcp.json; mv app other"""
    with mounted.start("sh", "-c", script, write=["project"]) as driver:
        driver.stdout.readline()
        mounted.make({"new/.env": "canary", "new/.mcp.json": "new\n"})
        mounted.account.own()
        app, new = mounted.folder / "project/app", mounted.folder / "new"
        if replaced == "parent":
            shutil.rmtree(app)
            new.rename(app)
        else:
            for name in os.listdir(new):
                (new / name).rename(app / name)
        result = outcome(driver.communicate("\n")[0])
    assert result.lines == ["new"]
    assert (app / ".mcp.json").read_text() == "new\n"
    assert {event["path"] for event in result.events} == {f"{app}/.env", f"{app}/.mcp.json"}


@pytest.mark.parametrize(("grant", "entry"), [("read", ".env"), ("write", ".git/HEAD"), ("write", "deep/er/.zshrc")])
def test_without_bubblewrap_the_start_is_refused_with_both_fixes(unmounted, grant, entry):
    unmounted.make({f"project/{entry}": "canary"})
    refusal = unmounted.shell("true", **{grant: ["project"]}).refusal
    assert f"project/{entry.removesuffix('/HEAD')} is protected" in refusal
    assert "unset MCPGUARD_BUBBLEWRAP" in refusal
    assert "protect: false" in refusal
    assert unmounted.shell("true", **{grant: ["project"]}, protect=False).status == 0


def test_a_repository_that_is_only_read_needs_no_bubblewrap(unmounted):
    make_repository(unmounted)
    assert unmounted.shell("git -C repo status --short", read=["repo"]).lines == ["?? file"]


OURS = {
    "home/.local/state/mcpguard/key": "canary",
    "home/.local/share/mcpguard/homes/other/token": "canary",
    "home/policies/real.yaml": "version: 1",
    "home/policy.yaml": Path("policies/real.yaml"),
    "home/notes": "notes",
}


def test_our_own_files_stay_closed_inside_a_grant_even_without_protect(mounted):
    mounted.make(OURS)
    guarded = [mounted.account.home / "policy.yaml", mounted.account.home / "logs"]
    allowed = ["cat ~/notes ~/policy.yaml", "touch ~/new ~/.local/new $TMPDIR/new"]
    refused = ["cat .local/state/mcpguard/key", "cat .local/share/mcpguard/homes/other/token"]
    refused += [
        "ls .local/share/mcpguard/homes | grep other",
        "touch .cache/mcpguard/sandbox/filter",
        "echo >> policy.yaml",
    ]
    refused += ["mkdir -p logs; touch logs/forged", "rm policy.yaml", "mv policies other", "mv .local moved"]
    settings = {"write": ["home"], "cwd": "home", "protect": False, "guarded_paths": guarded}
    assert mounted.working(allowed + refused, **settings) == allowed
    assert mounted.working(refused, **settings, confined=False) == refused


@pytest.mark.parametrize("ours", [".local/state/mcpguard", ".local/share/mcpguard"])
def test_removing_our_own_folder_from_a_grant_stops_the_server(mounted, ours):
    with mounted.start("sh", "-c", "echo; sleep 60", write=["home"]) as driver:
        driver.stdout.readline()
        shutil.rmtree(mounted.account.home / ours)
        result = outcome(driver.communicate()[0])
    assert f"{ours} was removed or replaced" in result.explanation


def test_the_install_is_read_only_inside_a_grant(mounted):
    shutil.copytree(folders.INSTALL, mounted.folder / "tools/lib/mcpguard")
    shutil.copytree(folders.shipped("profiles"), mounted.folder / "tools/lib/profiles")
    acts = ["echo >> lib/mcpguard/errors.py", "echo >> lib/profiles/default.yaml", "touch lib/new.py", "mv lib other"]
    settings = {"environ": {"PYTHONPATH": f"{mounted.folder}/tools/lib"}, "cwd": "tools", "protect": False}
    assert "imports its own code from there" in mounted.shell("true", write=["tools/lib"], **settings).refusal
    assert mounted.working(["touch new", *acts], write=["tools"], **settings) == ["touch new"]
    assert mounted.working(acts, write=["tools"], cwd="tools") == acts


@pytest.mark.parametrize("grants", [{"read": ["home"]}, {"write": ["home/policies"]}])
def test_without_bubblewrap_a_grant_round_our_own_files_is_refused(unmounted, grants):
    unmounted.make(OURS)
    result = unmounted.shell("true", protect=False, guarded_paths=[unmounted.account.home / "policy.yaml"], **grants)
    assert "mcpguard's own" in result.refusal
    assert "keep it outside the granted folders" in result.refusal


@pytest.mark.parametrize("grants", [{"read": ["home/.local/state/mcpguard/key"]}, {"write": [folders.INSTALL / "cli"]}])
def test_our_own_files_cannot_be_granted_by_name(my_box, grants):
    my_box.make(OURS)
    assert "cannot be" in my_box.shell("true", **grants).refusal


def test_a_link_that_the_server_left_does_not_redirect_a_grant(my_box):
    my_box.make({"private/secret": "canary", "project/data": Path("../private")})
    assert "a link that the server can change" in my_box.shell("true", write=["project"], read=["project/data"]).refusal


def test_a_link_left_in_the_private_home_does_not_redirect_a_mount(mounted):
    mounted.make({"home/.work/project/file": "text", "victim/": ""})
    assert mounted.shell(f"ln -s /oldroot{mounted.folder}/victim ~/.work").status == 0
    assert mounted.shell("cat ~/.work/project/file", read=["home/.work/project"]).lines == ["text"]
    assert not list((mounted.folder / "victim").iterdir())


def test_a_folder_that_is_no_longer_granted_does_not_look_empty(mounted):
    mounted.make({"home/notes/deeper/file": "text"})
    assert mounted.shell("ls ~/notes && touch ~/notes/first", write=["home/notes"]).status == 0
    assert [mounted.shell(act).status != 0 for act in ("ls ~/notes", "touch ~/notes/lost")] == [True, True]
    assert mounted.shell("cat ~/notes/deeper/file", read=["home/notes/deeper"]).lines == ["text"]


def test_a_file_that_is_no_longer_granted_does_not_look_empty(mounted):
    mounted.make({"home/notes.txt": "text"})
    assert mounted.shell("cat ~/notes.txt", read=["home/notes.txt"]).lines == ["text"]
    assert mounted.working(["cat ~/notes.txt", "echo lost >> ~/notes.txt"]) == []
    assert mounted.shell("cat ~/notes.txt", read=["home/notes.txt"]).lines == ["text"]


@pytest.mark.parametrize("place", ["home/", ""])
def test_a_write_beside_the_code_or_a_grant_fails_instead_of_vanishing(mounted, place):
    top = mounted.folder / place
    mounted.make({f"{place}app/server.py": "", f"{place}data/notes.db": "", "home/.config/app/settings": ""})
    beside = [f"touch {top}/app/saved.json", f"touch {top}/data/notes.db-wal"]
    own = [f"echo >> {top}/data/notes.db", "touch ~/state ~/.config/app/state $TMPDIR/scratch"]
    settings = {"runtime": [top / "app/server.py"], "read": ["home/.config/app/settings"]}
    assert mounted.working(beside + own, write=[top / "data/notes.db"], **settings) == own
    assert mounted.working(beside + own, write=[top / "app", top / "data"], **settings) == beside + own


@pytest.mark.parametrize("comes_back", [False, True])
def test_a_policy_that_stays_removed_from_a_grant_stops_the_server(mounted, comes_back):
    mounted.make({"project/policy.yaml": "version: 1", "new.yaml": "version: 1"})
    policy = mounted.folder / "project/policy.yaml"
    script = "echo; read _; sleep 2; echo forged > project/policy.yaml"
    with mounted.start("sh", "-c", script, write=["project"], guarded_paths=[policy]) as driver:
        driver.stdout.readline()
        policy.unlink()
        if comes_back:
            (mounted.folder / "new.yaml").rename(policy)
        result = outcome(driver.communicate("\n")[0])
    if comes_back:
        assert (result.status, policy.read_text()) == (2, "version: 1")
    else:
        assert not policy.exists()
        assert "policy.yaml was removed" in result.explanation
