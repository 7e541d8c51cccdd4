"""The files in the organisation's folder that make up its policy, and the format of the bundle among them."""

import base64
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, Self

from mcpguard.errors import UsageError
from mcpguard.policy.load.sources import FileStamp, PolicyFile, file_stamp, read_text
from mcpguard.policy.load.trust import Trust

BUNDLE = "bundle.json"
_DROP_INS = "policy.d"
_SUFFIXES = (".yaml", ".yml")
_LASTING, _EXPIRING = 1, 2  # formats: a release that cannot honour an expiry refuses the bundle
_PURPOSE = b"mcpguard policy bundle\n"  # so that nothing else signed with the same key passes for a bundle


class Bundle(NamedTuple):
    """A policy with the files that it extends, in one signed file."""

    serial: int
    """Rises with each release."""
    entry: str
    files: Mapping[str, str]
    signature: bytes = b""
    expires: int | None = None
    """Seconds since the epoch. After that, no server runs under it."""

    @property
    def signed_bytes(self) -> bytes:
        content = [self.serial, self.entry, self.files]
        signed = [_LASTING, *content] if self.expires is None else [_EXPIRING, *content, self.expires]
        return _PURPOSE + json.dumps(signed, sort_keys=True).encode()

    def encode(self) -> bytes:
        signature = base64.b64encode(self.signature).decode()
        fields = {
            **({"v": _LASTING} if self.expires is None else {"v": _EXPIRING, "expires": self.expires}),
            "serial": self.serial,
            "entry": self.entry,
            "files": self.files,
            "signature": signature,
        }
        return json.dumps(fields, indent=2).encode() + b"\n"

    @classmethod
    def parse(cls, content: str | bytes, name: str) -> Self:
        try:
            match fields := json.loads(content):
                case {"v": int(version)} if version not in (_LASTING, _EXPIRING):
                    raise UsageError(f"{name}: bundle format {version} is unknown to this release\nUpgrade mcpguard.")
                case {"v": _, "serial": int(serial), "entry": str(entry), "files": dict(files), "signature": str(text)}:
                    "".join(files.values()).encode()  # raises unless all are text
                    expires = int(fields["expires"]) if fields["v"] == _EXPIRING else None
                    return cls(serial, entry, files, base64.b64decode(text, validate=True), expires)
        except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
            pass
        raise UsageError(f"{name}: not a policy bundle\n`mcpguard policy sign` makes one.")

    @classmethod
    def at(cls, path: Path) -> Self | None:
        """The bundle at `path`, or None if there is none or it is damaged."""
        try:
            return cls.parse(read_text(str(path)), str(path))
        except UsageError:
            return None

    def entry_file(self, path: str, trust: Trust | None) -> PolicyFile:
        return PolicyFile(path, trust, self.files, self.entry, serial=self.serial, expires=self.expires)


def folder_stamps(folder: Path) -> dict[str, FileStamp]:
    """Stamps that change when a policy file is added or removed."""
    return {str(path): file_stamp(str(path)) for path in (folder, folder / _DROP_INS)}


def policy_files(folder: Path) -> list[PolicyFile]:
    """Raises UsageError if anyone but an administrator could have changed or removed one."""
    if not os.path.lexists(folder):
        return []
    trust = Trust(folder)
    found = plain_files(folder, trust)
    if os.path.lexists(folder / BUNDLE):
        path = str(folder / BUNDLE)
        trust.require(path)
        found.append(Bundle.parse(read_text(path), path).entry_file(path, trust))
    return found


def plain_files(folder: Path, trust: Trust) -> list[PolicyFile]:
    names = _entries(folder, trust)
    paths = [folder / name for name in names if name.lower() in [f"policy{suffix}" for suffix in _SUFFIXES]]
    if _DROP_INS in names:
        drop_ins = _entries(folder / _DROP_INS, trust)
        paths += [folder / _DROP_INS / name for name in drop_ins if name.lower().endswith(_SUFFIXES)]
    return [PolicyFile(str(path), trust) for path in paths]


def _entries(folder: Path, trust: Trust) -> list[str]:
    trust.require(str(folder))
    try:
        return sorted(name for name in os.listdir(folder) if not name.startswith("."))
    except OSError as error:
        raise UsageError(
            f"{folder}: the organisation's policy cannot be read: {error.strerror}\n"
            "No server starts until an administrator makes it a folder that every user can read."
        ) from None
