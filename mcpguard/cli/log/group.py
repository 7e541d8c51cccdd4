"""`mcpguard log` and the list of its commands."""

import click

from mcpguard.cli.log import export, search, sessions, show
from mcpguard.cli.log import replay as log_replay


@click.group(
    commands=[
        sessions.list_sessions,
        sessions.verify_sessions,
        sessions.key,
        sessions.prune,
        show.show,
        search.search,
        log_replay.replay,
        export.sql,
        export.report,
        export.export,
    ]
)
def log() -> None:
    """Search, verify and report on recorded sessions.

    A SESSION is an id, the start of one, a log file or `last`. Times are in UTC.
    """
