"""A write that is meant for the user's files reaches them or fails. It never lands in the server's private folders."""

import contextlib
import json
import os
import sqlite3
import tempfile
from pathlib import Path

import pytest

from mcpguard.sandbox import mentions
from tests.support import program

INSERT = """
import os, sqlite3, sys
database = sqlite3.connect(os.path.expanduser(sys.argv[2]))
database.executescript(f"pragma journal_mode={sys.argv[3]}; create table if not exists t(x); insert into t values (1)")
os._exit(0)  # as when a host kills it
"""


@pytest.fixture
def in_tmp():
    """An unused name directly in /tmp."""
    with tempfile.NamedTemporaryFile(dir="/tmp", prefix="mcpguard-test-", suffix=".db") as file:
        path = Path(file.name)
    yield path
    for each in path.parent.glob(f"{path.name}*"):
        each.unlink()


def rows(path):
    with contextlib.closing(sqlite3.connect(path)) as database:
        return database.execute("select count(*) from t").fetchone()[0]


def test_the_home_takes_the_servers_own_names_and_none_that_the_user_has(box):
    box.make({"home/Documents/letter": "canary", "home/report.txt": "canary", "home/go/": "", "home/.state": ""})
    own = ["mkdir -p ~/.config/app && echo > ~/.config/app/state", "echo > ~/.state", "mkdir -p ~/go/pkg"]
    own += ["echo > $TMPDIR/a && mkdir $TMPDIR/b && rm -r $TMPDIR/a $TMPDIR/b"]
    own += ["mkdir -p ~/app-data && echo > ~/app-data/db", "cd && echo > state.json"]
    users = ["mkdir -p ~/Documents", "echo > ~/report.txt", "mkdir -p ~/.config/../Documents/"]
    users += ["cp ~/.state ~/.new && mv ~/.new ~/report.txt", "ln -f ~/.state ~/report.txt"]
    users += ["ln -sf report.txt ~/.link && echo > ~/.link", "ln -sf .state ~/report.txt"]
    assert box.working(own + users) == own
    assert box.working(own + users, confined=False, environ={"TMPDIR": str(box.folder)}) == own + users


def test_a_relative_write_fails_for_a_server_that_starts_in_the_home(mounted):
    acts = ["echo > relative.db", "echo > ~/absolute.db"]
    assert mounted.working(acts, cwd="home") == acts[1:]
    assert mounted.working(acts, cwd="home", confined=False) == acts


def test_a_refusal_names_the_flag(my_box):
    my_box.make({"home/Documents/": ""})
    result = my_box.shell("ls -A ~; mkdir ~/Documents")
    assert "Documents" not in result.lines
    assert f"To allow it: --write {my_box.account.home}/Documents" in result.explanation


def test_no_folder_on_the_way_to_a_grant_takes_writes_now_or_later(mounted):
    mounted.make({"home/Documents/work/notes/": ""})
    acts = ["echo > ~/Documents/work/notes/a", "echo > ~/Documents/work/a", "echo > ~/Documents/a"]
    assert mounted.working(acts, write=["home/Documents/work/notes"]) == acts[:1]
    assert mounted.working(acts) == []
    assert mounted.working(acts, write=["home/Documents"]) == acts


def test_a_relative_write_in_tmp_fails_while_temp_files_work(mounted, in_tmp):
    acts = [f"echo > {in_tmp.name}", "rm $(mktemp)"]
    assert mounted.working(acts, cwd="/tmp") == acts[1:]
    assert mounted.working(acts, cwd="/tmp", confined=False) == acts


@pytest.mark.parametrize("exists", [False, True])
@pytest.mark.parametrize("place", ["tmp", "home", "tilde"])
def test_a_database_that_the_command_names_needs_its_grant(my_box, in_tmp, place, exists):
    path = in_tmp if place == "tmp" else my_box.account.home / "test.db"
    command = [INSERT, "--db-path", "~/test.db" if place == "tilde" else path, "wal"]
    if exists:
        path.touch()
    result = my_box.python(*command)
    assert (result.status, f"NOT granted {path}" in result.summary) == (1, True)
    assert (my_box.python(*command, confined=False).status, rows(path)) == (0, 1)


def test_a_dot_path_in_the_command_is_the_servers_own_unless_the_user_has_it(my_box):
    my_box.make({"home/.users.db": ""})
    assert [my_box.python(INSERT, "--db", f"~/{name}", "wal").status for name in (".own.db", ".users.db")] == [0, 1]


def test_a_tilde_in_the_command_reaches_a_grant(my_box):
    my_box.make({"home/data/": ""})
    assert my_box.python(INSERT, "--db", "~/data/test.db", "wal", write=["home/data"]).status == 0
    assert rows(my_box.account.home / "data/test.db") == 1


@pytest.mark.parametrize("mode", ["wal", "delete"])
@pytest.mark.parametrize("place", ["tmp", "test.db", ".test.db"])
def test_a_single_granted_database_commits_nothing_to_a_private_journal(mounted, in_tmp, place, mode):
    path = in_tmp if place == "tmp" else mounted.account.home / place
    path.touch()
    os.chown(path, mounted.account.uid, -1)
    result = mounted.python(INSERT, "--db", path, mode, write=[path])
    assert (result.status, f"Keep {path} in a folder of its own" in result.explanation) == (1, True)
    assert (mounted.python(INSERT, "--db", path, mode, confined=False).status, rows(path)) == (0, 1)


@pytest.mark.parametrize("folder", ["~", "/tmp"])
def test_the_filesystem_server_fails_to_write_in_a_folder_that_is_not_granted(mounted, in_tmp, folder):
    path = mounted.account.home / ".dotfile" if folder == "~" else in_tmp
    call = ["call", "write_file", json.dumps({"path": str(path), "content": "text"})]
    server = ["--", program("mcp-server-filesystem"), folder]
    done = mounted.account.mcpguard(*call, *server)
    assert (done.returncode, f"add --write {path.parent}\n" in done.stderr) == (1, True), done.stderr
    assert mounted.account.mcpguard(*call, "--no-sandbox", *server).returncode == 0
    assert path.read_text() == "text"


def test_the_filesystem_server_on_a_partly_granted_home_writes_there_or_fails(mounted):
    mounted.make({"home/notes/": "", "home/Documents/": ""})
    home = mounted.account.home

    def creates(path):
        server = ["--write", "~/notes", "--", program("mcp-server-filesystem"), "~"]
        return mounted.account.mcpguard("call", "create_directory", f'{{"path": "{path}"}}', *server).returncode == 0

    assert [creates(home / name) for name in ("Documents", "New", "notes/new")] == [False, False, True]
    assert (home / "notes/new").is_dir()


def test_what_a_private_home_holds_already_stays_in_use_and_is_pointed_out(my_box):
    my_box.shell("true")
    (private,) = (my_box.account.home / ".local/share/mcpguard/homes").iterdir()
    (private / "saved").mkdir()
    (private / "old.db").touch()
    (private / "code/team").mkdir(parents=True)
    (private / "code/team/mount-point").mkdir(mode=0)
    result = my_box.python(INSERT.replace("sys.argv[2]", "'~/old.db'"), "", "", "wal")
    assert (result.status, rows(private / "old.db")) == (0, 1)
    assert f"saved in {private}, NOT in your home: old.db, saved" in result.summary
    assert my_box.working(["echo > ~/saved/more", "echo > ~/code/lost"]) == ["echo > ~/saved/more"]
    my_box.make({"home/code/team/mount-point/": ""})
    assert (
        my_box.shell("cd code/team/mount-point && echo > a", cwd="home", write=["home/code/team/mount-point"]).status
        == 0
    )


@pytest.mark.parametrize(
    ("words", "variables", "expected"),
    [
        (["--db=/tmp/a", "./b", "plain", "https://host/c"], {}, ["/tmp/a", "/cwd/b"]),
        (["sqlite:////tmp/a", "--url=sqlite:////tmp/b", "file:///tmp/c?mode=rwc"], {}, ["/tmp/a", "/tmp/b", "/tmp/c"]),
        (["--cache-dir", "/tmp/a", "--tmpdir=/tmp", "/tmp/b.log", "--catalog", "/tmp/c"], {}, ["/tmp/c"]),
        (["/granted/a", "/dev/stdout", "~/.cache/a", "~/.absent"], {}, []),
        ([], {"DATA": "/tmp/a", "LOG_FILE": "/tmp/b", "HOME": "~", "ROOT": "/", "TMPDIR": "/tmp"}, ["/tmp/a"]),
    ],
)
def test_which_words_name_the_users_files(words, variables, expected):
    found = mentions.ungranted(["server", *words], variables, ["/granted"], cwd="/cwd", private_home="/private")
    assert list(found) == expected
