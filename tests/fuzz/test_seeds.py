"""Keeps the fuzz targets working, without atheris."""

import pytest

from tests.fuzz import TARGETS, target


@pytest.mark.parametrize("name", TARGETS)
def test_the_seeds_keep_every_promise(name, scratch_home, monkeypatch):
    monkeypatch.chdir(scratch_home)
    module = target(name)
    seeds = module.seeds()
    assert seeds
    for seed in seeds:
        module.check(seed)
