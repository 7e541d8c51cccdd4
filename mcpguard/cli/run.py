"""`mcpguard run`."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from mcpguard.app.invocation import Invocation
from mcpguard.cli.options import guard_options, remote_options
from mcpguard.errors import GuardError, UsageError
from mcpguard.sandbox.start import choose_backend

if TYPE_CHECKING:
    from mcpguard.transport.peer import Peer


class _AnswersTheHost(click.Command):
    """Whatever stops the start, a wrong flag included, is also the answer to the host's handshake."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _failure_answered():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> None:
        with _failure_answered():
            super().invoke(ctx)


@contextlib.contextmanager
def _failure_answered() -> Iterator[None]:
    try:
        yield
    except (GuardError, OSError, click.UsageError) as error:
        from mcpguard.notices import redactor, tell_user
        from mcpguard.transport.failed_start import answer_requests

        is_flag = isinstance(error, click.UsageError)
        cause = error.format_message() if isinstance(error, click.UsageError) else str(error)
        tell_user(cause + "\n`mcpguard run --help` lists the flags." * is_flag)
        answer_requests(f"The server was not started. {redactor().scrub(cause)}")
        raise SystemExit(UsageError.exit_status if is_flag else getattr(error, "exit_status", 1)) from None


@click.command(cls=_AnswersTheHost, context_settings={"allow_interspersed_args": False})
@guard_options
@remote_options
@click.option("--learn", type=click.Path(dir_okay=False, path_type=Path), help="Draft a policy from this session.")
def run(invocation: Invocation, learn: Path | None) -> None:
    """Guard a server. Put this in front of its command in your host's config."""
    if learn and (learn.exists() or not learn.absolute().parent.is_dir()):
        raise UsageError(f"--learn needs a new file in an existing folder, and {learn} is not one.")
    # The backend prepares in the background while the policy loads.
    backend = choose_backend(confined=invocation.sandboxed) if invocation.command else None
    from mcpguard.app.startup import prepare, start_server

    setup = prepare(invocation._replace(learn=learn and learn.absolute()))
    server = start_server(setup, backend)
    # These load while the server boots.
    from mcpguard.app.relay import relay
    from mcpguard.detect.scanner import load_rules
    from mcpguard.transport.stdio import run_on_stdio

    async def session(host: "Peer") -> int:
        load_rules()
        return await relay(setup, host, server)

    raise SystemExit(run_on_stdio(session))
