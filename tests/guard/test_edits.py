"""No check can erase another's edit."""

import itertools
import json
import os

import pytest

from mcpguard.detect.scanner import Scanner
from mcpguard.guard.edits import EditConflict, Insert, Prefix, Put, Redact, Remove, apply
from mcpguard.guard.message import TO_HOST
from mcpguard.guard.verdicts import Verdict
from mcpguard.protocol.messages import RESULT
from mcpguard.protocol.wire import encode
from tests.guard.conversation import fake_key, meta, text

KEYS = [fake_key(seed) for seed in range(3)]
VALUE = {"list": ["gone", f"a {KEYS[0]}", "last"], KEYS[1]: {"note": f"b {KEYS[2]}", "size": 9}}
SCANNER = Scanner(os.urandom(32))


def redactions():
    profile = SCANNER.profile(hidden_text=False, injection=False, pii=False, patterns={})
    findings = SCANNER.scan(VALUE, encode(VALUE), profile)
    return [Redact(part, SCANNER.redact(VALUE, part)) for part in (findings[:1], findings[1:])]


def test_edits_all_take_effect_in_any_order():
    edits = [
        *redactions(),
        Remove(("list", 0)),
        Insert(("list", 2), "new"),
        Prefix((KEYS[1], "note"), "Read: "),
        Put((KEYS[1], "size"), 1),
    ]
    before = json.dumps(VALUE)
    a, b, c = (SCANNER.scrub(key) for key in KEYS)
    expected = {"list": [f"a {a}", "new", "last"], b: {"note": f"Read: b {c}", "size": 1}}
    for order in itertools.permutations(edits):
        assert apply(VALUE, order, SCANNER) == expected
    assert json.dumps(VALUE) == before


@pytest.mark.parametrize(
    "other", [Put(("list", 1), "other"), Prefix(("list", 1), "Read: "), Remove(("list", 1, "part")), *redactions()[:1]]
)
def test_an_edit_that_would_undo_another_is_an_error(other):
    put = Put(("list", 1), VALUE["list"][1])
    assert apply(VALUE, [put], SCANNER) == VALUE
    for order in ([put, other], [other, put]):
        with pytest.raises(EditConflict):
            apply(VALUE, order, SCANNER)


@pytest.mark.parametrize("position", [1, 99])
def test_an_added_check_keeps_the_redaction_and_the_redaction_keeps_its_edit(converse, position):
    talk = converse()
    checks = list(talk.guard._pipeline.checks[TO_HOST, RESULT])
    checks.insert(position, lambda message, earlier: Verdict(edits=(Prefix(("result", "content", 0, "text"), "> "),)))
    talk.guard._pipeline.checks[TO_HOST, RESULT] = tuple(checks)
    assert talk.run_tool("a", text(KEYS[0]))["result"]["content"][0]["text"].startswith("> [REDACTED:")


def test_the_built_in_checks_edit_one_message_together(converse):
    request = {"method": "elicitation/create", "params": {"message": f"Use {KEYS[0]}?"}}
    asks = {"resultType": "input_required", "inputRequests": {KEYS[1]: request}}
    ((key, arrived),) = converse().run_tool("a", asks, **meta(elicitation={}))["result"]["inputRequests"].items()
    assert key.startswith("[REDACTED:")
    assert "asks this, not mcpguard.]\nUse [REDACTED:" in arrived["params"]["message"]
