"""Workarounds for known servers that write beside their code or in the working directory, where they may not."""

import glob
import os
from collections.abc import Callable
from pathlib import Path

from mcpguard import folders
from mcpguard.errors import GuardError
from mcpguard.launch.command_line import CommandLine
from mcpguard.launch.files import read_json_object
from mcpguard.launch.packages.store import PackageStore
from mcpguard.launch.runtimes.access import RuntimeAccess

_MEMORY, _MEMORY_FILE = "@modelcontextprotocol/server-memory", "MEMORY_FILE_PATH"
_MEMORY_DEFAULTS = ("memory.jsonl", "memory.json")  # its name now, and in early versions
_PLAYWRIGHT, _PLAYWRIGHT_OUTPUT = "@playwright/mcp", "PLAYWRIGHT_MCP_OUTPUT_DIR"
_SETTLED_SECONDS = 2  # a file this much newer than its package's manifest did not come with it


def apply_quirks(access: RuntimeAccess, store: PackageStore, line: CommandLine, *, confined: bool) -> None:
    """Add the variables and folders that the resolved program needs, if it is one of these servers."""
    package = access.node_package
    name = package and read_json_object(f"{package}/package.json").get("name")
    if package and name == _MEMORY:
        _keep_memory(access, store, package, confined)
    if name == _PLAYWRIGHT and confined:
        _keep_screenshots(access, store, line)
    for site in access.site_packages:
        scripts = f"{site}/readabilipy/javascript"
        if os.path.isdir(scripts) and not os.path.isdir(f"{scripts}/node_modules"):
            # mcp-server-fetch uses this library. It runs `npm install` if `node -v` works, and otherwise uses Python.
            access.path = {access.link_folder({"node": "/bin/false"}): None, **access.path}


def report_stranded_data(name: str, fresh: str, copies: str, report: Callable[[str], None]) -> None:
    """Name the files that a package wrote beside its code while unguarded. The glob `copies` finds those installs."""
    for manifest in glob.glob(f"{copies}/package.json") if name != _MEMORY else ():
        copy, installed = os.path.dirname(manifest), os.stat(manifest).st_ctime
        for folder, subfolders, names in os.walk(copy):
            subfolders[:] = set(subfolders) - {"node_modules"}
            for file in (f"{folder}/{each}" for each in names):
                is_shipped = os.path.exists(fresh + file.removeprefix(copy))
                if not is_shipped and os.lstat(file).st_mtime > installed + _SETTLED_SECONDS:
                    report(f"{name} wrote {file} beside its code, which is read-only now: move it to a --write folder")


def _data_folder(access: RuntimeAccess, store: PackageStore) -> Path:
    folder = folders.private(store.folder / "data")
    access.write.append(str(folder))
    return folder


def _keep_screenshots(access: RuntimeAccess, store: PackageStore, line: CommandLine) -> None:
    # Playwright takes the working directory if access() calls it writable, which Landlock has no say in.
    has_config = any(word.startswith("--config") for word in line.words) or access.variable("PLAYWRIGHT_MCP_CONFIG")
    if not (has_config or access.variable(_PLAYWRIGHT_OUTPUT) or access.is_writable(line.cwd)):
        access.env[_PLAYWRIGHT_OUTPUT] = str(_data_folder(access, store))


def _keep_memory(access: RuntimeAccess, store: PackageStore, package: str, confined: bool) -> None:
    # A host's `env` block reaches the server only through a grant, and without one the old file would be forgotten.
    chosen = access.variable(_MEMORY_FILE) or os.environ.get(_MEMORY_FILE)
    if chosen and os.path.isabs(chosen) and confined:
        folder = os.path.dirname(chosen)
        if not access.is_writable(os.path.realpath(folder)):
            raise GuardError(f"{_MEMORY_FILE} keeps the server's data in {chosen}: add --write {folder}")
    if os.path.isabs(chosen or "") or access.is_writable(package):
        access.env |= {_MEMORY_FILE: chosen} if chosen else {}
        return
    names = [chosen] if chosen else _MEMORY_DEFAULTS
    file = _data_folder(access, store) / os.path.basename(names[0])
    access.env[_MEMORY_FILE] = str(file)
    copies = {glob.escape(package), *(install.copies for install in store.load()[1] if install.copies)}
    found = (path for copy in copies for name in names for path in glob.glob(f"{copy}/dist/{glob.escape(name)}"))
    # The server ran unconfined there, and could have left a link to anything.
    earlier = {Path(path) for path in found if os.path.isfile(path) and not os.path.islink(path)}
    _import_data(sorted(earlier, key=_modified), file, store, access.report)


def _import_data(earlier: list[Path], file: Path, store: PackageStore, report: Callable[[str], None]) -> None:
    """Copy in the newest data file from unguarded runs, unless the guarded server has changed its own since."""
    seen = store.folder / "adopted"  # this marker and the copy both get the source's modification time
    if not earlier or _modified(earlier[-1]) <= _modified(seen):
        return
    with store.locked(report):
        left = [path for path in earlier if _modified(path) > _modified(seen)]
        time = _modified(earlier[-1])
        if left and _modified(file) in (0, _modified(seen)):
            folders.write_atomically(file, earlier[-1].read_bytes())
            os.utime(file, ns=(time, time), follow_symlinks=False)
            report(f"copied the server's data from {left.pop()} to {file}")
        for path in left:
            report(f"the server has other data in {path}, which is not merged into {file}")
        seen.touch()
        os.utime(seen, ns=(time, time))


def _modified(path: Path) -> int:
    return path.lstat().st_mtime_ns if os.path.lexists(path) else 0
