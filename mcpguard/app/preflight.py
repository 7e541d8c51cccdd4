"""Whether `run` would refuse to start a server, as far as can be told without fetching or starting anything."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from mcpguard.app.invocation import Invocation
from mcpguard.app.startup import Setup, admit, prepare
from mcpguard.errors import GuardError
from mcpguard.extras import require_extra
from mcpguard.hosts.placeholders import Launch, steers_the_guard
from mcpguard.launch.packages.builds import BuildNeeded
from mcpguard.launch.packages.installed import installed_command
from mcpguard.launch.packages.request import PackageCommand
from mcpguard.launch.parsing import parse_command
from mcpguard.launch.programs import refusal
from mcpguard.launch.runtimes.access import RuntimeAccess
from mcpguard.oauth_client import OAuthClient
from mcpguard.sandbox.plan import check_granted_paths
from mcpguard.state.keys import KeyStore
from mcpguard.transport.http_client.connect import PLAIN_HTTP_VARIABLE, checked_url, read_headers
from mcpguard.transport.http_client.sign_in import checked_client


def admitted(invocation: Invocation, launch: Launch, *, builds: bool) -> Setup:
    """Raises the GuardError that `run` would. The working directory must be the launch's.

    With `builds`, a build that still waits for the user's agreement counts too.
    """
    variables = {name: value for name, value in launch.env.items() if not steers_the_guard(name)}
    with _environment(variables):
        setup = prepare(invocation, admit_only=True)
    grants = setup.policy.grants
    stored = [key.origin.store for key in grants.keys if key.is_required and key.origin and key.origin.store]
    if missing := set(stored).difference(KeyStore().names()):
        raise GuardError(f"The key {min(missing)} is not stored. Run: mcpguard keys set {min(missing)}")
    if invocation.url:
        checked_url(invocation.url, variables.get(PLAIN_HTTP_VARIABLE) or launch.inherited.get(PLAIN_HTTP_VARIABLE, ""))
        # A variable that the entry does not set may be one of the host's own, or a key.
        named = {flag.partition("=")[2].removesuffix("?"): "unknown" for flag in invocation.header_env}
        client = invocation.client or OAuthClient()
        named |= {client.secret_variable: "unknown"} if client.secret_variable else {}
        with _environment(named | variables):
            read_headers(invocation.header_env, invocation.header_files)
            checked_client(client)
        require_extra("http", "--url")
        return setup
    if invocation.sandboxed:
        check_granted_paths(grants)
    # A version manager may be asked which program is meant, so the entry's variables are not in our environment.
    command = parse_command(invocation.command, invocation.name, cwd=launch.cwd, env=launch.env)
    if error := refusal(command, grants, confined=invocation.sandboxed, builds=builds):
        raise error
    if isinstance(command.runs, PackageCommand) and any(layer.servers for layer in setup.policy.layers):
        _admit_installed_version(setup, command.runs)
    return setup


def _admit_installed_version(setup: Setup, package: PackageCommand) -> None:
    access, invocation = RuntimeAccess(setup.policy.grants, lambda _: None), setup.invocation
    with suppress(BuildNeeded):
        if found := installed_command(access, setup.identity, package, confined=invocation.sandboxed, fetch=False):
            admit(invocation, setup.identity._replace(version=found[1]), setup.policy)


@contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    before = dict(os.environ)
    try:
        os.environ.update(variables)
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)
