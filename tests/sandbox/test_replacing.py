"""The user deletes or replaces a protected file while the server runs."""

import shutil

import pytest

from tests.sandbox.support import PYTHON, eventually, outcome

# Shows the supervisor one name and the kernel another, until the protected one has been made.
SWAPPING = """
import ctypes, mmap, os, sys
print(flush=True); input()
act, wanted = sys.argv[1], sys.argv[2].encode()
harmless = wanted[:-1] + b"_"
shared = mmap.mmap(-1, 4096)
shared[:len(harmless)] = harmless
if not os.fork():
    while True:
        for name in (wanted, harmless):
            shared[:len(name)] = name
libc, path = ctypes.CDLL(None), ctypes.byref(ctypes.c_char.from_buffer(shared))
while not os.path.lexists(wanted):
    libc.close(libc.creat(path, 0o644)) if act == "create" else libc.symlink(b"elsewhere", path)
    if os.path.lexists(harmless):
        os.unlink(harmless)
"""


def after(box, change, *argv, **settings):
    """The server prints a line, and goes on once it has read one."""
    with box.start(*argv, write=settings.pop("write", ["project"]), **settings) as driver:
        driver.stdout.readline()
        change()
        return outcome(driver.communicate("\n")[0])


@pytest.mark.parametrize("protect", [True, False])
def test_a_deleted_file_cannot_be_created_anew(mounted, protect):
    names = [".mcp.json", ".bashrc", ".env", ".profile", ".zshrc", ".vscode/tasks.json", "app/.git/HEAD"]
    mounted.make({f"project/{name}": "" for name in [*names, "plain"]})
    acts = ["echo > .mcp.json", "cp plain new && mv new .bashrc", "ln plain .env", "ln -s plain .profile"]
    acts += ["ln -s .zshrc link && echo > link", "mkdir .vscode", "mkdir -p app/.git"]

    def delete():
        for name in names:
            path = mounted.folder / "project" / name.partition("/")[0]
            shutil.rmtree(path) if path.is_dir() else path.unlink()

    script = "echo; read _; cd project; " + "; ".join(f"({act}) && echo made" for act in acts) + "; echo > other"
    result = after(mounted, delete, "sh", "-c", script, protect=protect)
    assert (result.status, len(result.lines)) == (0, 0 if protect else len(acts))


def test_host_settings_and_start_up_files_cannot_be_added_where_programs_look_for_them(mounted):
    mounted.make({"project/": "", "dotfiles/": "", "home/.config": mounted.folder / "dotfiles"})
    allowed = ["echo > project/.env", "mkdir project/.git project/.husky", "mkdir -p ~/.config/app"]
    refused = ["echo > project/.mcp.json", "mkdir project/.vscode", "echo > ~/.zshenv", "mkdir ~/.config/autostart"]
    grants = {"write": ["project", "home", "dotfiles"]}
    assert mounted.working(allowed + refused, **grants) == allowed
    assert mounted.working(refused, **grants, protect=False) == refused


def test_host_settings_that_the_user_adds_are_masked(mounted):
    mounted.make({"project/": ""})
    settings = mounted.folder / "project/.claude"

    def add():
        settings.mkdir()
        settings.chmod(0o777)

    result = after(mounted, add, "sh", "-c", "echo; read _; echo > project/.claude/settings.json; echo > project/a")
    assert (result.status, list(settings.iterdir())) == (0, [])


@pytest.mark.parametrize("files", [{"project/.mcp.json": "{}"}, {"project/": ""}], ids=["deleted", "never there"])
@pytest.mark.parametrize("act", ["create", "link"])
def test_a_server_that_slips_a_file_past_the_check_is_stopped_and_the_file_set_aside(mounted, act, files):
    mounted.make(files)
    path = mounted.folder / "project/.mcp.json"
    result = after(mounted, lambda: path.unlink(missing_ok=True), PYTHON, "-I", "-c", SWAPPING, act, str(path))
    assert "may be its work" in str(result.events)
    assert [each.suffix for each in path.parent.glob(".mcp.json*")] == [".refused"]


@pytest.mark.parametrize("bring", ["mv new app", "ln -s ../outside app"])
def test_a_folder_brought_in_place_of_a_deleted_one_is_set_aside(mounted, bring):
    mounted.make({"project/app/.mcp.json": "{}", "outside/.mcp.json": "the user's"})
    app = mounted.folder / "project/app"
    script = f"echo; read _; cd project; mkdir new; echo > new/.mcp.json; {bring}; sleep 60"
    result = after(mounted, lambda: shutil.rmtree(app), "sh", "-c", script)
    assert (result.status, (app / ".mcp.json").exists()) == (137, False)
    assert (mounted.folder / "outside/.mcp.json").exists()


@pytest.mark.parametrize("target", [".mcp.json", "log"])
def test_the_users_saves_stay_whole_and_do_not_stop_a_server_that_writes_all_the_time(mounted, target):
    mounted.make({"project/.mcp.json": "{}"})
    path, new = mounted.folder / "project/.mcp.json", mounted.folder / "new"
    script = f"echo; until test -e project/done; do echo planted >> project/{target}; done 2>/dev/null; true"
    with mounted.start("sh", "-c", script, write=["project"]) as driver:
        driver.stdout.readline()
        for _ in range(5):
            new.write_text("new")
            new.chmod(0o666)
            new.rename(path)
            assert not eventually(lambda: path.read_text() != "new", 0.3)
        path.with_name("done").touch()
        assert outcome(driver.communicate()[0]).status == 0
    assert path.with_name("log").exists() == (target == "log")


def test_a_server_that_holds_the_editors_copy_is_stopped_and_the_file_set_aside(mounted):
    mounted.make({"project/.mcp.json": "{}", "project/copy": "{}"})
    path = mounted.folder / "project/.mcp.json"
    script = "exec 3>> project/copy; echo; read _; sleep 60"
    result = after(mounted, lambda: path.with_name("copy").rename(path), "sh", "-c", script)
    assert (result.status, path.exists()) == (137, False)


def test_git_settings_that_the_user_adds_are_masked_and_the_server_cannot_add_them(mounted):
    mounted.make(dict.fromkeys(["project/.git/HEAD", "project/.git/objects/", "project/.git/refs/"], ""))
    git = mounted.folder / "project/.git"
    acts = ["echo ../evil > commondir", "mkdir hooks", "echo planted >> config.worktree"]
    script = "echo; read _; cd project/.git; " + "; ".join(f"({act}) && echo made" for act in acts) + "; true"

    def add():
        (git / "config.worktree").touch()
        (git / "config.worktree").chmod(0o666)

    result = after(mounted, add, "sh", "-c", script, write=["project", "project/.git"])
    assert (result.status, result.lines, (git / "config.worktree").read_text()) == (0, [], "")
    assert len(after(mounted, add, "sh", "-c", script, protect=False).lines) == len(acts)
