"""Apart from the walls, a program behaves as it does outside."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.sandbox.support import PYTHON, TIERS
from tests.support import TOOLS, program, require

# Each prints something that must be the same inside and outside.
SHELL = {
    "a script in a grant": "printf '#!/bin/sh\\necho built' > gradlew; chmod +x gradlew; ./gradlew",
    "a linked command": "mkdir -p node_modules/.bin; ln -s ../../gradlew node_modules/.bin/x; node_modules/.bin/x",
    "a new binary": "echo 'int main(){return 7;}' > a.c; gcc a.c; ./a.out; echo $?",
    "umask": "(umask 027; touch masked; mkdir folder); touch plain; stat -c %a masked folder plain",
    "a named pipe": "mkfifo pipe; echo through > pipe & cat pipe; wait",
    "descriptors by name": "echo in | cat /dev/stdin; bash -c 'cat <(echo substituted)'; echo out > /dev/stdout",
    "its own /proc": "grep Name /proc/self/status; sh -c 'head -c 2 /proc/$$/cmdline'; echo",
    "dots": "mkdir -p d/e; echo up > d/f; cat d/e/../f d/missing/../f d/f/ 2>&1; rmdir d/e/. 2>&1",
    "moves between grants": "mkdir -p t/u; python3 -c \"import os; os.rename('t', '../other/t')\"; ls ../other",
    "a move from the temp folder": "python3 -c 'import os, tempfile; os.rename(tempfile.mkstemp()[1], \"in\")'; ls in",
    "locks": "exec 3> lock; flock -n 3; flock -n lock true; echo $?; exec 3>&-; flock -n lock echo free",
    "a stopped job": "sh -c 'kill -STOP $$; echo woke' & sleep 0.3; echo first; kill -CONT $!; wait",
}
PYTHONS = {
    "a semaphore": "import multiprocessing as m\nwith m.Lock(), m.Pool(2) as pool: print(pool.map(abs, [-1]))",
    "a terminal": "import os, pty\nmaster, own = pty.openpty(); os.write(own, b'a'); print(os.read(master, 1))",
    "a process that is not dumpable": "import ctypes\nctypes.CDLL(None).prctl(4, 0); print(open('plain').read())",
    "an unnamed file": "import os\nfile = os.open('.', os.O_TMPFILE | os.O_WRONLY)\n"
    "os.link(f'/proc/self/fd/{file}', 'named', src_dir_fd=file); print(os.stat('named').st_nlink)",
    "a socket in a grant": "import os, socket\nsocket.socket(socket.AF_UNIX).bind('s'); print(os.stat('s').st_mode)",
    "a child's end wakes a read": """import os, signal, time
def wake(*_): raise SystemExit(print("woken"))
signal.signal(signal.SIGCHLD, wake); signal.alarm(20)
if not os.fork(): time.sleep(0.2); os._exit(0)
os.read(os.pipe()[0], 1)""",
    "a storm of signals fails no call": """import os, signal
signal.signal(signal.SIGALRM, lambda *_: None); signal.setitimer(signal.ITIMER_REAL, 0.0005, 0.0005)
for _ in range(3000): os.mkdir("storm"); os.rmdir("storm")
signal.setitimer(signal.ITIMER_REAL, 0); print("done")""",
}


def test_files_locks_and_signals(any_box):
    program("gcc")

    def outputs(place, **settings):
        any_box.make({f"{place}/work/{number}.py": source for number, source in enumerate(PYTHONS.values())})
        any_box.make({f"{place}/other/": ""})
        acts = [*SHELL.values(), *(f"{PYTHON} -I {number}.py" for number in range(len(PYTHONS)))]
        script = "\n".join(f'echo "$( ({act}) 2>&1 )" | tr "\\n" "|"; echo' for act in acts)
        result = any_box.shell(script, write=[f"{place}/work", f"{place}/other"], cwd=f"{place}/work", **settings)
        return dict(zip([*SHELL, *PYTHONS], result.lines, strict=True))

    outside = outputs("outside", confined=False)
    assert not [name for name, output in outside.items() if "Traceback" in output]
    assert outputs("inside") == outside


ANSWER = '{"jsonrpc":"2.0","id":1,"result":{"content":[{"type":"text","text":"%s"}]}}'
JAVA = """
import java.nio.file.*;
public class Server {
    public static void main(String[] arguments) throws Exception {
        new java.io.BufferedReader(new java.io.InputStreamReader(System.in)).readLine();
        Path draft = Files.writeString(Files.createTempFile("a", "b"), java.util.UUID.randomUUID().toString());
        Files.move(draft, Path.of("work/made"));
        System.out.println(String.format(ANSWER, Files.readString(Path.of("work/made")).length()));
        System.in.read();
    }
}
"""
GO = """
package main
import ("bufio"; "fmt"; "os"; "os/exec")
func main() {
    input := bufio.NewReader(os.Stdin)
    input.ReadString('\\n')
    os.WriteFile("work/made", make([]byte, 36), 0o644)
    made, _ := exec.Command("cat", "work/made").Output()
    fmt.Printf(ANSWER + "\\n", fmt.Sprint(len(made)))
    input.ReadByte()
}
"""
SCRIPT = """
import fs from "node:fs";
import process from "node:process";
process.stdin.once("data", () => {
    fs.writeFileSync("work/made", crypto.randomUUID());
    console.log(ANSWER.replace("%s", String(fs.readFileSync("work/made").length)));
});
"""


def runtime(name):
    found = sorted(TOOLS.resolve().glob(f"runtimes/node_modules/@*/*/**/{name}"), key=lambda path: len(str(path)))
    require(found, name)
    return found[0]


@pytest.mark.parametrize("language", ["java", "java source", "go", "deno", "bun"])
def test_a_server_in_another_language_does_its_work(my_box, language):
    sources = {"Server.java": JAVA, "server.go": GO, "server.ts": SCRIPT}
    my_box.make({f"app/{name}": text.replace("ANSWER", json.dumps(ANSWER)) for name, text in sources.items()})
    my_box.make({"work/": ""})
    if language == "go":
        subprocess.run([program("go"), "build", "-o", "server", "server.go"], cwd=my_box.folder / "app", check=True)
    if language == "java":
        program("javac")
        my_box.as_user("javac Server.java && jar --create --file server.jar -e Server Server.class", cwd="app")
    command = {
        "java": lambda: [program("java"), "-jar", "app/server.jar"],
        "java source": lambda: [program("java"), "app/Server.java"],
        "go": lambda: ["app/server"],
        "deno": lambda: [runtime("deno"), "run", "-A", "app/server.ts"],
        "bun": lambda: [runtime("bun"), "app/server.ts"],
    }[language]()
    request = '{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"work"}}\n'
    done = my_box.account.mcpguard("run", "--write", "work", "--", *command, input=request, env=TIERS[my_box.tier])
    assert json.loads(done.stdout).get("result", {}).get("content", [])[:1] == [{"type": "text", "text": "36"}], done


SUITES = "os shutil pathlib tempfile glob posix fileio sqlite3 tarfile mmap fcntl"
RUN_SUITES = """
import importlib.util, json, sys, unittest
names = filter(importlib.util.find_spec, (f"test.test_{name}" for name in sys.argv[1].split()))
suites = unittest.defaultTestLoader.loadTestsFromNames(names)
result = unittest.TestResult()
suites.run(result)
print(json.dumps([result.testsRun - len(result.skipped), [test.id() for test, _ in result.failures + result.errors]]))
"""


@pytest.mark.parametrize("account", ["unprivileged"], indirect=True)
@pytest.mark.timeout(600)
def test_cpythons_own_file_tests_fail_no_more_than_outside(box):
    """As root, those that change owners and groups would fail: a server has no privileges.

    Debian's Python lacks test_sqlite3. MCPGUARD_TEST_PYTHON names another, which every user must be able to read.
    """
    python = Path(os.environ.get("MCPGUARD_TEST_PYTHON", "/usr/bin/python3"))
    require(box.account.run(python, "-c", "import test.test_os").returncode == 0, "a Python with its own tests")

    def run(place, **settings):
        box.make({f"{place}/": ""})
        settings |= {"runtime": [python.parent.parent], "write": [place], "cwd": place, "timeout": 280}
        result = box.run(os.path.realpath(python), "-B", "-c", RUN_SUITES, SUITES, **settings)
        assert result.status == 0, result.stderr
        return json.loads(result.lines[-1])

    (ran_inside, inside), (ran_outside, outside) = run("inside"), run("outside", confined=False)
    assert ran_inside > max(1500, ran_outside - 10)
    # These listen on a port, which only bubblewrap can keep private.
    assert [test for test in inside if test not in outside and (box.has_mounts or "TestSendfile" not in test)] == []


CREATING = """
import os, threading
def create(thread):
    for number in range(3000):
        os.close(os.open(f"work/{thread}-{number}", os.O_CREAT | os.O_EXCL | os.O_WRONLY))
for thread in range(2):
    threading.Thread(target=create, args=[thread]).start()
while threading.active_count() > 1:
    os.system("true & true & true &")
"""


def test_signals_to_the_supervisor_make_no_open_run_twice(unmounted):
    """Each orphan that ends sends it one."""
    unmounted.make({"work/": ""})
    result = unmounted.python(CREATING, write=["work"])
    assert (result.status, result.stderr, len(os.listdir(unmounted.folder / "work"))) == (0, "", 6000)
