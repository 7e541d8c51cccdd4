"""`log sql`, `log report` and `log export`: logs in other shapes. Each loads its library only when it runs."""

import sys
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

import click

from mcpguard import folders
from mcpguard.audit.export.spreadsheet import write_csv
from mcpguard.audit.reader import Archive, LoggedSession
from mcpguard.audit.tables import TABLES
from mcpguard.audit.verify import trusted_keys
from mcpguard.cli.log.options import (
    key_option,
    open_archive,
    private_output,
    progress,
    require_sessions,
    session_options,
    since_option,
)
from mcpguard.cli.options import json_option
from mcpguard.cli.output import counted, print_columns, print_json, print_json_text
from mcpguard.errors import GuardError, UsageError
from mcpguard.extras import require_extra
from mcpguard.notices import tell_user
from mcpguard.terminal import printable


@click.command()
@click.argument("query")
@session_options
@since_option
@json_option
def sql(query: str, log_dirs: list[str], names: list[str], since: datetime | None, as_json: bool) -> None:
    """Run a DuckDB query, or the one on stdin for `-`.

    The views are sessions, calls, findings, connections and records. Try: mcpguard log sql 'DESCRIBE calls'
    """
    require_extra("sql", "`log sql`")
    from mcpguard.audit.export import sql

    if query == "-":
        query = sys.stdin.buffer.read().decode("utf-8-sig", "replace")
    archive, sessions = open_archive(log_dirs, names, since)
    tables = sql.tables_in(query)
    with (
        progress(archive, sessions, "Loading", passes=len(tables)),
        sql.database(archive, sessions, tables) as database,
    ):
        if as_json:
            print_json_text(f"[{','.join(sql.as_json(database, query))}]")
        elif (result := sql.as_text(database, query))[0]:
            print_columns(*result)


@click.command()
@session_options
@click.option("-o", "--output", type=Path, required=True, metavar="FILE.html")
@since_option
@key_option
@json_option
def report(
    log_dirs: list[str], names: list[str], output: Path, since: datetime | None, keys: list[str], as_json: bool
) -> None:
    """Write one offline HTML page about some sessions, or all."""
    from mcpguard.audit.report.page import render
    from mcpguard.audit.report.summary import Summary

    archive, sessions = open_archive(log_dirs, names, since)
    require_sessions(archive, sessions)
    summary = Summary(archive, trusted_keys(keys))
    with progress(archive, sessions, "Reading", passes=2):
        for session in reversed(sessions):
            summary.add(session)
    with private_output(output) as page:
        page.writelines(render(summary))
    if as_json:
        print_json({"sessions": len(sessions), "files": [str(output)]})
    else:
        click.echo(printable(f"Wrote {output}, about {counted(len(sessions), 'session')}."), err=True)


@click.command()
@session_options
@click.option(
    "--format",
    "kind",
    type=click.Choice(["parquet", "csv", "otlp"], case_sensitive=False),
    help="Default: as the output's name ends, or otlp with --endpoint.",
)
@click.option("-o", "--output", type=Path, help="FILE.csv or FILE.parquet for one table, or a folder for all.")
@click.option("--table", type=click.Choice(list(TABLES), case_sensitive=False), help="Default for a file: calls.")
@click.option("--endpoint", metavar="URL", help="An OTLP/HTTP collector.")
@since_option
@json_option
def export(
    log_dirs: list[str],
    names: list[str],
    kind: str | None,
    output: Path | None,
    table: str | None,
    endpoint: str | None,
    since: datetime | None,
    as_json: bool,
) -> None:
    """Write Parquet or CSV, or send to an OpenTelemetry collector."""
    suffix = output.suffix.lower().removeprefix(".") if output else None
    one_file = suffix in ("csv", "parquet")
    kind = kind or (suffix if one_file else "otlp" if endpoint else None)
    archive, sessions = open_archive(log_dirs, names, since)
    require_sessions(archive, sessions)
    done: dict[str, object]
    if kind == "otlp" and endpoint and not output:
        sent = _send(archive, sessions, endpoint)
        done, outcome = {"records": sent}, f"Sent {counted(sent, 'record')}"
    elif kind in ("csv", "parquet") and output and not endpoint and (suffix == kind or not one_file):
        files = {table or "calls": output} if one_file else _files_in(output, [table] if table else list(TABLES), kind)
        with progress(archive, sessions, "Exporting", passes=len(files)):
            (_write_csv if kind == "csv" else _write_parquet)(archive, sessions, files)
        paths = list(map(str, files.values()))
        done, outcome = {"files": paths}, f"Wrote {', '.join(paths)}"
    else:
        raise UsageError(
            "Give one destination: -o FILE.csv, -o FILE.parquet, --format csv|parquet -o FOLDER, or --endpoint URL."
        )
    if as_json:
        print_json({"sessions": len(sessions), **done})
    else:
        click.echo(printable(f"{outcome}, from {counted(len(sessions), 'session')}."))


def _files_in(folder: Path, tables: Sequence[str], kind: str) -> dict[str, Path]:
    try:
        folders.private(folder)
    except OSError as error:
        raise GuardError(f"Cannot create the folder {folder}: {error.strerror}.") from None
    return {name: folder / f"{name}.{kind}" for name in tables}


def _write_csv(archive: Archive, sessions: Sequence[LoggedSession], files: dict[str, Path]) -> None:
    for name, path in files.items():
        table = TABLES[name]
        with private_output(path, "utf-8-sig") as output:  # without the mark, Excel guesses a legacy encoding
            write_csv(output, list(table.columns), (row for it in sessions for row in table.rows(archive, it)))


def _write_parquet(archive: Archive, sessions: Sequence[LoggedSession], files: dict[str, Path]) -> None:
    require_extra("sql", "Parquet")
    from mcpguard.audit.export import sql

    with sql.database(archive, sessions, files) as database:
        for name, path in files.items():
            with private_output(path):  # DuckDB keeps the mode of a file that is there
                database.view(name).write_parquet(str(path.absolute()), compression="zstd", use_tmp_file=False)


def _send(archive: Archive, sessions: Sequence[LoggedSession], endpoint: str) -> int:
    require_extra("otlp", "OTLP")
    from mcpguard.audit.export.otlp import Collector, Shipment

    if not endpoint.lower().startswith(("http://", "https://")):
        raise UsageError("--endpoint takes the URL of an OTLP/HTTP collector, such as http://collector:4318")
    collector = Collector(endpoint)
    sent = 0

    def deliver(shipment: Shipment, session: LoggedSession) -> None:
        if not shipment.send():
            raise GuardError(
                f"The collector at {endpoint} did not take session {session.id}. The earlier ones are sent; "
                f"to go on from there, add --since {session.start.time.isoformat()}"
            )

    with progress(archive, sessions, "Sending"):
        for session in sessions:
            shipment = Shipment(collector, session.start)
            for line, record in archive.read(session):
                shipment.add(line, record)
                sent += 1
                if shipment.is_full:
                    deliver(shipment, session)
            if not session.is_live():
                shipment.finish()
            deliver(shipment, session)
    if collector.refused_spans:
        tell_user("The collector took every log record, but not every span. Does it have a pipeline for traces?")
    return sent
