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
from mcpguard.hosts.wrapping import ConfigChange, EntryChange, Wrapper, check_plan, unwrap_plan
from mcpguard.notices import redactor, tell_user
from mcpguard.terminal import printable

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
    files = _config_files(config)
    if check:
        results = _plan(files, check_plan)
        _report(results, as_json)
        unguarded = any(outcome.after.status == "unguarded" for result in results for outcome in result.outcomes)
        raise SystemExit(_exit_status(results) or int(unguarded))
    wrapper = Wrapper(_guard_path())
    wrapper.reserve_names(files)
    _change(_plan(files, wrapper.plan), yes, as_json)


@click.command()
@_config
@_yes
@_json
def unwrap(config: Path | None, yes: bool, as_json: bool) -> None:
    """Take the guard out of CONFIG, or out of every host's config that is found."""
    _change(_plan(_config_files(config), unwrap_plan), yes, as_json)


@dataclass
class _Result:
    """What became of one config."""

    file: catalog.ConfigFile
    plan: ConfigChange | None = None
    error: GuardError | None = None
    backup: Path | None = None
    outcomes: Sequence[EntryChange] = field(default_factory=list)


def _config_files(config: Path | None) -> list[catalog.ConfigFile]:
    return [catalog.describe_file(config)] if config else catalog.find_configs()


def _plan(files: Sequence[catalog.ConfigFile], planner: Callable[[Config], ConfigChange]) -> list[_Result]:
    """One broken file does not keep the others from being handled."""
    results = [_Result(file) for file in files]
    for result in results:
        try:
            result.plan = planner(Config.read(result.file))
            result.outcomes = result.plan.outcomes
        except GuardError as error:
            result.error = error
    return results


def _change(results: Sequence[_Result], yes: bool, as_json: bool) -> None:
    pending = [(result, result.plan) for result in results if result.plan and result.plan.is_change]
    if not as_json:
        _report(results, as_json)
        if not pending:
            click.echo("Nothing to change.")
        elif not (yes or click.confirm(f"Write {len(pending)} file{'s' * (len(pending) > 1)}?")):
            raise SystemExit(1)
    for result, plan in pending if yes or not as_json else ():
        try:
            result.backup = plan.apply()
        except GuardError as error:
            result.error = error
        if as_json:
            continue
        if result.error:
            tell_user(str(result.error))
        else:
            _echo(f"Wrote {result.file.path}. Restart the host to take it up. Backup: {result.backup}")
    if as_json:
        _report(results, as_json)
    raise SystemExit(_exit_status(results))


def _exit_status(results: Sequence[_Result]) -> int:
    return max((result.error.exit_status for result in results if result.error), default=0)


def _report(results: Sequence[_Result], as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps({"configs": [_as_json(result) for result in results]}, indent=2))
        return
    if not any(result.outcomes or result.error for result in results):
        click.echo("Found no MCP servers. To use a config that is somewhere else, give its path.")
    for result in results:
        if result.error:
            tell_user(str(result.error))
        elif result.outcomes:
            _echo(f"{result.file.path} ({result.file.host.title})", bold=True)
            for line in _diff(result):
                _echo(line, fg=_COLOURS.get(line[0]))
            for outcome in result.outcomes:
                verb = "will be " if outcome.is_change else ""
                _echo(f"  {outcome.after.name}: {verb}{_STATUS[outcome.after.status]}")
                for note in outcome.notes:
                    _echo(f"    {_scrub(note)}")
            click.echo()


def _as_json(result: _Result) -> dict[str, Any]:
    servers = [
        {
            "name": outcome.before.name,
            "location": outcome.before.location,
            "status": (outcome.after if result.backup else outcome.before).status,
            "proposed": outcome.after.status if outcome.is_change else None,
            "notes": [_scrub(note) for note in outcome.notes],
        }
        for outcome in result.outcomes
    ]
    return {
        "path": str(result.file.path),
        "host": result.file.host.id,
        "servers": servers,
        "diff": "\n".join(_diff(result)),
        "backup": result.backup and str(result.backup),
        "error": result.error and _scrub(str(result.error)),
    }


def _diff(result: _Result) -> list[str]:
    changes = [outcome for outcome in result.outcomes if outcome.is_change]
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
