"""`mcpguard run`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from mcpguard.cli.options import guard_options
from mcpguard.errors import UsageError
from mcpguard.startup import Invocation, prepare, start_server

if TYPE_CHECKING:
    from mcpguard.transport.peer import ServerPeer


@click.command(context_settings={"allow_interspersed_args": False})
@guard_options
@click.option("--url", metavar="URL", help="Guard a remote server instead of a command. It is not sandboxed.")
@click.option("--header-env", multiple=True, metavar="HEADER=VARIABLE", help="With --url: send a variable as a header.")
@click.option("--header-file", multiple=True, metavar="FILE", help="With --url: send this file's `Name: value` lines.")
@click.option("--learn", type=click.Path(dir_okay=False, path_type=Path), help="Draft a policy from this session.")
def run(
    invocation: Invocation,
    url: str | None,
    header_env: tuple[str, ...],
    header_file: tuple[str, ...],
    learn: Path | None,
) -> None:
    """Guard a server. Put this in front of its command in your host's config."""
    if url and invocation.command:
        raise UsageError("Give either --url or a command, not both.")
    if (header_env or header_file) and not url:
        raise UsageError("Headers go with --url.")
    if learn and (learn.exists() or not learn.absolute().parent.is_dir()):
        raise UsageError(f"--learn needs a new file in an existing folder, and {learn} is not one.")
    setup = prepare(replace(invocation, url=url, learn=learn and learn.absolute()))
    process = None if url else start_server(setup)

    # Everything below loads while the server boots.
    from mcpguard.content.scanner import warm_up

    warm_up()
    from mcpguard.transport.stdio import relay_stdio

    server: ServerPeer
    if process:
        from mcpguard.transport.process import ProcessPeer

        server = ProcessPeer(process)
    else:
        from mcpguard.transport.http.remote import connect

        server = connect(str(url), header_env, header_file)
    raise SystemExit(relay_stdio(setup, server))
