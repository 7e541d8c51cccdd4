"""`log show`: one session as a timeline."""

import sys
from collections.abc import Iterable

import click

from mcpguard.audit import describe
from mcpguard.audit.describe import Level
from mcpguard.audit.reader import Archive, LoggedSession
from mcpguard.audit.records import Record
from mcpguard.audit.timeline import Pairing, timeline
from mcpguard.cli.log.options import open_archive, session_options
from mcpguard.cli.options import json_option
from mcpguard.cli.output import print_json_text
from mcpguard.errors import UsageError
from mcpguard.terminal import printable

COLOURS = {Level.NOTICE: "blue", Level.WARNING: "yellow", Level.ALERT: "red"}
_INDENT = " " * 31


@click.command()
@session_options
@click.option("-f", "--follow", is_flag=True, help="Keep printing until the session ends.")
@click.option("--full", is_flag=True, help="Print each message as it was logged.")
@json_option
def show(log_dirs: list[str], names: list[str], follow: bool, full: bool, as_json: bool) -> None:
    """Show a session as a timeline. Default: the last."""
    archive, sessions = open_archive(log_dirs, names or ["last"])
    if follow and len(sessions) > 1:
        raise UsageError("--follow takes one session.")
    for session in sessions:
        if as_json:
            for line, _ in archive.read(session, live=follow):
                print_record(line)
                if follow:
                    sys.stdout.flush()
        else:
            _show_timeline(archive, session, follow=follow, full=full)


def _show_timeline(archive: Archive, session: LoggedSession, *, follow: bool, full: bool) -> None:
    start = session.start
    about = {
        "session": session.id,
        "started": f"{describe.timestamp(start.time)} UTC",
        "server": describe.join_words(start.server, start.source, start.server_version),
        "user": describe.join_words(start.user, start.machine and f"on {start.machine}"),
        "host": start.host_program,
        "policy": start.policy_digest,
        "file": str(session.path),
    }
    for name, value in about.items():
        if value:
            click.echo(f"{click.style(f'{name:<8}', bold=True)}{printable(value)}")
    click.echo(f"\n{'LINE':>6}  TIME")
    records = (record for _, record in archive.read(session, live=follow) if record.event != "checkpoint")
    ended = False
    for record, is_first, note in (_in_log_order if follow else _paired)(records):
        ended = record.event == "end"
        _print_step(record, is_first, note, full=full)
    if not ended:
        click.secho(
            "The session is still running." if session.is_live() else "The log stops without an end.", bold=True
        )


def _paired(records: Iterable[Record]) -> Iterable[tuple[Record, bool, str]]:
    """Each record, whether it begins an entry, and a note."""
    for item in timeline(records):
        yield item.first, True, " (no answer)" if item.is_open else ""
        yield from ((record, False, "") for record in item.records[1:])


def _in_log_order(records: Iterable[Record]) -> Iterable[tuple[Record, bool, str]]:
    pairing = Pairing()
    previous = None
    for record in records:
        item = pairing.add(record)
        is_first = item.first is record
        yield record, is_first, "" if is_first or item is previous else f" (for line {item.first.seq})"
        previous = item


def _print_step(record: Record, is_first: bool, note: str, *, full: bool) -> None:
    colour = COLOURS.get(describe.level(record))
    place = click.style(f"{record.seq:>6}  {describe.timestamp(record.time)[11:]}", dim=True)
    tag = printable(describe.tag(record)) if is_first else ""
    text = describe.headline(record) if is_first else f"  {describe.step(record)}"
    click.echo(
        f"{place}  {click.style(f'{tag:<8}', fg=colour, bold=True)} {click.style(printable(text), fg=colour)}{note}"
    )
    for extra in (describe.reasons(record), (record.body_text() or record.text) if full else None):
        if extra:
            click.echo(f"{_INDENT}  {click.style(printable(extra), dim=True)}")


def print_record(line: bytes) -> None:
    print_json_text(line.strip().decode(errors="replace"))
