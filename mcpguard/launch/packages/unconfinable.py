"""Lines that the sandbox cannot hold, each with the reason."""

import re

from mcpguard.launch.runtimes.lines import Line, reads_profile

_ENGINES = ("docker", "podman", "nerdctl", "docker-compose")
_SWITCH = re.compile(r"-[dit]+|--(rm|init|interactive|tty|detach|privileged|read-only|quiet)|-[qP]|-.*=.*|-[a-z].+")


def reason(line: Line) -> str | None:
    if line.name in _ENGINES:
        return (
            f"a {line.name} line cannot be confined from outside: the container engine, not this command, starts the "
            "server and decides what it may reach. Add --no-sandbox to keep the rules, pins and log, "
            "and let the container confine it"
        )
    if line.name in ("bunx", "pnpx") or (line.name, *line.words[1:2]) in [
        ("pnpm", "dlx"),
        ("yarn", "dlx"),
        ("bun", "x"),
    ]:
        return f"{line.name} would fetch packages inside the sandbox, which has no registry: write the line with npx"
    if line.name == "env" and any(word.startswith("-") for word in line.words[1:2]):
        return f"env's flag {line.words[1]} hides which program runs: drop it, as the server's environment starts clean"
    if reads_profile(line):
        return (
            f"{line.name} cannot read its start-up files in the sandbox, so it might find another version of the "
            "program than you meant: give the program's full path as the command"
        )
    return None


def image(line: Line) -> str | None:
    """The image of a `docker run` line, without its tag, which tells one such server from another."""
    if line.name not in _ENGINES or "run" not in line.words:
        return None
    words = iter(line.words[line.words.index("run") + 1 :])
    for word in words:
        if not word.startswith("-"):
            return re.sub(r"(:[\w.-]+)?(@.*)?$", "", word)
        if not _SWITCH.fullmatch(word):
            next(words, None)
    return None
