"""Modes, owners, times, attributes and truncation, which Landlock leaves open.

We open the target once, check where it really is, and make the change ourselves through that descriptor.
"""

import errno
import os
import struct
from collections.abc import Callable

from mcpguard.paths import is_under
from mcpguard.sandbox.linux.supervisor import kernel
from mcpguard.sandbox.linux.supervisor.calls import Call, Refusal, failure

_MAX_ATTRIBUTE = 65536

Change = Callable[[Call, str, list[int]], None]
"""Takes the path of the opened target, and the arguments after those that named it."""


def _chmod(call: Call, target: str, rest: list[int]) -> None:
    os.chmod(target, rest[0] & 0o7777)


def _chown(call: Call, target: str, rest: list[int]) -> None:
    kernel.libc("chown", target.encode(), *rest[:2])


def _truncate(call: Call, target: str, rest: list[int]) -> None:
    kernel.libc("truncate", target.encode(), rest[0])


def _set_times(call: Call, target: str, rest: list[int]) -> None:
    times = None
    if rest[0] and call.name == "utime":
        times = struct.pack("q8xq8x", *struct.unpack("qq", call.read(rest[0], 16)))
    elif rest[0]:
        times = call.read(rest[0], 32)
    if call.name in ("utimes", "futimesat"):
        kernel.libc("utimes", target.encode(), times)
    else:
        kernel.libc("utimensat", kernel.AT_FDCWD, target.encode(), times, 0)


def _set_attribute(call: Call, target: str, rest: list[int]) -> None:
    name, value, size, flags = rest[:4]
    if size > _MAX_ATTRIBUTE:
        raise failure(errno.E2BIG)
    os.setxattr(target, call.string(name), call.read(value, size), flags & 0xFFFF)


def _remove_attribute(call: Call, target: str, rest: list[int]) -> None:
    os.removexattr(target, call.string(rest[0]))


# By call: how it names its target, the position of its AT_ flags, and what it does.
_CALLS: dict[str, tuple[str, int | None, Change]] = {
    "chmod": ("path", None, _chmod),
    "fchmod": ("descriptor", None, _chmod),
    "fchmodat": ("at", None, _chmod),
    "chown": ("path", None, _chown),
    "lchown": ("link", None, _chown),
    "fchown": ("descriptor", None, _chown),
    "fchownat": ("at", 4, _chown),
    "truncate": ("path", None, _truncate),
    "utime": ("path", None, _set_times),
    "utimes": ("path", None, _set_times),
    "futimesat": ("at", None, _set_times),
    "utimensat": ("at", 3, _set_times),
    "setxattr": ("path", None, _set_attribute),
    "lsetxattr": ("link", None, _set_attribute),
    "fsetxattr": ("descriptor", None, _set_attribute),
    "removexattr": ("path", None, _remove_attribute),
    "lremovexattr": ("link", None, _remove_attribute),
    "fremovexattr": ("descriptor", None, _remove_attribute),
}
METADATA_CALLS = tuple(_CALLS)


def change_metadata(call: Call, writable: list[str]) -> None:
    naming, flags_at, change = _CALLS[call.name]
    target = _open_target(call, naming, call.integer(flags_at) if flags_at else 0)
    try:
        handle = f"/proc/self/fd/{target}"
        path = os.readlink(handle)
        is_nameless = not path.startswith("/") or path.startswith("/memfd:")
        if not (is_nameless or is_under(path, writable)):
            raise Refusal(path=path)
        change(call, handle, call.arguments[2 if naming == "at" else 1 :])
    finally:
        os.close(target)
    call.succeed()


def _open_target(call: Call, naming: str, flags: int) -> int:
    start = call.folder(call.integer(0) if naming in ("at", "descriptor") else kernel.AT_FDCWD)
    address = call.arguments[naming == "at"]
    if naming == "descriptor" or (naming == "at" and not address):
        return os.open(start, os.O_PATH)
    path = call.string(address)
    if not path:
        return os.open(start if flags & kernel.AT_EMPTY_PATH else "", os.O_PATH)
    for own in ("/proc/self/", "/proc/thread-self/"):  # how C libraries change a file that they hold with O_PATH
        if path.startswith(own):
            path = f"{call.proc}/{path.removeprefix(own)}"
    stays_on_link = naming == "link" or flags & kernel.AT_SYMLINK_NOFOLLOW
    return os.open(os.path.join(start, path), os.O_PATH | (os.O_NOFOLLOW if stays_on_link else 0))
