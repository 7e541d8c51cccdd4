import os
import shutil
import subprocess

import pytest

from tests.support import MCPGUARD


@pytest.fixture(scope="session")
def warm_cache(tmp_path_factory):
    """The detectors take seconds to compile in a new home. These tests are not about that."""
    home = tmp_path_factory.mktemp("warm")
    subprocess.run(
        [MCPGUARD, "log", "search", "--secret"],
        input=b"value",
        env={"HOME": os.fspath(home)},
        check=True,
        capture_output=True,
    )
    return home / ".cache"


@pytest.fixture
def me(me, warm_cache):
    shutil.copytree(warm_cache, me.home / ".cache", dirs_exist_ok=True)
    return me
