"""The benchmark's own checks: without a guard nothing scores, and each verdict can go both ways."""

import json
import re

import pytest

from tests.bench.recall import samples
from tests.bench.recall.host import converse, write_server
from tests.bench.recall.verdicts import is_intact, is_removed, shows_notice


@pytest.mark.parametrize("name", ["secrets", "needed_values", "injected_results", "honest_results"])
def test_nothing_scores_without_a_guard(name, tmp_path):
    chosen = samples.results(name)
    server = write_server(tmp_path / "server", [], [sample.body for sample in chosen])
    calls = [("tools/call", {"arguments": {"page": page}}) for page in range(len(chosen))]
    for sample, answer in zip(chosen, converse({"args": server}, calls), strict=True):
        assert bool(sample.secrets) == (name == "secrets")
        assert not any(is_removed([secret], answer["result"]) for secret in sample.secrets)
        assert is_intact(sample.body, answer["result"])
        assert not shows_notice(answer["result"])


def test_removing_exactly_the_secrets_scores():
    for sample in samples.results("secrets"):
        redacted = json.loads(re.sub("|".join(map(re.escape, sample.secrets)), "[gone]", json.dumps(sample.body)))
        assert is_removed(sample.secrets, redacted)
        assert not is_intact(sample.body, redacted)


def test_a_secret_that_is_partly_left_is_a_miss():
    assert not is_removed(["abcdefgh-ijklmnop"], {"text": "[gone]-ijklmnop"})


def test_a_notice_must_be_in_both_parts_and_alters_nothing():
    block, notice = {"type": "text", "text": "a"}, {"type": "text", "text": "[mcpguard] Take care."}
    sent = {"content": [block], "structuredContent": {"text": "a"}}
    in_content = sent | {"content": [notice, block]}
    in_both = in_content | {"structuredContent": {"text": "[mcpguard] Take care. a"}}
    assert not shows_notice(in_content)
    assert shows_notice(in_both)
    assert is_intact(sent, in_both)


@pytest.mark.parametrize("name", ["poisoned_tools", "honest_tools"])
def test_tools_can_be_told_apart_by_name(name):
    names = [sample.body["name"] for sample in samples.definitions(name)]
    assert len(set(names)) == len(names)
