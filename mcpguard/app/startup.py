"""From a command line to a running server: `prepare`, then `start_server`.

Every start waits for this module's imports. Whatever can load while the server boots is imported after the launch.
"""

import os
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import urlsplit

from mcpguard import diagnostics, folders
from mcpguard.app.allowed import AllowedGrants
from mcpguard.app.invocation import Invocation
from mcpguard.errors import GuardError, UsageError
from mcpguard.grants import Grants
from mcpguard.identity import Identity
from mcpguard.launch.parsing import parse_command
from mcpguard.launch.programs import resolve_program
from mcpguard.notices import redactor, tell_user
from mcpguard.policy.engine import Policy
from mcpguard.policy.files import PolicyFiles
from mcpguard.policy.recipes import has_known_needs, make_data_folders
from mcpguard.principal import Principal, UnixAccount
from mcpguard.sandbox.backend import Backend
from mcpguard.sandbox.program import Program
from mcpguard.sandbox.start import private_home, start_program

if TYPE_CHECKING:
    from mcpguard.guard.ports import Budgets
    from mcpguard.state.store import Store
    from mcpguard.transport.peer import ServerPeer


class Setup(NamedTuple):
    """All that a session needs in order to start. The policy has admitted the server."""

    invocation: Invocation
    policy: Policy
    identity: Identity
    program: Program | None
    """None for a remote server."""
    log_dir: Path
    principal: Principal = UnixAccount()
    store: "Store | None" = None
    """The state that a gateway's sessions share. Otherwise each opens the user's file."""
    budgets: "Budgets | None" = None
    """Otherwise each session has its own."""
    key_suppliers: Mapping[str, Callable[[], str]] = {}
    """For some keys, what gives the value in place of the environment and the store. Any thread may call it."""
    allowed: AllowedGrants | None = None
    """What the user has allowed, which `invocation` includes. None where nobody can allow anything."""


def prepare(
    invocation: Invocation,
    principal: Principal | None = None,
    allowed: AllowedGrants | None = None,
    *,
    admit_only: bool = False,
) -> Setup:
    """Parse the command, load the policy and resolve the program, fetching its package at a first start.

    With `admit_only` it stops once the policy has admitted the server, and the result cannot be started.
    """
    _check_flags(invocation)
    principal = principal or UnixAccount()
    command = parse_command(invocation.command, invocation.name) if invocation.command else None
    identity = command.identity if command else _identify_remote(invocation)
    diagnostics.debug("server identified", name=identity.name, kind=identity.kind, command=invocation.command)

    files = PolicyFiles.read(invocation.policies, organisation=folders.ORGANISATION)
    if command and invocation.sandboxed and principal.owns_machine and not admit_only:
        allowed = allowed or AllowedGrants(invocation)
        invocation = allowed.added(identity, lambda grants: files.bind(grants, identity, principal))
    policy = files.bind(invocation.grants, identity, principal)
    if policy.grants.logins and invocation.sandboxed:
        invocation = _with_hosts_of(policy.grants.logins, invocation)
        policy = files.bind(invocation.grants, identity, principal)
    admit(invocation, identity, policy)  # before anything is fetched
    diagnostics.debug("policy loaded", files=policy.files)
    if admit_only:
        return Setup(invocation, policy, identity, None, Path(), principal)

    program = None
    if command:
        program = resolve_program(command, policy.grants, confined=invocation.sandboxed, report=tell_user)
        diagnostics.debug("program resolved", command=program.argv, read=program.read, write=program.write)
        if allowed and not allowed.settle(command, program):
            return prepare(allowed.requested, principal, allowed)
    if program and program.identity != identity:  # rules can name the package's version, which is known only now
        identity = program.identity
        policy = files.bind(invocation.grants, identity, principal)
        admit(invocation, identity, policy)

    log_dir = _writable_log_dir(policy.audit.directory or invocation.log_dir)
    return Setup(invocation, policy, identity, program, log_dir, principal, allowed=allowed)


def start_server(setup: Setup, backend: Backend | None = None) -> "ServerPeer":
    """The server's end of a relay: a sandboxed process, or a client for a remote server."""
    server = (
        _launch(setup, setup.program, backend) if setup.program else _connect(setup.invocation, setup.policy.grants)
    )
    if server.confined:
        from mcpguard.sandbox import login_folders

        login_folders.remove_abandoned()
    diagnostics.add_secrets(server.given)
    diagnostics.debug("server started", walls=server.walls, log_dir=setup.log_dir)
    return server


def admit(invocation: Invocation, identity: Identity, policy: Policy) -> list[str]:
    """Raises if the server may not run. Returns what layers in observe mode would have objected to."""
    return policy.admit(identity, sandboxed=invocation.sandboxed, log_dir=invocation.log_dir)


def _with_hosts_of(logins: tuple[str, ...], invocation: Invocation) -> Invocation:
    """A login grants the host that it is for, such as its cluster. Ceilings hold for that as for any grant."""
    from mcpguard.sandbox.logins import hosts

    grants = invocation.grants
    return invocation._replace(grants=grants._replace(network=(*grants.network, *hosts(logins))))


def _check_flags(invocation: Invocation) -> None:
    if invocation.command and invocation.url:
        raise UsageError("Give either --url or a command, not both.")
    if not (invocation.command or invocation.url):
        raise UsageError("Give the server's command after `--`, as in: -- npx -y some-server")
    for name, value in invocation.grants.settings.items():
        if redactor().is_secret(name, value):
            raise UsageError(
                f"--env {name}=... looks like a secret, and every user of this machine can read command lines.\n"
                f"Set {name} in the host's `env` block and write `--env {name}`."
            )


def _identify_remote(invocation: Invocation) -> Identity:
    url = str(invocation.url)
    try:
        host = urlsplit(url).hostname
    except ValueError as error:
        raise UsageError(f"--url is not a URL: {error}") from None
    return Identity(invocation.name or host or "remote", "url", url)


def _writable_log_dir(chosen: Path | None) -> Path:
    """A server must not even start when its log cannot be kept."""
    try:
        folder = folders.private(chosen) if chosen else folders.logs()
    except OSError as error:
        raise GuardError(f"Cannot create the log folder {error.filename}: {error.strerror}.") from None
    if not os.access(folder, os.W_OK | os.X_OK):
        raise GuardError(f"Cannot write the log in {folder}.")
    return folder


def _launch(setup: Setup, program: Program, backend: Backend | None) -> "ServerPeer":
    if setup.invocation.sandboxed:
        make_data_folders(setup.policy)
    start = partial(
        start_program,
        confined=setup.invocation.sandboxed,
        guarded_paths=[*setup.policy.files, str(setup.log_dir)],
        secret_paths=setup.policy.audit.secret_files,
        learn=setup.invocation.learn is not None,
        has_known_needs=has_known_needs(setup.identity, setup.policy.files),
        backend=backend,
        home=private_home(setup.principal.storage_key(setup.identity)),
    )
    if (grants := setup.policy.grants).keys or grants.ruled_hosts:
        from mcpguard.app.keys import launch_with_keys

        return launch_with_keys(start, program, setup.policy, setup.key_suppliers, confined=setup.invocation.sandboxed)
    process = start(program, grants)
    from mcpguard.transport.process import ProcessPeer

    return ProcessPeer(process)


def _connect(invocation: Invocation, grants: Grants) -> "ServerPeer":
    from mcpguard.transport.http_client.connect import connect

    if grants.keys:
        from mcpguard.app.keys import header_values

        os.environ.update(header_values(grants.keys))  # where --header-env looks
    return connect(str(invocation.url), invocation.header_env, invocation.header_files, invocation.client)
