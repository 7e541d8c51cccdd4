"""From a launcher line to the command of its installed program."""

import os
from dataclasses import replace

from mcpguard.errors import GuardError
from mcpguard.identity import Identity
from mcpguard.launch.packages import pinning
from mcpguard.launch.packages.request import Launch, Request, is_registry_setting
from mcpguard.launch.packages.store import Install, Origin, Store
from mcpguard.launch.runtimes.files import Needs
from mcpguard.launch.runtimes.lines import Line
from mcpguard.launch.runtimes.shims import locate, on_path


def installed_line(needs: Needs, identity: Identity, launch: Launch, *, confined: bool) -> tuple[Line, str]:
    """The line to run, and the package's version. Fetches the package if this line has no pin yet."""
    store = Store(identity.key)
    request = replace(launch.request, scripts=needs.grants.install_scripts)
    line = replace(launch.line, env={k: v for k, v in launch.line.env.items() if not is_registry_setting(k)})

    def fetch_now(exact: Request) -> Install:
        from mcpguard.launch.packages.fetch import fetch, registry_choice

        environ = launch.line.environ
        origin = Origin(locate(launch.line), registry_choice(environ), list(needs.grants.write), confined)
        return fetch(store, exact, origin, environ, needs.report)

    install = pinning.installed(store, request)
    if install is None:
        from mcpguard.launch.packages import nearby

        if not store.load()[1] and (local := nearby.local_program(launch)):
            return _with_node(line).running([local[0], *launch.arguments]), local[1]
        if not launch.may_fetch:
            raise GuardError(f"{request.package} is not installed, and the line says not to fetch it")
        nearby.refuse_other_registry(launch)
        install = pinning.install(store, identity.name, request, fetch_now, needs.report)
        needs.report(f"{identity.name} stays at {install.version} until `mcpguard pins update {identity.name}`")
    folder = store.path(install)
    needs.own(folder)
    programs = f"{folder}/node_modules/.bin" if request.installer == "npm" else f"{folder}/bin"
    if request.installer == "npm":
        line = _with_node(line)
    elif not os.path.exists(f"{programs}/python"):
        raise GuardError(f"the Python that {identity.name} ran on is gone: run `mcpguard pins update {identity.name}`")
    line = line.activating(programs)
    command = launch.command or (install.programs[0] and f"{programs}/{install.programs[0]}")
    if not command or not next(on_path(line.running([command])), None):
        offered = ", ".join(filter(None, install.programs)) or "none"
        flag = {"npm": "--package", "uv": "--from", "pip": "--spec"}[request.installer]
        raise GuardError(
            f"{install.package} has no program {launch.command or 'of its own name'} (its programs: {offered}): "
            f"write `{flag} {install.package} PROGRAM`"
        )
    return line.running([command, *launch.arguments]), install.version


def _with_node(line: Line) -> Line:
    """A host with a bare PATH names npx by its full path, and its Node lies beside it."""
    if "/" in line.words[0] and not next(on_path(line.running(["node"])), None):
        return line.activating(os.path.dirname(line.absolute(line.words[0])))
    return line
