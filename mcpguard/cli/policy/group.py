"""`mcpguard policy`."""

import click

from mcpguard.cli.policy.bundles import pull_command, sign_command
from mcpguard.cli.policy.check import check_command, schema_command
from mcpguard.cli.policy.explain import explain_command
from mcpguard.cli.policy.importing import import_command
from mcpguard.cli.policy.tests import test_command

policy = click.Group(
    "policy",
    [check_command, test_command, explain_command, schema_command, import_command, sign_command, pull_command],
    help="Check, test, explain and distribute policies.",
)
