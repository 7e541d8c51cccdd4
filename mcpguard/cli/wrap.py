"""`mcpguard wrap` and `mcpguard unwrap`."""

import json
import os
import sys
import sysconfig
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import click

from mcpguard.errors import GuardError, UsageError
from mcpguard.hosts import catalog, diff
from mcpguard.hosts.config import Config
from mcpguard.hosts.entries import Unsupported
from mcpguard.hosts.plans import Outcome, Plan, Wrapper, check_plan, unwrap_plan
from mcpguard.hosts.proposals import Recognised
from mcpguard.launch.command_line import CommandLine, entry_point, shell_commands, shell_script
from mcpguard.launch.command_line import unwrap as unwrap_line
from mcpguard.launch.packages import launchers
from mcpguard.launch.parsing import container_image, refuse_unsupported
from mcpguard.notices import redactor, tell_user
from mcpguard.sandbox.protect import CREDENTIALS
from mcpguard.terminal import printable
from mcpguard.transport.http_client.connect import checked_url

_config = click.argument("config", required=False, type=click.Path(exists=True, dir_okay=False, path_type=Path))
_yes = click.option("--yes", "-y", is_flag=True, help="Write without asking.")
_json = click.option("--json", "as_json", is_flag=True, help="Print JSON. Writes only with --yes.")

_STATUS = {
    "guarded": "guarded",
    "remote": "guarded, remote",
    "unsandboxed": "guarded, not sandboxed",
    "unguarded": "UNGUARDED",
}
_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


@click.command()
@_config
@_yes
@click.option("--check", is_flag=True, help="Change nothing, and exit with 1 if any server is unguarded.")
@_json
def wrap(config: Path | None, yes: bool, check: bool, as_json: bool) -> None:
    """Put the guard in front of each server in CONFIG, or in every host's config that is found."""
    if check and yes:
        raise UsageError("--check changes nothing, so it does not go with --yes.")
    places = _places(config)
    if check:
        files = _plan(places, check_plan)
        _report(files, as_json)
        unguarded = any(outcome.after.status == "unguarded" for file in files for outcome in file.outcomes)
        raise SystemExit(_exit_status(files) or int(unguarded))
    wrapper = Wrapper(_guard_path(), _recognise, _check_url, CREDENTIALS)
    wrapper.reserve_names(places)
    _change(_plan(places, wrapper.plan), yes, as_json)


@click.command()
@_config
@_yes
@_json
def unwrap(config: Path | None, yes: bool, as_json: bool) -> None:
    """Take the guard out of CONFIG, or out of every host's config that is found."""
    _change(_plan(_places(config), unwrap_plan), yes, as_json)


@dataclass
class _File:
    place: catalog.Place
    plan: Plan | None = None
    error: GuardError | None = None
    backup: Path | None = None
    outcomes: Sequence[Outcome] = field(default_factory=list)


def _places(config: Path | None) -> list[catalog.Place]:
    return [catalog.place(config)] if config else catalog.find()


def _plan(places: Sequence[catalog.Place], planner: Callable[[Config], Plan]) -> list[_File]:
    """One broken file does not keep the others from being handled."""
    files = [_File(place) for place in places]
    for file in files:
        try:
            file.plan = planner(Config.read(file.place))
            file.outcomes = file.plan.outcomes
        except GuardError as error:
            file.error = error
    return files


def _change(files: Sequence[_File], yes: bool, as_json: bool) -> None:
    pending = [(file, file.plan) for file in files if file.plan and file.plan.is_change]
    if not as_json:
        _report(files, as_json)
        if not pending:
            click.echo("Nothing to change.")
        elif not (yes or click.confirm(f"Write {len(pending)} file{'s' * (len(pending) > 1)}?")):
            raise SystemExit(1)
    for file, plan in pending if yes or not as_json else ():
        try:
            file.backup = plan.apply()
        except GuardError as error:
            file.error = error
        if as_json:
            continue
        if file.error:
            tell_user(str(file.error))
        else:
            _echo(f"Wrote {file.place.path}. Restart the host to take it up. Backup: {file.backup}")
    if as_json:
        _report(files, as_json)
    raise SystemExit(_exit_status(files))


def _exit_status(files: Sequence[_File]) -> int:
    return max((file.error.exit_status for file in files if file.error), default=0)


def _report(files: Sequence[_File], as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps({"configs": [_as_json(file) for file in files]}, indent=2))
        return
    if not any(file.outcomes or file.error for file in files):
        click.echo("Found no MCP servers. To use a config that is somewhere else, give its path.")
    for file in files:
        if file.error:
            tell_user(str(file.error))
        elif file.outcomes:
            _echo(f"{file.place.path} ({file.place.host.title})", bold=True)
            for line in _diff(file):
                _echo(line, fg=_COLOURS.get(line[0]))
            for outcome in file.outcomes:
                verb = "will be " if outcome.is_change else ""
                _echo(f"  {outcome.after.name}: {verb}{_STATUS[outcome.after.status]}")
                for note in outcome.notes:
                    _echo(f"    {_scrub(note)}")
            click.echo()


def _as_json(file: _File) -> dict[str, Any]:
    servers = [
        {
            "name": outcome.before.name,
            "location": outcome.before.location,
            "status": (outcome.after if file.backup else outcome.before).status,
            "proposed": outcome.after.status if outcome.is_change else None,
            "notes": [_scrub(note) for note in outcome.notes],
        }
        for outcome in file.outcomes
    ]
    return {
        "path": str(file.place.path),
        "host": file.place.host.id,
        "servers": servers,
        "diff": "\n".join(_diff(file)),
        "backup": file.backup and str(file.backup),
        "error": file.error and _scrub(str(file.error)),
    }


def _diff(file: _File) -> list[str]:
    changes = [outcome for outcome in file.outcomes if outcome.is_change]
    return [line for one in changes for line in diff.lines(one.before, one.after, redactor().scrub_command)]


def _echo(text: str, **style: Any) -> None:
    click.secho(printable(text), **style)


def _scrub(text: str) -> str:
    return str(redactor().scrub(text))


def _guard_path() -> str:
    """Hosts start servers with a short PATH. A link such as ~/.local/bin/mcpguard is kept: it outlives upgrades."""
    for path in (os.path.abspath(sys.argv[0]), os.path.join(sysconfig.get_path("scripts"), "mcpguard")):
        if os.path.basename(path) == "mcpguard" and os.path.isfile(path):
            return path
    raise GuardError("Cannot find the mcpguard command. Install it, and run `mcpguard wrap`.")


def _check_url(url: str) -> None:
    if _scrub(url) != url:
        raise Unsupported("its URL seems to hold a secret, and command lines are public: move it to a header")
    try:
        checked_url(url, plain_hosts="")
    except UsageError as error:
        raise Unsupported(f"`run --url` would refuse it: {str(error).splitlines()[0].rstrip('.')}") from None


def _recognise(command: Sequence[str]) -> Recognised:
    """Reads the line as `run` will, but looks nothing up: the host's PATH and placeholders are not ours."""
    line = unwrap_line(CommandLine(tuple(command)))
    if image := container_image(line):
        return Recognised(image, (), f"{line.name} starts the server, so only its container can confine it")
    try:
        refuse_unsupported(line)
        launch = launchers.parse(line)
        if any(map(launchers.parse, shell_commands(line, shell_script(line) or ""))):
            raise UsageError("its package launcher is inside a shell script: make the launcher the entry's command")
    except UsageError as error:
        raise Unsupported(str(error).rstrip(".")) from None
    runs = entry_point(line)
    program = launch.request.without_credentials().package if launch else runs.module or line.words[runs.index or 0]
    arguments = launch.arguments if launch else line.words[(runs.index or 0) + 1 :]
    return Recognised(program, arguments, None if sys.platform == "linux" else "the sandbox needs Linux")
