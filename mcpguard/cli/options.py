"""The flags of every command that starts a server."""

import functools
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from mcpguard.app.invocation import Invocation
from mcpguard.cli import verbose_option
from mcpguard.cli.oauth_options import oauth_options
from mcpguard.errors import GuardError, UsageError
from mcpguard.grants import Grants, parse_login
from mcpguard.network.hosts import HostGrant
from mcpguard.network.keys import parse_key
from mcpguard.oauth_client import OAuthClient

_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]*")

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")

_OPTIONS = [
    click.option("-p", "--policy", "policies", multiple=True, metavar="FILE_OR_NAME", help="Add a policy layer."),
    click.option("--read", multiple=True, metavar="PATH", help="Let the server read this."),
    click.option("--write", multiple=True, metavar="PATH", help="Let the server read and write this."),
    click.option("--net", multiple=True, metavar="HOST[:PORT]", help="Let the server connect to this host."),
    click.option("--env", multiple=True, metavar="NAME[=VALUE]", help="Pass on a variable, or set a non-secret one."),
    click.option("--key", multiple=True, metavar="NAME@HOST", help="Give it a stand-in that works only at this host."),
    click.option("--plain-key", multiple=True, metavar="NAME", help="Give it the real value of a stored key."),
    click.option("--login", multiple=True, metavar="KIND:NAME", help="Give it one aws:PROFILE or kube:CONTEXT."),
    click.option("--name", help="Tell two instances of one server apart."),
    click.option("--log-dir", metavar="DIR", help="Keep the log here."),
    click.option("--no-sandbox", is_flag=True, help="Run the server unconfined. Rules and the log still apply."),
    verbose_option,
    click.argument("command", nargs=-1, metavar="-- COMMAND..."),
]


def guard_options(function: Callable[..., None]) -> Callable[..., None]:
    """Adds the grants and the server's command, and passes them on as `invocation`."""

    @functools.wraps(function)
    def with_invocation(
        *,
        policies: tuple[str, ...],
        read: tuple[str, ...],
        write: tuple[str, ...],
        net: tuple[str, ...],
        env: tuple[str, ...],
        key: tuple[str, ...],
        plain_key: tuple[str, ...],
        login: tuple[str, ...],
        name: str | None,
        log_dir: str | None,
        no_sandbox: bool,
        command: tuple[str, ...],
        **others: Any,
    ) -> None:
        _require_working_directory()
        variables = [entry.partition("=") for entry in env]
        if not all(_VARIABLE.fullmatch(variable) for variable, _, _ in variables):
            raise UsageError("--env takes NAME or NAME=VALUE")
        grants = Grants(
            read=tuple(map(_absolute, read)),
            write=tuple(map(_absolute, write)),
            network=tuple(map(HostGrant.parse, net)),
            env=tuple(variable for variable, is_set, _ in variables if not is_set),
            keys=(*map(parse_key, key), *(parse_key(each, plain=True) for each in plain_key)),
            logins=tuple(map(parse_login, login)),
            settings={variable: value for variable, is_set, value in variables if is_set},
        )
        folder = Path(_absolute(log_dir)) if log_dir is not None else None
        function(invocation=Invocation(command, None, policies, grants, name, folder, not no_sandbox), **others)

    for option in reversed(_OPTIONS):
        with_invocation = option(with_invocation)
    return with_invocation


def remote_options(function: Callable[..., None]) -> Callable[..., None]:
    """Goes below `guard_options`, and lets a URL stand in for the command."""

    @click.option("--url", metavar="URL", help="Guard a remote server instead of a command. It is not sandboxed.")
    @click.option("--header-env", multiple=True, metavar="HEADER=VARIABLE", help="With --url: send this header.")
    @click.option("--header-file", multiple=True, metavar="FILE", help="With --url: send its `Name: value` lines.")
    @oauth_options
    @functools.wraps(function)
    def with_url(
        *,
        invocation: Invocation,
        url: str | None,
        header_env: tuple[str, ...],
        header_file: tuple[str, ...],
        client: OAuthClient,
        **others: Any,
    ) -> None:
        if (header_env or header_file) and not url:
            raise UsageError("Headers go with --url.")
        if client != OAuthClient() and not url:
            raise UsageError("The flags for signing in go with --url.")
        remote = invocation._replace(url=url, header_env=header_env, header_files=header_file, client=client)
        function(invocation=remote, **others)

    return with_url


def _require_working_directory() -> None:
    try:
        os.getcwd()
    except FileNotFoundError:
        raise GuardError("The working directory has been deleted: start from a folder that exists.") from None


def _absolute(path: str) -> str:
    if not path:  # an unset shell variable must not grant the working directory
        raise UsageError("A path on the command line is empty.")
    return os.path.abspath(os.path.expanduser(path))  # hosts start us without a shell, so nobody expands `~`
