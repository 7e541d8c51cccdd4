"""Protected names and path arithmetic, as pure functions."""

import os

from hypothesis import given
from hypothesis import strategies as st

from mcpguard.paths import trace
from mcpguard.sandbox import protect
from mcpguard.sandbox.plan import named_paths

EDITORS = ["{}", "{}~", ".{}.swp", "#{}#", ".#{}", "{}.bak", "{}.orig", "{}.~2~", "{}.tmp.41.7", "{} copy", "{}.lock"]
folders = st.lists(st.sampled_from(["src", ".config", "a b", "node_modules", ".local"]), max_size=3)


def names(path):
    return tuple(map(protect.listed_name, path.split("/")))


@given(
    folders, st.sampled_from(sorted(protect.CREDENTIALS | protect.EXECUTED)), st.sampled_from(EDITORS), st.booleans()
)
def test_a_listed_name_and_its_copies_are_protected_at_any_depth_and_in_any_case(above, listed, editor, is_upper):
    folder, name = os.path.split(listed)
    path = os.path.join("/", *above, folder, editor.format(name))
    found = names(path.upper() if is_upper else path)
    assert protect.is_protected(found)
    assert protect.is_credential(found) == (listed in protect.CREDENTIALS)


@given(st.from_regex(r"[a-z][a-z0-9_.-]{0,20}", fullmatch=True))
def test_a_name_without_a_leading_dot_is_not_protected_by_itself(name):
    assert not protect.is_protected(names(f"/project/{name}"))


def test_trace_agrees_with_realpath_and_names_the_links(tmp_path):
    (tmp_path / "real/inner").mkdir(parents=True)
    (tmp_path / "first").symlink_to("second")
    (tmp_path / "second").symlink_to(tmp_path / "real/inner")
    path = f"{tmp_path}/first/..//./missing"
    real, links = trace(path)
    assert (real, list(links)) == (os.path.realpath(path), [f"{tmp_path}/first", f"{tmp_path}/second"])


def test_which_words_of_a_command_name_paths():
    words = ["--db=/tmp/a", "./b", "plain", "https://host/c", "sqlite:////tmp/d", "--url=file:///tmp/e?mode=rwc"]
    assert named_paths(words, "/cwd") == ["/tmp/a", "/cwd/b", "/tmp/d", "/tmp/e"]
