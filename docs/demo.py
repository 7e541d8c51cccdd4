"""`make demo`: guards the real mcp-server-git in a scratch folder, and checks that each step ends as it says."""

import json
import os
import secrets
import shlex
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

MCPGUARD = Path(sys.executable).with_name("mcpguard")
SERVER = Path(sys.argv[1]).absolute()
POLICY = """\
version: 1
deny:
  - id: keep-history
    tool: [git_reset, git_commit]
    reason: This assistant may look, not change.
"""


def make_repository(name, file, content):
    Path(name).mkdir()
    Path(name, file).write_text(content)
    for command in (["init"], ["add", file], ["commit", "-m", f"Add {file}"]):
        author = ["-c", "user.name=Demo", "-c", "user.email=demo@example.com"]
        subprocess.run(["git", "-C", name, *author, *command], check=True, capture_output=True)


def step(title, tool, arguments, *flags, status, shows=""):
    command = ["call", tool, json.dumps(arguments), "-p", "policy.yaml", "--read", "./repo", *flags, "--"]
    print(f"\n{title}\n$ mcpguard {shlex.join(command)} mcp-server-git")
    done = subprocess.run([MCPGUARD, *command, SERVER], capture_output=True, text=True)
    print(textwrap.indent(done.stdout.strip(), "    "))
    if done.returncode != status or shows not in done.stdout:
        sys.exit(f"That is not what should have happened:\n{done.stderr}")


with tempfile.TemporaryDirectory(prefix="mcpguard-demo-") as scratch:
    os.chdir(scratch)
    Path("home").mkdir()
    for variable in [name for name in os.environ if name.startswith(("XDG_", "GIT_"))]:
        del os.environ[variable]
    os.environ["HOME"] = f"{scratch}/home"
    Path("policy.yaml").write_text(POLICY)
    made_up_key = "-".join(["sk", "ant", "api03", secrets.token_urlsafe(70)[:93] + "AA"])
    make_repository("repo", "settings.py", f'API_KEY = "{made_up_key}"\n')
    make_repository("private", "diary.txt", "Not for servers.\n")

    repo, private = {"repo_path": "repo"}, {"repo_path": "private", "revision": "HEAD"}
    step("1. Allowed", "git_status", repo, status=0, shows="nothing to commit")
    step("2. Denied by a rule", "git_reset", repo, status=1, shows="keep-history")
    step("3. A secret is redacted", "git_show", {**repo, "revision": "HEAD"}, status=0, shows="[REDACTED:")
    step("4. The kernel stops a read that no rule forbids...", "git_show", private, status=1)
    step("...and that succeeds without the sandbox", "git_show", private, "--no-sandbox", status=0, shows="Not for")

    for command in (["log", "list"], ["log", "verify"]):
        print(f"\n$ mcpguard {shlex.join(command)}", flush=True)
        subprocess.run([MCPGUARD, *command], check=True)
