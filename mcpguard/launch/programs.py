"""From a parsed command to a program that the sandbox can start."""

import os
from collections.abc import Callable

from mcpguard.errors import GuardError, UsageError
from mcpguard.grants import Grants
from mcpguard.launch.command_line import CommandLine
from mcpguard.launch.packages.quirks import apply_quirks
from mcpguard.launch.packages.request import PackageCommand
from mcpguard.launch.parsing import ServerCommand
from mcpguard.launch.runtimes.access import RuntimeAccess
from mcpguard.launch.runtimes.resolve import resolve_runtime
from mcpguard.launch.runtimes.shims import locate
from mcpguard.paths import is_under
from mcpguard.sandbox.program import Program


def refusal(
    command: ServerCommand, grants: Grants, *, confined: bool = True, builds: bool = False
) -> GuardError | None:
    """Why a start would refuse this command, as far as can be told without fetching. None if it would not.

    A build that waits only for the user's agreement counts if `builds` is set.
    """
    from mcpguard.launch.packages.builds import BuildNeeded
    from mcpguard.launch.packages.installed import installed_command

    try:
        if isinstance(command.runs, PackageCommand):
            access = RuntimeAccess(grants, lambda _: None)
            if found := installed_command(access, command.identity, command.runs, confined=confined, fetch=False):
                resolve_runtime(access, found[0])
        else:
            resolve_program(command, grants, confined=confined, report=lambda _: None)
    except GuardError as error:
        return error if builds or not isinstance(error, BuildNeeded) else None
    return None


def resolve_program(
    command: ServerCommand, grants: Grants, *, confined: bool, report: Callable[[str], None]
) -> Program:
    """Fetch the server's package if it has one and this is its first start, and find its runtime."""
    if command.refusal and confined:
        raise command.refusal
    identity, line = command.identity, command.runs
    access = RuntimeAccess(grants, report)
    if isinstance(line, PackageCommand):
        from mcpguard.launch.packages.installed import installed_command

        installed = installed_command(access, identity, line, confined=confined)
        assert installed
        line, version = installed
        identity = identity._replace(version=version)
    elif not confined:
        return Program((locate(CommandLine(identity.command, {}, os.getcwd())), *identity.command[1:]), identity)

    access.env |= {name: value for name, value in line.env.items() if name != "PATH"}
    for folder in os.get_exec_path(line.environ):
        if folder not in os.get_exec_path():
            access.add_to_path(folder)
    argv = resolve_runtime(access, line)
    argv = [*argv, *apply_quirks(access, identity, line, confined=confined)]

    # What the line sets, or the program needs, outranks what a grant passes on.
    passed = {name: os.environ[name] for name in grants.env if name in os.environ} | dict(grants.settings)
    if outranking := [
        f"{name}={access.env[name]}" for name in passed if access.env.get(name, passed[name]) != passed[name]
    ]:
        argv = ["/usr/bin/env", *outranking, *argv]
    if not confined:
        access.env["PATH"] = os.pathsep.join([*access.path, *os.get_exec_path()])
    cwd = line.cwd if line.cwd != os.getcwd() else None
    if cwd and not (os.path.isdir(cwd) and os.access(cwd, os.X_OK)):
        raise UsageError(f"the command changes to {cwd}, which is not a folder that you can enter")
    return Program(
        tuple(argv),
        identity,
        read=_outermost(list(access.read)),
        write=tuple(access.write),
        path=tuple(access.path),
        env=access.env,
        cwd=cwd,
        listable=tuple(access.listable),
        registry=access.registry,
        advice=access.advice,
        users_path=tuple(filter(os.path.isabs, os.get_exec_path())),
    )


def _outermost(paths: list[str]) -> tuple[str, ...]:
    """Drop each path that lies inside another. One that crosses a symlink stays, since it opens only its target."""
    real = {path for path in paths if os.path.realpath(path) == path}
    return tuple(path for path in paths if path not in real or not is_under(os.path.dirname(path), real))
