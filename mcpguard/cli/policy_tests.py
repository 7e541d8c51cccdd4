"""`mcpguard policy test`."""

import functools
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import click

from mcpguard.cli.options import json_option
from mcpguard.cli.policy_common import Trial, identify, impersonate, report, rule_json, writing
from mcpguard.grants import Grants
from mcpguard.identity import Identity
from mcpguard.notices import redactor
from mcpguard.policy.building import Builder, Part
from mcpguard.policy.engine import Policy
from mcpguard.policy.model import KINDS, Decision, Effect, RuleRef
from mcpguard.policy.servers import Person
from mcpguard.policy.sources import Origin
from mcpguard.protocol.wire import Json
from mcpguard.terminal import printable


@dataclass(frozen=True)
class _Outcome:
    test: RuleRef
    expected: str
    verdict: Decision
    failure: str | None

    def as_json(self) -> Json:
        return {
            "name": self.test.id,
            "file": self.test.file,
            "line": self.test.line,
            "passed": self.failure is None,
            "expected": self.expected,
            "verdict": self.verdict.effect.value,
            "rules": list(map(rule_json, self.verdict.rules)),
            "failure": self.failure,
        }


@click.command("test")
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@click.option("--junit", metavar="PATH", help="Also write JUnit XML here. With -, print only that.")
@json_option
def test_command(files: tuple[str, ...], junit: str | None, as_json: bool) -> None:
    """Run the `tests:` of each FILE through the guard. No server starts, and no other layer counts."""
    suites = {file: _run(file) for file in files}
    outcomes = [outcome for suite in suites.values() for outcome in suite]
    failed = [outcome for outcome in outcomes if outcome.failure]
    if junit == "-":
        click.echo(_junit(suites))
    else:
        if junit:
            with writing():
                Path(junit).write_bytes(_junit(suites))
        counts = {"passed": len(outcomes) - len(failed), "failed": len(failed)}
        lines = [f"{outcome.test.place}: FAILED {outcome.test.id}: {outcome.failure}" for outcome in failed]
        summary = "{passed} passed, {failed} failed".format_map(counts)
        report(as_json, {**counts, "tests": [outcome.as_json() for outcome in outcomes]}, [*lines, summary])
    raise SystemExit(1 if failed else 0)


def _run(file: str) -> list[_Outcome]:
    builder, origin = Builder(), Origin.named(file)
    layers, top = builder.layers(origin), builder.part(origin)
    if not top.keys.get("tests"):
        raise top.fault((), "has no tests", "Add some: `tests: [{tool: write_file, expect: deny}]`.")

    @functools.cache
    def policy_for(identity: Identity | None, person: Person) -> Policy:
        applying = [layer for layer in layers if layer.applies(identity, person)]
        return Policy(applying, Grants(), builder.sources, {})

    return [_outcome(top, position, policy_for) for position in range(len(top.keys["tests"]))]


def _outcome(top: Part, position: int, policy_for: Callable[[Identity | None, Person], Policy]) -> _Outcome:
    keys = top.keys["tests"][position]
    kind = next(kind for kind in (*KINDS, "method") if kind in keys)
    try:
        identity = identify(shlex.split(keys.get("server", "")))
    except ValueError as error:
        raise top.fault(("tests", position, "server"), str(error), "Give a command line or a URL.") from None
    labels = frozenset(keys.get("after", ()))
    trial = Trial(kind, keys[kind], keys.get("arguments", {}), labels, keys.get("annotations", {}))
    verdict = trial.verdict(policy_for(identity, impersonate(keys.get("user"), keys.get("group", ()))))
    rules = ", ".join(map(str, verdict.rules)) or "no rule"
    observed = max([Effect.ALLOW, *(effect for effect, _ in verdict.observed)], key=list(Effect).index)
    failure = None
    if verdict.effect != keys["expect"]:
        failure = f"expected {keys['expect']}, got {verdict.effect}. {verdict.reason or f'Allowed by {rules}.'}"
    elif "rule" in keys and keys["rule"] not in [rule.id for rule in verdict.rules]:
        failure = f"expected rule {keys['rule']} to decide, got {rules}"
    elif keys.get("observed", observed) != observed:
        failure = f"expected the observing layers to {keys['observed']}, got {observed}"
    name = keys.get("name", f"{position + 1}: {kind} {keys[kind]}")
    return _Outcome(top.rule("tests", position, name=name), keys["expect"], verdict, failure)


def _junit(suites: dict[str, list[_Outcome]]) -> bytes:
    def counts(outcomes: Sequence[_Outcome]) -> dict[str, str]:
        failures = sum(outcome.failure is not None for outcome in outcomes)
        return {"tests": str(len(outcomes)), "failures": str(failures), "errors": "0"}

    def shown(text: str) -> str:
        return printable(redactor().scrub(text))  # XML cannot hold control characters, not even escaped

    root = ElementTree.Element("testsuites", counts([outcome for suite in suites.values() for outcome in suite]))
    for file, outcomes in suites.items():
        suite = ElementTree.SubElement(root, "testsuite", {"name": shown(file), **counts(outcomes)})
        for outcome in outcomes:
            place = {"classname": shown(file), "file": shown(outcome.test.file), "line": str(outcome.test.line)}
            case = ElementTree.SubElement(suite, "testcase", {"name": shown(outcome.test.id), **place})
            if outcome.failure:
                ElementTree.SubElement(case, "failure", message=shown(outcome.failure))
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, encoding="utf-8", xml_declaration=True))
