"""What the guard tells the supervisor. Plain data, since it travels by marshal."""

from typing import Any, TypedDict

Event = dict[str, Any]


class Filter(TypedDict):
    program: bytes
    numbers: dict[str, int]
    """Of every syscall, by name."""
    refused: dict[str, int]
    """The profile's denials, with their errno."""


class Mounts(TypedDict):
    command: list[str | bytes]
    granted: list[str]
    writable: list[str]
    masks: dict[str, bool]
    """By path, outermost first: whether it is hidden, or else read-only. A missing one is masked once it appears."""
    absent: list[str]
    """The masks whose files were missing at the start."""
    closed: list[str]
    """Hidden folders that cannot be masked again, and whose loss stops the server."""
    required: list[str]
    """Our own read-only files and folders. While one is missing, the server could create it."""
    pins: dict[str, list[str]]


class StandIns(TypedDict):
    """Where a write that was meant for the user's files would land in the server's own folders instead."""

    home: str | None
    """The server's `~`, unless that is the real one."""
    real_home: str
    names_home: bool
    """Its command points it at the real one."""
    starts_in_home: bool
    sealed: list[str]
    """Paths that its command names."""
    kept: list[str]
    """Files that its home holds already. Their drafts and journals start with the same name."""
    files: list[str]
    """Single files that it may write, whose journals belong beside them."""


class Learning(TypedDict):
    read: list[str]
    write: list[str]
    """The user's grants."""
    ordinary: list[str]
    """What every start provides."""
    empty: list[str]
    """Where an empty folder stands in for one of the user's, such as the working directory."""
    private: dict[str, str]
    """Where its home and temp folder are on the host."""


class Walls(TypedDict):
    landlock_abi: int
    read: list[str]
    write: list[str]
    private: list[str]
    filter: Filter
    mounts: Mounts | None
    stand_ins: StandIns | None
    netlink: bool
    namespaces: bool
    memory: int
    processes: int
    network: list[str]
    learning: Learning | None


class Orders(TypedDict):
    argv: list[str]
    env: dict[str, str]
    cwd: str
    walls: Walls | None
    temp: str | None
    """To remove at the end."""
    import_path: list[str]
