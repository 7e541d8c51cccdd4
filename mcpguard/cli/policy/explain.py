"""`mcpguard policy explain`."""

import os
from collections.abc import Iterator
from dataclasses import asdict

import click

from mcpguard.app.invocation import Invocation
from mcpguard.cli.options import guard_options, json_option
from mcpguard.cli.policy.options import HypotheticalUser, Trial, identify, report, rule_json
from mcpguard.cli.policy.requests import RequestTrial, key_text, requests_json
from mcpguard.errors import GuardError, UsageError
from mcpguard.network.requests import Request
from mcpguard.policy.decisions import CATEGORIES, ContentRules, Decision, Effect
from mcpguard.policy.engine import Policy
from mcpguard.policy.files import load_policy
from mcpguard.policy.layers import Layer
from mcpguard.policy.load.sources import shipped_names
from mcpguard.policy.match.rules import HINT_DEFAULTS, Rule
from mcpguard.protocol.wire import Json, Malformed, Object, parse


@click.command("explain")
@guard_options
@click.option("--tool", metavar="NAME", help="Judge a call of this tool.")
@click.option("--resource", metavar="URI", help="Judge a read of this resource.")
@click.option("--prompt", metavar="NAME", help="Judge a use of this prompt.")
@click.option("--method", metavar="METHOD", help="Judge this protocol method.")
@click.option("--request", metavar="'METHOD URL'", help="Judge this HTTP request of the server's.")
@click.option("--during", multiple=True, metavar="TOOL", help="With --request: take this tool as in flight.")
@click.option("--arguments", "--args", default="{}", metavar="JSON", help="The call's arguments.")
@click.option("--after", multiple=True, metavar="LABEL", help="Take this label as set.")
@click.option("--hint", "hints", multiple=True, type=click.Choice(list(HINT_DEFAULTS)), help="A true annotation.")
@click.option("--user", help="Show it for this user instead of you.")
@click.option("--group", "groups", multiple=True, help="Show it for a member of this group instead of you.")
@click.option("--agent", help="Show it for a token of this agent, as under `serve --issuer`.")
@click.option("--scope", "scopes", multiple=True, help="Show it for a token with this scope.")
@json_option
def explain_command(
    invocation: Invocation,
    arguments: str,
    during: tuple[str, ...],
    after: tuple[str, ...],
    hints: tuple[str, ...],
    user: str | None,
    groups: tuple[str, ...],
    agent: str | None,
    scopes: tuple[str, ...],
    as_json: bool,
    **targets: str | None,
) -> None:
    """Show the policy that `run` would use with the same flags, or each layer's verdict on one call.

    COMMAND, or a URL in its place, selects the sections for that server. It is not started.
    A policy's file or name may stand first, without -p.
    """
    named = [(kind, name) for kind, name in targets.items() if name is not None]
    if len(named) > 1 or (not named and (arguments != "{}" or after or hints)):
        raise UsageError("Give one of --tool, --resource, --prompt, --method and --request.")
    if during and not targets["request"]:
        raise UsageError("--during goes with --request.")
    while invocation.command and _is_policy(first := invocation.command[0], is_alone=len(invocation.command) == 1):
        invocation = invocation._replace(policies=(*invocation.policies, first), command=invocation.command[1:])
    identity = identify(invocation.command)
    principal = HypotheticalUser(user, groups, agent, scopes) if user or groups or agent or scopes else None
    policy = load_policy(invocation.policies, invocation.grants, identity, principal=principal)
    if (request := targets["request"]) is not None:
        _explain_call(policy, RequestTrial(Request.parse(request), during), as_json)
        return
    if named:
        labels = frozenset(label.lower() for label in after)
        _explain_call(policy, Trial(*named[0], _parsed(arguments), labels, dict.fromkeys(hints, True)), as_json)
        return
    merged = _merged(policy)
    if identity:
        try:
            observed = policy.admit(identity, sandboxed=invocation.sandboxed, log_dir=invocation.log_dir)
            merged["server"] = {"may_run": True, "observed": observed}
        except GuardError as refusal:
            merged["server"] = {"may_run": False, "reason": str(refusal).partition("\n")[0]}
    report(as_json, merged, list(_outline(merged)))


def _is_policy(word: str, *, is_alone: bool) -> bool:
    """Whether a leading word is a policy. Mistaken for a server's command, it would show every call as allowed."""
    is_document = os.path.isfile(word) and not os.access(word, os.X_OK)
    return word.lower().endswith((".yaml", ".yml")) or (is_alone and (is_document or word in shipped_names()))


def _parsed(arguments: str) -> Json:
    try:
        value, _ = parse(arguments.encode(errors="surrogateescape"))
    except Malformed as fault:
        raise UsageError(f"--arguments is not JSON: {fault}") from None
    if not isinstance(value, dict):
        raise UsageError('--arguments takes a JSON object, such as \'{"path": "/tmp/a"}\'.')
    return value


def _explain_call(policy: Policy, trial: Trial | RequestTrial, as_json: bool) -> None:
    verdict = trial.verdict(policy)
    rows, lines = [], []
    for layer in policy.layers:
        own = _own_verdict(policy, layer, trial)
        rows.append({**_heading(layer), **_verdict_json(own)})
        lines += [f"{_title(layer)}: {own.effect}", f"  {_why(own)}"]
    lines += [f"verdict: {verdict.effect}", f"  {_why(verdict)}"]
    report(as_json, {**_verdict_json(verdict), "layers": rows}, lines)


def _own_verdict(policy: Policy, layer: Layer, trial: Trial | RequestTrial) -> Decision:
    """One layer's verdict, without what the built-in defaults add."""
    own = trial.verdict(Policy([layer.enforced()], policy.grants, [], {}))
    return Decision(Effect.ALLOW) if own.rules and not any(rule.line for rule in own.rules) else own


def _why(verdict: Decision) -> str:
    if verdict.reason:
        cited = [str(rule) for rule in verdict.rules if rule.place not in verdict.reason]
        return " ".join([verdict.reason, *(f"See {rule}." for rule in cited)])
    return f"Allowed by rule {', '.join(map(str, verdict.rules))}." if verdict.rules else "No rule stands in the way."


def _verdict_json(verdict: Decision) -> Object:
    return {"verdict": verdict.effect.value, "rules": list(map(rule_json, verdict.rules)), "reason": verdict.reason}


def _heading(layer: Layer) -> Object:
    return {
        "layer": layer.name,
        "organisation": layer.is_organisation,
        "mode": "observe" if layer.observes else "enforce",
    }


def _title(layer: Layer) -> str:
    return layer.name + " (organisation)" * layer.is_organisation + " (observing)" * layer.observes


def _merged(policy: Policy) -> Object:
    grants, audit = policy.grants, policy.audit
    return {
        "digest": policy.digest,
        "layers": [_layer_json(layer) for layer in policy.layers],
        "sandbox": {
            "profile": grants.profile,
            "read": list(grants.read),
            "write": list(grants.write),
            "network": list(map(str, grants.network)),
            "env": [*grants.env, *(f"{name}={value}" for name, value in grants.settings.items())],
            "keys": list(map(key_text, grants.keys)),
            "limits": {"memory": grants.memory, "processes": grants.processes, "disk": grants.disk},
            "protect": grants.protect,
            "install_scripts": grants.install_scripts,
        },
        "input": _content_json(policy.input),
        "output": _content_json(policy.output),
        "pins": policy.pins,
        "sampling": policy.sampling._asdict(),
        "limits": {"message_size": policy.limits.message_size, "call_timeout": f"{policy.limits.call_timeout:g}s"},
        "audit": asdict(audit) | {"directory": audit.directory and str(audit.directory)},
    }


def _content_json(rules: ContentRules) -> Object:
    actions = {
        category: [f"{action} ({rule.place})" for action, why in rules.actions(category).items() for rule in why]
        or ["allow"]
        for category in CATEGORIES
    }
    patterns = [
        f"{pattern.key}: {'would ' * pattern.observe}{pattern.action} {pattern.matches} ({pattern.rule.place})"
        for pattern in rules.patterns
    ]
    return {**actions, "patterns": patterns}


def _layer_json(layer: Layer) -> Object:
    index, urls = layer.rules, layer.settings.elicitation.urls
    lists = {
        ("methods", "allow"): layer.methods.allow.entries,
        ("methods", "ask"): layer.methods.ask.entries,
        ("methods", "deny"): layer.methods.deny.entries,
        **{("labels", label): tools.entries for label, tools in layer.labels.items()},
        ("elicitation", "urls"): layer.name_list(list(map(str, urls or ())), "elicitation", "urls").entries,
    }
    return {
        **_heading(layer),
        "default": {kind: f"{effect} ({rule.place})" for kind, (effect, rule) in index.defaults.items()},
        **{effect.value: [_rule_text(rule) for rule in index.rules if rule.effect is effect] for effect in Effect},
        **{
            ".".join(path): [f"{value} ({rule.place})" for value, rule in entries] or "none"
            for path, entries in lists.items()
            if path in layer.places
        },
        "requests": layer.requests and requests_json(layer.requests),
        "ceilings": [ceiling.summary for ceiling in layer.ceilings],
        "servers": layer.servers and (list(map(str, layer.servers.patterns)) or "none"),
    }


def _rule_text(rule: Rule) -> str:
    parts = [f"{kind} {', '.join(globs)}" for kind, globs in rule.targets.items()]
    parts += [f"except {', '.join(rule.exceptions)}"] * bool(rule.exceptions)
    parts += [condition.text for condition in rule.conditions]
    parts += [f"after {' and '.join(sorted(rule.after))}"] * bool(rule.after)
    parts += [f"{hint}: {str(answer).lower()}" for hint, answer in sorted(rule.hints)]
    parts += [budget.text for budget in rule.budgets]
    return f"{rule.ref}: {'; '.join(parts)}"


def _outline(value: Object, indent: str = "") -> Iterator[str]:
    """The value as indented lines, without what is empty."""
    for key, item in value.items():
        items = item if isinstance(item, list) else [item]
        inner = [
            line
            for each in items
            for line in (_outline(each, f"{indent}  ") if isinstance(each, dict) else [f"{indent}  {each}"])
            if each is not None
        ]
        if len(inner) == 1 and not isinstance(items[0], dict):
            yield f"{indent}{key}: {str(item).lower() if isinstance(item, bool) else items[0]}"
        elif inner:
            yield from (f"{indent}{key}:", *inner)
