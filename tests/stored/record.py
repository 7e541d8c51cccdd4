"""Has a release write one of each thing that users keep, and saves it here. See README.md."""

import os
import pty
import re
import shutil
import sys
import tempfile
from pathlib import Path

from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from tests.guard.conversation import words_of
from tests.stored import scene
from tests.support import NOBODY, Account
from tests.transport.authorization import browser


class Anonymous(Account):
    """Logs name their user and their machine, and pins the folder of their launcher."""

    programs = Path(sys.argv[1]).parent

    @property
    def env(self):
        return super().env | {"PATH": f"{self.programs}:/usr/bin:/bin"}

    @property
    def prefix(self):
        return ["unshare", "--uts", "sh", "-c", 'hostname workstation && exec "$@"', "sh", *super().prefix]


def record(account, mcpguard, policies):
    def run(*arguments, **options):
        done = account.run(mcpguard, *arguments, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    scene.furnish(account)
    with scene.registry_offering("1.0.0") as registry:
        calls = [("note", "Kept. "), ("echo", "caf\u00e9"), ("echo", "/a.pem"), ("leak", ""), *scene.APPROVED]
        answers = scene.session(account, mcpguard, registry, calls)
        scene.ledger_session(account, mcpguard, registry, ["Kept. "])
        # Its log stays out, so that the tests have one log to ask questions of.
        max((account.home / scene.STATE).glob("logs/*.jsonl"), key=os.path.getmtime).unlink()
    keyboard, terminal = pty.openpty()
    for held in answers[-len(scene.APPROVED) :]:
        os.write(keyboard, b"y\n")
        run("approve", re.search(r"approve (\w+)", words_of(held))[1], "--for", "999999d", stdin=terminal)

    with scene.protected_server() as server:
        run("inspect", "--url", server.url, "--log-dir", "other-logs", env={"BROWSER": browser(account.folder)})

    (account.folder / "mcp.json").write_bytes(scene.CONFIG)
    run("wrap", "--yes", "mcp.json")

    key = scene.bundle_key().private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    (account.folder / "key").write_bytes(key)
    (account.folder / "signed.yaml").write_text("extends: [./policy.yaml, default]\n")
    run("policy", "sign", "signed.yaml", "--key", "key", "--serial", 7, "-o", "bundle.json")

    release = scene.HERE / run("--version").split()[-1]
    keys = shutil.ignore_patterns("redaction-v1.key", "log-key.json")
    shutil.copytree(account.home / scene.STATE, release / "state", ignore=keys)
    # uv's own files in a venv are not ours to keep, and nothing reads them. Bytecode is made again.
    foreign = shutil.ignore_patterns("*activate*", "pydoc.bat", "_virtualenv.*", "__pycache__", ".gitignore", "*.TAG")
    shutil.copytree(account.home / scene.DATA, release / "data", symlinks=True, ignore=foreign)
    shutil.copytree(policies, release / "policies")
    for name in ("mcp.json", "bundle.json"):
        shutil.copy(account.folder / name, release)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="user-") as folder:
        record(Anonymous(Path(folder), NOBODY), *sys.argv[1:])
