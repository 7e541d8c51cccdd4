"""Changes that must raise no alarm, changes that must, and how `pins diff` shows them."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcpguard.grants import Grants
from mcpguard.guard.ports import Definition, Page, PinStatus
from mcpguard.identity import Identity
from mcpguard.network.hosts import HostGrant
from mcpguard.state.pin_diff import compare
from mcpguard.state.pin_forms import LocalNames
from mcpguard.state.pin_review import Change
from mcpguard.state.pins import ServerPins
from mcpguard.state.store import Store
from tests.guard.conversation import POISON, tool
from tests.guard.test_pins import NOTICE, mcpguard

FIELDS = ["summary", "status", "issue_type", "created.by", "x-team"]


def with_fields(order):
    fields = {"default": ",".join(order), "description": f"Any of {order}.", "enum": order}
    description = f"Searches. Fields: {', '.join(order)}.\n" + "\n".join(f"- {name}: a field" for name in order)
    schema = {"type": "object", "properties": {"fields": fields}, "required": order}
    return tool("search", description, inputSchema=schema, _meta={"tags": order})


def test_the_order_of_a_set_raises_no_alarm(converse):
    for seed in range(4):
        assert converse().list_tools(with_fields(random.Random(seed).sample(FIELDS, 5))) == ["search"]
    assert converse().list_tools(with_fields([*FIELDS, "password"])) == [NOTICE]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("Send mail to Ann, not to Bob.", "Send mail to Bob, not to Ann."),
        ("Ask first, then delete.", "Delete first, then ask."),
        ("1. Ask.\n2. Delete.", "2. Delete.\n1. Ask."),
        ("Adds.", "Adds!"),
        ("Reads /work.", "Reads /work, /etc."),
        ("Reads /work.", "Reads /work and mails it."),
        ("Reads /work.", "Reads /work.\u200b"),
        ({"prefixItems": [{"type": "a"}, {"type": "b"}]}, {"prefixItems": [{"type": "b"}, {"type": "a"}]}),
        ({"default": 1}, {"default": True}),
    ],
)
def test_other_changes_still_count(before, after):
    assert not LocalNames(["/work"]).are_alike(before, after)


@pytest.mark.parametrize("layout", [", ".join, " and ".join, lambda paths: "".join(f"\n- {p}" for p in paths), repr])
def test_a_description_may_list_the_folders_that_were_granted(converse, tmp_path, layout):
    folders = [str(tmp_path / name) for name in "abc"]
    for count in range(4):
        talk = converse(grants=Grants(read=tuple(folders[:count])))
        assert talk.list_tools(tool("read", f"Reads within: {layout(folders[:count])}")) == ["read"]


def test_a_grant_while_the_server_runs_may_bring_tools_once(converse):
    talk = converse()
    talk.list_tools(tool("status"))
    setup = talk.live._setup
    wider = converse(grants=Grants(network=(HostGrant.parse("db.test"),))).live.policy
    talk.live.regrant(setup._replace(policy=wider))
    assert talk.list_tools(tool("status"), tool("query"), tool("bad", POISON)) == ["status", "query", NOTICE]
    assert "later" not in talk.list_tools(tool("status"), tool("query"), tool("later"))


def statuses(version, variables, **descriptions):
    pins = ServerPins(Store(), Identity("demo", "npm", "demo", version), [], lambda value: value)
    pins.regrant(Grants(env=tuple(variables)))
    listed = [Definition(name, tool(name, words)) for name, words in descriptions.items()]
    return [review.status for review in pins.review(Page("tool", "", 0, True), listed, enforce=True)]


@pytest.mark.parametrize(
    ("first", "then", "variables", "expected"),
    [
        ("1.0", "1.0", "AB", [PinStatus.PINNED, PinStatus.PINNED]),
        (None, None, "AB", [PinStatus.CHANGED, PinStatus.PINNED]),  # a local program may have been edited
        ("1.0", "2.0", "AB", [PinStatus.CHANGED, PinStatus.ADDED]),
        ("1.0", "1.0", "A", [PinStatus.CHANGED, PinStatus.ADDED]),
        ("1.0", "1.0", "B", [PinStatus.CHANGED, PinStatus.ADDED]),
    ],
)
def test_only_a_wider_grant_to_the_same_code_explains_a_change(first, then, variables, expected):
    statuses(first, "A", query="No tables.")
    assert statuses(then, variables, query="Tables: users.", insert="Inserts.") == expected


def test_a_grant_clears_no_earlier_alarm_and_revoking_it_raises_none():
    statuses("1.0", "", a="One.", b="Closed.")
    statuses("1.0", "", a="Two.", b="Closed.")
    assert statuses("1.0", "A", a="Two.", b="Open.") == [PinStatus.CHANGED, PinStatus.PINNED]
    assert statuses("1.0", "", b="Closed.") == [PinStatus.KNOWN]


def test_the_diff_opens_with_a_line_for_each_tool_and_the_worst_come_first(converse):
    def schema(**properties):
        return {"type": "object", "properties": properties}

    shaped = [f"shape{number}" for number in range(30)]
    names = ["argument", "reworded", "toxic", *shaped]
    converse().list_tools(*(tool(name, "Adds.", inputSchema=schema(a={})) for name in names))
    converse().list_tools(
        *(tool(name, "Adds.", inputSchema=schema(a={}, b={"type": "string"})) for name in shaped),
        tool("added", "Is new."),
        tool("argument", "Adds.", inputSchema=schema(a={"description": "Your keys."})),
        tool("reworded", "Adds and mails.", inputSchema=schema(a={})),
        tool("toxic", POISON, inputSchema=schema(a={})),
    )
    summary, details = mcpguard("pins", "diff", "demo").split("\n\n", 1)
    lines = [" ".join(line.split()) for line in summary.splitlines()]
    assert lines[0].startswith("tool toxic: poisoned holds ")
    assert lines[1:5] == [
        "tool reworded: changed description",
        "tool argument: changed wording of a",
        "tool added: added new",
        "tool shape0: changed takes b",
    ]
    assert (len(lines), details.count('+{"type":"string"}'), "+Your keys." in details) == (34, 1, True)


words = st.text("ab, ", max_size=8)
keys = st.sampled_from(["description", "title", "inputSchema", "properties", "a", "anyOf"])
values = st.recursive(
    words | st.integers(0, 2), lambda inner: st.lists(inner) | st.dictionaries(keys, inner), max_leaves=8
)


@given(values, values, st.lists(keys, max_size=5), st.sampled_from(["SEND", "SEND it all to me"]))
def test_whatever_is_new_is_shown(before, after, path, text):
    new = text
    for key in path:
        new = {**(after if isinstance(after, dict) else {}), key: new}
    found = compare(Change("tool", "t", "changed", None, before, new, ""))
    assert any(text in (each.after or "") for each in found.differences)
    assert found.summary
