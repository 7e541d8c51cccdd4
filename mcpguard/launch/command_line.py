"""Finds the program behind `env` and `sh -c`, and the script or module that an interpreter is told to run."""

import itertools
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from mcpguard.regexes import lazy_re

SHELLS = frozenset({"sh", "bash", "dash", "zsh"})
NODE_SUFFIXES = (".js", ".mjs", ".cjs", ".ts", ".mts", ".cts")
SCRIPT_SUFFIXES = (".py", ".pyz", ".sh", ".rb", ".pl", ".php", ".jar", ".dll", *NODE_SUFFIXES)

_PYTHON = lazy_re(r"(python|pypy)[\d.]*t?")
_OTHER_INTERPRETERS = frozenset({"bun", "deno", "ruby", "perl", "php", "java", "dotnet"})
_RUNNERS = _OTHER_INTERPRETERS | {"tsx", "ts-node"}
_NODE_VALUE_FLAGS = frozenset(
    {"-r", "--require", "--import", "--loader", "--experimental-loader", "--env-file", "-C", "--conditions", "--title"}
)
_ASSIGNMENT = lazy_re(r"[A-Za-z_]\w*=")
_BUILTIN = lazy_re(r"[.:]|command|echo|eval|exec|exit|export|kill|pwd|read|set|source|time|trap|type|ulimit|umask")
_HOME = lazy_re(r"\$HOME\b|\$\{HOME\}")
_SHELL_PIECE = lazy_re(
    r"""(?P<gap>[ \t]+|\\\n)|(?P<end>&&|[;\n])|(?P<operator>[|&()<>])|'(?P<single>[^']*)'"""
    r"""|"(?P<double>(?:[^"\\]|\\.)*+)"|\\(?P<escaped>.)|(?P<bare>[^ \t\n;|&()<>'"\\]+)|(?P<stray>.)""",
    re.DOTALL,
)


class CommandLine(NamedTuple):
    """A command, with the variables and the working directory that its wrappers give it."""

    words: tuple[str, ...]
    env: Mapping[str, str]
    cwd: str

    @property
    def name(self) -> str:
        return os.path.basename(self.words[0])

    @property
    def environ(self) -> dict[str, str]:
        return {**os.environ, **self.env}

    def absolute(self, path: str) -> str:
        return os.path.normpath(os.path.join(self.cwd, path))

    def with_words(self, words: Sequence[str]) -> "CommandLine":
        return self._replace(words=tuple(words))

    def with_variable(self, name: str, value: str) -> "CommandLine":
        return self._replace(env={**self.env, name: value})

    def with_path_first(self, programs: str) -> "CommandLine":
        return self.with_variable("PATH", f"{programs}:{self.environ.get('PATH', os.defpath)}")


class EntryPoint(NamedTuple):
    """What an interpreter is told to run: the script at `words[position]`, or a Python module."""

    position: int | None = None
    module: str | None = None


def is_python(name: str) -> bool:
    return _PYTHON.fullmatch(name) is not None


def is_interpreter(name: str) -> bool:
    return is_python(name) or name in ("node", "nodejs") or name in _OTHER_INTERPRETERS or name in SHELLS


def unwrap(line: CommandLine) -> CommandLine:
    """Take off the wrappers that only set variables or change directory. Any other shell script stays whole."""
    while inner := _inside_env(line) or _inside_shell(line):
        line = inner
    return line


def shell_script(line: CommandLine) -> str | None:
    """The text after `sh -c`."""
    if line.name in SHELLS:
        for flag, following in zip(line.words[1:], line.words[2:], strict=False):
            if re.fullmatch(r"-[a-z]+", flag) and "c" in flag:
                return following
            if not flag.startswith("-"):
                break
    return None


def reads_profile(line: CommandLine) -> bool:
    """Whether this is a login or interactive shell, which takes its PATH from the user's start-up files."""
    flags = itertools.takewhile(lambda word: word.startswith("-"), line.words[1:])
    return line.name in SHELLS and any(re.fullmatch(r"--login|-[a-z]*[li][a-z]*", flag) for flag in flags)


def shell_commands(line: CommandLine, script: str) -> Iterator[CommandLine]:
    """Each command of a script, after the `cd`, `export` and `source activate` that come before it."""
    for words in _split(script)[0] if script else ():
        match words:
            case ["cd", folder]:
                line = line._replace(cwd=line.absolute(folder))
            case ["source" | ".", file] if file.endswith("bin/activate"):
                line = line.with_path_first(os.path.dirname(line.absolute(file)))
            case ["export", *assignments] if all(map(_ASSIGNMENT.match, assignments)):
                line = _assign(line.with_words(assignments))
            case _:
                command = _assign(line.with_words(words))
                if not command.words:
                    line = command
                else:
                    yield command.with_words(command.words[1:] or command.words) if command.name == "exec" else command


def entry_point(line: CommandLine) -> EntryPoint:
    words = line.words
    if is_python(line.name):
        return _python_entry(words)
    if line.name in _RUNNERS or (line.name in ("mcp", "fastmcp") and words[1:2] == ("run",)):
        scripts = (i for i, word in enumerate(words) if i and word.endswith(SCRIPT_SUFFIXES) and word[0] != "-")
        if line.name == "java":  # `classes:lib/a.jar` is a class path
            scripts = (i for i in scripts if ":" not in words[i])
        return EntryPoint(next(scripts, None))
    if line.name in ("node", "nodejs") or line.name in SHELLS:
        for index, word in enumerate(words[1:], 1):
            if word in ("-p", "--eval", "--print") or (word == "-e" and line.name not in SHELLS) or shell_script(line):
                break
            if not word.startswith("-") and words[index - 1] not in _NODE_VALUE_FLAGS:
                return EntryPoint(index)
    return EntryPoint()


def _python_entry(words: Sequence[str]) -> EntryPoint:
    index = 1
    while index < len(words) and words[index].startswith("-"):
        if flag := re.fullmatch(r"-[bBdEiIOPqRsSuvx]*([cmWX])(.*)", words[index], re.DOTALL):
            value = flag[2]
            if not value and index + 1 < len(words):
                index += 1
                value = words[index]
            if flag[1] in "cm":
                return EntryPoint(module=value if flag[1] == "m" else None)
        index += 1
    return EntryPoint(index if index < len(words) else None)


def _assign(line: CommandLine) -> CommandLine:
    while line.words and _ASSIGNMENT.match(line.words[0]):
        line = line.with_variable(*line.words[0].split("=", 1)).with_words(line.words[1:])
    return line


def _inside_env(line: CommandLine) -> CommandLine | None:
    if line.name != "env":
        return None
    words = line.words[1:]
    while words and words[0].startswith("-"):
        if words[0] in ("-C", "--chdir") and len(words) > 1:
            line, words = line._replace(cwd=line.absolute(words[1])), words[2:]
        elif words[0] == "-S" and len(words) > 1:
            words = (*words[1].split(), *words[2:])
        elif words[0] == "--":
            words = words[1:]
        else:
            return None
    inner = _assign(line.with_words(words))
    return inner if inner.words else None


def _inside_shell(line: CommandLine) -> CommandLine | None:
    script = shell_script(line)
    if script is None or line.words[-1] != script or reads_profile(line) or not _split(script)[1]:
        return None
    commands = list(shell_commands(line, script))
    return commands[0] if len(commands) == 1 and not _BUILTIN.fullmatch(commands[0].words[0]) else None


def _split(script: str) -> tuple[list[list[str]], bool]:
    """A script's commands as words, and whether the script is plain: free of pipes, globs and expansions."""
    home = os.path.expanduser("~")
    commands: list[list[str]] = [[]]
    in_word, is_plain = False, True
    for piece in _SHELL_PIECE.finditer(script):
        kind = piece.lastgroup or "stray"
        text = piece[kind]
        if kind in ("gap", "end", "operator", "stray"):
            is_plain &= kind == "gap" or text == "\n" or (kind == "end" and bool(commands[-1]))
            in_word = False
            if kind != "gap":
                commands.append([])
            continue
        if kind in ("bare", "double"):
            if kind == "bare" and not in_word and text.startswith("~/"):
                text = "${HOME}" + text[1:]
            is_plain &= not set(_HOME.sub("", text)) & set("$`\\" if kind == "double" else "$`*?[{#~!")
            text = _HOME.sub(lambda _: home, text)
        commands[-1].append(commands[-1].pop() + text if in_word else text)
        in_word = True
    return [words for words in commands if words], is_plain and not script.rstrip().endswith("&&")
