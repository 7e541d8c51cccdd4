"""Turns a launcher's command line into one that runs the installed program directly."""

import os
from dataclasses import replace

from mcpguard.errors import GuardError
from mcpguard.identity import Identity
from mcpguard.launch.command_line import CommandLine
from mcpguard.launch.files import read_start, resolve_links
from mcpguard.launch.packages import builds, npm_local, versions
from mcpguard.launch.packages.fetcher import Fetcher
from mcpguard.launch.packages.request import PackageCommand, is_registry_setting
from mcpguard.launch.packages.store import FetchOrigin, Install, PackageStore
from mcpguard.launch.runtimes import python
from mcpguard.launch.runtimes.access import RuntimeAccess, untrusted_pointer
from mcpguard.launch.runtimes.shims import locate, on_path


def installed_command(
    access: RuntimeAccess, identity: Identity, wanted: PackageCommand, *, confined: bool, fetch: bool = True
) -> tuple[CommandLine, str | None] | None:
    """The line to run, and the package's version. Fetches the package if this line has no pin yet.

    Without `fetch` that gives None, after every refusal that can be foreseen.
    """
    variables = _variables_from_files(access, wanted)
    if wanted.request.is_node:
        wanted = wanted._replace(line=_with_node(wanted.line))
    if wanted.request.package or wanted.request.project:
        found = _already_installed(access, wanted) or _from_store(access, identity, wanted, confined, fetch)
    else:
        line = _without_packages(access, wanted, confined, fetch)
        found = (line, None) if line else None
    if found is None:
        return None
    line, version = found
    line = line._replace(env=variables | {k: v for k, v in line.env.items() if not is_registry_setting(k)})
    return _on_bun(access, wanted, line) if wanted.request.installer == "bun" else line, version


def _without_packages(access: RuntimeAccess, wanted: PackageCommand, confined: bool, fetch: bool) -> CommandLine | None:
    """A `uv run` line that has nothing to install."""
    request, words = wanted.request, [wanted.command or "", *wanted.arguments]
    if any(word.startswith("--requirements=") for word in request.options):
        raise GuardError("`uv run --with-requirements` needs a project or a --with beside it: add --with mcp")
    if wanted.venv:
        return wanted.line.with_path_first(f"{wanted.venv}/bin").with_words(words)
    origin = replace(_origin(access, wanted, confined), launcher=locate(wanted.line))
    if not fetch:  # uv may download a Python
        return None
    from mcpguard.launch.packages.fetch import UserTools
    from mcpguard.launch.packages.uv import find_python

    found = find_python(UserTools(request, origin, wanted.line.environ, access.report))
    line = wanted.line.with_path_first(os.path.dirname(found))
    return line.with_words([found if words[0] == "python" else words[0], *words[1:]])


def _already_installed(access: RuntimeAccess, wanted: PackageCommand) -> tuple[CommandLine, str | None] | None:
    """What the launcher would run without asking a registry."""
    request = wanted.request
    if wanted.isolated:
        return None
    if request.is_node:
        return npm_local.local_program(access, wanted)
    from mcpguard.launch.packages import uv_tools

    return uv_tools.installed_tool(wanted) if request.installer == "uv" else None


def _from_store(
    access: RuntimeAccess, identity: Identity, wanted: PackageCommand, confined: bool, fetch: bool
) -> tuple[CommandLine, str | None] | None:
    store, request = PackageStore(identity.key), replace(wanted.request, scripts=access.grants.install_scripts)
    if request.is_node and (project := npm_local.project_with_settings(wanted)):
        wanted = wanted._replace(directory=project)
        request = replace(request, project_settings=npm_local.registries_in(f"{project}/.npmrc"))
    origin = _origin(access, wanted, confined)
    install = versions.pinned_install(store, request, origin)
    if install is None:
        if not wanted.may_fetch:
            raise GuardError(f"{request.package} is not installed, and the line says not to fetch it")
        origin = replace(origin, launcher=locate(wanted.line))
        _refuse_servers_settings(access, identity, store, wanted)
        if not fetch:
            Fetcher(store, identity.name, request, origin, {}, access.report).foresee_build()
            return None
        install = versions.pin(store, identity.name, request, origin, wanted.line.environ, access.report)
        if not request.project:
            access.report(f"{identity.name} stays at {install.version} until `mcpguard pins update {identity.name}`")
    access.registry = versions.registry_of(request, origin)
    if install.skipped:
        build = builds.pending(store.key) if origin.may_build else None
        access.advice = f"The install scripts of {builds.listed(install.skipped)} have not run."
        access.advice += f" If it needs them, run `{build.command}`." if build else ""
    if fetch:
        store.mark_started(install)
    access.allow_install(store.path(install))
    if os.path.isdir(request.project):
        access.own_projects.append(os.path.realpath(wanted.directory))
    line = _line_in(store.path(install), install, identity, wanted)
    if wanted.venv and not request.project:
        python.add_venv(access, wanted.venv)
        layers = [python.libraries(venv)[:1] for venv in (store.path(install), wanted.venv)]
        sites = [access.variable("PYTHONPATH"), *(f"{library}/site-packages" for each in layers for library in each)]
        line = line.with_variable("PYTHONPATH", ":".join(filter(None, sites)))
    return line, None if request.project else install.version


def _origin(access: RuntimeAccess, wanted: PackageCommand, confined: bool) -> FetchOrigin:
    settings, grants = versions.registry_settings(wanted.request, wanted.line.environ), access.grants
    launcher = next(on_path(wanted.line), "")  # a pinned package runs without it
    return FetchOrigin(launcher, settings, list(grants.write), confined, grants.may_build, wanted.directory)


def _line_in(folder: str, install: Install, identity: Identity, wanted: PackageCommand) -> CommandLine:
    programs = f"{folder}/node_modules/.bin" if install.request.is_node else f"{folder}/bin"
    if not install.request.is_node and not os.path.exists(f"{programs}/python"):
        raise GuardError(f"the Python that {identity.name} ran on is gone: run `mcpguard pins update {identity.name}`")
    line = wanted.line.with_path_first(programs)
    command = wanted.command or (install.programs[0] and f"{programs}/{install.programs[0]}")
    if not install.request.project and not (command and next(on_path(line.with_words([command])), None)):
        offered = ", ".join(filter(None, install.programs)) or "none"
        flag = {"uv": "--from", "pip": "--spec"}.get(install.request.installer, "--package")
        raise GuardError(
            f"{install.package} has no program {wanted.command or 'of its own name'} (its programs: {offered}): "
            f"write `{flag} {install.package} PROGRAM`"
        )
    return line.with_words([command, *wanted.arguments])


def _refuse_servers_settings(
    access: RuntimeAccess, identity: Identity, store: PackageStore, wanted: PackageCommand
) -> None:
    """A server that could rewrite a project's settings could send the fetch, which has a network, to any address."""
    if not wanted.directory or not any(os.path.isdir(store.path(install)) for install in store.load()[1]):
        return
    if wanted.request.is_node:
        file = f"{wanted.directory}/.npmrc"
        files = [file] if not access.grants.protect or file in access.grants.write else []
    else:
        from mcpguard.launch.packages import uv_projects

        files = uv_projects.defining_files(wanted.request.project, wanted.directory)
    if writable := [file for file in files if access.is_writable(os.path.realpath(file))]:
        raise GuardError(
            f"what to fetch has changed, and the server could have changed it in {', '.join(writable)}. If that was "
            f"you, run `mcpguard pins prune {store.key}`: the next start of {identity.name} then follows the new files"
        )


def _variables_from_files(access: RuntimeAccess, wanted: PackageCommand) -> dict[str, str]:
    if not wanted.env_files:
        return {}
    from mcpguard.launch.packages import env_files

    for file in wanted.env_files:
        real, links = resolve_links(file)
        if not access.is_readable(real) and (planted := next(filter(access.is_server_controlled, links), None)):
            raise untrusted_pointer(planted, real)
    # The server may have written the file, so `${NAME}` reaches only the variables that it is given anyway.
    given = {name: os.environ[name] for name in ("HOME", "USER", *access.grants.env) if name in os.environ}
    found = env_files.read(wanted.env_files, {**given, **access.grants.settings, **wanted.line.env})
    return {name: value for name, value in found.items() if name not in given and name != "PATH"}


def _with_node(line: CommandLine) -> CommandLine:
    """A host with a bare PATH names npx by its full path, and its Node lies beside it."""
    if "/" in line.words[0] and not npm_local.has_node(line.environ):
        return line.with_path_first(os.path.dirname(line.absolute(line.words[0])))
    return line


def _on_bun(access: RuntimeAccess, wanted: PackageCommand, line: CommandLine) -> CommandLine:
    """bunx runs a Node program on Bun if the line says so, or if there is no Node."""
    program = locate(line)
    is_for_node = "node" in read_start(program, 256).partition("\n")[0]
    if not (is_for_node and (wanted.runs_on_bun or not npm_local.has_node(line.environ))):
        return line
    bun = os.path.join(os.path.dirname(locate(wanted.line)), "bun")
    return line.with_words([bun, "--bun", os.path.realpath(program), *line.words[1:]])
