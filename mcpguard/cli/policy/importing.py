"""`mcpguard policy import`."""

import shlex
from pathlib import Path

import click

from mcpguard.cli.options import json_option
from mcpguard.cli.policy.options import report, writing
from mcpguard.errors import UsageError
from mcpguard.notices import redactor


@click.command("import")
@click.argument("entry", metavar="SERVER.JSON")
@click.option("-o", "--output", type=click.Path(path_type=Path), help="Write the policy to this new file.")
@json_option
def import_command(entry: str, output: Path | None, as_json: bool) -> None:
    """Draft a command and a policy from an MCP Registry entry. Nothing is fetched or run."""
    from mcpguard.policy.registry import draft_from

    draft = draft_from(entry)
    file = str(output.absolute()) if output else "policy.yaml"
    policy, command = draft.policy(file), draft.command(file)
    lines = policy.splitlines()
    if output:
        if output.exists():
            raise UsageError(f"{output} exists already.\nChoose another --output.")
        with writing():
            output.write_text(redactor().scrub(policy), encoding="utf-8")
        lines = [f"Wrote {output}. Review it, then run:", f"  {shlex.join(command)}", *draft.notes]
    report(as_json, {"name": draft.name, "command": command, "policy": policy, "notes": draft.notes}, lines)
