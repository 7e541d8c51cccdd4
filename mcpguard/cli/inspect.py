"""`mcpguard inspect`."""

import click

from mcpguard.app.client import converse
from mcpguard.app.invocation import Invocation
from mcpguard.app.startup import prepare
from mcpguard.cli.options import guard_options, json_option, remote_options
from mcpguard.cli.output import print_json, print_table
from mcpguard.detect.findings import Category
from mcpguard.detect.keys import installation_key
from mcpguard.detect.scanner import Scanner
from mcpguard.guard import dry_run
from mcpguard.guard.ports import CatalogEntry
from mcpguard.policy.decisions import Effect
from mcpguard.policy.engine import Policy
from mcpguard.protocol.messages import member
from mcpguard.protocol.wire import Object
from mcpguard.transport.client import Client

_METHODS = {
    "tools": ["tools/list"],
    "prompts": ["prompts/list"],
    "resources": ["resources/list", "resources/templates/list"],
}


@click.command(context_settings={"allow_interspersed_args": False})
@guard_options
@remote_options
@json_option
def inspect(invocation: Invocation, as_json: bool) -> None:
    """List what a server offers, with the policy's verdict and the detectors' findings for each."""
    setup = prepare(invocation)
    client = converse(setup, _list_everything)
    scanner = Scanner(installation_key(), client.server.given)
    rows = scanner.scrub([_described(entry, setup.policy) for entry in client.entries])
    if as_json:
        kinds = {"instructions": "instructions", "tools": "tool", "prompts": "prompt", "resources": "resource"}
        grouped = {
            key: [row for row in rows if row["kind"] == kind]
            for key, kind in (kinds | {"templates": "template"}).items()
        }
        print_json({"server": scanner.scrub(setup.identity.name), **grouped})
        return
    print_table(
        ["Kind", "Name", "Verdict", "Findings", "Description"],
        [
            [
                row["kind"],
                row["name"],
                " ".join(
                    filter(None, [row["verdict"], row["why"] and f"({row['why']})", row["flagged"] and "flagged"])
                ),
                ", ".join(sorted({f"{finding['category']}: {finding['kind']}" for finding in row["findings"]})),
                " ".join(str(row["description"] or "").split())[:80],
            ]
            for row in rows
        ],
    )


async def _list_everything(client: Client) -> Client:
    for capability in member(client.handshake, "capabilities"):
        for method in _METHODS.get(capability, ()):
            await client.list_all(method)
    return client


def _described(entry: CatalogEntry, policy: Policy) -> Object:
    definition = entry.definition.value
    verdict, why = _verdict(entry, policy)
    return {
        "kind": entry.kind,
        "name": entry.definition.name,
        "verdict": verdict,
        "why": why,
        "flagged": entry.is_flagged,
        "findings": [
            {"category": finding.category, "kind": finding.kind, "strong": finding.strong}
            for finding in entry.definition.findings
            if finding.category is not Category.MARKER
        ],
        "description": definition if entry.kind == "instructions" else definition.get("description"),
        "definition": definition,
    }


def _verdict(entry: CatalogEntry, policy: Policy) -> tuple[str, str]:
    if entry.status.is_withheld:
        return "withheld", entry.status.value
    if entry.kind in ("instructions", "template"):
        return ("allow" if entry.is_callable else "deny"), ""
    decision = dry_run.judge(policy, entry.kind, entry.definition.name, {}, definition=entry.definition.value)
    if decision.effect is Effect.DENY and entry.is_callable:
        return "depends", "on its arguments"
    return decision.effect.value, ", ".join(rule.id for rule in decision.rules)
