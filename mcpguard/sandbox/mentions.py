"""The paths that a server's command and variables name. The user means their own files by those."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise

from mcpguard.paths import is_under
from mcpguard.sandbox.plan import FRESH

_FILE_URL = re.compile(r"\A(?:file:(?://)?|(?:sqlite|duckdb)[\w+]*:/{0,3})([^?]*).*")
_SCRATCH = re.compile(r"(?i)(?:\A|[-_])(?:cache|te?mp|logs?|socket|pid|lock)(?:dir|file)?(?:\Z|[-_])")
_SCRATCH_FILES = (".log", ".sock", ".pid", ".lock")


def ungranted(
    argv: Sequence[str], variables: Mapping[str, str], opened: Sequence[str], *, cwd: str, private_home: str
) -> tuple[str, ...]:
    """Real paths, existing or not, without those for which the server's own folders do as well."""
    home = os.path.realpath(os.path.expanduser("~"))
    found = list(_paths(_options(argv), cwd))
    # A variable such as HOME or VIRTUAL_ENV says where things are, not where to save.
    found += [
        path
        for path in _paths(variables.items(), cwd)
        if not any(is_under(each, [path]) for each in (home, "/tmp", *opened))
    ]

    def is_own(path: str) -> bool:
        if not path.startswith(f"{home}/."):
            return False
        has_its_own = os.path.lexists(private_home + path.removeprefix(home))
        return has_its_own or not os.path.exists(path) or is_under(path, [f"{home}/.cache"])

    return tuple(path for path in dict.fromkeys(found) if not is_under(path, opened) and not is_own(path))


def with_real_home(word: str, users: Sequence[str]) -> str:
    """Spell out a `~` that leads into `users`, for a server whose own `~` lies elsewhere."""
    name, equals, value = word.rpartition("=")
    path = os.path.expanduser(value)
    return name + equals + path if f"{value}/".startswith("~/") and is_under(os.path.realpath(path), users) else word


def _options(argv: Sequence[str]) -> Iterator[tuple[str, str]]:
    for before, word in pairwise(argv):
        name, _, value = word.partition("?")[0].rpartition("=")
        yield name or (before if before.startswith("-") and "=" not in before else ""), value


def _paths(options: Iterable[tuple[str, str]], cwd: str) -> Iterator[str]:
    for name, value in options:
        path = _FILE_URL.sub(r"\1", value)
        is_scratch = _SCRATCH.search(name) or path.endswith(_SCRATCH_FILES) or is_under(path, FRESH)
        if path and f"{path}/".startswith(("/", "~/", "./", "../")) and "\0" not in path and not is_scratch:
            yield os.path.realpath(os.path.join(cwd, os.path.expanduser(path)))
