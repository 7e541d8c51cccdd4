"""`log search`: records across sessions, by text, by filter or by a leaked secret."""

import getpass
import sys
from pathlib import Path
from typing import Any

import click

from mcpguard.audit import describe
from mcpguard.audit.reader import LoggedSession, is_log
from mcpguard.audit.records import Record, decode
from mcpguard.audit.search import Query, as_logged
from mcpguard.audit.search import search as find
from mcpguard.cli.log.options import TimeOrAge, open_archive, progress, session_options
from mcpguard.cli.log.show import COLOURS, print_record
from mcpguard.cli.options import json_option
from mcpguard.cli.output import counted
from mcpguard.errors import UsageError
from mcpguard.notices import tell_user
from mcpguard.terminal import printable

_DECISIONS = ["allow", "warn", "redact", "ask", "deny", "drop"]
_EVENTS = ["start", "message", "sandbox", "stderr", "stdout", "consent", "pins", "policy", "checkpoint", "end"]


@click.command()
@click.argument("text", required=False)
@session_options
@click.option("--session", "more_names", multiple=True, help="Search this session, for when there is no TEXT.")
@click.option("--secret", is_flag=True, help="Read a leaked value from stdin, and find where it was seen.")
@click.option("--server", multiple=True, metavar="GLOB", help="The server's name, or its source, such as npm:*.")
@click.option("--tool", multiple=True, metavar="GLOB", help="A tool, a prompt or a resource's URI.")
@click.option("--decision", multiple=True, type=click.Choice(_DECISIONS, case_sensitive=False))
@click.option("--rule", multiple=True, metavar="GLOB", help="A rule's id.")
@click.option("--finding", multiple=True, metavar="GLOB", help="A finding's category or kind.")
@click.option("--host", multiple=True, metavar="GLOB", help="A host or address that a server reached or tried.")
@click.option("--user", multiple=True, metavar="GLOB")
@click.option("--machine", multiple=True, metavar="GLOB", help="Where the guard ran.")
@click.option("--event", multiple=True, type=click.Choice(_EVENTS, case_sensitive=False))
@click.option("--since", type=TimeOrAge(), help="An age, such as 2h, or a UTC time.")
@click.option("--until", type=TimeOrAge())
@json_option
def search(
    log_dirs: list[str], names: list[str], more_names: list[str], secret: bool, as_json: bool, **filters: Any
) -> None:
    """Find records across sessions.

    TEXT is matched in any letter case. Every filter must hold; one that is repeated takes any of its values.
    Alone, `last` or a log's file names the session; write `Last` to find that word.
    """
    if not (names or more_names) and _names_a_session(filters["text"] or ""):
        names, filters["text"] = [filters["text"]], None
    archive, sessions = open_archive(log_dirs, [*names, *more_names])
    leak = _LeakedSecret(sessions) if secret else None
    query = Query(**filters, traces=leak.traces if leak else ())
    sessions = list(filter(query.admits, sessions))
    found = sessions_with_hits = 0
    with progress(archive, sessions, "Searching"):
        for session in sessions:
            before = found
            for line, record in find(archive, session, query):
                found += 1
                if leak:
                    line = leak.hide(line)
                    record = decode(line) or Record(record.seq, record.time, record.session, record.event)
                if as_json:
                    print_record(line)
                else:
                    _print_hit(session, record, query.text)
            sessions_with_hits += found > before
    if not as_json:
        sys.stdout.flush()
        click.echo(
            f"{counted(found, 'record')} in {sessions_with_hits:,} of {counted(len(sessions), 'session')}", err=True
        )


def _names_a_session(text: str) -> bool:
    return text == "last" or (text.endswith(".jsonl") and is_log(Path(text)))


class _LeakedSecret:
    """A secret, and what it leaves in a log: its fingerprint or, if no detector knew it, itself."""

    def __init__(self, sessions: list[LoggedSession]) -> None:
        from mcpguard.audit.verify import trusted_keys
        from mcpguard.detect.keys import installation_key
        from mcpguard.detect.scanner import Scanner

        given = (
            getpass.getpass("Secret: ")
            if sys.stdin.isatty()
            else sys.stdin.buffer.read().decode("utf-8-sig", "replace")
        )
        self._value = given.strip().replace("\r\n", "\n")
        if not self._value:
            raise UsageError("--secret reads the value from stdin, which was empty.")
        scanner = Scanner(installation_key())
        # It may come with its surroundings, as in NAME=value or a URL.
        profile = scanner.profile(hidden_text=False, injection=False, pii=True, patterns={})
        inside = scanner.scan(self._value, b'"%b"' % as_logged(self._value), profile)
        fingerprints = {scanner.fingerprint(self._value), *(it.fingerprint for it in inside if it.fingerprint)}
        self.traces = [*fingerprints, self._value]
        ours = trusted_keys(())
        if foreign := sum(session.start.public_key not in ours for session in sessions if session.start.public_key):
            tell_user(
                f"{counted(foreign, 'session')} came from other installations, whose fingerprints differ from ours. "
                "To search those, run this command where they were recorded."
            )

    def hide(self, line: bytes) -> bytes:
        return line.replace(as_logged(self._value), b"[THE SECRET, NOT REDACTED IN THE LOG]")


def _print_hit(session: LoggedSession, record: Record, text: str | None) -> None:
    grounds = describe.reasons(record)
    place = f"{describe.timestamp(record.time)[:19]}  {session.id[:8]}:{record.seq:<5} {session.start.server or '':<12}"
    line = printable(f"{place} {describe.tag(record):<8} {describe.headline(record)}{grounds and f'  [{grounds}]'}")
    print(click.style(line, fg=COLOURS.get(describe.level(record))) if sys.stdout.isatty() else line)
    if text and text.lower() not in line.lower() and (body := record.body_text() or record.text):
        print(f"    {printable(describe.around(body, as_logged(text).decode(), 140))}")
