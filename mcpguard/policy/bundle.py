"""A policy with the files that it extends, in one signed file."""

import base64
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from mcpguard.errors import UsageError
from mcpguard.policy.sources import Origin, read_text
from mcpguard.policy.trust import Trust

_FORMAT = 1
_PURPOSE = b"mcpguard policy bundle\n"  # so that nothing else signed with the same key passes for a bundle


@dataclass(frozen=True)
class Bundle:
    serial: int
    """Rises with each release."""
    entry: str
    files: Mapping[str, str]
    signature: bytes = b""

    @property
    def signed_bytes(self) -> bytes:
        return _PURPOSE + json.dumps([_FORMAT, self.serial, self.entry, self.files], sort_keys=True).encode()

    def encode(self) -> bytes:
        signature = base64.b64encode(self.signature).decode()
        fields = {"v": _FORMAT, "serial": self.serial, "entry": self.entry, "files": self.files, "signature": signature}
        return json.dumps(fields, indent=2).encode() + b"\n"

    @classmethod
    def parse(cls, content: str | bytes, name: str) -> Self:
        try:
            match json.loads(content):
                case {"v": int(version)} if version != _FORMAT:
                    raise UsageError(f"{name}: bundle format {version} is unknown to this release\nUpgrade mcpguard.")
                case {"v": _, "serial": int(serial), "entry": str(entry), "files": dict(files), "signature": str(text)}:
                    "".join(files.values()).encode()  # raises unless all are text
                    return cls(serial, entry, files, base64.b64decode(text, validate=True))
        except (ValueError, TypeError, RecursionError):
            pass
        raise UsageError(f"{name}: not a policy bundle\n`mcpguard policy sign` makes one.")

    @classmethod
    def at(cls, path: Path) -> Self | None:
        """None if no sound bundle is there."""
        try:
            return cls.parse(read_text(str(path)), str(path))
        except UsageError:
            return None

    def origin(self, path: str, trust: Trust | None) -> Origin:
        return Origin(path, trust, self.files, self.entry)
