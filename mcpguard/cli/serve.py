"""`mcpguard serve`."""

from pathlib import Path

import click

from mcpguard.app.invocation import Invocation
from mcpguard.app.startup import prepare
from mcpguard.cli.options import guard_options
from mcpguard.errors import UsageError
from mcpguard.extras import require_extra
from mcpguard.notices import tell_user
from mcpguard.transport.http_common import is_loopback


@click.command(context_settings={"allow_interspersed_args": False, "show_default": True})
@click.option("--port", type=click.IntRange(0, 65535), default=8000, metavar="N", help="0 picks a free port.")
@click.option("--host", default="127.0.0.1", metavar="ADDRESS", help="Listen on this address.")
@click.option("--token-file", metavar="FILE", help="Require this file's bearer token instead of a generated one.")
@click.option("--no-auth", is_flag=True, help="Require no token. Loopback only.")
@click.option("--allow-host", multiple=True, metavar="NAME", help="Also answer to this host name.")
@click.option("--allow-origin", multiple=True, metavar="ORIGIN", help="Also accept this Origin header.")
@click.option("--max-sessions", type=click.IntRange(1), default=64, metavar="N", help="Server processes at most.")
@click.option(
    "--idle-timeout",
    type=click.FloatRange(0, min_open=True),
    default=1800,
    metavar="SECONDS",
    help="End a session that is unused for this long.",
)
@guard_options
def serve(
    invocation: Invocation,
    port: int,
    host: str,
    token_file: str | None,
    no_auth: bool,
    allow_host: tuple[str, ...],
    allow_origin: tuple[str, ...],
    max_sessions: int,
    idle_timeout: float,
) -> None:
    """Offer a guarded stdio server over Streamable HTTP, at /mcp."""
    host = host.strip("[]").lower()
    if no_auth and token_file is not None:
        raise UsageError("Give either --token-file or --no-auth, not both.")
    if no_auth and not is_loopback(host):
        raise UsageError(f"--no-auth is for loopback only, and other machines could reach {host!r}.")
    require_extra("http", "serve")
    setup = prepare(invocation)

    from mcpguard.detect.scanner import warm_up

    warm_up()
    from mcpguard.app.serve import GuardedServers
    from mcpguard.transport.http_server.access import AccessRules, generated_token_file, read_token
    from mcpguard.transport.http_server.listener import listen, serve_http

    chosen = None if token_file is None else Path(token_file).expanduser()
    file = None if no_auth else chosen or generated_token_file(setup.identity)
    access = AccessRules(
        token=read_token(file) if file else None,
        token_file=chosen,
        hosts=frozenset(name.lower().partition(":")[0] for name in (host, *allow_host)),
        origins=frozenset(origin.lower().rstrip("/") for origin in allow_origin),
    )
    servers = GuardedServers(setup, access)

    with listen(host, port) as listener:
        url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/mcp"
        tell_user(f"serving {setup.identity.name} at {url}")
        tell_user(f"clients must send the bearer token in {file}" if file else "any local program may connect")
        if not is_loopback(host):
            tell_user("this is plain http, and other machines can reach it: put a TLS proxy in front")
        serve_http(servers, access, listener, max_sessions=max_sessions, idle_timeout=idle_timeout)
