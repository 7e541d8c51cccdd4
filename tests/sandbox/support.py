"""Runs a command in the sandbox, as some account, with some of the kernel's walls switched off."""

import contextlib
import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

from tests.support import Account

PYTHON = os.path.realpath(sys.executable)
HERE = Path(__file__).parent

TIERS = {
    "bubblewrap": {},
    "bubblewrap-abi2": {"MCPGUARD_LANDLOCK_ABI": "2"},
    "landlock": {"MCPGUARD_BUBBLEWRAP": "off"},
    "landlock-abi4": {"MCPGUARD_BUBBLEWRAP": "off", "MCPGUARD_LANDLOCK_ABI": "4"},
    "landlock-abi2": {"MCPGUARD_BUBBLEWRAP": "off", "MCPGUARD_LANDLOCK_ABI": "2"},
}
GIT_IDENTITY = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in {"NAME": "Test Author", "EMAIL": "author@example.test", "DATE": "2020-01-01T00:00Z"}.items()
}
_OPTIONS = ("confined", "guarded_paths", "learn")


@dataclass
class Box:
    account: Account
    tier: str
    wrapper: tuple = ()
    """Goes in front of the driver."""

    @property
    def folder(self):
        return self.account.folder

    @property
    def has_mounts(self):
        return self.tier.startswith("bubblewrap")

    def make(self, files):
        """Creates files under `folder`. A name that ends in / is a folder; a Path as content makes a symlink."""
        for name, content in files.items():
            path = self.folder / name
            (path if name.endswith("/") else path.parent).mkdir(parents=True, exist_ok=True)
            if isinstance(content, Path):
                path.symlink_to(content)
            elif not name.endswith("/"):
                path.write_text(content)

    def _command(self, argv, runtime=(), resolve=(), **grants):
        options = {name: grants.pop(name) for name in _OPTIONS if name in grants}
        for name in {"read", "write"} & set(grants):
            grants[name] = [self.folder / path for path in grants[name]]
        runtime = [PYTHON, f"{sys.base_prefix}/lib", *runtime]
        order = {"argv": argv, "runtime": runtime, "grants": grants, "options": options, "resolve": resolve}
        return [*self.wrapper, sys.executable, str(HERE / "driver.py"), json.dumps(order, default=str)]

    def run(self, *argv, environ=None, cwd=None, timeout=120, **settings):
        """`settings` are the fields of Grants and the options of launch. Paths may be relative to `folder`."""
        environ = TIERS[self.tier] | (environ or {})
        command = self._command(list(map(str, argv)), **settings)
        done = self.account.run(*command, env=environ, cwd=self.folder / (cwd or ""), timeout=timeout)
        assert done.returncode == 0, done.stderr
        return outcome(done.stdout)

    def shell(self, script, **settings):
        return self.run("/bin/sh", "-c", script, **settings)

    def python(self, source, *arguments, **settings):
        return self.run(PYTHON, "-I", "-c", source, *arguments, **settings)

    def working(self, acts, **settings):
        """Which of these shell commands succeed."""
        script = "\n".join(f"({act}) >/dev/null && echo {index}" for index, act in enumerate(acts))
        result = self.shell(script, **settings)
        assert result.refusal is None
        return [acts[int(index)] for index in result.lines]

    @contextlib.contextmanager
    def start(self, *argv, **settings):
        with self.process(*self._command(argv, **settings), environ=TIERS[self.tier]) as driver:
            yield driver

    @contextlib.contextmanager
    def session(self, **settings):
        """A server that stays up, and tries each shell command that it is given."""
        script = 'while read -r act; do (eval "$act") </dev/null >/dev/null 2>&1; echo $?; done'
        with self.start("sh", "-c", script, **settings) as driver:
            yield Session(driver)

    def as_user(self, script, cwd=""):
        """Runs a shell script outside the sandbox."""
        done = self.account.run("sh", "-ec", script, cwd=self.folder / cwd, env=GIT_IDENTITY)
        assert done.returncode == 0, done.stderr
        return done.stdout

    @contextlib.contextmanager
    def process(self, *argv, environ=None):
        """An ordinary process of the account's."""
        self.account.own()
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        environ = self.account.env | (environ or {})
        with subprocess.Popen([*self.account.prefix, *argv], env=environ, cwd=self.folder, **pipes) as process:
            try:
                yield process
            finally:
                process.kill()


@dataclass
class Session:
    driver: subprocess.Popen

    def working(self, acts):
        self.driver.stdin.write("".join(f"{act}\n" for act in acts))
        return [act for act in acts if self.driver.stdout.readline() == "0\n"]

    def end(self):
        return outcome(self.driver.communicate()[0])


def outcome(output):
    *lines, last = output.splitlines()
    return SimpleNamespace(**{"refusal": None, "lines": lines, **json.loads(last)})


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True
