"""The launchers' flags, and what becomes of each. One that is not listed is refused, not guessed at."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from mcpguard.errors import UsageError
from mcpguard.launch.packages.request import without_credentials


class Use(Enum):
    IGNORE = auto()  # about caches, prompts and output
    READ = auto()  # by the parser
    PASS = auto()  # to the installer
    PASS_PATH = auto()


@dataclass(frozen=True)
class Flag:
    name: str
    takes_value: bool
    use: Use


def _flags(use: Use, text: str) -> dict[str, Flag]:
    """`--index-url,-i=` is a flag with an alias that takes a value."""
    table: dict[str, Flag] = {}
    for item in text.split():
        spellings = item.removesuffix("=").split(",")
        table |= dict.fromkeys(spellings, Flag(spellings[0], item.endswith("="), use))
    return table


NPX = {
    **_flags(Use.IGNORE, "--yes,-y --quiet,-q --silent,-s --verbose --loglevel= --cache= --ignore-scripts --no-audit"),
    **_flags(Use.IGNORE, "--prefer-offline --prefer-online --offline --no-fund --no-update-notifier --no-progress"),
    **_flags(Use.READ, "--package,-p= --no,--no-install"),
    **_flags(Use.PASS, "--registry= --before= --min-release-age= --legacy-peer-deps --no-strict-ssl"),
    **_flags(Use.PASS_PATH, "--userconfig="),
}
_UV = {
    **_flags(Use.IGNORE, "--quiet,-q,-qq --verbose,-v,-vv --color= --no-progress --isolated --no-env-file --offline"),
    **_flags(Use.IGNORE, "--no-cache,-n --cache-dir= --refresh --refresh-package= --reinstall --reinstall-package="),
    **_flags(Use.IGNORE, "--upgrade,-U --upgrade-package,-P= --link-mode= --compile-bytecode --no-build"),
    **_flags(Use.READ, "--with,-w= --python,-p= --directory= --project="),
    **_flags(Use.PASS, "--index= --default-index= --index-url,-i= --extra-index-url= --no-index --index-strategy="),
    **_flags(Use.PASS, "--prerelease= --resolution= --exclude-newer= --torch-backend= --no-config"),
    **_flags(Use.PASS, "--native-tls --system-certs --allow-insecure-host="),
    **_flags(Use.PASS, "--managed-python --no-managed-python --no-python-downloads"),
    **_flags(Use.PASS_PATH, "--find-links,-f= --config-file="),
}
UVX = {
    **_UV,
    **_flags(Use.READ, "--from="),
    **_flags(Use.PASS_PATH, "--constraints,--constraint,-c= --overrides,--override= --build-constraints,-b="),
    "--with-requirements": Flag("--requirements", True, Use.PASS_PATH),
}
UV_RUN = {
    **_UV,
    **_flags(Use.IGNORE, "--frozen --locked --no-sync --no-dev --extra= --all-extras --group= --package= --script,-s"),
    **_flags(Use.READ, "--module,-m --no-project --active"),
}
PIPX = {
    **_flags(Use.IGNORE, "--quiet,-q,-qq --verbose,-v,-vv --no-cache"),
    **_flags(Use.READ, "--spec= --with= --python= --pip-args="),
    **_flags(Use.PASS, "--index-url,-i="),
}
PIP = {
    **_flags(Use.IGNORE, "--quiet,-q --no-cache-dir --upgrade,-U"),
    **_flags(Use.PASS, "--index-url,-i= --extra-index-url= --no-index --pre --trusted-host="),
    **_flags(Use.PASS_PATH, "--find-links,-f= --constraint,-c= --cert= --client-cert="),
}


@dataclass
class Parsed:
    flags: list[tuple[Flag, str]] = field(default_factory=list)
    rest: list[str] = field(default_factory=list)

    def all(self, name: str) -> list[str]:
        return [value for flag, value in self.flags if flag.name == name]

    def last(self, name: str) -> str:
        return ["", *self.all(name)][-1]


def parse(launcher: str, table: Mapping[str, Flag], words: Sequence[str], *, interspersed: bool = False) -> Parsed:
    """Flags end at `--` and, unless `interspersed`, at the first other word."""
    parsed = Parsed()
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
    parsed.rest += remaining
    return parsed
