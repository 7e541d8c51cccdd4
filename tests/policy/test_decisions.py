import pytest

from mcpguard.policy.decisions import Action
from tests.policy.support import World, effect, in_memory


def test_deny_beats_ask_beats_allow_and_the_decision_names_its_rule(load):
    policy = load("""
        allow:
          - tool: "*"
        ask:
          - tool: [write, drop]
        deny:
          - id: keep-tables
            tool: drop
            reason: Tables stay.
    """)
    assert [effect(policy, tool) for tool in ("read", "write", "drop")] == ["allow", "ask", "deny"]
    decision = policy.decide("tool", "drop", {}, World())
    assert [(rule.id, rule.line) for rule in decision.rules] == [("keep-tables", 6)]
    assert decision.reason == f"Denied by rule keep-tables ({policy.files[0]}:6). Tables stay."


def test_a_refusal_says_what_was_needed_without_quoting_the_call(load):
    policy = load("allow: [{tool: read, arguments: {path: {under: /srv}}}]")
    reason = policy.decide("tool", "read", {"path": "/canary"}, World()).reason
    assert "`path` under '/srv'" in reason
    assert "canary" not in reason


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("deny: []", ["allow", "allow", "allow"]),
        ("allow: [{tool: other}]", ["deny", "allow", "allow"]),
        ("allow: [{resource: other, prompt: x}]", ["allow", "deny", "allow"]),
        ("allow: []", ["deny", "deny", "deny"]),
        ("default: deny", ["deny", "deny", "deny"]),
        ("{default: ask, allow: [{tool: x}]}", ["allow", "ask", "ask"]),
    ],
)
def test_defaults(load, text, expected):
    assert [effect(load(text), "x", kind=kind) for kind in ("tool", "resource", "prompt")] == expected


@pytest.mark.parametrize(
    ("rule", "arguments", "expected"),
    [
        ({"tool": "write"}, {}, "ask"),
        ({"tool": ["write", "x*"]}, {}, "ask"),
        ({"tool": "wri*"}, {}, "deny"),
        ({"tool": "Write"}, {}, "deny"),
        ({"tool": "write", "after": "seen"}, {}, "deny"),
        ({"tool": "write", "annotations": {"readOnlyHint": False}}, {}, "deny"),
        ({"tool": "write", "arguments": {"n": 1}}, {"n": 1}, "ask"),
        ({"tool": "write", "arguments": {"n": 1}}, {"n": "1"}, "deny"),
        ({"tool": "write", "arguments": {"n": 1}}, {"n": [1, 2]}, "deny"),
    ],
)
def test_ask_does_not_widen_by_accident(rule, arguments, expected):
    world = World(known_labels=frozenset({"seen"}))
    assert effect(in_memory({"default": "deny", "ask": [rule]}), "write", arguments, world=world) == expected
    assert effect(in_memory({"ask": [rule]}), "write", arguments, world=world) == "ask"


@pytest.mark.parametrize(
    "name",
    ["Delete_Task", "delete_ta\u017f\u212a", " delete_task\n", "delete_task\0x", "delete%5Ftask", "\uff44elete_task"],
)
@pytest.mark.parametrize("glob", ["delete_task", "delete_*"])
def test_another_spelling_of_a_name_is_denied(glob, name):
    assert effect(in_memory({"deny": [{"tool": glob}]}), name) == "deny"
    assert effect(in_memory({"allow": [{"tool": "delete_task"}]}), name) == "deny"


@pytest.mark.parametrize(
    "uri",
    [
        "FILE:///Secret/caf\u00e9",
        "file:///secret/cafe\u0301",
        "file:///%73ecret/caf%C3%A9",
        "file:///%2573ecret/caf\u00e9",
        "file:///docs/../secret/./caf\u00e9",
        "file:///docs/%2e%2e%2fsecret/caf\u00e9",
        "file:///docs\\..\\secret\\caf\u00e9",
        "file:////secret//caf\u00e9/",
        "file:/secret/caf\u00e9",
        "file:secret/caf\u00e9",
        "file://localhost/secret/caf\u00e9",
        " file:///sec\tret/caf\u00e9",
        "file:///secret/caf\u00e9?x=/../..",
        "file:///secret/caf\u00e9#x",
    ],
)
@pytest.mark.parametrize("glob", ["file:///secret/caf\u00e9", "file:///secret/caf%C3%A9", "file:///secret/*"])
def test_another_spelling_of_a_uri_is_denied(glob, uri):
    policy = in_memory({"deny": [{"resource": glob}]})
    assert effect(policy, uri, kind="resource") == "deny"
    assert effect(policy, "file:///docs/caf\u00e9", kind="resource") == "allow"


@pytest.mark.parametrize("uri", ["https://u@example.com/a", "https://example.com.:0443/a", "https:example.com/a"])
def test_another_spelling_of_a_host_is_denied(uri):
    assert effect(in_memory({"deny": [{"resource": "https://example.com/*"}]}), uri, kind="resource") == "deny"


@pytest.mark.parametrize(
    ("uri", "expected"),
    [
        ("file:///docs/a/b%20c.md", "allow"),
        ("file:///docs/a..b.md", "allow"),
        ("file:///docs/../key.md", "deny"),
        ("file:///docs/%2E%2e/key.md", "deny"),
        ("file:///docs/%252e%252e/key.md", "deny"),
        ("file:///docs/.\t./key.md", "deny"),
        ("file:///docs/..\\key.md", "deny"),
        ("file:///docs/key#.md", "deny"),
        ("file:///docs/key?.md", "deny"),
        ("file:///docs/key%00.md", "deny"),
        ("https://a.example.com/x?y=1", "allow"),
        ("https://example.org/.example.com/x", "deny"),
    ],
)
def test_a_uri_glob_allows_only_what_stays_inside(uri, expected):
    policy = in_memory({"allow": [{"resource": ["file:///docs/*.md", "https://*.example.com/*"]}]})
    assert effect(policy, uri, kind="resource") == expected


def test_except_leaves_out_other_spellings_only_where_that_tightens():
    rule = {"tool": "*", "except": "get_*"}
    denying, allowing = in_memory({"deny": [rule]}), in_memory({"allow": [rule]})
    assert [effect(denying, name) for name in ("get_a", "GET_a", "put")] == ["allow", "deny", "deny"]
    assert [effect(allowing, name) for name in ("get_a", "GET_a", "put")] == ["deny", "deny", "allow"]


def test_what_can_never_be_called_is_not_listed(load):
    policy = load("""
        allow: [{tool: [a, b, c, d], resource: "db://public/*"}]
        ask: [{tool: e}, {tool: f*}]
        deny: [{tool: b}, {tool: c, arguments: {x: 1}}, {tool: d, max_calls: 1}, {resource: "db://public/keys/*"}]
    """)
    assert [name for name in "abcdefg" if policy.listable("tool", name)] == ["a", "c", "d", "e"]
    templates = ["db://public/{id}", "db://{any}", "db://private/{id}", "db://public/keys/{id}"]
    assert [policy.listable("template", template) for template in templates] == [True, True, False, False]


def test_after_needs_all_its_labels(load):
    policy = load("""
        labels: {untrusted: [fetch], Private: [read_*, fetch_mine]}
        ask: [{tool: send, after: [untrusted, private]}]
    """)
    assert [policy.labels_for(tool) for tool in ("fetch", "READ_file", "x")] == [{"untrusted"}, {"private"}, set()]
    assert effect(policy, "send", world=World(known_labels=frozenset({"private"}))) == "allow"
    assert effect(policy, "send", world=World(known_labels=frozenset({"private", "untrusted"}))) == "ask"


@pytest.mark.parametrize(
    ("definition", "expected"),
    [
        (None, "deny"),
        ({}, "deny"),
        ({"annotations": "x"}, "deny"),
        ({"annotations": {"destructiveHint": False}}, "allow"),
        ({"annotations": {"destructiveHint": 0}}, "deny"),
        ({"annotations": {"readOnlyHint": True}}, "allow"),
        ({"annotations": {"readOnlyHint": True, "destructiveHint": True}}, "deny"),
    ],
)
def test_annotations_default_as_the_protocol_says(definition, expected):
    policy = in_memory({"deny": [{"tool": "*", "annotations": {"destructiveHint": True}}]})
    assert effect(policy, "t", definition={"annotations": {"readOnlyHint": True}}) == "allow"
    assert effect(policy, "t", definition=definition) == expected


@pytest.mark.parametrize(("section", "within"), [("allow", "allow"), ("ask", "ask"), ("deny", "allow")])
@pytest.mark.parametrize("budget", ["rate: 2/min", "max_calls: 2"])
def test_a_used_up_budget_refuses_and_says_so(load, section, within, budget):
    policy, world = load(f"{section}: [{{tool: [a, b], {budget}}}]"), World()
    for tool in "ab":
        decision = policy.decide("tool", tool, {}, world)
        assert decision.effect == within
        world.charged.update(decision.charges)
    decision = policy.decide("tool", "a", {}, world)
    assert (decision.effect, decision.charges) == ("deny", ())
    assert f"budget ({budget}) is used up" in decision.reason


def test_a_wider_rule_does_not_lift_a_budget(load):
    policy = load("allow: [{tool: '*'}, {tool: a, arguments: {n: 1}, max_calls: 1}]")
    world = World()
    world.charged.update(policy.decide("tool", "a", {"n": 1}, world).charges)
    calls = [("a", {"n": 1}), ("A", {"n": "1"}), ("a", {"n": 2})]
    assert [effect(policy, *call, world=world) for call in calls] == ["deny", "deny", "allow"]


@pytest.mark.parametrize(
    ("layers", "method", "expected"),
    [
        ([], "tools/call", "allow"),
        ([], "sampling/createMessage", "deny"),
        (["{allow: [resources/*]}"], "resources/templates/list", "allow"),
        (["{allow: [resources/*]}"], "tools/call", "deny"),
        (["{allow: []}"], "tools/call", "deny"),
        (["{allow: ['*'], deny: [Tools/Call]}"], "tools/call", "deny"),
        (["{ask: [sampling/*]}"], "sampling/createMessage", "ask"),
        (["{ask: ['*']}"], "sampling/createMessage", "deny"),
        (["{allow: [tools/*], ask: ['*']}"], "prompts/get", "deny"),
        (["{allow: [sampling/*]}", "{deny: [roots/*]}"], "sampling/createMessage", "allow"),
        (["{allow: [sampling/*]}", "{allow: [tools/*]}"], "sampling/createMessage", "deny"),
    ],
)
def test_methods(load, layers, method, expected):
    assert load(*(f"methods: {layer}" for layer in layers)).method(method).effect == expected


def test_unknown_methods_need_naming_and_notifications_follow_their_feature(load):
    policy = load("methods: {allow: [tools/*, vendor/a], deny: [tasks/cancel]}")
    assert load().method("vendor/a", known=False).effect == "deny"
    assert policy.method("vendor/a", known=False).effect == "allow"
    assert policy.method("tasks/get", feature="tools/call").effect == "allow"
    assert policy.method("tasks/cancel", feature="tools/call").effect == "deny"
    assert policy.method("resources/subscribe", feature="resources/read").effect == "deny"
    assert load().method("tasks/get", feature="sampling/createMessage").effect == "deny"


def test_an_observing_layer_reports_and_changes_nothing(load):
    observing = """
        mode: observe
        deny: [{id: trial, tool: a}]
        methods: {allow: [sampling/*]}
        output: {secrets: allow, pii: deny, patterns: [{matches: x}]}
        limits: {message_size: 1GiB}
        pins: false
    """
    policy = load(observing, "deny: [{tool: b}]")
    decision = policy.decide("tool", "a", {}, World())
    assert (decision.effect, [(would, rule.id) for would, rule in decision.observed]) == ("allow", [("deny", "trial")])
    assert policy.listable("tool", "a")
    assert effect(policy, "b") == "deny"
    assert policy.method("sampling/createMessage").effect == "deny"
    assert policy.method("tools/call").observed
    assert list(policy.output.actions("secrets")) == [Action.REDACT]
    assert (policy.output.actions("pii"), list(policy.output.observed("pii"))) == ({}, [Action.DENY])
    assert policy.output.patterns[0].observe
    assert (policy.limits, policy.pins) == (load().limits, True)


def test_an_endless_uri_is_unknown(load):
    uri = "db://" + "%2541/" * 20_000
    assert effect(load("deny: [{tool: x}]"), uri, kind="resource") == "allow"
    assert effect(load("deny: [{resource: x}]"), uri, kind="resource") == "deny"


def test_names_from_a_peer_do_not_pile_up(load):
    policy = load("deny: [{resource: 'db://1*'}]")
    for number in range(10_000):
        assert policy.listable("resource", f"db://{number}") != str(number).startswith("1")
    policy.listable("resource", "x" * 10_000)
    assert len(policy._rules._cache) <= 4096
    assert max(len(name) for _, name, _ in policy._rules._cache) < 100


@pytest.mark.parametrize(
    "matcher",
    [
        lambda n: f"v{n}",
        lambda n: {"glob": f"*.x{n}"},
        lambda n: {"matches": f"a{n}b"},
        lambda n: {"under": f"/nowhere/{n}"},
        lambda n: {"host": f"h{n}.example"},
    ],
)
def test_a_thousand_like_rules_on_one_tool_are_tried_as_one_list(matcher, monkeypatch):
    policy = in_memory({"deny": [{"tool": "*", "arguments": {"**": matcher(n), "k": "same"}} for n in range(1000)]})
    monkeypatch.setattr(
        "mcpguard.policy.match.rules.Rule.may_match", lambda rule, call: pytest.fail(f"tried {rule.ref}")
    )
    assert effect(policy, "t", {"k": "same", "n": 1, "url": "https://example.com"}) == "allow"
