"""Our gate and the rules that it loads one by one, against all of Kingfisher at once."""

import random
import re
import string
import subprocess
import sys
import warnings
from re import _constants as op
from re import _parser

import kingfisher_sdk
import pytest

from mcpguard.detect.secrets import kingfisher
from mcpguard.detect.secrets.kingfisher_export import LEFT_OUT
from tests.detect.samples import HEX, random_text


def example_of(pattern, chance):
    """A text that matches, with random characters wherever there is a choice."""

    def of_class(items):
        if items[0][0] is op.NEGATE:
            return next(char for char in "k7 " if char not in members(items[1:]))
        allowed = members(items)
        return chance.choice([char for char in allowed if char.isalnum() and char.isascii()] or allowed[:1])

    def members(items):
        categories = {op.CATEGORY_DIGIT: string.digits, op.CATEGORY_SPACE: " "}
        return "".join(
            chr(value)
            if kind is op.LITERAL
            else "".join(map(chr, range(value[0], value[1] + 1)))
            if kind is op.RANGE
            else categories.get(value, string.ascii_letters + string.digits)
            for kind, value in items
        )

    def of(kind, value):
        if kind in (op.MAX_REPEAT, op.MIN_REPEAT):
            least, most, body = value
            return "".join(of_all(body) for _ in range(chance.randint(least, min(most, 2 * least))))
        if kind is op.BRANCH:
            return of_all(chance.choice(value[1]))
        if kind is op.SUBPATTERN:
            return of_all(value[-1])
        return chr(value) if kind is op.LITERAL else of_class(value) if kind is op.IN else "" if kind is op.AT else " "

    def of_all(parts):
        return "".join(of(*part) for part in parts)

    in_python = re.sub(r"\(\?[ix]\)", "", pattern).replace(r"\z", "$").replace("[:alnum:]", "a-z0-9")
    with warnings.catch_warnings(action="ignore"):
        return of_all(_parser.parse(in_python))


@pytest.fixture(scope="module")
def whole():
    return kingfisher_sdk.Scanner(kingfisher_sdk.Rules(cache=False), base64=False)


def test_every_key_that_all_the_rules_find_is_found(whole):
    chance, ours, met = random.Random(1), kingfisher.Kingfisher(), set()
    for entry in whole.rules.metadata():
        rule = whole.rules.detail(entry["id"])
        partners = [whole.rules.detail(partner["rule_id"]) for partner in rule["depends_on_rule"]]
        for blank in " ),\x1bé":
            examples = [example_of(each["pattern"], chance) for each in (rule, *partners)]
            text = f" {' '.join(examples)} ".replace(" ", blank).encode()
            expected = {
                (kind, finding.location["start_offset"], finding.location["end_offset"])
                for finding in whole.scan(text.translate(kingfisher.READABLE))
                if not (kind := kingfisher.kind_of(finding.rule_id)).startswith(LEFT_OUT)
            }
            found = set(ours.find(text))
            assert found >= expected, text
            assert {key[1:] for key in found} == {key[1:] for key in expected}
            met |= {kind for kind, _, _ in expected}
    assert len(met) > 0.9 * len(whole.rules)
    assert {"zai-api-key", "facebook-access-token", "alibaba-secret-key"} <= met


@pytest.mark.parametrize(("text", "is_loaded"), [("plain words", False), ("pul-" + random_text(40, HEX), True)])
def test_kingfisher_is_loaded_only_for_text_that_may_hold_a_key(text, is_loaded):
    script = (
        "import sys; from mcpguard.notices import redactor;"
        "print('REDACTED' in redactor().scrub(sys.argv[1]), 'kingfisher_sdk' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script, text], text=True) == f"{is_loaded} {is_loaded}\n"


def test_a_rule_loads_on_a_python_without_files_in_memory(monkeypatch):
    monkeypatch.delattr("os.memfd_create", raising=False)
    key = b"pul-" + random_text(40, HEX).encode()
    assert kingfisher.Kingfisher().find(key) == [("pulumi-api-token", 0, len(key))]
