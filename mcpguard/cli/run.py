"""`mcpguard run`."""

import gc
from dataclasses import replace
from pathlib import Path

import click

from mcpguard.app.invocation import Invocation
from mcpguard.cli.options import guard_options, remote_options
from mcpguard.errors import UsageError
from mcpguard.sandbox.start import choose_backend


@click.command(context_settings={"allow_interspersed_args": False})
@guard_options
@remote_options
@click.option("--learn", type=click.Path(dir_okay=False, path_type=Path), help="Draft a policy from this session.")
def run(invocation: Invocation, learn: Path | None) -> None:
    """Guard a server. Put this in front of its command in your host's config."""
    if learn and (learn.exists() or not learn.absolute().parent.is_dir()):
        raise UsageError(f"--learn needs a new file in an existing folder, and {learn} is not one.")
    gc.disable()  # start-up makes no garbage to speak of; `run_on_stdio` turns it on again
    # The backend prepares in the background while the policy loads.
    backend = choose_backend(confined=invocation.sandboxed) if invocation.command else None
    from mcpguard.app.startup import prepare, start_server

    setup = prepare(replace(invocation, learn=learn and learn.absolute()))
    server = start_server(setup, backend)
    # These load while the server boots.
    from mcpguard.app.relay import relay
    from mcpguard.transport.stdio import run_on_stdio

    raise SystemExit(run_on_stdio(lambda host: relay(setup, host, server)))
