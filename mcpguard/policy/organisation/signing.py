"""Signs a policy into a bundle, and installs a bundle that a trusted key has signed."""

import contextlib
import fcntl
import http.client
import os
import time
import urllib.request
from collections.abc import Iterator, Sequence
from pathlib import Path

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from mcpguard import folders
from mcpguard.errors import GuardError, UsageError
from mcpguard.grants import Grants
from mcpguard.policy.engine import Policy
from mcpguard.policy.load.builder import LayerBuilder
from mcpguard.policy.load.sources import MAX_FILE_SIZE, PolicyFile, read_text
from mcpguard.policy.load.trust import Trust
from mcpguard.policy.organisation.folder import BUNDLE, Bundle, plain_files
from mcpguard.terminal import as_date

KEYS = "keys"
PREVIOUS = "bundle.previous.json"
_DOWNLOAD_SECONDS = 60
_PEM = serialization.Encoding.PEM


def create_key(path: Path) -> Path:
    """Writes a new key pair, and returns the path of the public key."""
    public = path.with_name(f"{path.name}.pub")
    if os.path.lexists(path) or os.path.lexists(public):
        raise UsageError(f"{path} or {public.name} exists already\nLeave out --new-key to sign with it.")
    key = Ed25519PrivateKey.generate()
    secret = key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    folders.write_atomically(path, secret, replace=False)
    public.write_bytes(key.public_key().public_bytes(_PEM, serialization.PublicFormat.SubjectPublicKeyInfo))
    return public


def pack(file: str, serial: int, expires: int | None = None) -> Bundle:
    """The file and those that it extends, unsigned. Shipped policies stay references."""
    entry, builder = PolicyFile.named(file), LayerBuilder()
    builder.layers(entry)
    folder = os.path.dirname(entry.path)
    own = [source for source in builder.sources if source.path == entry.path or not _is_shipped(source.path)]
    files = {os.path.relpath(source.path, folder): source.text for source in own}
    bundle = Bundle(serial, os.path.basename(entry.path), files, expires=expires)
    _require_loadable([bundle.entry_file(entry.path, None)])
    if len(bundle.encode()) > MAX_FILE_SIZE - 100:  # room for the signature
        raise UsageError(f"{file}: the bundle would be larger than {MAX_FILE_SIZE >> 20} MiB\nShorten the policy.")
    return bundle


def _is_shipped(path: str) -> bool:
    return Path(path).is_relative_to(folders.shipped("policies"))


def sign(bundle: Bundle, key_file: Path) -> Bundle:
    key = None
    with contextlib.suppress(ValueError, TypeError, UnsupportedAlgorithm):
        key = serialization.load_pem_private_key(read_text(str(key_file)).encode(), None)
    if not isinstance(key, Ed25519PrivateKey):
        raise UsageError(f"{key_file}: not an unencrypted Ed25519 private key in PEM form\n--new-key makes one.")
    return bundle._replace(signature=key.sign(bundle.signed_bytes))


def pull(source: str, folder: Path, key_files: Sequence[Path]) -> tuple[Bundle, bool]:
    """Returns the bundle now in force, and whether it is new. After any failure the folder is as it was."""
    if not folder.is_dir():
        folder.mkdir()
        folder.chmod(0o755)  # whatever the umask, every user must be able to read the policy
    trust = Trust(folder)
    trust.require(str(folder))
    keys = [_public_key(path) for path in key_files or _installed_keys(folder, trust)]
    bundle = _verified(_download(source), keys)
    if bundle.expires is not None and time.time() >= bundle.expires:
        raise GuardError(f"The bundle expired on {as_date(bundle.expires)}.\nHave the policy signed again.")
    target = folder / BUNDLE
    _require_loadable([*plain_files(folder, trust), bundle.entry_file(str(target), trust)])
    with _locked(folder):
        if installed := Bundle.at(target):  # a damaged one is simply replaced
            if installed.signed_bytes == bundle.signed_bytes:
                return installed, False
            if bundle.serial <= installed.serial:
                raise GuardError(
                    f"The bundle's serial {bundle.serial} is not newer than the installed {installed.serial}.\n"
                    "To go back to an older policy, sign it again."
                )
            folders.write_atomically(folder / PREVIOUS, installed.encode(), mode=0o644)
        folders.write_atomically(target, bundle.encode(), mode=0o644)
    return bundle, True


def _installed_keys(folder: Path, trust: Trust) -> list[Path]:
    paths = sorted((folder / KEYS).glob("[!.]*"))
    if not paths:
        raise UsageError(f"No key is trusted yet.\nCopy the signer's public key into {folder / KEYS}/, or give --key.")
    for path in paths:
        trust.require(str(path))
    return paths


def _public_key(path: Path) -> Ed25519PublicKey:
    key = None
    with contextlib.suppress(ValueError, UnsupportedAlgorithm):
        key = serialization.load_pem_public_key(read_text(str(path)).encode())
    if not isinstance(key, Ed25519PublicKey):
        raise UsageError(f"{path}: not an Ed25519 public key in PEM form\nUse the .pub file that `policy sign` made.")
    return key


def _download(source: str) -> bytes:
    """Plain HTTP is fine, since it is the signature that is trusted."""
    url = source if "://" in source else Path(source).absolute().as_uri()
    deadline, content = time.monotonic() + _DOWNLOAD_SECONDS, bytearray()
    try:
        with urllib.request.urlopen(url, timeout=_DOWNLOAD_SECONDS) as response:
            while chunk := response.read1(1 << 16):
                content += chunk
                if len(content) > MAX_FILE_SIZE or time.monotonic() > deadline:
                    raise ValueError(f"it is larger than {MAX_FILE_SIZE >> 20} MiB or takes over {_DOWNLOAD_SECONDS} s")
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise GuardError(f"Cannot fetch the bundle: {getattr(error, 'reason', error)}") from None
    return bytes(content)


def _verified(content: bytes, keys: Sequence[Ed25519PublicKey]) -> Bundle:
    try:
        bundle = Bundle.parse(content, "The download")
    except UsageError as error:
        raise GuardError(str(error)) from None
    for key in keys:
        with contextlib.suppress(InvalidSignature):
            key.verify(bundle.signature, bundle.signed_bytes)
            return bundle
    raise GuardError("The bundle's signature fits no trusted key: it was changed, or someone else signed it.")


def _require_loadable(files: Sequence[PolicyFile]) -> None:
    """Raises unless the files load together, since a broken policy would stop every server on the machine."""
    builder = LayerBuilder()
    layers = [layer for file in files for layer in builder.layers(file)]
    Policy([layer for layer in layers if not layer.scopes], Grants(), [], {})


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Serialises pulls, or the older of two simultaneous ones could land last."""
    descriptor = os.open(folder / ".lock", os.O_CREAT | os.O_WRONLY, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
