"""No text makes a detector raise, report a place that is not there, or break the message when it is redacted."""

import json
from functools import cache

from mcpguard.protocol.wire import encode
from tests.detect.conftest import Guarded
from tests.detect.test_secrets import PASSWORD_SYNTAXES, TOKEN_SYNTAXES
from tests.detect.test_surroundings import FORMS, LOOSE_FORMS, PASSWORD_TEXTS, STRUCTURES
from tests.detect.test_tables import TABLES
from tests.guard.conversation import POISON, fake_key

guarded = cache(lambda: Guarded(pii=True))


def seeds():
    templates = [*TABLES, *TOKEN_SYNTAXES, *PASSWORD_SYNTAXES, POISON, "a%3D§ \x1b[8m\u202e\\u0041"]
    templates += [*PASSWORD_TEXTS, *(form(value) for value in STRUCTURES for form in (FORMS | LOOSE_FORMS).values())]
    return [template.replace("§", fake_key()[20:44]).encode() for template in templates]


def check(data):
    text = data.decode(errors="replace")
    for value in text, {"rows": [*range(40), *text.split("\n")], text: 1}:
        findings = guarded().scan(value)
        assert all(0 <= finding.start < finding.end <= len(text) for finding in findings)
        redacted = guarded().scanner.redact(value, findings)
        assert json.loads(encode(redacted)) == redacted
