"""Real programs do their work inside their grants."""

import http.server
import json
import os
import sys
import threading
from pathlib import Path

import pytest

from tests.sandbox.support import PYTHON
from tests.support import program

CHORES = """
import asyncio, os, shutil, signal, sqlite3, subprocess, tarfile, tempfile
os.chdir("work")
with sqlite3.connect("data.db") as database:
    database.executescript("pragma journal_mode=wal; create table t(x); insert into t values (1)")
os.chmod("data.db", 0o640)
os.chown("data.db", os.getuid(), -1)
os.utime("data.db", ns=(1, 2_000_000_003))
os.symlink("data.db", "link")
os.utime("link", (5, 5), follow_symlinks=False)
shutil.copy2("data.db", "copy.db")
assert (os.stat("copy.db").st_mtime_ns, os.stat("copy.db").st_mode & 0o777) == (2_000_000_003, 0o640)
assert os.lstat("link").st_mtime == 5
os.truncate("copy.db", 3)
os.chmod("copy.db", 0o600, follow_symlinks=False)
with tarfile.open(archive := tempfile.mktemp(), "w") as packed:
    packed.add("copy.db")
os.mkdir(own := os.path.expanduser("~/.own"))
subprocess.run(["tar", "-xf", archive, "-C", own], check=True)
assert os.path.getsize(f"{own}/copy.db") == 3

async def main():
    child = await asyncio.create_subprocess_exec("sleep", "60", start_new_session=True)
    os.killpg(child.pid, signal.SIGTERM)
    assert await child.wait() == -signal.SIGTERM
    assert await asyncio.to_thread(int, "1")
asyncio.run(main())
"""

OWN_LISTENER = """
import asyncio, os, sys, tempfile
async def main(start, connect, *address):
    server = await start(lambda reader, writer: writer.write(b"own\\n"), *address)
    reader, _ = await connect(*(server.sockets[0].getsockname()[:2] if address[1:] else address))
    print((await reader.readline()).decode(), end="")
if sys.argv[1] == "unix":
    asyncio.run(main(asyncio.start_unix_server, asyncio.open_unix_connection, tempfile.mktemp()))
else:
    asyncio.run(main(asyncio.start_server, asyncio.open_connection, "127.0.0.1", 0))
"""


def node_runtime():
    return [Path(program("node")).resolve().parent.parent]


@pytest.fixture
def web_port():
    class Hello(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\nhello")

    with http.server.HTTPServer(("127.0.0.1", 0), Hello) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server.server_port
        server.shutdown()


def test_sqlite_asyncio_and_changes_to_own_files(any_box):
    any_box.make({"work/": ""})
    result = any_box.python(CHORES, write=["work"])
    assert (result.status, result.stderr) == (0, "")


def test_a_server_can_reach_its_own_unix_socket(box):
    assert box.python(OWN_LISTENER, "unix").lines == ["own"]


def test_with_mounts_a_server_can_reach_its_own_port(mounted):
    assert mounted.python(OWN_LISTENER, "tcp").lines == ["own"]


@pytest.mark.parametrize("profile", ["default", "strict"])
def test_node_fetches_under_a_memory_limit(box, web_port, profile):
    source = f"fetch('http://localhost:{web_port}').then(r => r.text()).then(t => console.log(t, !!os.userInfo()))"
    settings = {"network": [f"localhost:{web_port}"], "memory": 512 << 20, "processes": 2, "profile": profile}
    result = box.run(program("node"), "-e", source, runtime=node_runtime(), **settings)
    assert result.lines == ["hello true"], result.stderr


def test_connections_work_where_a_container_forbids_pidfd_getfd(unmounted, web_port):
    forbid = "import os, pyseccomp as s, sys; f = s.SyscallFilter(s.ALLOW); f.add_rule(s.ERRNO(1), 'pidfd_getfd'); "
    unmounted.wrapper = (sys.executable, "-c", forbid + "f.load(); os.execv(sys.argv[1], sys.argv[1:])")
    source = f"import urllib.request as r; print(r.urlopen('http://localhost:{web_port}').read().decode())"
    assert unmounted.python(source, network=[f"localhost:{web_port}"]).lines == ["hello"]
    assert "pidfd_getfd" in unmounted.python(OWN_LISTENER, "unix").events[0]["notice"]


def test_npm_installs_a_package_with_a_command(my_box):
    manifest = {"name": "tool", "version": "1.0.0", "bin": "run.js"}
    my_box.make({"work/tool/package.json": json.dumps(manifest), "work/tool/run.js": "#!/bin/sh\necho ran"})
    script = f"export PATH={os.path.dirname(program('node'))}:$PATH; cd work; npm pack --offline ./tool >&2"
    script += " && npm install --offline --no-audit --prefix app ./tool-1.0.0.tgz >&2 && app/node_modules/.bin/tool"
    result = my_box.shell(script, write=["work"], runtime=node_runtime())
    assert result.lines == ["ran"], result.stderr


def test_uv_makes_an_environment(my_box):
    my_box.make({"work/": ""})
    uv = Path(sys.executable).with_name("uv")
    script = f"cd work && {uv} venv --offline --no-config -p {PYTHON} && .venv/bin/python -c 'print(1)'"
    result = my_box.shell(script, write=["work"], runtime=[uv])
    assert result.lines == ["1"], result.stderr


def test_git_commits_in_every_tier(box):
    box.make({"work/repo/file": "text", "home/.gitconfig": "[user]\nname = Test Author\nemail = author@example.test\n"})
    box.account.run(program("git"), "init", "-q", "work/repo")
    script = "git add . && git commit -qm message && git gc -q && git log --format=%an"
    result = box.shell(script, write=["work"], cwd="work/repo", protect=False, profile="strict")
    assert result.lines == ["Test Author"], result.stderr


def test_the_strict_profile_refuses_what_it_does_not_list(my_box):
    source = (
        "import ctypes\nlibc = ctypes.CDLL(None, use_errno=True)\n"
        "for _ in range(50):\n  if libc.memfd_create(b'x', 0) < 0: print(ctypes.get_errno())"
    )
    result = my_box.python(source, profile="strict")
    assert set(result.lines) == {"38"}
    counts = [event["count"] for event in result.events if event.get("syscall") == "memfd_create"]
    assert (sum(counts), len(counts) < 5) == (50, True)
    assert my_box.python(source).lines == []


def test_chromium_renders_under_the_browser_profile(box):
    own_sandbox = [] if box.has_mounts else ["--no-sandbox", "--disable-dev-shm-usage"]
    page = "data:text/html,<script>document.write(6*7)</script>"
    flags = ["--headless", "--disable-gpu", "--disable-background-networking", *own_sandbox, "--dump-dom"]
    result = box.run(program("chromium"), *flags, page, profile="browser")
    assert "<body>42" in "".join(result.lines), result.stderr
