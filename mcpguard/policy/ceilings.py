"""The most that a server may be given."""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields

from mcpguard.grants import Grants, HostGrant
from mcpguard.policy.globs import Names
from mcpguard.policy.model import RuleRef
from mcpguard.policy.places import is_within


@dataclass(frozen=True)
class Ceiling:
    """None leaves a thing unconstrained."""

    rule: RuleRef
    read: Sequence[str] | None = None
    write: Sequence[str] | None = None
    network: Sequence[HostGrant] | None = None
    env: Sequence[str] | None = None
    profiles: Sequence[str] | None = None
    memory: int | None = None
    processes: int | None = None
    disk: int | None = None
    protect: bool = False
    install_scripts: bool = True

    @property
    def summary(self) -> str:
        stated = {
            each.name: getattr(self, each.name) for each in fields(self)[1:] if getattr(self, each.name) != each.default
        }
        parts = [
            f"{name} {', '.join(map(str, value)) or 'none'}"
            if isinstance(value, list)
            else f"{name} {json.dumps(value)}"
            for name, value in stated.items()
        ]
        return f"{self.rule.place}: {'; '.join(parts)}"

    def breaches(self, grants: Grants) -> Iterator[str]:
        """A message for each grant that does not fit."""
        for grant, room in self._excess(grants):
            yield (
                f"{self.rule.place}: {grant} is outside the ceiling\n"
                f"It allows {', '.join(map(str, room)) or 'none'}. Narrow the grant, or have the ceiling raised."
            )

    def _excess(self, grants: Grants) -> Iterator[tuple[str, Sequence[object]]]:
        readable = None if self.read is None else [*self.read, *(self.write or ())]
        writable = readable if self.write is None else self.write  # what can be written can be read
        for access, paths, room in (("reading", grants.read, readable), ("writing", grants.write, writable)):
            for path in paths:
                real = os.path.realpath(path)
                if room is not None and not any(is_within(real, folder) for folder in room):
                    yield f"{access} {path}" + (f" (a link to {real})" if real != path else ""), room
                if self.protect and _lifts_protection(real, room or ()):
                    yield (
                        f"{access} {path}, which would lift `protect`,",
                        ["no grant of a hidden file or folder but .git"],
                    )
        for host in grants.network:
            if self.network is not None and not _covers(self.network, host):
                yield f"network access to {host}", self.network
        if self.env is not None:
            allowed = Names(self.env)
            names = [*grants.env, *grants.settings]
            yield from ((f"the variable {name}", self.env) for name in names if not allowed.matching(name))
        if self.profiles is not None and grants.profile not in self.profiles:
            yield f"the profile {grants.profile}", self.profiles
        # A running server may have its limits from an earlier, higher ceiling.
        if self.memory and (memory := grants.memory or grants.memory_ceiling or 0) > self.memory:
            yield f"a memory limit of {memory:,} bytes", [f"{self.memory:,}"]
        if self.processes and (processes := grants.processes or grants.processes_ceiling or 0) > self.processes:
            yield f"a limit of {processes} processes", [self.processes]
        if self.disk and (disk := grants.disk or grants.disk_ceiling or 0) > self.disk:
            yield f"a disk limit of {disk:,} bytes", [f"{self.disk:,}"]
        if self.protect and not grants.protect:
            yield "`protect: false`", ["only `protect: true`"]
        if grants.install_scripts and not self.install_scripts:
            yield "`install_scripts: true`", ["only `install_scripts: false`"]


def _lifts_protection(path: str, room: Sequence[str]) -> bool:
    """Naming a protected path lifts its protection, and each has a hidden part. `.git` keeps its hooks protected."""
    vouched = max((folder for folder in room if is_within(path, folder)), key=len, default="")
    return "/." in f"/{path.removeprefix(vouched)}".removesuffix("/.git")


def _covers(ceiling: Sequence[HostGrant], grant: HostGrant) -> bool:
    naming = [roof for roof in ceiling if roof.names(grant.host)]
    if grant.ports is None:
        return any(roof.ports is None for roof in naming)
    return all(any(roof.opens(port) for roof in naming) for port in grant.ports)
