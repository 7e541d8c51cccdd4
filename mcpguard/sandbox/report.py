"""Says which walls stand: one line for the user, and a record for the log."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

from mcpguard.grants import Grants
from mcpguard.paths import is_under
from mcpguard.sandbox.environment import Environment
from mcpguard.sandbox.machine import Bubblewrap
from mcpguard.sandbox.plan import Plan, Survey
from mcpguard.sandbox.program import Program

_SHOWN = 6
_CREDENTIAL_WORDS = frozenset(
    {"TOKEN", "KEY", "APIKEY", "SECRET", "PASSWORD", "PASS", "PAT", "CREDENTIALS", "AUTH", "DSN", "URL", "URI"}
)
# What a login or a desktop sets, rather than a user for a server.
_SESSION_WORDS = frozenset(
    {
        "",
        "SHELL",
        "SHLVL",
        "OLDPWD",
        "TERM",
        "COLORTERM",
        "DISPLAY",
        "WAYLAND",
        "XDG",
        "DBUS",
        "SSH",
        "LS",
        "LC",
        "MAIL",
    }
    | {"HOSTNAME", "EDITOR", "PAGER", "GNOME", "GTK", "QT", "KDE", "TMUX", "VSCODE", "XAUTHORITY", "MCPGUARD", "PS1"}
)


class Confinement(NamedTuple):
    """All that was decided for one start."""

    program: Program
    grants: Grants
    bubblewrap: Bubblewrap
    landlock_abi: int
    survey: Survey
    plan: Plan
    environment: Environment
    memory: int
    processes: int


def describe(confinement: Confinement | None) -> dict[str, Any]:
    if confinement is None:
        return {"sandbox": False}
    grants = confinement.grants
    return {
        "sandbox": True,
        "bubblewrap": confinement.bubblewrap.path is not None,
        "landlock_abi": confinement.landlock_abi,
        "seccomp": True,
        "profile": grants.profile,
        "read": list(confinement.survey.read),
        "write": list(confinement.survey.write),
        "runtime": list(confinement.program.read),
        "network": list(map(str, grants.network)),
        "env": sorted(confinement.environment.given),
        "withheld": confinement.environment.withheld,
        "protect": grants.protect,
        "protected": [entry.path for entry in confinement.plan.holes],
        "limits": {"memory": confinement.memory, "processes": confinement.processes},
    }


def summarise(confinement: Confinement | None) -> str:
    if confinement is None:
        return "no sandbox: the server has all your files, variables and network"
    grants, environment = confinement.grants, confinement.environment
    walls = "bubblewrap, Landlock, seccomp" if confinement.bubblewrap.path else "Landlock, seccomp"
    single_files = [path for path in grants.write if os.path.isfile(path)]
    parts = {
        "read": grants.read,
        "write": [f"{path} (in place only)" if path in single_files else path for path in grants.write],
        "network": list(map(str, grants.network)),
        "variables": [name for name in (*grants.env, *grants.settings) if name not in environment.unset],
        "granted but not set": environment.unset,
        "in its command but NOT granted": _ungranted_arguments(confinement),
        f"saved in {confinement.survey.private_home}, NOT in your home:": _kept(confinement),
        "protected": list(
            dict.fromkeys(_within(grants, hole.path) for hole in confinement.plan.holes if not hole.ours)
        ),
    }
    said = [f"{label} {_some(items)}" for label, items in parts.items() if items]
    said += ["no files"] * (not grants.read and not grants.write) + ["no network"] * (not grants.network)
    if environment.withheld:
        said.append(f"withheld {_some(likely_wanted_first(environment.withheld))} (pass one with --env NAME)")
    return f"sandbox ({walls}): {'; '.join(said)}"


def _ungranted_arguments(confinement: Confinement) -> list[str]:
    """Other words that start with a slash may be no paths at all."""
    survey = confinement.survey
    return [path for path in survey.mentioned if os.path.exists(path) or is_under(path, [survey.real_home, "/tmp"])]


def _kept(confinement: Confinement) -> list[str]:
    mounts = {mount.path for mount in confinement.plan.mounts}
    return [name for name in confinement.survey.kept if f"{confinement.plan.private_home}/{name}" not in mounts]


def _within(grants: Grants, path: str) -> str:
    holders = [root for root in (*grants.read, *grants.write) if path != root and is_under(path, [root])]
    return os.path.relpath(path, min(holders, key=len)) if holders else path


def likely_wanted_first(names: Sequence[str]) -> list[str]:
    def rank(name: str) -> tuple[bool, bool]:
        words = name.upper().split("_")
        return words[0] in _SESSION_WORDS, _CREDENTIAL_WORDS.isdisjoint(words)

    return sorted(names, key=rank)


def _some(items: Sequence[str]) -> str:
    rest = len(items) - _SHOWN
    return ", ".join(items) if rest <= 1 else f"{', '.join(items[:_SHOWN])} and {rest} more"
