"""What must hold for every policy and every call."""

import fnmatch
import json
from collections import Counter
from decimal import Decimal
from urllib.parse import urlsplit

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mcpguard.errors import UsageError
from mcpguard.grants import Grants
from mcpguard.network.hosts import HostGrant
from mcpguard.network.urls import parse_url
from mcpguard.policy.decisions import CATEGORIES, Effect
from mcpguard.policy.match.globs import GlobSet
from tests.policy.support import World, effect, in_memory

one = st.sampled_from
STRICTNESS = list(Effect).index

TESTS = one(
    [{"equals": value} for value in ("x", "y", 1, True, None)]
    + [{"one_of": ["x", 2]}, {"glob": "*.k"}, {"glob": "/n/**"}, {"matches": "x"}, {"full_match": "y+"}]
    + [{"under": "/n"}, {"under": "/n/s"}, {"host": "a.example"}, {"host": "*.example", "matches": "^https"}]
    + [{"min": 1}, {"min": 2}, {"max": 1}, {"max_length": 1}, {"min": 0, "max": 2}]
)
MATCHERS = st.builds(
    lambda tests, negated, optional: ({"not": tests} if negated else tests) | {"optional": optional},
    TESTS,
    one([False, False, True]),
    one([False, False, True]),
)
PLAIN = {
    "arguments": st.dictionaries(one(["a", "b", "a.b", "a.*", "**", "**.b"]), MATCHERS, min_size=1, max_size=2),
    "max_calls": one([1, 2, 2, 2]),
}
TIGHTENING = {"after": one(["l", "m"]), "annotations": st.just({"readOnlyHint": False})}


def rules(optional, **size):
    return st.lists(st.fixed_dictionaries({"tool": one(["t", "t", "*", "u", "T*"])}, optional=optional), **size)


ACTIONS = one(["allow", "warn", "redact", "ask", "deny"])
METHODS = st.lists(one(["*", "tools/*", "tools/call", "sampling/*"]), max_size=2)
PATHS = st.lists(one(["/n", "/n/s", "/m"]), max_size=2)
HOSTS = st.lists(one(["*", "*.example", "a.example"]), max_size=2)
LAYERS = st.fixed_dictionaries(
    {},
    optional={
        "mode": one(["enforce", "enforce", "observe"]),
        "default": one(["ask", "deny"]),
        "allow": rules(PLAIN, max_size=4),
        "ask": rules(PLAIN | TIGHTENING, max_size=4),
        "deny": rules(PLAIN | TIGHTENING, max_size=3),
        "methods": st.dictionaries(one(["allow", "ask", "deny"]), METHODS),
        "output": st.dictionaries(one(CATEGORIES), ACTIONS),
    },
)
SANDBOXES = st.fixed_dictionaries(
    {}, optional={"read": PATHS, "write": PATHS, "network": HOSTS, "protect": st.booleans()}
)
WALLS = st.fixed_dictionaries(
    {}, optional={"mode": one(["enforce", "observe"]), "ceiling": SANDBOXES, "sandbox": SANDBOXES}
)
SCALARS = one(
    [
        *("x", "y", "xx", "1", "a.k", "/n/a", "/n/s/a", "/n/../m", "s", "x\x00", '["x"]', '{"b": 1}'),
        *("https://a.example/", "https://b.example", "http://u@a.example", 0, 1, 2, 3, Decimal("1.5"), True, None),
    ]
)
KEYS = one(["a", "a", "b", "b", "A", "a.b"])
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner), max_leaves=3)
CALLS = st.lists(
    st.tuples(one(["t", "t", "T", "u"]), st.dictionaries(KEYS, VALUES, max_size=3)), min_size=8, max_size=8
)


def verdicts(policy, calls):
    world = World(known_labels=frozenset("l"), grants=("/n",))
    world.used = lambda budget, within: 1
    return [effect(policy, name, arguments, world=world) for name, arguments in calls]


@settings(max_examples=150)
@given(LAYERS, LAYERS, st.booleans(), CALLS)
def test_adding_a_layer_never_lifts_a_refusal_or_a_redaction(layer, added, goes_first, calls):
    before, after = in_memory(layer), in_memory(*([added, layer] if goes_first else [layer, added]))
    for old, new in zip(verdicts(before, calls), verdicts(after, calls), strict=True):
        assert STRICTNESS(new) >= STRICTNESS(old)
    for method in ("tools/call", "prompts/get", "sampling/createMessage"):
        old = before.method(method)
        if all(rule.line for rule in old.rules):  # a built-in default is no layer's statement
            assert STRICTNESS(after.method(method).effect) >= STRICTNESS(old.effect)
    for category in CATEGORIES:
        stated = {action for action, why in before.output.actions(category).items() if why[0].line}
        assert stated <= after.output.actions(category).keys()


@given(LAYERS, LAYERS, CALLS)
def test_an_observing_layer_changes_no_verdict(layer, added, calls):
    before, after = in_memory(layer), in_memory(layer, added | {"mode": "observe"})
    assert verdicts(after, calls) == verdicts(before, calls)
    assert after.method("sampling/createMessage").effect == before.method("sampling/createMessage").effect
    assert after.output.enforced == before.output.enforced


@settings(max_examples=200)
@given(SANDBOXES, WALLS, PATHS, HOSTS)
def test_adding_a_layer_never_lifts_a_ceiling(ceiling, added, paths, hosts):
    flags = Grants(write=tuple(paths), network=tuple(map(HostGrant.parse, hosts)))
    try:
        grants = in_memory(added, {"ceiling": ceiling}, flags=flags).grants
    except UsageError:
        return
    assert set(paths) <= set(grants.write)
    assert in_memory({"ceiling": ceiling}, flags=grants).grants == grants


@given(LAYERS, CALLS, st.randoms(use_true_random=False))
def test_order_never_matters(layer, calls, random):
    shuffled = {
        key: random.sample(value, len(value)) if isinstance(value, list) else value
        for key, value in random.sample(list(layer.items()), len(layer))
    }
    assert verdicts(in_memory(shuffled), calls) == verdicts(in_memory(layer), calls)


NEGATIONS = st.dictionaries(
    one(["a", "a", "**"]),
    st.builds(
        lambda tests, optional: {"not": tests, "optional": optional},
        TESTS | one([{"one_of": ["x", "y"]}, {"glob": ["/n/*", "*.k"]}, {"under": ["/m", "/n/s"]}, {"glob": "**"}]),
        st.booleans(),
    ),
    min_size=1,
)


@settings(max_examples=300)
@given(
    st.lists(PLAIN["arguments"], min_size=3, max_size=6) | st.lists(NEGATIONS, min_size=3, max_size=4),
    one(["allow", "deny"]),
    CALLS,
)
def test_the_index_finds_what_trying_each_rule_finds(conditions, section, calls):
    listed = [{"tool": "*", "arguments": arguments} for arguments in conditions]
    alone = zip(*(verdicts(in_memory({section: [rule]}), calls) for rule in listed), strict=True)
    together = verdicts(in_memory({section: listed}), calls)
    assert [verdict == section for verdict in together] == [section in each for each in alone]


@settings(max_examples=200)
@given(NEGATIONS, CALLS)
def test_rules_that_share_an_exemption_match_as_one_does(arguments, calls):
    rule = {"tool": "*", "arguments": arguments}
    calls += [("t", {"a": value}) for value in ("x", "y", 1, "a.k", "b/a.k", "/n/a", "/n/s/a", "/n/../m", " x")]
    assert verdicts(in_memory({"deny": [rule] * 3}), calls) == verdicts(in_memory({"deny": [rule]}), calls)


@settings(max_examples=200)
@given(MATCHERS, st.lists(VALUES, min_size=1, max_size=6))
def test_a_deep_rule_denies_a_table_if_it_denies_a_cell(tests, values):
    policy = in_memory({"deny": [{"tool": "t", "arguments": {"**": tests}}]})
    table = {"rows": [{"cell": value, "again": [value]} for value in values]}
    whole, *cells = verdicts(policy, [("t", table), *(("t", {"a": value}) for value in values)])
    assert whole == max(cells, key=STRICTNESS)


@given(LAYERS, CALLS)
def test_what_is_not_listed_cannot_be_called(layer, calls):
    policy = in_memory(layer)
    for (name, _), verdict in zip(calls, verdicts(policy, calls), strict=True):
        assert policy.listable("tool", name) or verdict == "deny"


@settings(max_examples=200)
@given(
    TESTS,
    SCALARS,
    one([str, str.upper]),
    one([lambda value: [value], lambda value: json.dumps([value], default=float)]),
)
def test_no_disguise_carries_a_denied_value_past_its_rule(tests, value, respell, wrap):
    rules = [{"tool": "t", "arguments": {"key": tests}}]
    if effect(in_memory({"allow": rules}), "t", {"key": value}) == "allow":  # it surely matches
        assert effect(in_memory({"deny": rules}), "t", {respell("key"): wrap(value)}) == "deny"


@settings(max_examples=300)
@given(st.text("ab*?.+(\n\u00e9", max_size=6), st.text("ab.+(\n/\u00e9", max_size=6))
def test_name_globs_agree_with_fnmatch(glob, name):
    assert bool(GlobSet([glob]).matching(name)) == fnmatch.fnmatchcase(name, glob)


@settings(max_examples=500)
@given(st.lists(one(["a.example", "b", "1", "0x", *"/\\@:.?#[]% \t", "::"]), max_size=6))
def test_a_known_host_is_the_one_that_the_standard_library_finds(parts):
    text = "http://" + "".join(parts)
    if url := parse_url(text):
        assert urlsplit(text).hostname.removesuffix(".") == url.host


@pytest.mark.parametrize("section", ["allow", "deny"])
def test_the_strategies_reach_both_verdicts(section):
    seen = Counter()

    @settings(max_examples=30)
    @given(PLAIN["arguments"], CALLS)
    def sample(arguments, calls):
        seen.update(verdicts(in_memory({section: [{"tool": "*", "arguments": arguments}]}), calls))

    sample()
    assert seen["allow"] > 10 < seen["deny"]
