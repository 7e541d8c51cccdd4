import functools
import subprocess

import pytest

from mcpguard.sandbox.linux import machine
from tests.sandbox.support import TIERS, Box
from tests.support import program, require


@functools.cache
def _bubblewrap_works(prefix):
    trial = [*prefix, program("bwrap"), *machine.ISOLATION, "--ro-bind", "/", "/", "--proc", "/proc", "true"]
    return subprocess.run(trial, capture_output=True).returncode == 0


def _box(account, tier):
    box = Box(account, tier)
    require(not box.has_mounts or _bubblewrap_works(tuple(account.prefix)), "a bubblewrap that works")
    return box


@pytest.fixture(params=TIERS)
def any_box(request, account):
    """Every tier, as root and unprivileged."""
    return _box(account, request.param)


@pytest.fixture(params=["bubblewrap", "landlock-abi2"])
def box(request, account):
    """The strongest tier and the weakest, as root and unprivileged."""
    return _box(account, request.param)


@pytest.fixture(params=["bubblewrap", "landlock"])
def my_box(request, me):
    return _box(me, request.param)


@pytest.fixture
def mounted(account):
    return _box(account, "bubblewrap")


@pytest.fixture
def unmounted(me):
    return _box(me, "landlock")
