"""`mcpguard policy check` and `schema`."""

import json
from collections.abc import Iterator

import click

from mcpguard.app.invocation import Invocation
from mcpguard.cli.options import guard_options, json_option
from mcpguard.cli.policy.options import METHODS, identify, report
from mcpguard.errors import UsageError
from mcpguard.policy import lint
from mcpguard.policy.engine import Policy
from mcpguard.policy.files import PolicyFiles
from mcpguard.policy.lint import Problem
from mcpguard.policy.load.editor_schema import json_schema
from mcpguard.sandbox.profile import load_profile


@click.command("check")
@click.argument("file")
@guard_options
@click.option("--strict", is_flag=True, help="Fail on warnings too.")
@json_option
def check_command(file: str, invocation: Invocation, strict: bool, as_json: bool) -> None:
    """Check FILE for faults and for rules that can never apply.

    With a COMMAND, start that server and fail on tool or argument names that it does not have.
    """
    invocation = invocation._replace(policies=(file, *invocation.policies))
    try:
        files = PolicyFiles.read(invocation.policies, organisation=None)
        problems = sorted({*_dead_rules(files, invocation), *_unknown_names(files, invocation)})
    except UsageError as error:
        if as_json:
            report(as_json, {"ok": False, "error": str(error), "problems": []}, [])
        raise
    is_ok = not any(problem.is_error or strict for problem in problems)
    rows = [
        {"file": problem.file, "line": problem.line, "rule": problem.rule}
        | {"severity": "error" if problem.is_error else "warning", "message": problem.text}
        for problem in problems
    ]
    lines = ["{file}:{line}: {severity}: rule {rule}: {message}".format_map(row) for row in rows]
    errors = sum(problem.is_error for problem in problems)
    summary = f"{errors} errors, {len(problems) - errors} warnings" if problems else "ok"
    report(as_json, {"ok": is_ok, "problems": rows}, [*lines, f"{file}: {summary}"], quotes_input=bool(problems))
    raise SystemExit(0 if is_ok else 1)


def _dead_rules(files: PolicyFiles, invocation: Invocation) -> Iterator[Problem]:
    """Checks every scoped section, whomever it is for."""
    layers = files.layers
    general = [layer for layer in layers if not layer.scopes]
    for layer in layers:
        Policy([*general, layer], invocation.grants, [], {})  # raises if they conflict or pass a ceiling
        if profile := layer.settings.sandbox.profile:
            try:
                load_profile(profile)
            except UsageError as error:
                raise UsageError(f"{layer.places['sandbox', 'profile'].place}: {error}") from None
    return lint.dead_rules(layers, list(METHODS))


def _unknown_names(files: PolicyFiles, invocation: Invocation) -> Iterator[Problem]:
    if not invocation.command:
        return
    from mcpguard.app.client import list_tools

    policy = files.bind(invocation.grants, identify(invocation.command))
    # The server gets the policy's grants but not its rules, which could keep it from listing anything.
    tools = list_tools(invocation._replace(policies=(), grants=policy.grants))
    yield from lint.unknown_names(policy.layers, {tool["name"]: tool for tool in tools})


@click.command("schema")
@click.option("--json", is_flag=True, expose_value=False, hidden=True)
def schema_command() -> None:
    """Print the JSON Schema of policy files, for editors."""
    click.echo(json.dumps(json_schema(), indent=2))
