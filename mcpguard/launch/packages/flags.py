"""The launchers' flags, and what becomes of each. One that is not listed is refused, not guessed at."""

from collections.abc import Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

from mcpguard.errors import UsageError
from mcpguard.launch.packages.request import without_credentials


class Handling(Enum):
    """What mcpguard does with a flag."""

    IGNORE = auto()  # it is about caches, prompts and output
    READ = auto()  # the parser acts on it
    PASS = auto()  # it goes to the installer
    PASS_PATH = auto()  # the same, with its value made absolute
    SYNC = auto()  # it chooses what is installed from a project


class Flag(NamedTuple):
    name: str
    takes_value: bool
    handling: Handling


def _flags(handling: Handling, text: str) -> dict[str, Flag]:
    """`--index-url,-i=` is a flag with an alias that takes a value."""
    table: dict[str, Flag] = {}
    for item in text.split():
        spellings = item.removesuffix("=").split(",")
        table |= dict.fromkeys(spellings, Flag(spellings[0], item.endswith("="), handling))
    return table


NPX = {
    **_flags(
        Handling.IGNORE, "--yes,-y --quiet,-q --silent,-s --verbose --loglevel= --cache= --ignore-scripts --no-audit"
    ),
    **_flags(
        Handling.IGNORE, "--prefer-offline --prefer-online --offline --no-fund --no-update-notifier --no-progress"
    ),
    **_flags(Handling.READ, "--package,-p= --no,--no-install"),
    **_flags(Handling.PASS, "--registry= --before= --min-release-age= --legacy-peer-deps --no-strict-ssl"),
    **_flags(Handling.PASS_PATH, "--userconfig="),
}
BUNX = {
    **_flags(Handling.IGNORE, "--yes,-y --silent --verbose --ignore-scripts --trust"),
    **_flags(Handling.READ, "--package,-p= --no,--no-install --bun,-b"),
    **_flags(Handling.PASS, "--registry= --minimum-release-age= --use-system-ca"),
}
PNPM = {
    **_flags(Handling.IGNORE, "--yes,-y --silent,-s --reporter= --loglevel= --no-progress --allow-build="),
    **_flags(Handling.READ, "--package="),
    **_flags(Handling.PASS, "--registry="),
}
_UV = {
    **_flags(Handling.IGNORE, "--quiet,-q,-qq --verbose,-v,-vv --color= --no-progress --offline"),
    **_flags(
        Handling.IGNORE, "--no-cache,-n --cache-dir= --refresh --refresh-package= --reinstall --reinstall-package="
    ),
    **_flags(Handling.IGNORE, "--upgrade,-U --upgrade-package,-P= --link-mode= --compile-bytecode"),
    **_flags(Handling.READ, "--with,-w= --python,-p= --directory= --project= --isolated --env-file= --no-env-file"),
    **_flags(
        Handling.PASS, "--index= --default-index= --index-url,-i= --extra-index-url= --no-index --index-strategy="
    ),
    **_flags(Handling.PASS, "--prerelease= --resolution= --exclude-newer= --torch-backend= --no-config"),
    **_flags(Handling.PASS, "--no-build --fork-strategy= --exclude-newer-package= --no-sources"),
    **_flags(Handling.PASS, "--native-tls --system-certs --allow-insecure-host="),
    **_flags(Handling.PASS, "--managed-python --no-managed-python --no-python-downloads"),
    **_flags(Handling.PASS_PATH, "--find-links,-f= --config-file="),
}
UVX = {
    **_UV,
    **_flags(Handling.READ, "--from="),
    **_flags(Handling.PASS_PATH, "--constraints,--constraint,-c= --overrides,--override= --build-constraints,-b="),
    "--with-requirements": Flag("--requirements", True, Handling.PASS_PATH),
}
UV_RUN = {
    **_UV,
    **_flags(Handling.READ, "--module,-m --script,-s --no-project --active --no-sync"),
    **_flags(Handling.SYNC, "--frozen --locked --no-dev --extra= --all-extras --group= --all-groups --package="),
    **_flags(Handling.SYNC, "--no-group= --no-default-groups --all-packages --no-editable"),
    "--with-requirements": UVX["--with-requirements"],
}
PIPX = {
    **_flags(Handling.IGNORE, "--quiet,-q,-qq --verbose,-v,-vv --no-cache"),
    **_flags(Handling.READ, "--spec= --with= --python= --pip-args="),
    **_flags(Handling.PASS, "--index-url,-i="),
}
PIP = {
    **_flags(Handling.IGNORE, "--quiet,-q --no-cache-dir --upgrade,-U"),
    **_flags(Handling.PASS, "--index-url,-i= --extra-index-url= --no-index --pre --trusted-host="),
    **_flags(Handling.PASS_PATH, "--find-links,-f= --constraint,-c= --cert= --client-cert="),
}


class ParsedFlags(NamedTuple):
    flags: list[tuple[Flag, str]]
    rest: list[str]

    def all(self, name: str) -> list[str]:
        return [value for flag, value in self.flags if flag.name == name]

    def last(self, name: str) -> str:
        return ["", *self.all(name)][-1]


def parse(launcher: str, table: Mapping[str, Flag], words: Sequence[str], *, interspersed: bool = False) -> ParsedFlags:
    """Flags end at `--` and, unless `interspersed`, at the first other word."""
    parsed = ParsedFlags([], [])
    remaining = iter(words)
    for word in remaining:
        if word == "--":
            break
        if not word.startswith("-"):
            parsed.rest.append(word)
            if interspersed:
                continue
            break
        spelling, has_value, value = word.partition("=")
        flag = table.get(spelling)
        if flag is None or (has_value and not flag.takes_value and value != "true"):
            shown = without_credentials(word) if flag else spelling
            raise UsageError(
                f"{launcher}'s flag {shown} is not one that mcpguard can carry into the sandbox: drop it, "
                "or install the server yourself and give its program as the command"
            )
        if flag.takes_value and not has_value:
            value = next(remaining, "")
        if flag.takes_value and not value:
            raise UsageError(f"{launcher}'s flag {spelling} needs a value")
        parsed.flags.append((flag, value))
    parsed.rest.extend(remaining)
    return parsed


def is_for_sync(option: str) -> bool:
    flag = UV_RUN.get(option.partition("=")[0])
    return flag is not None and flag.handling is Handling.SYNC
