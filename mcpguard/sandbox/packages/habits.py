"""Servers that write where their code is, which the sandbox keeps read-only."""

import os
import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from mcpguard import folders
from mcpguard.errors import GuardError
from mcpguard.sandbox.packages.store import Store
from mcpguard.sandbox.runtime_files import Needs, json_object

_SETTLED_SECONDS = 2  # a file this much newer than its package's manifest did not come with it


@dataclass(frozen=True)
class _DataFile:
    """A file that a package keeps in its own `folder`, unless `variable` names another."""

    variable: str
    folder: str
    name: str
    former_name: str


_DATA_FILES = {
    "@modelcontextprotocol/server-memory": _DataFile("MEMORY_FILE_PATH", "dist", "memory.jsonl", "memory.json"),
}


def accommodate(needs: Needs, store: Store, *, confined: bool) -> None:
    """Add what the program that `needs` has resolved takes to get by."""
    if needs.node_package:
        _move_data(needs, store, needs.node_package, confined)
    for site in needs.site_packages:
        scripts = f"{site}/readabilipy/javascript"
        if os.path.isdir(scripts) and not os.path.isdir(f"{scripts}/node_modules"):
            # mcp-server-fetch: when `node -v` works this library runs `npm install`, and else it uses Python.
            needs.path = {needs.link_folder({"node": "/bin/false"}): None, **needs.path}


def adopt_data(store: Store, name: str, fresh: str, copies: Iterable[Path], report: Callable[[str], None]) -> None:
    """Look for data in the copies of a package that ran before it was guarded. They are left as they are."""
    data = store.folder / "data"
    if data.exists():
        return
    strays = [(copy, file) for copy in copies for file in _strays(copy, fresh)]
    known = _DATA_FILES.get(name)
    # Gathered aside, so that an interruption cannot leave half of it looking like all.
    draft = store.folder / f"data-{os.urandom(4).hex()}"
    folders.private(draft)
    for copy, file in sorted(strays, key=lambda stray: stray[1].stat().st_mtime, reverse=True):
        inside = file.relative_to(copy)
        if known and inside.name == known.former_name and not file.with_name(known.name).exists():
            inside = inside.with_name(known.name)
        if known and not (draft / inside).exists():
            folders.private((draft / inside).parent)
            shutil.copyfile(file, draft / inside)
            report(f"copied {name}'s data from {file} to {data / inside}")
        elif known:
            report(f"{name} has older data in {file}, which is not merged into {data / inside}")
        else:
            report(f"{name} wrote {file} beside its code, where it cannot write now: move that to a --write folder")
    try:
        draft.rename(data)
    except OSError:  # another start got there first
        shutil.rmtree(draft)


def _strays(copy: Path, fresh: str) -> list[Path]:
    manifest = copy / "package.json"
    installed = manifest.stat().st_ctime if manifest.exists() else 0
    known = _DATA_FILES.get(json_object(str(manifest)).get("name", ""))
    strays = []
    for folder, subfolders, names in os.walk(copy):
        subfolders[:] = [name for name in subfolders if name not in ("node_modules", ".git")]
        for file in (Path(folder, name) for name in names):
            if file.is_symlink() or not file.is_file():
                continue
            is_known = known is not None and file.name in (known.name, known.former_name)
            is_new = not os.path.exists(fresh / file.relative_to(copy))
            if is_known or (is_new and file.stat().st_mtime > installed + _SETTLED_SECONDS):
                strays.append(file)
    return strays


def _move_data(needs: Needs, store: Store, package: str, confined: bool) -> None:
    name = json_object(f"{package}/package.json").get("name")
    known = _DATA_FILES.get(name) if isinstance(name, str) else None
    if not name or not known or needs.is_writable(package):
        return
    # A host's `env` block reaches the server only through a grant, and without it the old file would be forgotten.
    chosen = needs.given(known.variable) or os.environ.get(known.variable) or known.name
    if os.path.isabs(chosen):
        folder = os.path.dirname(chosen)
        if confined and not needs.is_writable(os.path.realpath(folder)):
            raise GuardError(f"{known.variable} keeps the server's data in {chosen}: add --write {folder}")
        needs.env[known.variable] = chosen
        return
    data = store.folder / "data"
    file = os.path.normpath(data / known.folder / chosen)
    if not file.startswith(f"{data}/"):
        raise GuardError(f"{known.variable} leads out of the server's package: make it an absolute path")
    beside = Path(package, known.folder, chosen)
    if not data.exists():
        adopt_data(store, name, package, [Path(package)], needs.report)
    if beside.is_file() and not os.path.lexists(file):
        needs.report(f"{name} has data in {beside}, and now keeps it in {file}: copy it there")
    folders.private(data / known.folder)
    needs.write.append(str(data))
    needs.env[known.variable] = file
