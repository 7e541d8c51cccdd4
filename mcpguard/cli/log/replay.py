"""`log replay`: what another policy would have made of recorded sessions."""

import dataclasses
import functools
import itertools
import json
from collections.abc import Iterator, Sequence
from datetime import datetime
from decimal import Decimal
from typing import Any, cast

import click

from mcpguard.audit.describe import subject
from mcpguard.audit.reader import Archive, LoggedSession
from mcpguard.audit.records import LoggedRule
from mcpguard.caller import Caller
from mcpguard.cli.log.options import open_archive, progress, require_sessions, session_options, since_option
from mcpguard.cli.options import json_option
from mcpguard.cli.output import counted, print_columns, print_json
from mcpguard.grants import Grants
from mcpguard.identity import Identity
from mcpguard.protocol.wire import Malformed


@click.command()
@session_options
@click.option("-p", "--policy", "policies", multiple=True, required=True, metavar="FILE_OR_NAME", help="A layer.")
@since_option
@json_option
def replay(log_dirs: list[str], names: list[str], policies: list[str], since: datetime | None, as_json: bool) -> None:
    """List the verdicts that another policy would change. No server is started."""
    archive, sessions = open_archive(log_dirs, names, since)
    require_sessions(archive, sessions)
    with progress(archive, sessions, "Replaying"):
        changes = list(_changes(archive, sessions, policies))
    if as_json:
        print_json(changes)
        return
    if changes:
        print_columns(["SESSION:LINE", "SERVER", "MESSAGE", "WAS", "WOULD BE", "WHY"], map(_row, changes))
    unknown = sum(change["unknowable"] is not None for change in changes)
    click.echo(
        f"{counted(len(changes) - unknown, 'verdict')} would change in {counted(len(sessions), 'session')}; "
        f"{unknown:,} cannot be known from the log."
    )


def _changes(archive: Archive, sessions: Sequence[LoggedSession], policies: Sequence[str]) -> Iterator[dict[str, Any]]:
    from mcpguard.guard.replay import replay
    from mcpguard.policy.files import load_policy

    policy_for = functools.cache(lambda identity, caller: load_policy(policies, Grants(), identity, principal=caller))
    for session in sessions:
        # The standard parser, since replay needs exact numbers and half emojis as they were.
        records = (json.loads(line.decode(errors="replace"), parse_float=Decimal) for line, _ in archive.read(session))
        if not session.start.seq:
            archive.complain(session.path, "has no start record, so it cannot be replayed")
        try:
            first = list(itertools.islice(records, 1))
            policy = policy_for(_identity(session), Caller.from_record(first[0]) if first else None)
            for change in replay(itertools.chain(first, records), policy):
                fields = dataclasses.asdict(change) | {"rules": [rule._asdict() for rule in change.rules]}
                yield {"session": session.id, "server": session.start.server, **fields}
        except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, Malformed):
            archive.complain(session.path, "has a record that no guard wrote; its replay stops there")


def _identity(session: LoggedSession) -> Identity:
    start = session.start
    kind, _, source = (start.source or "program:").partition(":")
    return Identity(start.server or "", cast(Any, kind), source, start.server_version, tuple(start.command or ()))


def _row(change: dict[str, Any]) -> list[object]:
    rules = ", ".join(str(LoggedRule(rule["id"], rule["file"], rule["line"])) for rule in change["rules"])
    return [
        f"{change['session'][:8]}:{change['seq']}",
        change["server"],
        subject(change["direction"], change["method"], change["tool"]),
        change["before"],
        "unknown" if change["unknowable"] else change["after"],
        change["unknowable"] or rules,
    ]
