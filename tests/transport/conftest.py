import pytest

from tests.transport.scripted import Remote


@pytest.fixture
def remote():
    with Remote() as server:
        yield server


@pytest.fixture
def policy(tmp_path):
    """Writes a policy, and gives the flags that load it."""

    def write(text):
        (tmp_path / "policy.yaml").write_text(f"version: 1\n{text}\n")
        return "-p", tmp_path / "policy.yaml"

    return write
