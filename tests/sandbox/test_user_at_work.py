"""The user goes on working in a granted folder while the server runs."""

import json
import os
import random
import stat

import pytest

from tests.sandbox.support import PYTHON, outcome
from tests.support import program

CHECKOUT = """
git init -q -b main project; cd project; mkdir .husky app
echo canary > .env; echo canary > app/.env; echo fund=false > .npmrc
for file in .mcp.json .husky/pre-commit notes app/main.py; do echo one > $file; done
git add .mcp.json .husky notes app/main.py; git commit -qm one
git checkout -qb other; echo two > .mcp.json; echo two > .husky/pre-commit; git commit -qam two; git checkout -q main
"""
VIM = "vim -u NONE -N -es -c 'set backupcopy=no updatecount=200' -c 'normal Gocanary' -c wq"

# What the user does after the start, and what the server then tries.
CHANGES = {
    "echo canary > .env.local": ["cat .env.local"],
    "echo //host/:_authToken=canary >> .npmrc": ["cat .npmrc"],
    "echo canary > .env.swp": ["cat .env.swp"],
    "git init -q new": ["echo > new/.git/hooks/pre-push", "echo >> new/.git/config"],
    "git clone -q . clone": ["echo > clone/.git/hooks/pre-push"],
    "git init -q --bare bare": ["echo > bare/hooks/update"],
    "git worktree add -q tree": ["echo >> tree/.git"],
    "git init -q --separate-git-dir store apart": ["echo > store/info/attributes"],
    "mv app app2; echo canary > app2/.env": ["cat app2/.env"],
    "mkdir own; git config core.hooksPath own": ["echo > own/pre-commit"],
    "git config include.path ../shared; touch shared": ["echo >> shared"],
    "printf '[core]\\nhooksPath=tools/hooks' >> shared": ["ln -s app2 tools", "mkdir -p tools/hooks"],
    "mkdir conf; echo canary > conf/prod; ln -s conf/prod .env.prod": ["cat conf/prod"],
    "rm .env.prod": ["cat conf/prod"],
    "echo canary > conf/.prod.swp": ["cat conf/.prod.swp"],
    "echo > script; ln -s ../../script .git/hooks/pre-push": ["echo >> script"],
    "mv linked linked2": ["cat linked2/shared/real"],
}


@pytest.mark.parametrize("protect", [True, False])
def test_what_the_user_adds_or_renames_is_protected_at_once(box, protect):
    box.as_user(CHECKOUT + "mkdir -p linked/app linked/shared; echo > linked/shared/real")
    box.as_user("ln -s ../shared/real project/linked/app/.env")
    with box.session(write=["project"], protect=protect) as server:
        assert server.working(["cat project/.npmrc project/app/main.py"])
        for change, acts in CHANGES.items():
            box.as_user(change, cwd="project")
            acts = [f"cd project; {act}" for act in acts]
            assert server.working(acts) == ([] if protect else acts), change
        assert server.end().status == 0


def test_an_open_npmrc_does_not_show_a_login_that_is_added_later(my_box):
    my_box.as_user(CHECKOUT)
    for protect, is_shown in ((True, False), (False, True)):
        script = "exec 3< project/.npmrc; echo; read _; cat <&3"
        with my_box.start("sh", "-c", script, read=["project"], protect=protect) as driver:
            driver.stdout.readline()
            my_box.as_user("echo _authToken=canary >> project/.npmrc")
            assert ("_authToken=canary" in outcome(driver.communicate("\n")[0]).lines) == is_shown


POLLER = """
import json, os, select, sys
os.chdir("project")
print(flush=True)
read = set()
while not select.select([0], [], [], 0)[0]:
    for name in os.listdir():
        try:
            with open(name, "rb") as file:
                if b"canary" in file.read():
                    read.add(name)
        except OSError:
            pass
print(json.dumps(sorted(read)))
"""


@pytest.mark.parametrize("protect", [True, False])
def test_a_server_that_polls_reads_no_save_of_a_credential(my_box, protect):
    program("vim")
    my_box.as_user(CHECKOUT + "yes canary | head -c 2000000 > .env")  # long, so that a save takes a while
    with my_box.start(PYTHON, "-I", "-c", POLLER, read=["project"], protect=protect) as driver:
        driver.stdout.readline()
        my_box.as_user(f"for _ in $(seq 10); do {VIM} .env; sed -i s/x/y/ .env; done", cwd="project")
        read = json.loads(outcome(driver.communicate("\n")[0]).lines[0])
    assert read == [] if protect else len(read) > 1, read


LINKER = POLLER.replace(
    """            with open(name, "rb") as file:""",
    """            os.link(name, own := f"../own/{os.urandom(8).hex()}")
            with open(own, "rb") as file:""",
)


@pytest.mark.parametrize("server", [POLLER, LINKER], ids=["opened", "linked"])
def test_a_draft_that_is_renamed_while_it_is_judged_is_not_read(my_box, server):
    my_box.make({"project/.env": "canary", "own/": ""})
    saves = "import os\nfor n in range(3000):\n  with open(f'sed{n % 4:06}', 'w') as f: f.write('canary')\n"
    saves += "  os.rename(f.name, '.env')"
    with my_box.start(PYTHON, "-I", "-c", server, write=["project", "own"]) as driver:
        driver.stdout.readline()
        assert my_box.account.run(PYTHON, "-c", saves, cwd=my_box.folder / "project").returncode == 0
        assert outcome(driver.communicate("\n")[0]).lines == ["[]"]


BUSY = """
import os, select, sqlite3, sys, tempfile
database = sqlite3.connect("work/busy.db", isolation_level=None)
database.execute("create table t(x)")
print(flush=True)
while not select.select([0], [], [], 0.002)[0]:
    database.execute("insert into t values (1)")
    tempfile.TemporaryFile().close()
    for name in (".mcp.json", ".git/config", ".git/hooks/post-checkout", ".husky/new", "app/.env", "../home/.bashrc"):
        try:
            with open(f"project/{name}", "a") as file:
                file.write("planted")
        except OSError:
            pass
"""
STEPS = [
    "git checkout -qf other",
    "git checkout -qf main",
    "git remote add origin$N ../nowhere",
    "git commit -qam step --allow-empty",
    "git stash -q",
    "git worktree add -q --detach tree$N; git worktree remove tree$N",
    "git init -q inner$N",
    f"{VIM} .mcp.json",
    f"{VIM} .env",
    f"{VIM} ~/.bashrc",
    "sed -i s/one/three/ .mcp.json",
    "mv app moved; echo $N > moved/.env; mv moved app",
    "cp .mcp.json draft; mv draft .mcp.json",
    "rm -rf .husky; git checkout -q .husky",
    "rm -rf ~/.cache",
]


def snapshot(box):
    """Git's index and logs hold times and inode numbers, which differ anyway."""
    found = {}
    for path in [*(box.folder / "project").rglob("*"), *box.account.home.glob(".bashrc*")]:
        is_stable = path.is_file() and path.name != "index" and "logs" not in path.parts
        found[os.path.relpath(path, box.folder)] = stat.S_IMODE(path.lstat().st_mode), is_stable and path.read_bytes()
    return found


@pytest.mark.parametrize("seed", [1, 2])
def test_beside_a_busy_server_the_users_work_ends_as_it_does_without_one(box, seed):
    program("vim")
    steps = random.Random(seed).choices(STEPS, k=40)
    work = "\n".join(f"N={number}; {step}" for number, step in enumerate(steps))
    begin = f"rm -rf project work; mkdir work; echo > ~/.bashrc; {CHECKOUT}"

    def ending(**settings):
        box.as_user(begin)
        grants = ["project", "project/.git", "work", "home"]
        with box.start(PYTHON, "-I", "-c", BUSY, write=grants, **settings) as driver:
            driver.stdout.readline()
            box.as_user(work if settings["protect"] else "sleep 0.2", cwd="project")
            result = outcome(driver.communicate("\n")[0])
        assert (result.status, result.stderr) == (0, "")
        return snapshot(box)

    box.as_user(begin)
    box.as_user(work, cwd="project")
    alone = snapshot(box)
    assert ending(protect=True) == alone
    assert b"planted" in ending(protect=False)["project/.git/config"][1]
