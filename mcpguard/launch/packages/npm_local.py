"""Finds what npx would run from the user's own projects and installs, before it asks the registry.

A registry's package of the same name may be a stranger's.
"""

import os
import re
from collections.abc import Iterator
from typing import Any

from mcpguard.errors import GuardError
from mcpguard.launch.files import read_json_object, read_start
from mcpguard.launch.packages.request import PackageCommand
from mcpguard.launch.runtimes.node import outer_modules
from mcpguard.launch.runtimes.shims import on_path
from mcpguard.paths import lineage


def local_program(wanted: PackageCommand) -> tuple[str, str] | None:
    """The program, and the version of the package that it belongs to."""
    request = wanted.request
    if request.installer != "npm" or request.is_url or request.others:
        return None
    if any(word.endswith(f"{request.package}@latest") for word in wanted.line.words):
        return None
    for program in filter(os.path.isfile, _candidates(wanted)):
        manifests = (read_json_object(f"{folder}/package.json") for folder in lineage(os.path.realpath(program))[1:])
        version = str(next((manifest["version"] for manifest in manifests if "version" in manifest), "unknown"))
        if request.version in ("", version):
            return program, version
    return None


def default_program(name: str, programs: dict[str, str]) -> str:
    """npx's rule: the only program, or else the one that is named after the package."""
    short = name.rpartition("/")[2]
    return next(iter(programs)) if len(set(programs.values())) == 1 else short if short in programs else ""


def refuse_other_registry(wanted: PackageCommand) -> None:
    """A project's .npmrc is never obeyed, since a server or a cloned repository may have written it."""
    scope, is_scoped, _ = wanted.request.package.partition("/")
    is_chosen = any(option.startswith(("--userconfig", "--registry")) for option in wanted.request.options)
    if not (is_scoped and scope.startswith("@")) or is_chosen:
        return
    setting = re.compile(rf"""^[ \t\ufeff]*{re.escape(scope)}:registry[ \t]*=[ \t"']*([^\s"']*)""", re.MULTILINE)
    users = setting.findall(
        read_start(wanted.line.environ.get("NPM_CONFIG_USERCONFIG") or os.path.expanduser("~/.npmrc"))
    )
    for file in (f"{folder}/.npmrc" for folder in lineage(wanted.line.cwd)):
        if set(setting.findall(read_start(file))) - set(users):
            raise GuardError(
                f"{file} takes {scope} from a registry of its own, and mcpguard obeys no project's .npmrc: if you "
                f"trust it, add --userconfig {file} after npx, or copy the setting to ~/.npmrc"
            )


def _candidates(wanted: PackageCommand) -> Iterator[str]:
    name, folders = wanted.request.package, lineage(wanted.line.cwd)
    if not (wanted.request.version or wanted.command or "/" in name):
        for folder in folders:
            if own := _programs(read_json_object(f"{folder}/package.json")).get(name):
                yield os.path.normpath(f"{folder}/{own}")
            yield f"{folder}/node_modules/.bin/{name}"
        yield from (path for path in on_path(wanted.line.with_words([name])) if outer_modules(os.path.realpath(path)))
    trees = {f"{folder}/node_modules": f"{folder}/node_modules/.bin" for folder in folders}
    trees |= {f"{os.path.dirname(folder)}/lib/node_modules": folder for folder in os.get_exec_path(wanted.line.environ)}
    for modules, commands in trees.items():
        programs = _programs(read_json_object(f"{modules}/{name}/package.json"))
        if modules.startswith("/") and (command := wanted.command or default_program(name, programs)) in programs:
            yield f"{commands}/{command}"


def _programs(manifest: dict[str, Any]) -> dict[str, str]:
    listed = manifest.get("bin")
    named = listed if isinstance(listed, dict) else {str(manifest.get("name")): listed}
    return {os.path.basename(command): file for command, file in named.items() if isinstance(file, str)}
