"""Where in the file system an argument may lead."""

from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from mcpguard.policy.model import Files
from mcpguard.policy.spelling import climbs, normal_path, trimmed

_LONGEST_PATH = 4096  # the kernel's; a longer one names no file


class Places(NamedTuple):
    written: list[str]
    """By spelling alone."""
    reached: list[str]
    """After symlinks. More than one where servers differ."""
    is_certain: bool
    """False if a symlink could not be followed."""


def places_of(text: str, files: Files, base: str | None, *, anywhere: bool) -> Places | None:
    """None if there is no telling. With `anywhere`, a relative path may start at any grant or the working directory."""
    paths = []
    for spelling in dict.fromkeys([text, trimmed(text)]):
        absolute = _absolute(spelling, files, base, anywhere)
        if absolute is None:
            return None
        paths += absolute
    written = list(dict.fromkeys(map(normal_path, paths)))
    # Node drops `..` before it follows links; the kernel follows them first.
    routes = written + [path for path in paths if climbs(path)]
    reached = [files.resolve(path) if len(path) <= _LONGEST_PATH else normal_path(path) for path in routes]
    # Under `**`, long text is a document and not a path.
    is_certain = None not in reached and (anywhere or max(map(len, routes)) <= _LONGEST_PATH)
    return Places(written, [path for path in reached if path], is_certain)


def _absolute(text: str, files: Files, base: str | None, anywhere: bool) -> list[str] | None:
    if text.startswith("/"):
        return [text]
    if text[:5].lower() == "file:" and text[5:6] != " ":
        return _file_url_paths(text)
    if text == "~" or text.startswith("~/"):
        return None if files.home is None else [files.home + text[1:]]
    if text.startswith("~") and (not anywhere or "/" in text.split(maxsplit=1)[0]):
        return None  # another user's home
    starts = [base] if base else []
    if anywhere:
        starts += [*files.grants, files.cwd]
    elif not base or "://" in text:
        return None
    return [f"{start}/{text}" for start in dict.fromkeys(starts)]


def _file_url_paths(url: str) -> list[str] | None:
    try:
        parts = urlsplit(url)
    except ValueError:
        return None
    if parts.netloc not in ("", "localhost") or not parts.path.startswith("/") or "\\" in url:
        return None
    # Some servers parse the URL, and others only cut off its scheme.
    cut = url[5:].removeprefix(f"//{parts.netloc}")
    paths = list(dict.fromkeys([unquote(parts.path), unquote(cut), cut]))
    return None if any("\0" in path or not path.startswith("/") for path in paths) else paths


def ancestors(path: str) -> Iterator[str]:
    """A normal absolute path, and every folder above it."""
    end = len(path) if len(path) <= _LONGEST_PATH else path.rfind("/", 0, _LONGEST_PATH)
    while end > 1:
        yield path[:end]
        end = path.rfind("/", 0, end)
    yield "/"


def is_within(path: str, folder: str) -> bool:
    return folder in ancestors(path)
