"""What every test module may need: the installed command, real servers and an unprivileged account."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
MCPGUARD = str(Path(sys.executable).parent / "mcpguard")
TOOLS = ROOT / ".tools"
PYTHON_TOOLS = TOOLS / "python" / "bin"
NODE_TOOLS = TOOLS / "node" / "node_modules" / ".bin"
NOBODY = 65534
RUNS = {"mcp-server-git": "git", "npx": "npm"}


def require(present, what):
    """Skip without `what` on a developer's machine; fail in CI, which installs everything."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def program(name):
    """The path of a program from `make tools` or from PATH."""
    found = shutil.which(name, path=os.pathsep.join([str(PYTHON_TOOLS), str(NODE_TOOLS), os.environ["PATH"]]))
    require(found, name)
    if name in RUNS:
        program(RUNS[name])
    return found


@dataclass
class Account:
    """A user with a scratch home. `folder` holds the home and is theirs to fill."""

    folder: Path
    uid: int

    @property
    def home(self):
        return self.folder / "home"

    @property
    def env(self):
        path = [str(Path(sys.executable).parent), "/usr/local/bin", "/usr/bin", "/bin"]
        if node := shutil.which("node"):
            path.append(os.path.dirname(node))
        return {"HOME": str(self.home), "PATH": os.pathsep.join(path), "LANG": "C.UTF-8", "USER": "tester"}

    @property
    def prefix(self):
        """Goes in front of a command line to run it as this user."""
        if self.uid == os.getuid():
            return []
        return ["setpriv", f"--reuid={self.uid}", f"--regid={self.uid}", "--clear-groups", "--"]

    def own(self):
        """Hand over what the test has made in `folder`."""
        if self.uid != os.getuid():
            subprocess.run(["chown", "-hR", f"{self.uid}:{self.uid}", self.folder], check=True)

    def run(self, *argv, env=None, **options):
        self.own()
        options = {"capture_output": True, "text": True, "timeout": 120, "cwd": self.folder, **options}
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        return subprocess.run([*self.prefix, *map(str, argv)], env={**self.env, **(env or {})}, **options)

    def mcpguard(self, *arguments, **options):
        return self.run(MCPGUARD, *arguments, **options)
