"""Finds a command as the shell would, then the program that a version manager's shim stands for."""

import os
import re
from collections.abc import Iterator

from mcpguard.errors import GuardError
from mcpguard.sandbox.paths import lineage
from mcpguard.sandbox.runtime_files import head, names_in
from mcpguard.sandbox.runtime_lines import Line

# These three share one layout, which is read here: asking them takes longer than starting most servers.
_VERSION_FILES = {"PYENV": ".python-version", "NODENV": ".node-version", "RBENV": ".ruby-version"}
_ROOT = re.compile(r'^export (PYENV|NODENV|RBENV)_ROOT="([^"\n]+)"$', re.MULTILINE)


def on_path(line: Line) -> Iterator[str]:
    """Each executable that the line's first word could mean, best first."""
    word = line.words[0]
    for folder in [""] if "/" in word else os.get_exec_path(line.environ):
        candidate = line.absolute(os.path.join(folder, word))
        if os.path.isfile(candidate) and os.access(candidate, os.X_OK):
            yield candidate


def locate(line: Line) -> str:
    found = next(on_path(line), None)
    if found:
        return found
    word = line.words[0]
    if os.path.isfile(line.absolute(word)) and "/" in word:
        raise GuardError(f"{word} is not executable: put its interpreter in front of it, or run chmod +x on it")
    hint = " (give the command and its arguments as separate words)" if " " in word else ""
    raise GuardError(f"cannot find the program {word}{'' if '/' in word else ' on PATH'}{hint}")


def unshim(found: str, line: Line, *, may_ask: bool) -> str:
    """`may_ask` is false for a shim that the server can write, since asking means running something unconfined."""
    folder, name = os.path.split(found)
    real = os.path.realpath(found)
    if os.path.basename(real) == "volta-shim":
        manager = os.path.join(os.path.dirname(real), "volta")
    elif os.path.basename(folder) != "shims":
        return found
    elif root := _ROOT.search(head(found, 1024)):
        return _selected(root[1], root[2], line.running([name]))
    elif os.path.basename(real) == "mise":
        manager = real
    elif "asdf" in head(found, 1024):
        manager = "asdf"
    else:
        return found
    return _ask(manager, name, line) if may_ask else found


def _selected(manager: str, root: str, line: Line) -> str:
    files = [*(f"{folder}/{_VERSION_FILES[manager]}" for folder in lineage(line.cwd)), f"{root}/version"]
    written = (re.findall(r"^[ \t]*([^#\s]\S*)", head(file, 1024), re.MULTILINE) for file in files)
    chosen = line.environ.get(f"{manager}_VERSION")
    versions = chosen.split(":") if chosen else next(filter(None, written), [])
    installed = names_in(f"{root}/versions")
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


def _ask(manager: str, name: str, line: Line) -> str:
    import subprocess

    try:
        answer = subprocess.run(
            [manager, "which", name], cwd=line.cwd, stdin=subprocess.DEVNULL, capture_output=True, check=True
        )
    except (OSError, subprocess.CalledProcessError):
        raise GuardError(f"{name} is a shim, and `{manager} which {name}` failed: give its full path") from None
    return os.fsdecode(answer.stdout).strip()
