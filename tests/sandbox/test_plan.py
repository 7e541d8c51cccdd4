"""The plan and the path arithmetic, as pure functions."""

import os

from hypothesis import given
from hypothesis import strategies as st

from mcpguard.paths import is_under, trace
from mcpguard.sandbox.plan import Mount, Survey, make_plan
from mcpguard.sandbox.protect import Entry

EMPTY = Survey(("/usr",), (), (), (), {}, (), (), "/home/me", "/data/home", "/cache/temp", "/")

paths = st.lists(st.sampled_from("ab"), min_size=1, max_size=4).map(lambda parts: "/" + "/".join(parts))
several = st.lists(paths, max_size=4).map(tuple)


def test_with_no_grants_only_the_system_and_private_folders_are_mounted():
    assert make_plan(EMPTY._replace(cwd="/home/me/project"), mounts=True).mounts == (
        Mount("/home/me", "write", "/data/home"),
        Mount("/home/me/project", "empty"),
        Mount("/tmp", "write", "/cache/temp"),
        Mount("/usr", "read", "/usr"),
    )


def test_a_granted_home_stays_the_real_one():
    plan = make_plan(EMPTY._replace(read=("/home",)), mounts=True)
    assert (plan.home, plan.private_home) == ("/home/me", "/data/home")


@given(several, several, st.dictionaries(paths, st.booleans(), max_size=3), paths)
def test_access_is_the_best_grant_that_no_nearer_entry_takes_back(read, write, hidden, path):
    entries = tuple(Entry(*item) for item in hidden.items())
    plan = make_plan(EMPTY._replace(read=read, write=write, entries=entries), mounts=True)

    layers = [(mount.path, {"read": 1, "write": 2}.get(mount.kind, 0)) for mount in plan.mounts]
    layers += [(mask.path, int(not mask.hidden)) for mask in plan.masks]
    above = sorted((layer for layer in layers if is_under(path, [layer[0]])), key=lambda layer: len(layer[0]))

    def left_of(grant, access):
        taken = [int(not entry.hidden) for entry in entries if is_under(path, [entry.path]) and entry.path >= grant]
        return min([access, *taken]) if is_under(path, [grant]) else 0

    expected = max([0, *(left_of(grant, 1) for grant in read), *(left_of(grant, 2) for grant in write)])
    assert (above[-1][1] if above else 0) == expected


def test_trace_agrees_with_realpath_and_names_the_links(tmp_path):
    (tmp_path / "real/inner").mkdir(parents=True)
    (tmp_path / "first").symlink_to("second")
    (tmp_path / "second").symlink_to(tmp_path / "real/inner")
    path = f"{tmp_path}/first/..//./missing"
    real, links = trace(path)
    assert (real, list(links)) == (os.path.realpath(path), [f"{tmp_path}/first", f"{tmp_path}/second"])
