"""From the command in a host's config to a program that the sandbox can start."""

import hashlib
import os
from collections.abc import Callable, Sequence
from dataclasses import replace

from mcpguard.errors import UsageError
from mcpguard.grants import Grants
from mcpguard.identity import Identity
from mcpguard.launch.packages import habits, lines, unconfinable, uv_run
from mcpguard.launch.packages.request import Launch
from mcpguard.launch.packages.starting import installed_line
from mcpguard.launch.packages.store import Store
from mcpguard.launch.runtimes import resolve as runtime
from mcpguard.launch.runtimes.files import Needs
from mcpguard.launch.runtimes.lines import Line, entry, is_interpreter, shell_commands, shell_script, unwrap
from mcpguard.launch.runtimes.shims import locate, on_path
from mcpguard.paths import is_under
from mcpguard.sandbox.program import Program

_BLAND = frozenset({"", "index", "main", "__main__", "cli", "dist", "build", "out", "src", "lib", "bin"})


def identify(command: Sequence[str], name: str | None) -> Identity:
    """Which server `command` starts. Uses no network and writes nothing."""
    if not command or not command[0]:
        raise UsageError("give the server's command after --")
    line = unwrap(Line(tuple(command)))
    try:
        identity = _identity(_understand(line))
    except UsageError:
        # `prepare` refuses this line, unless it is to run unconfined.
        identity = Identity(unconfinable.image(line) or _by_digest(line), "program", next(on_path(line), line.name))
    return replace(identity, name=name or identity.name, command=tuple(command))


def prepare(identity: Identity, grants: Grants, *, confined: bool, report: Callable[[str], None]) -> Program:
    """Fetch the server's package if it has one and this is its first start, and find its runtime."""
    typed = Line(identity.command)
    try:
        line = _understand(unwrap(typed))
    except UsageError:
        if confined:
            raise
        line = typed
    needs = Needs(grants, report)
    if isinstance(line, Launch):
        line, version = installed_line(needs, identity, line, confined=confined)
        identity = replace(identity, version=version)
    elif not confined:
        return Program((locate(typed), *typed.words[1:]), identity)
    needs.env |= {name: value for name, value in line.env.items() if name != "PATH"}
    for folder in os.get_exec_path(line.environ):
        if folder not in os.get_exec_path():
            needs.add_to_path(folder)
    argv = runtime.resolve(needs, line)
    habits.accommodate(needs, Store(identity.key), line, confined=confined)
    # What the line sets, or the program needs, outranks what a grant passes on.
    if outranking := [f"{name}={needs.env[name]}" for name in (*grants.env, *grants.settings) if name in needs.env]:
        argv = ["/usr/bin/env", *outranking, *argv]
    if not confined:
        needs.env["PATH"] = os.pathsep.join([*needs.path, *os.get_exec_path()])
    cwd = line.cwd if line.cwd != typed.cwd else None
    if cwd and not (os.path.isdir(cwd) and os.access(cwd, os.X_OK)):
        raise UsageError(f"the command changes to {cwd}, which is not a folder that you can enter")
    read = _outermost(list(needs.read))
    return Program(tuple(argv), identity, read, tuple(needs.write), tuple(needs.path), needs.env, cwd)


def _understand(line: Line) -> Launch | Line:
    if reason := unconfinable.reason(line):
        raise UsageError(reason)
    for command in map(unwrap, shell_commands(line, shell_script(line) or "")):
        if _understand(command) != command:
            raise UsageError(
                f"mcpguard has to run {command.name}'s part itself, and cannot when a shell script does more than "
                "set plain variables first: give that line as the command, and pass variables with --env"
            )
    return lines.parse(line) or uv_run.parse(line) or line


def _identity(meaning: Launch | Line) -> Identity:
    if isinstance(meaning, Launch):
        package = meaning.request.public().package
        name = package.partition("#")[0].rstrip("/").rpartition("/")[2]
        if package.startswith("@") and name in ("mcp", "server", "mcp-server"):
            name = package[1:].replace("/", "-")
        script = _script(meaning.line.running([meaning.command or name, *meaning.arguments]))
        # A package's programs are different servers.
        return script or Identity(
            meaning.command or name, "npm" if meaning.request.installer == "npm" else "pypi", package
        )
    if script := _script(meaning):
        return script
    # For `sh -c` or `node -e`, only the text tells one server from another.
    is_inline = is_interpreter(meaning.name) and len(meaning.words) > 1
    return Identity(_by_digest(meaning) if is_inline else meaning.name, "program", locate(meaning))


def _script(line: Line) -> Identity | None:
    runs = entry(line)
    if runs.index is None:
        return Identity(runs.module, "program", runs.module) if runs.module else None
    path = line.absolute(line.words[runs.index])
    # Nearly every Node server is a dist/index.js, so a name is taken from the first part that says something.
    parts = reversed(os.path.splitext(path)[0].split("/"))
    return Identity(next((part for part in parts if part not in _BLAND), "server"), "program", path)


def _by_digest(line: Line) -> str:
    return f"{line.name}-{hashlib.sha256(ascii(line.words[1:]).encode()).hexdigest()[:8]}"


def _outermost(paths: list[str]) -> tuple[str, ...]:
    """Without what lies in another of them. A way through a symlink stays, and opens nothing but its end."""
    real = {path for path in paths if os.path.realpath(path) == path}
    return tuple(path for path in paths if path not in real or not is_under(os.path.dirname(path), real))
