"""Keeps people's files apart, and the gateway's own from all of them."""

import os
from pathlib import Path
from typing import Any

from mcpguard import folders
from mcpguard.app.serve import grant_that_covers
from mcpguard.app.startup import Setup
from mcpguard.app.team.config import TeamConfig
from mcpguard.caller import Caller
from mcpguard.errors import GuardError, UsageError
from mcpguard.paths import is_under
from mcpguard.policy.personal import USER, named
from mcpguard.sandbox.program import Program
from mcpguard.state.store import KEY_VARIABLE


def make_personal_folders(setup: Setup) -> None:
    """A folder that is named `{user}` is made at its first use. No link may lead from there to another's."""
    stated: list[Any] = [setup.invocation.grants, *(layer.settings.sandbox for layer in setup.policy.layers)]
    for template in [path for each in stated for path in (*(each.read or ()), *(each.write or ())) if USER in path]:
        path, common = named(template, setup.principal), os.path.dirname(template.partition(USER)[0])
        if os.path.realpath(path) != os.path.join(os.path.realpath(common), os.path.relpath(path, common)):
            raise GuardError(f"{path} leads through a link, which could make it another person's. Remove the link.")
        if template.startswith(own := os.path.join(common, USER)) and template[len(own) :][:1] in ("", "/"):
            try:
                Path(named(own, setup.principal)).mkdir(0o700, exist_ok=True)
            except OSError as error:
                raise GuardError(f"Cannot make a person's folder in {common}: {error.strerror}.") from None


def with_own_data(program: Program, caller: Caller) -> Program:
    """The folders in which a known server keeps its data are otherwise one for all who run its package."""
    root = folders.data() / "people" / caller.storage_key(program.identity)
    moved = {shared: str(folders.private(root / str(number))) for number, shared in enumerate(program.write)}
    env = dict(program.env)
    for shared, own in moved.items():
        env |= {name: own + value.removeprefix(shared) for name, value in env.items() if is_under(value, [shared])}
    return program._replace(write=tuple(moved.values()), env=env)


def refuse_grants_of_own_files(setup: Setup, team: TeamConfig) -> None:
    site = team.site
    headers = [file for server in team.servers for file in server.invocation.header_files]
    named_files = map(os.environ.get, (KEY_VARIABLE, "PGPASSFILE"))
    logs = None if setup.log_dir.is_relative_to(folders.state()) else str(setup.log_dir)  # that one is always hidden
    for file in filter(None, [site.client_secret_file, site.key_file, *named_files, *headers, logs]):
        if grant := grant_that_covers(setup, Path(file)):
            raise UsageError(f"{setup.identity.name} may read {grant}, and so {file}. Keep that elsewhere.")
    writable = [os.path.realpath(path) for path in setup.policy.grants.write]
    if team.file and is_under(os.path.realpath(team.file), writable):
        raise UsageError(f"{setup.identity.name} could change {team.file}. Keep that elsewhere.")
