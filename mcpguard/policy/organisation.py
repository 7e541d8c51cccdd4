"""The files that make up the organisation's policy."""

import os
from pathlib import Path

from mcpguard.errors import UsageError
from mcpguard.policy.sources import Origin, Stamp, read_text, stamp
from mcpguard.policy.trust import Trust

BUNDLE = "bundle.json"
_DROP_INS = "policy.d"
_SUFFIXES = (".yaml", ".yml")


def watched(folder: Path) -> dict[str, Stamp]:
    """A folder's stamp changes when a file in it comes or goes."""
    return {str(path): stamp(str(path)) for path in (folder, folder / _DROP_INS)}


def origins(folder: Path) -> list[Origin]:
    """Raises UsageError if a file could be missing or changed through someone else's doing."""
    if not os.path.lexists(folder):
        return []
    trust = Trust(folder)
    found = plain_files(folder, trust)
    if os.path.lexists(folder / BUNDLE):
        from mcpguard.policy.bundle import Bundle

        path = str(folder / BUNDLE)
        trust.require(path)
        found.append(Bundle.parse(read_text(path), path).origin(path, trust))
    return found


def plain_files(folder: Path, trust: Trust) -> list[Origin]:
    names = _entries(folder, trust)
    paths = [folder / name for name in names if name.lower() in [f"policy{suffix}" for suffix in _SUFFIXES]]
    if _DROP_INS in names:
        drop_ins = _entries(folder / _DROP_INS, trust)
        paths += [folder / _DROP_INS / name for name in drop_ins if name.lower().endswith(_SUFFIXES)]
    return [Origin(str(path), trust) for path in paths]


def _entries(folder: Path, trust: Trust) -> list[str]:
    trust.require(str(folder))
    try:
        return sorted(name for name in os.listdir(folder) if not name.startswith("."))
    except OSError as error:
        raise UsageError(
            f"{folder}: the organisation's policy cannot be read: {error.strerror}\n"
            "No server starts until an administrator makes it a folder that every user can read."
        ) from None
