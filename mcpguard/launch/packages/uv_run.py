"""Parses `uv run` lines. A project runs from the environment that it already has, since syncing one runs its code."""

import os
import re
from dataclasses import replace

from mcpguard.errors import UsageError
from mcpguard.launch.command_line import CommandLine
from mcpguard.launch.files import read_start
from mcpguard.launch.packages import flags, launchers
from mcpguard.launch.packages.request import PackageCommand
from mcpguard.launch.runtimes.python import venv_settings
from mcpguard.paths import lineage


def parse(line: CommandLine) -> PackageCommand | CommandLine | None:
    """What to fetch and run, or the same command inside the project's environment. None for other lines."""
    words = launchers.subcommand(line, "run") if line.name == "uv" else None
    if words is None:
        return None
    parsed = flags.parse("uv run", flags.UV_RUN, words)
    if not parsed.rest:
        raise UsageError("the uv run line names nothing to run")
    line = replace(line, cwd=line.absolute(parsed.last("--directory")))
    packages = launchers.extra_packages(parsed)
    command, inline = parsed.rest, None
    if parsed.all("--module"):
        command = ["python", "-m", *command]
    elif command[0].endswith(".py") or parsed.all("--script"):
        command, inline = ["python", *command], _inline_metadata(line.absolute(command[0]))
    above = lineage(line.absolute(parsed.last("--project")))
    project = next((folder for folder in above if os.path.isfile(f"{folder}/pyproject.toml")), None)
    if inline or parsed.all("--no-project"):
        project = None
    python, dependencies = inline or ("", [])
    if packages and project:
        raise UsageError(
            f"`uv run --with` would mix packages into the project in {project}: "
            "add them to it and drop --with, or add --no-project"
        )
    if packages or dependencies:
        request = launchers.python_request("uv", line, parsed, [*dependencies, *packages])
        return PackageCommand(replace(request, python=request.python or python), line, command[0], tuple(command[1:]))
    venv = _environment(line, parsed, project, above)
    return line.with_path_first(f"{venv}/bin").with_words(command)


def _environment(line: CommandLine, parsed: flags.ParsedFlags, project: str | None, above: list[str]) -> str:
    active = line.environ.get("VIRTUAL_ENV") if parsed.all("--active") or not project else None
    name = line.environ.get("UV_PROJECT_ENVIRONMENT", ".venv")
    # Above a project, only a workspace's root, which holds the lock file, has its environment.
    roots = [folder for folder in above if project in (None, folder) or os.path.isfile(f"{folder}/uv.lock")]
    candidates = filter(None, [active, *(os.path.join(root, name) for root in roots)])
    venv = next((folder for folder in candidates if os.path.isfile(f"{folder}/pyvenv.cfg")), None)
    if venv is None:
        fix = f"run `uv sync` in {project} first" if project else "put python in place of `uv run`"
        raise UsageError(f"`uv run` has no environment to run in: {fix}")
    settings, wanted = venv_settings(venv), parsed.last("--python")
    if wanted and not f"{settings.get('version_info', settings.get('version'))}.".startswith(f"{wanted}."):
        raise UsageError(f"{venv} is not on Python {wanted}: run `uv sync --python {wanted}` and drop the flag")
    return venv


def _inline_metadata(script: str) -> tuple[str, list[str]] | None:
    """The Python and the packages that a script declares in a `# /// script` block."""
    text = read_start(script).removeprefix("\ufeff").replace("\r\n", "\n")
    _, found, rest = f"\n{text}".partition("\n# /// script\n")
    if not found:
        return None
    import tomllib

    try:
        metadata = tomllib.loads(re.sub(r"(?m)^# ?", "", f"\n{rest}".partition("\n# ///")[0]))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{script}: its script block is not TOML: {error}") from None
    match {"requires-python": "", "dependencies": [], **metadata}:
        case {"requires-python": str(python), "dependencies": list(names)} if "tool" not in metadata:
            if not re.search(r"[:/]", f"{python} {names}"):
                return python, list(map(str, names))
    raise UsageError(f"{script}: its script block may name only a Python version and packages in the registry")
