"""Parses `npx`, `bunx`, `pnpm dlx`, `uvx` and `pipx run` command lines."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import replace

from mcpguard.errors import UsageError
from mcpguard.launch.command_line import CommandLine, is_python
from mcpguard.launch.packages import flags
from mcpguard.launch.packages.flags import Handling, ParsedFlags
from mcpguard.launch.packages.request import Installer, PackageCommand, PackageRequest, without_credentials
from mcpguard.regexes import lazy_re

_NPM_SPEC = lazy_re(r"((?:@\w[\w.-]*/)?\w[\w.-]*)(?:@([\w .^~<>=|*+-]*))?", re.ASCII)
_NPM_URL = lazy_re(r"(?:https?://|git\+https?://|github:)\S+|\w[\w.-]*/\w[\w.-]*(#\S+)?", re.ASCII)
_PYTHON_SPEC = lazy_re(
    r"([A-Za-z0-9][\w.-]*) *+(\[[\w ,.-]*\])? *+(?:@([\w.!+-]+)|([<>=!~][\w .,<>=!~*+-]*))?", re.ASCII
)
_PYTHON_URL = lazy_re(r"(?:[\w.-]+(?:\[[\w ,.-]*\])? *@ *)?(?:git\+)?https?://\S+", re.ASCII)
_ARCHIVES = (".tgz", ".tar.gz", ".whl", ".zip", ".py")


def parse(line: CommandLine) -> PackageCommand | None:
    """None if the line starts none of these launchers."""
    arguments = line.words[1:]
    match line.name:
        case "npx":
            return _node_launch("npm", line, flags.parse("npx", flags.NPX, arguments))
        case "uvx":
            return _uvx(line, arguments)
        case "npm" if (rest := _after(arguments, "exec")) is not None or (rest := _after(arguments, "x")) is not None:
            return _node_launch("npm", line, flags.parse("npm exec", flags.NPX, rest, interspersed=True))
        case "bunx":
            return _node_launch("bun", line, flags.parse("bunx", flags.BUNX, arguments))
        case "bun" if (rest := _after(arguments, "x")) is not None:
            return _node_launch("bun", line, flags.parse("bun x", flags.BUNX, rest))
        case "pnpx" | "pnx":
            return _node_launch("pnpm", line, flags.parse(line.name, flags.PNPM, arguments))
        case "pnpm" | "pn" if "dlx" in arguments:
            before = flags.parse("pnpm", flags.PNPM, arguments).rest
            if before[:1] == ["dlx"]:
                rest = [*arguments[: -len(before)], *before[1:]]
                return _node_launch("pnpm", line, flags.parse("pnpm dlx", flags.PNPM, rest))
        case "uv" if (rest := subcommand(line, "tool", "run")) is not None:
            return _uvx(line, rest)
        case "pipx" if (rest := _after(arguments, "run")) is not None:
            return _pipx(line, flags.parse("pipx run", flags.PIPX, rest))
    return None


def subcommand(line: CommandLine, *names: str) -> list[str] | None:
    """The rest of a `uv` line, if this is its subcommand. uv takes flags on both sides of it."""
    before = flags.parse("uv", flags.UVX, line.words[1:]).rest
    if tuple(before[: len(names)]) != names:
        return None
    return [*line.words[1 : len(line.words) - len(before)], *before[len(names) :]]


def _after(words: Sequence[str], name: str) -> list[str] | None:
    index = next((index for index, word in enumerate(words) if not word.startswith("-")), None)
    return None if index is None or words[index] != name else [*words[:index], *words[index + 1 :]]


def _node_launch(installer: Installer, line: CommandLine, parsed: ParsedFlags) -> PackageCommand:
    command, arguments = _command(line.name, parsed)
    packages = parsed.all("--package")
    first, *others = map(_npm_request, packages or [command])
    specs = tuple(other.specs[0] for other in others)
    return PackageCommand(
        replace(first, installer=installer, others=specs, options=options(line, parsed)),
        line,
        command if packages else None,
        arguments,
        may_fetch=not parsed.all("--no"),
        isolated=installer == "pnpm",
        runs_on_bun=bool(parsed.all("--bun")),
    )


def _uvx(line: CommandLine, words: Sequence[str]) -> PackageCommand:
    parsed = flags.parse("uvx", flags.UVX, words)
    line = line._replace(cwd=line.absolute(parsed.last("--directory")))
    launch = _python_launch("uv", line, parsed, parsed.last("--from"))
    isolated = bool(parsed.all("--isolated")) or line.environ.get("UV_ISOLATED", "").lower() in ("1", "true")
    return launch._replace(isolated=isolated, env_files=env_files(line, parsed))


def env_files(line: CommandLine, parsed: ParsedFlags) -> tuple[str, ...]:
    """The files from which uv gives the program its variables."""
    if parsed.all("--no-env-file") or line.environ.get("UV_NO_ENV_FILE", "").lower() in ("1", "true"):
        return ()
    return tuple(map(line.absolute, parsed.all("--env-file") or line.environ.get("UV_ENV_FILE", "").split()))


def _pipx(line: CommandLine, parsed: ParsedFlags) -> PackageCommand:
    try:
        for_pip = flags.parse("pip", flags.PIP, shlex.split(parsed.last("--pip-args")))
    except ValueError as error:
        raise UsageError(f"cannot read pipx's --pip-args: {error}") from None
    if for_pip.rest:
        raise UsageError("pipx's --pip-args names a package: give it with --with")
    parsed.flags.extend(for_pip.flags)
    return _python_launch("pip", line, parsed, parsed.last("--spec"))


def _python_launch(installer: Installer, line: CommandLine, parsed: ParsedFlags, source: str) -> PackageCommand:
    command, arguments = _command(line.name, parsed)
    if not source and is_python(command):
        raise UsageError(f"`{line.name} {command}` names no package: give one with --from, or run {command} itself")
    request = python_request(installer, line, parsed, [source or command, *extra_packages(parsed)])
    return PackageCommand(request, line, command if source else None, arguments)


def _command(launcher: str, parsed: ParsedFlags) -> tuple[str, tuple[str, ...]]:
    if not parsed.rest or not parsed.rest[0]:
        raise UsageError(f"the {launcher} line names nothing to run")
    return parsed.rest[0], tuple(parsed.rest[1:])


def extra_packages(parsed: ParsedFlags) -> list[str]:
    """The packages of `--with`. A comma separates them, except among extras and between the bounds of a range."""
    return [spec.strip() for value in parsed.all("--with") for spec in re.split(r",(?![\w ,.-]*\]| *[<>=!~])", value)]


def python_request(
    installer: Installer, line: CommandLine, parsed: ParsedFlags, specs: Sequence[str]
) -> PackageRequest:
    first, *others = [_python_request(installer, spec) for spec in specs] or [PackageRequest(installer, "")]
    python = parsed.last("--python")
    return replace(
        first,
        others=tuple(other.specs[0] for other in others),
        python=line.absolute(python) if "/" in python else python,
        options=options(line, parsed),
    )


def options(line: CommandLine, parsed: ParsedFlags) -> tuple[str, ...]:
    passed = []
    for flag, value in parsed.flags:
        if flag.handling is Handling.PASS_PATH and "://" not in value:
            value = line.absolute(value)
        if flag.handling in (Handling.PASS, Handling.PASS_PATH):
            passed.append(f"{flag.name}={value}" if flag.takes_value else flag.name)
    return tuple(passed)


def _npm_request(spec: str) -> PackageRequest:
    if (named := _NPM_SPEC.fullmatch(spec)) and not spec.endswith(_ARCHIVES[:2]):
        version = named[2] or ""
        exact = "" if version in ("latest", "*") else re.sub(r"^[=v]+(?=\d)", "", version)
        return PackageRequest("npm", named[1], exact, latest=version == "latest")
    if _NPM_URL.fullmatch(spec):
        return PackageRequest("npm", spec if ":" in spec else f"github:{spec}")
    raise _not_a_package(spec)


def _python_request(installer: Installer, spec: str) -> PackageRequest:
    if (named := _PYTHON_SPEC.fullmatch(spec)) and not spec.endswith(_ARCHIVES):
        name, extras, exact, bounds = named.groups("")
        version = f"=={exact}" if exact not in ("", "latest") else bounds.replace(" ", "")
        return PackageRequest(installer, normal_name(name), version, extras.replace(" ", ""), latest=exact == "latest")
    if _PYTHON_URL.fullmatch(spec):
        return PackageRequest(installer, spec)
    raise _not_a_package(spec)


def normal_name(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def _not_a_package(spec: str) -> UsageError:
    return UsageError(
        f"{without_credentials(spec)!r} is neither a package in a registry nor an http(s) URL. "
        "Install a local or ssh one yourself, and give its program as the command"
    )
