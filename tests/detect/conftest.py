import pytest

from mcpguard.detect.findings import Category
from mcpguard.detect.scanner import Scanner
from mcpguard.protocol.wire import encode
from tests.detect import samples


class Guarded:
    """A scanner, used as the guard uses it."""

    def __init__(self, given=(), *, pii=False, patterns=()):
        self.scanner = Scanner(b"test key", dict(given))
        self.profile = self.scanner.profile(hidden_text=True, injection=True, pii=pii, patterns=dict(patterns))

    def scan(self, value, definition=False):
        return self.scanner.scan(value, encode(value), self.profile, definition=definition)

    def kinds(self, value, category, definition=False):
        return {finding.kind for finding in self.scan(value, definition) if finding.category is category}

    def result(self, value):
        """What the host gets by default: no sure secret, hidden text, personal data or match of a pattern."""
        findings = [finding for finding in self.scan(value) if finding.strong]
        return self.scanner.redact(value, [f for f in findings if f.category is not Category.INJECTION])


@pytest.fixture
def guarded():
    return Guarded()


@pytest.fixture(autouse=True)
def same_samples():
    samples.chance.seed(0)
