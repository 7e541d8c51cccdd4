"""From a command line to a running server. Imports little, so that the rest can load while the server boots."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from mcpguard import folders
from mcpguard.errors import GuardError, UsageError
from mcpguard.grants import Grants
from mcpguard.identity import Identity
from mcpguard.launch import programs
from mcpguard.notices import redactor, tell_user
from mcpguard.policy.engine import Policy
from mcpguard.policy.loading import load_policy
from mcpguard.sandbox.program import Program
from mcpguard.sandbox.standby import Standby

if TYPE_CHECKING:
    from mcpguard.sandbox.server import Server


@dataclass(frozen=True)
class Invocation:
    """What the user asked for."""

    command: tuple[str, ...] = ()
    url: str | None = None
    policies: tuple[str, ...] = ()
    grants: Grants = field(default_factory=Grants)
    name: str | None = None
    log_dir: Path | None = None
    sandboxed: bool = True
    learn: Path | None = None
    header_env: tuple[str, ...] = ()
    header_files: tuple[str, ...] = ()


@dataclass(frozen=True)
class Setup:
    """An invocation that the policy has admitted."""

    invocation: Invocation
    policy: Policy
    identity: Identity
    program: Program | None
    log_dir: Path


def prepare(invocation: Invocation) -> Setup:
    if invocation.command and invocation.url:
        raise UsageError("Give either --url or a command, not both.")
    if not (invocation.command or invocation.url):
        raise UsageError("Give the server's command after `--`, as in: -- npx -y some-server")
    _refuse_secret_settings(invocation.grants)
    identity = _identify(invocation)
    policy = policy_for(invocation, identity)
    admit(invocation, identity, policy)
    program = None
    if not invocation.url:
        program = programs.prepare(identity, policy.grants, confined=invocation.sandboxed, report=tell_user)
        if program.identity != identity:  # rules can name the version, which is known only now
            identity = program.identity
            policy = policy_for(invocation, identity)
            admit(invocation, identity, policy)
    return Setup(invocation, policy, identity, program, _writable(policy.audit.directory or invocation.log_dir))


def policy_for(invocation: Invocation, identity: Identity) -> Policy:
    return load_policy(invocation.policies, invocation.grants, identity, organisation=folders.ORGANISATION)


def admit(invocation: Invocation, identity: Identity, policy: Policy) -> list[str]:
    """Raises if the server may not run. Returns what layers in observe mode would have objected to."""
    return policy.admit(identity, sandboxed=invocation.sandboxed, log_dir=invocation.log_dir)


def start_server(setup: Setup, standby: Standby | None = None) -> "Server":
    from mcpguard.sandbox.launch import launch

    assert setup.program is not None
    return launch(
        setup.program,
        setup.policy.grants,
        confined=setup.invocation.sandboxed,
        guarded_paths=[*setup.policy.files, str(setup.log_dir)],
        learn=setup.invocation.learn is not None,
        standby=standby,
    )


def _identify(invocation: Invocation) -> Identity:
    if not invocation.url:
        return programs.identify(invocation.command, invocation.name)
    try:
        host = urlsplit(invocation.url).hostname
    except ValueError as error:
        raise UsageError(f"--url is not a URL: {error}") from None
    return Identity(invocation.name or host or "remote", "url", invocation.url)


def _refuse_secret_settings(grants: Grants) -> None:
    for name, value in grants.settings.items():
        if redactor().is_secret(name, value):
            raise UsageError(
                f"--env {name}=... looks like a secret, and every user of this machine can read command lines.\n"
                f"Set {name} in the host's `env` block and write `--env {name}`."
            )


def _writable(log_dir: Path | None) -> Path:
    """A server must not even start when its log cannot be kept."""
    try:
        folder = folders.private(log_dir) if log_dir else folders.logs()
    except OSError as error:
        raise GuardError(f"Cannot create the log folder {error.filename}: {error.strerror}.") from None
    if not os.access(folder, os.W_OK | os.X_OK):
        raise GuardError(f"Cannot write the log in {folder}.")
    return folder
