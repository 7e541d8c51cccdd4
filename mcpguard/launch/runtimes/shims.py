"""Finds a command as the shell would, then the program that a version manager's shim stands for."""

import os
import re
from collections.abc import Callable, Iterator

from mcpguard.errors import GuardError
from mcpguard.launch.command_line import CommandLine
from mcpguard.launch.files import list_folder, read_start
from mcpguard.paths import lineage
from mcpguard.regexes import lazy_re

# These three share one layout, which is read here: asking them takes longer than starting most servers.
_VERSION_FILES = {"PYENV": ".python-version", "NODENV": ".node-version", "RBENV": ".ruby-version"}
_ROOT = lazy_re(r'^export (PYENV|NODENV|RBENV)_ROOT="([^"\n]+)"$', re.MULTILINE)


def on_path(line: CommandLine) -> Iterator[str]:
    """Each executable that the line's first word could mean, best first."""
    word = line.words[0]
    for folder in [""] if "/" in word else os.get_exec_path(line.environ):
        candidate = line.absolute(os.path.join(folder, word))
        if os.path.isfile(candidate) and os.access(candidate, os.X_OK):
            yield candidate


def locate(line: CommandLine) -> str:
    found = next(on_path(line), None)
    if found:
        return found
    word = line.words[0]
    if os.path.isfile(line.absolute(word)) and "/" in word:
        raise GuardError(f"{word} is not executable: put its interpreter in front of it, or run chmod +x on it")
    hint = " (give the command and its arguments as separate words)" if " " in word else ""
    raise GuardError(f"cannot find the program {word}{'' if '/' in word else ' on PATH'}{hint}")


def resolve_shim(found: str, line: CommandLine, is_server_controlled: Callable[[str], bool]) -> str:
    folder, name = os.path.split(found)
    target = os.path.basename(os.path.realpath(found))
    if target == "volta-shim":
        return _ask_manager("volta", name, line.cwd, is_server_controlled)
    if os.path.basename(folder) != "shims":
        return found
    if target == "mise":
        return _ask_manager("mise", name, line.cwd, is_server_controlled)
    text = read_start(found, 1024)
    if root := _ROOT.search(text):
        return _selected_program(root[1], root[2], line.with_words([name]))
    return _ask_manager("asdf", name, line.cwd, is_server_controlled) if "asdf" in text else found


def _selected_program(manager: str, root: str, line: CommandLine) -> str:
    files = [*(f"{folder}/{_VERSION_FILES[manager]}" for folder in lineage(line.cwd)), f"{root}/version"]
    written = (re.findall(r"^[ \t]*([^#\s]\S*)", read_start(file, 1024), re.MULTILINE) for file in files)
    chosen = line.environ.get(f"{manager}_VERSION")
    versions = chosen.split(":") if chosen else next(filter(None, written), [])
    installed = list_folder(f"{root}/versions")
    for version in versions:
        if version == "system":
            break
        patches = [name for name in installed if re.fullmatch(re.escape(version) + r"(\.\d+)+", name)]
        newest = max(patches, key=lambda name: [int(part) for part in re.findall(r"\d+", name)], default=None)
        exact = version if version in installed else newest
        if exact is None:
            raise GuardError(f"{manager.lower()} selects version {version}, which is not installed")
        if os.path.isfile(program := f"{root}/versions/{exact}/bin/{line.name}"):
            return program
    for program in on_path(line):
        if os.path.basename(os.path.dirname(program)) != "shims":
            return program
    raise GuardError(f"no version that {manager.lower()} selects has {line.name}")


def _ask_manager(manager: str, name: str, cwd: str, is_server_controlled: Callable[[str], bool]) -> str:
    """Run `MANAGER which NAME`. That runs unconfined, so the manager comes from the user's PATH, not from the shim."""
    import subprocess

    usual = [os.path.expanduser(f"~/.{folder}/bin") for folder in (manager, "local")]
    folders = [each for each in (*os.get_exec_path(), *usual) if os.path.isabs(each) and not is_server_controlled(each)]
    path = {"PATH": ":".join(folders)}
    program = next(on_path(CommandLine((manager,), path, os.getcwd())), None)
    # mise runs commands from a project's settings.
    is_steered = any(
        manager in entry for each in lineage(cwd) if is_server_controlled(each) for entry in list_folder(each)
    )
    if program and not is_steered and not is_server_controlled(os.path.realpath(program)):
        answer = subprocess.run(
            [program, "which", name], cwd=cwd, env=os.environ | path, stdin=subprocess.DEVNULL, capture_output=True
        )
        if answer.returncode == 0:
            return os.fsdecode(answer.stdout).strip()
    raise GuardError(f"cannot tell which {name} is meant: put the folder of `{manager} which {name}` first on PATH")
