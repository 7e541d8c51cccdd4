"""Compiles a profile into a seccomp filter.

The filter allows a call, pretends that it does not exist, or hands it to the supervisor. The supervisor refuses and
logs whatever it has no handler for, so a rule here is a denial unless `supervisor/` says otherwise.
"""

import errno
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from mcpguard.errors import GuardError
from mcpguard.sandbox.linux.supervisor import kernel
from mcpguard.sandbox.linux.supervisor.orders import Filter
from mcpguard.sandbox.memo import remembered
from mcpguard.sandbox.profile import Profile

_INT = 0xFFFFFFFF  # the kernel ignores the upper half of an int argument, so a rule must too
_FIRST_NEW_CALL, _LAST_CALL = 452, 511  # from fchmodat2 on, libseccomp may not know a call; numbers here are universal
_HARMLESS_NEW_CALLS = frozenset({453, 454, 455, 456, 462})  # map_shadow_stack, futex_*, mseal

_WRITING_FLAGS = (os.O_CREAT, os.O_WRONLY, os.O_RDWR)
_MSG_FASTOPEN = 0x20000000
_TERMINAL_INJECTION = (0x5412, 0x541C)  # TIOCSTI, TIOCLINUX
# FS_IOC_SETFLAGS, _SETVERSION (and ext4's own), _FSSETXATTR, _ENABLE_VERITY, _SET_ENCRYPTION_POLICY
_ATTRIBUTE_IOCTLS = (0x40086602, 0x40087602, 0x40086604, 0x401C5820, 0x40806685, 0x800C6613)
_SUBVOLUME_IOCTLS = (0x9401, 0x940E, 0x940F, 0x9417, 0x9418, 0x941A, 0x943F)  # by type and number; they bypass Landlock
_OWNER_IOCTLS = (0x8901, 0x8902)  # FIOSETOWN, SIOCSPGRP
_F_SETOWN_EX = 15


class Conditions(NamedTuple):
    """What the other walls leave to the filter."""

    mounts: bool
    landlock_abi: int
    learn: bool
    vet_writes: bool


class _Rule(NamedTuple):
    """Matches when the masked bits of an argument equal `value`, or with no mask when the argument is not zero."""

    call: str
    argument: int | None = None
    mask: int | None = None
    value: int = 0


def build_filter(profile: Profile, conditions: Conditions) -> Filter:
    supervisor = Path(kernel.__file__)
    sources = [source.read_bytes() for source in (Path(__file__), supervisor, supervisor.with_name("metadata.py"))]
    key = (profile, conditions, os.uname().machine, sources)
    return remembered("filter", key, lambda: _compile(profile, conditions))


def _supervised(profile: Profile, conditions: Conditions) -> Iterator[_Rule]:
    yield from map(_Rule, ("socket", "socketpair", "connect", "listen", "fork", "vfork"))
    yield _Rule("clone", 0, kernel.CLONE_THREAD, 0)
    yield _Rule("rt_sigaction", 0, _INT, kernel.SIGCHLD)
    for call, flags in (("sendto", 3), ("sendmsg", 2), ("sendmmsg", 3)):
        yield _Rule(call, flags, _MSG_FASTOPEN, _MSG_FASTOPEN)
    yield _Rule("seccomp", 1, kernel.NEW_LISTENER, kernel.NEW_LISTENER)
    yield from (_Rule("ioctl", 1, _INT, request) for request in _TERMINAL_INJECTION)
    if not (profile.namespaces and conditions.mounts):
        yield _Rule("chroot")
        yield from (_Rule(call, 0, flag, flag) for call in ("clone", "unshare") for flag in kernel.NAMESPACE_FLAGS)
    if not conditions.mounts:
        yield from _landlock_gaps(conditions.landlock_abi)
    for call, (_, _, flags_at) in kernel.WRITING_CALLS.items() if conditions.vet_writes else ():
        yield from (_Rule(call, flags_at, flag, flag) for flag in _WRITING_FLAGS) if flags_at else [_Rule(call)]
    if conditions.learn:
        yield from map(_Rule, kernel.PATH_CALLS)


def _landlock_gaps(abi: int) -> Iterator[_Rule]:
    from mcpguard.sandbox.linux.supervisor.metadata import METADATA_CALLS

    yield from map(_Rule, (*METADATA_CALLS, "setpriority", "ioprio_set"))
    yield from (_Rule("ioctl", 1, _INT, request) for request in _ATTRIBUTE_IOCTLS)
    yield from (_Rule("ioctl", 1, 0xFFFF, request) for request in _SUBVOLUME_IOCTLS)
    yield from (_Rule(call, 0) for call in kernel.TUNING_CALLS)
    if abi < kernel.ABI_TRUNCATE:
        for call, flags in (("open", 1), ("openat", 2)):
            for mode in (os.O_RDONLY, os.O_ACCMODE):
                yield _Rule(call, flags, os.O_TRUNC | os.O_ACCMODE, os.O_TRUNC | mode)
    if abi < kernel.ABI_SCOPES:
        yield from map(_Rule, kernel.SIGNAL_CALLS)
        yield from (_Rule("fcntl", 1, _INT, command) for command in (kernel.F_SETOWN, _F_SETOWN_EX))
        yield from (_Rule("ioctl", 1, _INT, request) for request in _OWNER_IOCTLS)


def _absent(conditions: Conditions) -> set[str]:
    """Calls whose arguments a filter cannot see. Programs fall back on older ones after ENOSYS."""
    hides_its_target = not conditions.mounts and conditions.landlock_abi < kernel.ABI_SCOPES
    return {"clone3", "openat2", *(["pidfd_send_signal"] if hides_its_target else [])}


def _compile(profile: Profile, conditions: Conditions) -> Filter:
    try:
        import pyseccomp as seccomp
    except (RuntimeError, OSError) as error:
        raise GuardError(f"{error}: install your system's libseccomp package (libseccomp2 on Debian)") from None

    names: dict[int, str] = {}
    for number in range(_FIRST_NEW_CALL):
        try:
            names[number] = seccomp.resolve_syscall(seccomp.Arch.NATIVE, number).decode()
        except ValueError:
            continue
    numbers = {name: number for number, name in names.items()}
    absent = _absent(conditions)
    unlisted = set(numbers) - set(profile.only_syscalls) - absent if profile.only_syscalls else set()
    refused = dict.fromkeys(unlisted, errno.ENOSYS) | dict.fromkeys(profile.deny_syscalls, errno.EPERM)
    rules = {*map(_Rule, refused), *_supervised(profile, conditions)}

    compiled = seccomp.SyscallFilter(seccomp.ALLOW)
    compiled.set_attr(seccomp.Attr.ACT_BADARCH, seccomp.KILL_PROCESS)
    compiled.set_attr(seccomp.Attr.CTL_OPTIMIZE, 2)  # a binary tree, not a list
    for number in range(_LAST_CALL + 1):
        is_unknown = number not in names and number >= kernel.FIRST_UNIVERSAL_CALL
        if names.get(number) in absent or (is_unknown and number not in _HARMLESS_NEW_CALLS):
            compiled.add_rule(seccomp.ERRNO(errno.ENOSYS), number)
    for call, argument, mask, value in rules:
        if call not in numbers:  # on this architecture
            continue
        if argument is None:
            compiled.add_rule(seccomp.NOTIFY, call)
        elif _Rule(call) not in rules:
            comparison = (seccomp.NE, 0) if mask is None else (seccomp.MASKED_EQ, mask, value)
            compiled.add_rule(seccomp.NOTIFY, call, seccomp.Arg(argument, *comparison))
    with open(kernel.memory_file(is_inherited=False), "w+b") as exported:
        compiled.export_bpf(exported)
        exported.seek(0)
        return {"program": exported.read(), "numbers": numbers, "refused": refused}
