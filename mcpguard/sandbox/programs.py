"""From the command in a host's config to a program that the sandbox can start."""

import os
from collections.abc import Callable, Sequence

from mcpguard.errors import UsageError
from mcpguard.grants import Grants
from mcpguard.identity import Identity
from mcpguard.sandbox import runtime
from mcpguard.sandbox.program import Program
from mcpguard.sandbox.runtime_files import Needs
from mcpguard.sandbox.runtime_lines import Line, entry, unwrap
from mcpguard.sandbox.runtime_shims import locate


def identify(command: Sequence[str], name: str | None) -> Identity:
    """Which server `command` starts. Uses no network and writes nothing."""
    if not command:
        raise UsageError("give the server's command after --")
    line = unwrap(Line(tuple(command)))
    runs = entry(line)
    source = runs.module or (line.absolute(line.words[runs.index]) if runs.index else locate(line))
    default = runs.module or os.path.splitext(os.path.basename(source))[0]
    return Identity(name or default, "program", source, command=tuple(command))


def prepare(identity: Identity, grants: Grants, *, confined: bool, report: Callable[[str], None]) -> Program:
    """Find the server's runtime."""
    line = unwrap(Line(identity.command))
    if not confined:
        return Program((locate(Line(identity.command)), *identity.command[1:]), identity)
    needs = Needs(grants, report)
    needs.env.update(line.env)
    argv = runtime.resolve(needs, line)
    return Program(tuple(argv), identity, tuple(needs.read), (), tuple(needs.path), needs.env)
