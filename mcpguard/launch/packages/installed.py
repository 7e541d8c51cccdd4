"""Turns a launcher's command line into one that runs the installed program directly."""

import os
from dataclasses import replace

from mcpguard.errors import GuardError
from mcpguard.identity import Identity
from mcpguard.launch.command_line import CommandLine
from mcpguard.launch.packages import npm_local, versions
from mcpguard.launch.packages.request import PackageCommand, is_registry_setting
from mcpguard.launch.packages.store import FetchOrigin, PackageStore
from mcpguard.launch.runtimes.access import RuntimeAccess
from mcpguard.launch.runtimes.shims import locate, on_path


def installed_command(
    access: RuntimeAccess, identity: Identity, wanted: PackageCommand, *, confined: bool
) -> tuple[CommandLine, str]:
    """The line to run, and the package's version. Fetches the package if this line has no pin yet."""
    store = PackageStore(identity.key)
    request = replace(wanted.request, scripts=access.grants.install_scripts)
    line = replace(wanted.line, env={k: v for k, v in wanted.line.env.items() if not is_registry_setting(k)})

    install = versions.pinned_install(store, request)
    if install is None:
        if not store.load()[1] and (local := npm_local.local_program(wanted)):
            return _with_node(line).with_words([local[0], *wanted.arguments]), local[1]
        if not wanted.may_fetch:
            raise GuardError(f"{request.package} is not installed, and the line says not to fetch it")
        npm_local.refuse_other_registry(wanted)
        environ = wanted.line.environ
        settings = versions.registry_settings(environ)
        origin = FetchOrigin(locate(wanted.line), settings, list(access.grants.write), confined)
        install = versions.pin(store, identity.name, request, origin, environ, access.report)
        access.report(f"{identity.name} stays at {install.version} until `mcpguard pins update {identity.name}`")
    folder = store.path(install)
    access.allow_install(folder)
    programs = f"{folder}/node_modules/.bin" if request.installer == "npm" else f"{folder}/bin"
    if request.installer == "npm":
        line = _with_node(line)
    elif not os.path.exists(f"{programs}/python"):
        raise GuardError(f"the Python that {identity.name} ran on is gone: run `mcpguard pins update {identity.name}`")
    line = line.with_path_first(programs)
    command = wanted.command or (install.programs[0] and f"{programs}/{install.programs[0]}")
    if not command or not next(on_path(line.with_words([command])), None):
        offered = ", ".join(filter(None, install.programs)) or "none"
        flag = {"npm": "--package", "uv": "--from", "pip": "--spec"}[request.installer]
        raise GuardError(
            f"{install.package} has no program {wanted.command or 'of its own name'} (its programs: {offered}): "
            f"write `{flag} {install.package} PROGRAM`"
        )
    return line.with_words([command, *wanted.arguments]), install.version


def _with_node(line: CommandLine) -> CommandLine:
    """A host with a bare PATH names npx by its full path, and its Node lies beside it."""
    if "/" in line.words[0] and not next(on_path(line.with_words(["node"])), None):
        return line.with_path_first(os.path.dirname(line.absolute(line.words[0])))
    return line
