"""Parses `uv run` lines.

A project runs from its own venv while that is in step with it. Otherwise `uv run` would change the project's files, and
we make the same environment in our store.
"""

import hashlib
import os
import re
from dataclasses import replace
from typing import Any

from mcpguard.errors import UsageError
from mcpguard.launch.command_line import CommandLine
from mcpguard.launch.packages import flags, launchers, uv_projects, uv_settings
from mcpguard.launch.packages.request import PackageCommand, PackageRequest
from mcpguard.launch.runtimes.python import venv_settings
from mcpguard.paths import lineage


def parse(line: CommandLine) -> PackageCommand | None:
    """None for other lines."""
    words = launchers.subcommand(line, "run") if line.name == "uv" else None
    if words is None:
        return None
    parsed = flags.parse("uv run", flags.UV_RUN, words)
    if not parsed.rest:
        raise UsageError("the uv run line names nothing to run")
    line = line._replace(cwd=line.absolute(parsed.last("--directory")))
    command, script = parsed.rest, ""
    if parsed.all("--module"):
        command = ["python", "-m", *command]
    elif command[0].endswith(".py") or parsed.all("--script"):
        command, script = ["python", *command], line.absolute(command[0])
    start = line.absolute(parsed.last("--project"))
    request = launchers.python_request("uv", line, parsed, launchers.extra_packages(parsed))
    files = launchers.env_files(line, parsed)
    launch = PackageCommand(request, line, command[0], tuple(command[1:]), isolated=True, env_files=files)

    if script and (metadata := uv_projects.inline_metadata(script)) is not None:
        return _for_script(launch, parsed, script, metadata)
    manifests = (folder for folder in lineage(start) if os.path.isfile(f"{folder}/pyproject.toml"))
    project = "" if parsed.all("--no-project") else next(manifests, "")
    if project and uv_settings.read_toml(f"{project}/pyproject.toml").keys() & {"project", "dependency-groups"}:
        return _for_project(launch, parsed, project)
    venvs = [line.environ.get("VIRTUAL_ENV"), *(f"{folder}/.venv" for folder in lineage(start))]
    usable = (each for each in venvs if each and _is_usable(each, request.python))
    venv = "" if parsed.all("--isolated") else next(usable, "")
    if venv and not _adds_packages(request):
        return launch._replace(venv=venv)
    version = venv_settings(venv).get("version_info", "") if venv else ""
    return _with_settings(launch._replace(venv=venv), start, python=version or uv_projects.pinned_python(start))


def _for_script(
    launch: PackageCommand, parsed: flags.ParsedFlags, script: str, metadata: dict[str, Any]
) -> PackageCommand:
    match {"requires-python": "", "dependencies": [], **metadata}:
        case {"requires-python": str(python), "dependencies": list(names)} if "/" not in python:
            dependencies = list(map(str, names))
        case _:
            raise UsageError(f"{script}: its script block needs a Python version and a list of dependencies")
    folder = os.path.dirname(script)
    pinned = uv_projects.pinned_python(folder)
    python = pinned if pinned and (not python or _allows(python, pinned)) else python
    if "tool" in metadata or os.path.isfile(f"{script}.lock") or re.search(r"[:/;]", "".join(dependencies)):
        launch = launch._replace(request=_synced(launch.request, parsed, script))
        return _with_settings(launch, folder, python=python, declared=metadata)
    specs = [*dependencies, *launchers.extra_packages(parsed)]
    launch = launch._replace(request=launchers.python_request("uv", launch.line, parsed, specs))
    return _with_settings(launch, folder, python=python)


def _for_project(launch: PackageCommand, parsed: flags.ParsedFlags, project: str) -> PackageCommand:
    environ, root = launch.line.environ, uv_projects.workspace_root(project)
    active = environ.get("VIRTUAL_ENV") if parsed.all("--active") else None
    venv = active or os.path.join(root, environ.get("UV_PROJECT_ENVIRONMENT", ".venv"))
    pinned, request = uv_projects.pinned_python(project), _synced(launch.request, parsed, project)
    is_as_it_is = bool(parsed.all("--no-sync") or environ.get("UV_NO_SYNC"))
    if (
        not (_adds_packages(launch.request) or parsed.all("--isolated"))
        and _is_usable(venv, launch.request.python or ("" if is_as_it_is else pinned))
        and (is_as_it_is or uv_projects.is_in_step(venv, project, request.options))
    ):
        return launch._replace(venv=venv)
    required = uv_settings.table(uv_settings.read_toml(f"{project}/pyproject.toml"), "project").get("requires-python")
    launch = launch._replace(request=request, venv=venv)
    return _with_settings(launch, root, python=pinned or str(required or ""))


def _synced(request: PackageRequest, parsed: flags.ParsedFlags, project: str) -> PackageRequest:
    chosen = [
        f"{flag.name}={value}" if flag.takes_value else flag.name
        for flag, value in parsed.flags
        if flag.handling is flags.Handling.SYNC
    ]
    others = request.specs if request.package else ()
    return PackageRequest(
        "uv", "", others=others, python=request.python, options=(*request.options, *chosen), project=project
    )


def _with_settings(launch: PackageCommand, directory: str, *, python: str, declared: object = None) -> PackageCommand:
    """Make the request follow the files in and above `directory`, if they have a say."""
    if "/" in python and not launch.request.python:  # uv would run that file, outside the sandbox
        raise UsageError(f"a file in or above {directory} names a Python by its path: give it with --python instead")
    request = replace(launch.request, python=launch.request.python or launch.line.environ.get("UV_PYTHON") or python)
    files = uv_projects.defining_files(request.project, directory)
    if not request.project:
        files = [file for file in files if uv_settings.settings_in(file)]
        if not files:
            return launch._replace(request=request)
    texts = [declared if file == request.project else uv_settings.read_text(file) for file in files]
    digest = hashlib.sha256(ascii(texts).encode()).hexdigest()[:16]
    return launch._replace(request=replace(request, project_settings=digest), directory=directory)


def _adds_packages(request: PackageRequest) -> bool:
    return bool(request.package) or any(word.startswith("--requirements=") for word in request.options)


def _is_usable(venv: str, python: str) -> bool:
    """Whether the venv exists, and is on that version of Python if `python` is a version."""
    settings = venv_settings(venv)
    have, wanted = f"{settings.get('version_info', settings.get('version'))}.", f"{python}."
    is_version = re.fullmatch(r"[\d.]+", python)
    return bool(settings) and (not is_version or have.startswith(wanted) or wanted.startswith(have))


def _allows(specifiers: str, version: str) -> bool:
    from packaging.specifiers import SpecifierSet

    try:
        return SpecifierSet(specifiers).contains(version)
    except ValueError:
        return False
