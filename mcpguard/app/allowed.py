"""Adds to a start what the user has allowed this very program, as far as it can still be granted."""

import hashlib
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from mcpguard import folders
from mcpguard.app.invocation import Invocation
from mcpguard.errors import GuardError
from mcpguard.grant_flags import GrantFlag, with_flags
from mcpguard.grants import Grants
from mcpguard.identity import Identity
from mcpguard.launch.command_line import CommandLine, entry_point, is_interpreter
from mcpguard.launch.parsing import ServerCommand
from mcpguard.paths import is_under
from mcpguard.policy.engine import Policy
from mcpguard.sandbox.program import Program
from mcpguard.state.access import ServerAccess, known

if TYPE_CHECKING:
    from mcpguard.app.startup import Setup


@dataclass
class AllowedGrants:
    """Which program a line runs is known only once it is resolved, and resolving depends on the grants.

    So the first try takes the grants of every program with this identity, and `settle` says if another is needed.
    """

    requested: Invocation
    """The line without them."""
    session: str | None = None
    server: ServerAccess | None = None
    origin: str = ""
    flags: list[GrantFlag] = field(default_factory=list)
    left_out: dict[GrantFlag, str] = field(default_factory=dict)
    """With the reason for each."""
    vet: "Callable[[Setup], None]" = lambda _: None
    """Raises GuardError if the command that runs the server has a reason of its own against changed grants."""

    def is_stale(self) -> bool:
        return self.server is not None and set(self.server.allowed(self.session)) != {*self.flags, *self.left_out}

    def added(self, identity: Identity, bind: Callable[[Grants], Policy]) -> Invocation:
        servers = [self.server] if self.server else known(identity.key)
        self.flags, self.left_out = [], {}
        answers = [answer for server in servers for answer in server.answers() if answer.holds_for(self.session)]
        moved = {answer.flag for answer in answers if answer.has_moved}
        # Outer folders first, since they can make an inner one grantable.
        for flag in sorted({answer.flag for answer in answers}, key=_outermost_first):
            if flag in moved:
                self.left_out[flag] = f"it now leads to {os.path.realpath(flag.value)}. Allow it again if you mean that"
            elif obstacle := obstacle_to([*self.flags, flag], self.requested.grants, bind):
                self.left_out[flag] = obstacle
            else:
                self.flags.append(flag)
        return self.requested._replace(grants=with_flags(self.requested.grants, self.flags))

    def settle(self, command: ServerCommand, program: Program) -> bool:
        """Whether the grants that were added are this program's."""
        is_second_try, earlier, self.origin = self.server is not None, self.origin, _origin(command, program)
        if is_second_try and earlier != self.origin:
            raise GuardError("The server's command now leads to another program. Start the server again in the host.")
        suffix = f"-{hashlib.sha256(os.fsencode(self.origin)).hexdigest()[:8]}" if self.origin else ""
        self.server = ServerAccess(command.identity.key + suffix)
        return is_second_try or not (self.flags or self.left_out) or not self.is_stale()


def obstacle_to(flags: Sequence[GrantFlag], grants: Grants, bind: Callable[[Grants], Policy]) -> str | None:
    """Why a server with `grants` could not start with `flags` too, such as a ceiling."""
    from mcpguard.sandbox.plan import check_grants

    try:
        policy = bind(grants := with_flags(grants, flags))
        if policy.grants.logins:
            from mcpguard.sandbox.logins import hosts

            policy = bind(grants._replace(network=(*grants.network, *hosts(policy.grants.logins))))
        check_grants(
            policy.grants,
            guarded=[*policy.files, str(policy.audit.directory or folders.logs())],
            secret=policy.audit.secret_files,
        )
    except GuardError as error:
        return str(error)
    return None


def _outermost_first(flag: GrantFlag) -> tuple[str, str]:
    return flag.value, flag.kind


def _origin(command: ServerCommand, program: Program) -> str:
    """What tells a program from others of the same identity: a registry, a local install, a module's place, a text."""
    line = command.runs
    if not isinstance(line, CommandLine):
        packages = [os.path.realpath(folders.data())]
        is_fetched = any(is_under(os.path.realpath(word), packages) for word in program.argv if word.startswith("/"))
        return program.registry if is_fetched else line.line.cwd
    entry = entry_point(line)
    if entry.module:
        top = entry.module.partition(".")[0]
        places = [line.cwd, *map(line.absolute, line.environ.get("PYTHONPATH", "").split(os.pathsep))]
        files = (os.path.join(place, name) for place in places for name in (top, f"{top}.py"))
        return next(filter(os.path.exists, files), program.argv[0])
    if entry.position is None and is_interpreter(line.name):
        return f"{line.cwd} {line.name} {hashlib.sha256(ascii(line.words).encode()).hexdigest()[:12]}"
    return ""
