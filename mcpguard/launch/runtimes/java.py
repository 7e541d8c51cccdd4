"""What a Java program needs besides its JDK: its class path, its module path, or its one source file."""

import os

from mcpguard.launch.command_line import CommandLine
from mcpguard.launch.files import resolve_links
from mcpguard.launch.runtimes.access import RuntimeAccess, untrusted_pointer
from mcpguard.paths import is_under

_PATH_FLAGS = ("-cp", "-classpath", "--class-path", "-p", "--module-path")
_OTHER_VALUE_FLAGS = ("--source", "--add-modules", "--add-opens", "--add-exports", "--add-reads")
_LAST_FLAGS = ("-jar", "-m", "--module")


def resolve_arguments(access: RuntimeAccess, line: CommandLine) -> list[str]:
    """Java's arguments with the paths of code made absolute, since the working directory may not be granted."""

    def resolved(paths: str) -> str:
        return ":".join(_add_code(access, line, name) for name in paths.split(":"))

    words = list(line.words)
    for index, word in enumerate(line.words[1:], 1):
        flag, has_value, value = word.partition("=")
        if line.words[index - 1] in _PATH_FLAGS:
            words[index] = resolved(word)
        elif flag in _PATH_FLAGS and has_value:
            words[index] = f"{flag}={resolved(value)}"
        elif line.words[index - 1] not in _OTHER_VALUE_FLAGS and (flag in _LAST_FLAGS or not word.startswith("-")):
            if word.endswith(".java"):
                words[index] = _add_code(access, line, word)
                if not (access.is_readable(os.path.realpath(line.cwd)) or access.variable("CLASSPATH")):
                    access.env["CLASSPATH"] = "/nonexistent"  # the compiler fails on the default, a closed `.`
            break  # the rest belongs to the program
    return words[1:]


def _add_code(access: RuntimeAccess, line: CommandLine, name: str) -> str:
    path = line.absolute(name.removesuffix("*"))  # `lib/*` means the jars in lib
    real, links = resolve_links(path)
    is_readable = access.is_readable(real)
    if not is_readable and (pointer := next(filter(access.is_server_controlled, links), None)):
        raise untrusted_pointer(pointer, real)
    if not is_readable and is_under(os.path.realpath(line.cwd), [real]):
        access.report(f"{real} is on the class path, but holds the working directory: it needs --read {real}")
    elif access.allow_read(real):
        access.allow_symlinks(path)
    return line.absolute(name)
