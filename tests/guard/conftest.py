import pytest

from mcpguard import notices
from tests.guard.conversation import Conversation


@pytest.fixture
def stderr(monkeypatch):
    lines = []
    monkeypatch.setattr(notices, "show", lines.append)
    return lines


@pytest.fixture
def converse(tmp_path, stderr):
    """Starts sessions that share one state folder."""
    started = []

    def start(*policies, **options):
        started.append(Conversation(tmp_path, *policies, **options))
        return started[-1]

    yield start
    for conversation in started:
        conversation.live.close(0, "The test is over.")
