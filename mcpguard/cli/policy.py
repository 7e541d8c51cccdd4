"""`mcpguard policy`. Each subcommand is imported only when it runs."""

import importlib

import click

# Module and summary. The summaries live here so that --help imports none of the modules.
_COMMANDS = {
    "check": ("check", "Find faults, rules that never apply, and names that a server lacks."),
    "test": ("tests", "Run a policy's tests."),
    "explain": ("explain", "Show the merged policy, or each layer's verdict on a call."),
    "schema": ("check", "Print the JSON Schema of policies, for editors."),
    "import": ("import", "Draft a command and a policy from an MCP Registry entry."),
    "sign": ("bundles", "Sign a policy into a bundle for other machines."),
    "pull": ("bundles", "Verify a bundle and install it as the organisation's policy."),
}


class _Subcommands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module = importlib.import_module(f"{__name__}_{_COMMANDS[cmd_name][0]}")
        command: click.Command = getattr(module, f"{cmd_name}_command")
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in _COMMANDS.items()])


@click.group(cls=_Subcommands)
def policy() -> None:
    """Check, test, explain and distribute policies."""
