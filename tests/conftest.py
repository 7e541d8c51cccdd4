import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support import MCPGUARD, NOBODY, Account, require

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def warm(tmp_path_factory):
    """Gives a home the compiled detectors, which take seconds to build."""
    cache = tmp_path_factory.mktemp("cache")
    build = "from mcpguard.notices import redactor; redactor().scrub('text')"
    subprocess.run([sys.executable, "-c", build], env={"HOME": str(cache), "XDG_CACHE_HOME": str(cache)}, check=True)
    return lambda home: shutil.copytree(cache, home / ".cache")


@pytest.fixture(autouse=True)
def scratch_home(tmp_path_factory, monkeypatch, warm):
    """No test sees the real home or its state."""
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("HOME", str(home))
    for name in [name for name in os.environ if name.startswith("XDG_")]:
        monkeypatch.delenv(name)
    warm(home)
    yield home
    shutil.rmtree(home, ignore_errors=True)


@pytest.fixture
def anyio_backend():
    return "asyncio"


@contextlib.contextmanager
def _account(uid, warm):
    # Not under pytest's own folder, which other users cannot enter.
    folder = Path(tempfile.mkdtemp(prefix="mcpguard-test-")).resolve()
    warm(folder / "home")
    try:
        yield Account(folder, uid)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def me(warm):
    """Whoever runs the tests, with a scratch home."""
    with _account(os.getuid(), warm) as account:
        yield account


@pytest.fixture(params=["root", "unprivileged"])
def account(request, warm):
    """Runs a test once as root and once without privileges."""
    is_root = os.getuid() == 0
    if request.param == "root":
        require(is_root, "root")
    with _account(NOBODY if is_root and request.param == "unprivileged" else os.getuid(), warm) as account:
        if account.prefix:
            require(account.run(MCPGUARD, "--version").returncode == 0, "a checkout and Python that all users can read")
        yield account
