"""What the writer and the readers agree on: file names, the hash chain and its signatures."""

import json
import re
import secrets
from pathlib import Path

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from mcpguard import folders
from mcpguard.errors import GuardError

FORMAT = 1
GENESIS = "0" * 64
"""`prev` of the first record."""

FILE_NAME = re.compile(r"\d{8}T\d{6}Z-(?P<session>[0-9a-f]{16})\.jsonl")
PUBLIC_KEY = re.compile(r"ed25519:[0-9a-f]{64}")

_SIGNED_LINE = re.compile(rb'(\{.*),"signature":"([0-9a-f]{128})"\}')
_PURPOSE = b"mcpguard log checkpoint\n"


def key_file() -> Path:
    return folders.state() / "log-key.json"


def signing_key() -> Ed25519PrivateKey:
    """This installation's key, created on first use."""
    path = key_file()
    try:
        if not path.exists():
            content = json.dumps({"v": FORMAT, "ed25519": secrets.token_hex(32)})
            folders.write_atomically(path, content.encode(), replace=False)
        return Ed25519PrivateKey.from_private_bytes(bytes.fromhex(json.loads(path.read_bytes())["ed25519"]))
    except OSError as error:
        raise GuardError(f"Cannot use the log's signing key {path}: {error.strerror}.") from None
    except (ValueError, LookupError, TypeError):
        raise GuardError(f"The log's signing key {path} is damaged. Restore it, or remove it for a new one.") from None


def public_key(key: Ed25519PrivateKey) -> str:
    return f"ed25519:{key.public_key().public_bytes_raw().hex()}"


def sign(line: bytes, key: Ed25519PrivateKey) -> bytes:
    """Add a last field that signs every byte before it, and so, through `prev`, every earlier line."""
    body = line.removesuffix(b"}")
    return b'%b,"signature":"%b"}' % (body, key.sign(_PURPOSE + body).hex().encode())


def is_signed(line: bytes, public: str) -> bool:
    if not (parts := _SIGNED_LINE.fullmatch(line)):
        return False
    key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(public.removeprefix("ed25519:")))
    try:
        key.verify(bytes.fromhex(parts[2].decode()), _PURPOSE + parts[1])
    except InvalidSignature:
        return False
    return True
