"""The shipped profiles: system paths, syscalls and limits for a kind of server."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from mcpguard import folders
from mcpguard.errors import UsageError
from mcpguard.sandbox.cache import remembered


class Profile(NamedTuple):
    """Each field is a key of `profiles/default.yaml`, and is explained there."""

    read: list[str]
    read_without_mounts: list[str]
    deny_syscalls: list[str]
    only_syscalls: list[str]
    netlink: bool
    namespaces: bool
    memory_mib: int
    processes: int
    disk_mib: int


def load_profile(name: str) -> Profile:
    texts = {path.stem: path.read_bytes() for path in sorted(folders.shipped("profiles").glob("*.yaml"))}
    if name not in texts:
        raise UsageError(f"there is no sandbox profile {name!r}: choose from {', '.join(texts)}")
    return Profile(**remembered("profile", (name, texts), lambda: _merged(name, texts)))


def _merged(name: str, texts: Mapping[str, bytes]) -> dict[str, Any]:
    import yaml

    own: dict[str, Any] = yaml.safe_load(texts[name])
    base = _merged(own.pop("extends"), texts) if "extends" in own else {}
    return base | {key: base.get(key, []) + value if isinstance(value, list) else value for key, value in own.items()}
