"""Servers that write where the sandbox does not let them: beside their code, or in the working directory."""

import glob
import os
from collections.abc import Callable
from pathlib import Path

from mcpguard import folders
from mcpguard.errors import GuardError
from mcpguard.launch.packages.store import Store
from mcpguard.launch.runtimes.files import Needs, json_object
from mcpguard.launch.runtimes.lines import Line

_MEMORY, _MEMORY_FILE = "@modelcontextprotocol/server-memory", "MEMORY_FILE_PATH"
_MEMORY_DEFAULTS = ("memory.jsonl", "memory.json")  # its name now, and in early versions
_PLAYWRIGHT, _PLAYWRIGHT_OUTPUT = "@playwright/mcp", "PLAYWRIGHT_MCP_OUTPUT_DIR"
_SETTLED_SECONDS = 2  # a file this much newer than its package's manifest did not come with it


def accommodate(needs: Needs, store: Store, line: Line, *, confined: bool) -> None:
    """Add what the program that `needs` has resolved takes to get by."""
    package = needs.node_package
    name = package and json_object(f"{package}/package.json").get("name")
    if package and name == _MEMORY:
        _keep_memory(needs, store, package, confined)
    if name == _PLAYWRIGHT and confined:
        _keep_screenshots(needs, store, line)
    for site in needs.site_packages:
        scripts = f"{site}/readabilipy/javascript"
        if os.path.isdir(scripts) and not os.path.isdir(f"{scripts}/node_modules"):
            # mcp-server-fetch: when `node -v` works this library runs `npm install`, and else it uses Python.
            needs.path = {needs.link_folder({"node": "/bin/false"}): None, **needs.path}


def point_out_data(name: str, fresh: str, copies: str, report: Callable[[str], None]) -> None:
    """Name the files that a package wrote into its unguarded copies, which the pattern `copies` finds."""
    for manifest in glob.glob(f"{copies}/package.json") if name != _MEMORY else ():
        copy, installed = os.path.dirname(manifest), os.stat(manifest).st_ctime
        for folder, subfolders, names in os.walk(copy):
            subfolders[:] = set(subfolders) - {"node_modules"}
            for file in (f"{folder}/{each}" for each in names):
                is_shipped = os.path.exists(fresh + file.removeprefix(copy))
                if not is_shipped and os.lstat(file).st_mtime > installed + _SETTLED_SECONDS:
                    report(f"{name} wrote {file} beside its code, which is read-only now: move it to a --write folder")


def _data_folder(needs: Needs, store: Store) -> Path:
    folder = folders.private(store.folder / "data")
    needs.write.append(str(folder))
    return folder


def _keep_screenshots(needs: Needs, store: Store, line: Line) -> None:
    # Playwright takes the working directory if access() calls it writable, which Landlock has no say in.
    has_config = any(word.startswith("--config") for word in line.words) or needs.given("PLAYWRIGHT_MCP_CONFIG")
    if not (has_config or needs.given(_PLAYWRIGHT_OUTPUT) or needs.is_writable(line.cwd)):
        needs.env[_PLAYWRIGHT_OUTPUT] = str(_data_folder(needs, store))


def _keep_memory(needs: Needs, store: Store, package: str, confined: bool) -> None:
    # A host's `env` block reaches the server only through a grant, and without one the old file would be forgotten.
    chosen = needs.given(_MEMORY_FILE) or os.environ.get(_MEMORY_FILE)
    if chosen and os.path.isabs(chosen) and confined:
        folder = os.path.dirname(chosen)
        if not needs.is_writable(os.path.realpath(folder)):
            raise GuardError(f"{_MEMORY_FILE} keeps the server's data in {chosen}: add --write {folder}")
    if os.path.isabs(chosen or "") or needs.is_writable(package):
        needs.env |= {_MEMORY_FILE: chosen} if chosen else {}
        return
    names = [chosen] if chosen else _MEMORY_DEFAULTS
    file = _data_folder(needs, store) / os.path.basename(names[0])
    needs.env[_MEMORY_FILE] = str(file)
    copies = {glob.escape(package), *(install.copies for install in store.load()[1] if install.copies)}
    found = (path for copy in copies for name in names for path in glob.glob(f"{copy}/dist/{glob.escape(name)}"))
    # The server ran unconfined there, and could have left a link to anything.
    earlier = {Path(path) for path in found if os.path.isfile(path) and not os.path.islink(path)}
    _adopt(sorted(earlier, key=_changed), file, store, needs.report)


def _adopt(earlier: list[Path], file: Path, store: Store, report: Callable[[str], None]) -> None:
    """Take over the newest of the files that the server kept while unguarded, also when that was after a trial."""
    seen = store.folder / "adopted"  # it and the copy carry the time of the file that was taken over
    if not earlier or _changed(earlier[-1]) <= _changed(seen):
        return
    with store.changing(report):
        left = [path for path in earlier if _changed(path) > _changed(seen)]
        time = _changed(earlier[-1])
        if left and _changed(file) in (0, _changed(seen)):
            folders.write_atomically(file, earlier[-1].read_bytes())
            os.utime(file, ns=(time, time), follow_symlinks=False)
            report(f"copied the server's data from {left.pop()} to {file}")
        for path in left:
            report(f"the server has other data in {path}, which is not merged into {file}")
        seen.touch()
        os.utime(seen, ns=(time, time))


def _changed(path: Path) -> int:
    return path.lstat().st_mtime_ns if os.path.lexists(path) else 0
