"""Turns a command into one that runs the same interpreter in the sandbox, and collects what that has to read.

Nothing here executes the server's files. `runtime_files` states how far they are believed.
"""

import os
import re

from mcpguard.errors import GuardError
from mcpguard.launch.runtimes import node as runtime_node
from mcpguard.launch.runtimes import python as runtime_python
from mcpguard.launch.runtimes.files import Needs, follow, head, names_in, refusal
from mcpguard.launch.runtimes.lines import (
    NODE_SUFFIXES,
    SCRIPT_SUFFIXES,
    SHELLS,
    Line,
    entry,
    is_interpreter,
    is_python,
    shell_commands,
    shell_script,
    unwrap,
)
from mcpguard.launch.runtimes.shims import locate, on_path, unshim
from mcpguard.paths import is_under

_ELF = "\x7fELF"
# What shows a prefix to be a runtime's own, and its parts. Never `etc`, where registry credentials may lie.
_INSTALLATION_MARKS = ("conda-meta", "include/node", "lib/ruby", "lib/perl5", "lib/modules")
_INSTALLATION_PARTS = ("bin", "lib", "lib64", "libexec", "ssl", "conf", "share/zoneinfo")
_SHELL_WORD = re.compile(r"[\w./+@-]+")


def resolve(needs: Needs, line: Line) -> list[str]:
    """The argv for `line`. What it needs is added to `needs`."""
    program = find(needs, line)
    words = [*_add_program(needs, program, line), *line.words[1:]]
    runs = entry(line)
    if runs.index is not None:
        script = _script_path(line, line.words[runs.index])
        words[runs.index - len(line.words)] = script
        _add_script(needs, script, line)
    elif runs.module:
        for folder in (line.cwd, *filter(None, (needs.given("PYTHONPATH") or "").split(":"))):
            real, links = follow(line.absolute(folder))
            if not any(map(needs.is_servers, links)):
                runtime_python.add_imports(needs, real, [runs.module])
    elif text := shell_script(line):
        for command in map(unwrap, shell_commands(line, text)):
            if next(on_path(command), None) and not _has_unknown_script(command):
                resolve(needs, command)
                needs.add_to_path(os.path.dirname(find(needs, command)))
        _add_mentioned_interpreters(needs, text, line)
    return words


def find(needs: Needs, line: Line) -> str:
    """The program that the line's first word means, behind any shim."""
    found = locate(line)
    real = os.path.realpath(found)
    program = unshim(found, line, needs.is_servers)
    if program != found and needs.is_servers(real):
        raise refusal(found, program)
    return program


def _has_unknown_script(line: Line) -> bool:
    index = entry(line).index
    return index is not None and not os.path.exists(line.absolute(line.words[index]))


def _script_path(line: Line, word: str) -> str:
    path = line.absolute(word)
    if line.name in ("node", "nodejs"):
        path = runtime_node.main_file(path) or runtime_node.module_file(path) or path
    if not os.path.exists(path):
        raise GuardError(f"cannot find the script {path}")
    return path


def _add_program(needs: Needs, program: str, line: Line) -> list[str]:
    real = os.path.realpath(program)
    start = head(real, 1024)
    if start.startswith(_ELF) and is_interpreter(os.path.basename(real)):
        _add_interpreter(needs, program, line)
        return [program]
    _add_file(needs, program)
    if not start.startswith("#!"):
        if os.path.isdir(f"{_prefix(real)}/conda-meta") and not needs.is_servers(real):
            _add_installation(needs, real)
        return [program]
    interpreter = _shebang(real, start, line)
    path = find(needs, interpreter)
    target = os.path.realpath(path)
    if head(target, 4) == _ELF and is_interpreter(os.path.basename(target)):
        # A bare name is looked up on the user's PATH; a path is the script's own choice.
        chosen_by = real if "/" in interpreter.words[0] and needs.is_servers(real) else None
        _add_interpreter(needs, path, line, chosen_by)
    elif not needs.is_open(target):
        raise refusal(f"The first line of {real}", target)
    _add_code(needs, real, interpreter)
    assignments = [f"{name}={value}" for name, value in interpreter.env.items() if name not in line.env]
    return [*(["/usr/bin/env", *assignments] if assignments else []), path, *interpreter.words[1:], program]


def _shebang(script: str, start: str, line: Line) -> Line:
    first, _, rest = start.partition("\n")
    if rest.startswith("'''exec' "):
        # How pip and uv reach a Python whose path is too long for a shebang, has a space, or may move.
        beside = f"{os.path.dirname(script)}/python"
        if os.path.exists(beside):
            return line.running([beside])
    words = first[2:].split()
    if not words or "\0" in first:
        raise GuardError(f"the first line of {script} names no interpreter")
    if os.path.basename(words[0]) != "env":
        return line.running(first[2:].strip().split(None, 1))
    interpreter = unwrap(line.running([word for word in words if word != "-S"]))
    if interpreter.environ.get("PATH") != line.environ.get("PATH") or interpreter.cwd != line.cwd:
        raise GuardError(f"the first line of {script} changes where programs are found: put its interpreter in front")
    return interpreter


def _add_file(needs: Needs, path: str) -> str:
    """Open the program or script at `path`, if each link on the way there can be believed."""
    real, links = follow(path)
    if not needs.is_open(real):
        for link in links:
            modules = runtime_node.outer_modules(link)
            leaves_modules = modules and not is_under(real, [modules])
            if needs.is_servers(link) or (leaves_modules and not any(map(runtime_node.is_linked_package, links))):
                raise refusal(link, real)
        if os.path.islink(path) and not (real.endswith(SCRIPT_SUFFIXES) or os.access(real, os.X_OK)):
            raise refusal(path, real)
        if os.path.isdir(real) and not os.path.isfile(f"{real}/__main__.py"):
            raise GuardError(f"{path} is a folder, not a script")
    needs.add(real)
    needs.add_route(path)
    return real


def _add_script(needs: Needs, script: str, line: Line) -> None:
    _add_code(needs, _add_file(needs, script), line)


def _add_code(needs: Needs, script: str, interpreter: Line) -> None:
    if is_python(interpreter.name) or script.endswith(".py"):
        runtime_python.add_script(needs, script)
    elif interpreter.name in ("node", "nodejs") or script.endswith(NODE_SUFFIXES):
        runtime_node.add_script(needs, script)
    elif interpreter.name in SHELLS:
        if modules := runtime_node.outer_modules(script):  # pnpm's .bin holds shell scripts
            needs.add(modules)
        _add_mentioned_interpreters(needs, head(script), interpreter, script if needs.is_servers(script) else None)


def _add_mentioned_interpreters(needs: Needs, text: str, line: Line, chosen_by: str | None = None) -> None:
    """Left hidden, the `node` or `python3` that a shell script calls would silently be the system's."""
    for word in dict.fromkeys(_SHELL_WORD.findall(text)):
        command = line.running([word])
        if is_interpreter(command.name) and next(on_path(command), None):
            program = find(needs, command)
            if head(program, 4) == _ELF and is_interpreter(os.path.basename(os.path.realpath(program))):
                _add_interpreter(needs, program, line, chosen_by if "/" in word else None)


def _add_interpreter(needs: Needs, path: str, line: Line, chosen_by: str | None = None) -> None:
    """`chosen_by` is a file of the server's that names this interpreter."""
    real, links = follow(path)
    is_a_python = is_python(os.path.basename(real))
    venv = runtime_python.venv_of(path) if is_a_python else None
    if venv:
        pointer = chosen_by or next(filter(needs.is_servers, follow(os.path.dirname(path))[1]), None)
        if pointer and not needs.is_open(f"{venv}/lib"):
            raise refusal(pointer, venv)
        runtime_python.add_venv(needs, venv)
    _add_installation(needs, real)
    needs.add_route(path)
    if not venv:
        needs.add_to_path(os.path.dirname(real))
    settings = runtime_python.venv_settings(venv) if venv else {}
    if venv:
        _add_venv_base(needs, settings.get("home", ""), real)
    is_users_choice = not chosen_by and not any(map(needs.is_servers, [*links, real, venv or real]))
    if is_a_python and is_users_choice and settings.get("include-system-site-packages", "true") == "true":
        user_base = line.environ.get("PYTHONUSERBASE") or f"{needs.home}/.local"
        runtime_python.add_user_site(needs, os.path.realpath(user_base), real)
        for library in runtime_python.libraries(_prefix(real)):
            runtime_python.add_site_packages(needs, f"{library}/site-packages")


def _add_venv_base(needs: Needs, home: str, interpreter: str) -> None:
    """Python takes its standard library from `home`, and without it silently falls back on another."""
    for name in (os.path.basename(interpreter), "python3", "python"):
        base = os.path.join("/", home, name)
        real = os.path.realpath(base)
        if head(real, 4) == _ELF and is_python(os.path.basename(real)):
            _add_installation(needs, real)
            needs.add_route(base)
            return


def _prefix(program: str) -> str:
    return os.path.dirname(os.path.dirname(program))


def _add_installation(needs: Needs, interpreter: str) -> None:
    if needs.is_servers(interpreter):
        return
    needs.add(interpreter)
    prefix = _prefix(interpreter)
    if prefix.startswith("/nix/store/"):
        needs.add("/nix/store")
    standard = [library for library in runtime_python.libraries(prefix) if os.path.isfile(f"{library}/os.py")]
    marks = [f"{prefix}/{mark}" for mark in _INSTALLATION_MARKS if os.path.exists(f"{prefix}/{mark}")]
    if all(map(needs.is_servers, [*standard, *marks])):
        return
    if needs.is_shared(prefix):
        linked = [name for name in names_in(f"{prefix}/lib") if name.startswith(("libpython", "libnode"))]
        parts = [*standard, *(f"{prefix}/lib/{name}" for name in linked)]
    else:
        parts = [f"{prefix}/{part}" for part in _INSTALLATION_PARTS]
    for part in parts:
        needs.add(part)
