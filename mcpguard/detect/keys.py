"""The key that makes this installation's fingerprints and markers its own."""

import os

from mcpguard import folders
from mcpguard.errors import GuardError

_SIZE = 32


def installation_key() -> bytes:
    path = folders.state() / "redaction-v1.key"
    if not path.exists():
        folders.write_atomically(path, os.urandom(_SIZE), replace=False)
    key = path.read_bytes()
    if len(key) != _SIZE:
        raise GuardError(f"{path} is damaged. Delete it to get a new key; fingerprints in older logs will not match.")
    return key
