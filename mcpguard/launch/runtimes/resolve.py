"""Turns a command into one that runs the same interpreter in the sandbox, and collects what that has to read.

Nothing here executes the server's files. `access.py` states how far they are trusted.
"""

import os

from mcpguard.errors import GuardError
from mcpguard.launch.command_line import (
    NODE_SUFFIXES,
    SCRIPT_SUFFIXES,
    SHELLS,
    CommandLine,
    entry_point,
    is_interpreter,
    is_python,
    shell_commands,
    shell_script,
    unwrap,
)
from mcpguard.launch.files import list_folder, read_start, resolve_links
from mcpguard.launch.runtimes import java, node, python
from mcpguard.launch.runtimes.access import RuntimeAccess, untrusted_pointer
from mcpguard.launch.runtimes.shims import locate, on_path, resolve_shim
from mcpguard.paths import is_under
from mcpguard.regexes import lazy_re

_ELF = "\x7fELF"
# A prefix with one of these marks is a runtime's installation. Its `etc` stays closed: it may hold credentials.
_INSTALLATION_MARKS = ("conda-meta", "include/node", "lib/ruby", "lib/perl5", "lib/modules")
_INSTALLATION_PARTS = ("bin", "lib", "lib64", "libexec", "ssl", "conf", "release", "share/zoneinfo")
_SHELL_WORD = lazy_re(r"[\w./+@-]+")


def resolve_runtime(access: RuntimeAccess, line: CommandLine) -> list[str]:
    """The argv for `line`. What it must read is added to `access`."""
    program = find_program(access, line)
    arguments = java.resolve_arguments(access, line) if line.name == "java" else line.words[1:]
    words = [*_add_program(access, program, line), *arguments]
    entry = entry_point(line)
    if entry.position is not None:
        script = _script_path(line, line.words[entry.position])
        words[entry.position - len(line.words)] = script
        _add_script(access, script, line)
    elif entry.module:
        for folder in (line.cwd, *filter(None, (access.variable("PYTHONPATH") or "").split(":"))):
            real, links = resolve_links(line.absolute(folder))
            if not any(map(access.is_server_controlled, links)):
                python.add_imports(access, real, [entry.module])
    elif text := shell_script(line):
        for command in map(unwrap, shell_commands(line, text)):
            if next(on_path(command), None) and not _has_unknown_script(command):
                resolve_runtime(access, command)
                access.add_to_path(os.path.dirname(find_program(access, command)))
        _add_mentioned_interpreters(access, text, line)
    return words


def find_program(access: RuntimeAccess, line: CommandLine) -> str:
    """The program that the line's first word means, behind any shim."""
    found = locate(line)
    real = os.path.realpath(found)
    program = resolve_shim(found, line, access.is_server_controlled)
    if program != found and access.is_server_controlled(real):
        raise untrusted_pointer(found, program)
    return program


def _has_unknown_script(line: CommandLine) -> bool:
    index = entry_point(line).position
    return index is not None and not os.path.exists(line.absolute(line.words[index]))


def _script_path(line: CommandLine, word: str) -> str:
    path = line.absolute(word)
    if line.name in ("node", "nodejs"):
        path = node.main_file(path) or node.module_file(path) or path
    if not os.path.exists(path):
        raise GuardError(f"cannot find the script {path}")
    return path


def _add_program(access: RuntimeAccess, program: str, line: CommandLine) -> list[str]:
    real = os.path.realpath(program)
    start = read_start(real, 1024)
    if start.startswith(_ELF) and is_interpreter(os.path.basename(real)):
        _add_interpreter(access, program, line)
        return [program]
    _add_file(access, program)
    if not start.startswith("#!"):
        if os.path.isdir(f"{_prefix(real)}/conda-meta") and not access.is_server_controlled(real):
            _add_installation(access, real)
        return [program]
    interpreter = _shebang(real, start, line)
    path = find_program(access, interpreter)
    target = os.path.realpath(path)
    if read_start(target, 4) == _ELF and is_interpreter(os.path.basename(target)):
        # A bare name is looked up on the user's PATH; a path is the script's own choice.
        chosen_by = real if "/" in interpreter.words[0] and access.is_server_controlled(real) else None
        _add_interpreter(access, path, line, chosen_by)
    elif not access.is_readable(target):
        raise untrusted_pointer(f"The first line of {real}", target)
    _add_code(access, real, interpreter)
    assignments = [f"{name}={value}" for name, value in interpreter.env.items() if name not in line.env]
    return [*(["/usr/bin/env", *assignments] if assignments else []), path, *interpreter.words[1:], program]


def _shebang(script: str, start: str, line: CommandLine) -> CommandLine:
    first, _, rest = start.partition("\n")
    if rest.startswith("'''exec' "):
        # How pip and uv reach a Python whose path is too long for a shebang, has a space, or may move.
        beside = f"{os.path.dirname(script)}/python"
        if os.path.exists(beside):
            return line.with_words([beside])
    words = first[2:].split()
    if not words or "\0" in first:
        raise GuardError(f"the first line of {script} names no interpreter")
    if os.path.basename(words[0]) != "env":
        return line.with_words(first[2:].strip().split(None, 1))
    interpreter = unwrap(line.with_words([word for word in words if word != "-S"]))
    if interpreter.environ.get("PATH") != line.environ.get("PATH") or interpreter.cwd != line.cwd:
        raise GuardError(f"the first line of {script} changes where programs are found: put its interpreter in front")
    return interpreter


def _add_file(access: RuntimeAccess, path: str) -> str:
    """Allow reading the program or script at `path`, if each link on the way can be trusted. Returns its real path."""
    real, links = resolve_links(path)
    if not access.is_readable(real):
        for link in links:
            modules = node.outer_modules(link)
            leaves_modules = modules and not is_under(real, [modules])
            if access.is_server_controlled(link) or (leaves_modules and not any(map(node.is_linked_package, links))):
                raise untrusted_pointer(link, real)
        if os.path.islink(path) and not (real.endswith(SCRIPT_SUFFIXES) or os.access(real, os.X_OK)):
            raise untrusted_pointer(path, real)
        if os.path.isdir(real) and not os.path.isfile(f"{real}/__main__.py"):
            raise GuardError(f"{path} is a folder, not a script")
    access.allow_read(real)
    access.allow_symlinks(path)
    return real


def _add_script(access: RuntimeAccess, script: str, line: CommandLine) -> None:
    _add_code(access, _add_file(access, script), line)


def _add_code(access: RuntimeAccess, script: str, interpreter: CommandLine) -> None:
    if is_python(interpreter.name) or script.endswith(".py"):
        python.add_script(access, script)
    elif interpreter.name in ("node", "nodejs") or script.endswith(NODE_SUFFIXES):
        earlier = set(access.read)
        node.add_script(access, script)
        if interpreter.name == "bun":  # it finds a module by listing its folder
            holders = map(os.path.dirname, [script, *(path for path in access.read if path not in earlier)])
            access.listable |= {folder: None for folder in holders if not access.is_shared(folder)}
    elif interpreter.name in SHELLS:
        if modules := node.outer_modules(script):  # pnpm's .bin holds shell scripts
            access.allow_read(modules)
        _add_mentioned_interpreters(
            access, read_start(script), interpreter, script if access.is_server_controlled(script) else None
        )


def _add_mentioned_interpreters(
    access: RuntimeAccess, text: str, line: CommandLine, chosen_by: str | None = None
) -> None:
    """Add the interpreters that a shell script names. Without that, it would silently get the system's."""
    for word in dict.fromkeys(_SHELL_WORD.findall(text)):
        command = line.with_words([word])
        if is_interpreter(command.name) and next(on_path(command), None):
            program = find_program(access, command)
            if read_start(program, 4) == _ELF and is_interpreter(os.path.basename(os.path.realpath(program))):
                _add_interpreter(access, program, line, chosen_by if "/" in word else None)


def _add_interpreter(access: RuntimeAccess, path: str, line: CommandLine, chosen_by: str | None = None) -> None:
    """`chosen_by` is the server-controlled file that names this interpreter, if one does."""
    real, links = resolve_links(path)
    is_a_python = is_python(os.path.basename(real))
    venv = python.venv_of(path) if is_a_python else None
    if venv:
        pointer = chosen_by or next(filter(access.is_server_controlled, resolve_links(os.path.dirname(path))[1]), None)
        if pointer and not access.is_readable(f"{venv}/lib"):
            raise untrusted_pointer(pointer, venv)
        python.add_venv(access, venv)
    _add_installation(access, real)
    access.allow_symlinks(path)
    if not venv:
        access.add_to_path(os.path.dirname(real))
    settings = python.venv_settings(venv) if venv else {}
    if venv:
        _add_venv_base(access, settings.get("home", ""), real)
    is_users_choice = not chosen_by and not any(map(access.is_server_controlled, [*links, real, venv or real]))
    if is_a_python and is_users_choice and settings.get("include-system-site-packages", "true") == "true":
        user_base = line.environ.get("PYTHONUSERBASE") or f"{access.home}/.local"
        python.add_user_site(access, os.path.realpath(user_base), real)
        for library in python.libraries(_prefix(real)):
            python.add_site_packages(access, f"{library}/site-packages")


def _add_venv_base(access: RuntimeAccess, home: str, interpreter: str) -> None:
    """Python takes its standard library from `home`, and without it silently falls back on another."""
    for name in (os.path.basename(interpreter), "python3", "python"):
        base = os.path.join("/", home, name)
        real = os.path.realpath(base)
        if read_start(real, 4) == _ELF and is_python(os.path.basename(real)):
            _add_installation(access, real)
            access.allow_symlinks(base)
            return


def _prefix(program: str) -> str:
    return os.path.dirname(os.path.dirname(program))


def _add_installation(access: RuntimeAccess, interpreter: str) -> None:
    if access.is_server_controlled(interpreter):
        return
    access.allow_read(interpreter)
    prefix = _prefix(interpreter)
    if prefix.startswith("/nix/store/"):
        access.allow_read("/nix/store")
    standard = [library for library in python.libraries(prefix) if os.path.isfile(f"{library}/os.py")]
    marks = [f"{prefix}/{mark}" for mark in _INSTALLATION_MARKS if os.path.exists(f"{prefix}/{mark}")]
    if all(map(access.is_server_controlled, [*standard, *marks])):
        return
    if access.is_shared(prefix):
        linked = [name for name in list_folder(f"{prefix}/lib") if name.startswith(("libpython", "libnode"))]
        parts = [*standard, *(f"{prefix}/lib/{name}" for name in linked)]
    else:
        parts = [f"{prefix}/{part}" for part in _INSTALLATION_PARTS]
    for part in parts:
        access.allow_read(part)
