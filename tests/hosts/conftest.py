import pytest


@pytest.fixture(autouse=True)
def project(scratch_home, monkeypatch):
    """The working directory. No variable leads to a real host's config."""
    for name in ("CODEX_HOME", "COPILOT_HOME", "CLAUDE_CONFIG_DIR"):
        monkeypatch.delenv(name, raising=False)
    (scratch_home / "notes").mkdir()
    (folder := scratch_home / "shop").mkdir()
    monkeypatch.chdir(folder)
    return folder
