"""What a JavaScript program needs besides Node: its package, `node_modules` and the files that it imports."""

import os
import re

from mcpguard.launch.command_line import NODE_SUFFIXES
from mcpguard.launch.files import read_json_object, read_start
from mcpguard.launch.runtimes.access import RuntimeAccess
from mcpguard.paths import is_under, lineage
from mcpguard.regexes import lazy_re

_BUILD_FOLDERS = ("dist", "build", "out")
_RELATIVE_IMPORT = lazy_re(r"""(?:from|import|require)[ (]{0,4}["'](\.\.?/[^"'\n\0]{0,255}+)["']""")


def outer_modules(path: str) -> str | None:
    """The outermost `node_modules` around `path`, in which a package's dependencies may lie."""
    before, found, _ = path.partition("/node_modules/")
    return f"{before}/node_modules" if found else None


def package_of(access: RuntimeAccess, script: str) -> str | None:
    # A nameless package.json in dist/ only sets the module type.
    for folder in lineage(os.path.dirname(script)):
        if access.is_shared(folder):
            break
        if os.path.basename(folder) not in _BUILD_FOLDERS and os.path.isfile(f"{folder}/package.json"):
            return folder
    return None


def is_linked_package(link: str) -> bool:
    """Whether this is how `npm link` or a workspace installs a package: the target calls itself by the link's name."""
    return read_json_object(f"{link}/package.json").get("name") == link.rpartition("/node_modules/")[2]


def add_script(access: RuntimeAccess, script: str) -> None:
    package = access.node_package = package_of(access, script)
    if modules := outer_modules(script):
        access.allow_read(modules)
        return
    for folder in lineage(os.path.dirname(script)):
        access.allow_read(f"{folder}/node_modules")
    _add_code(access, script, package)
    if package:
        _add_linked_dependencies(access, package, {package})


def _add_code(access: RuntimeAccess, script: str, package: str | None) -> None:
    root = package or os.path.dirname(script)
    # Node reads the nearest manifest for the module type, even in a shared folder.
    for folder in lineage(os.path.dirname(script)):
        if access.allow_read(f"{folder}/package.json") and is_under(root, [folder]):
            break
    top = os.path.relpath(script, root).partition("/")[0]
    if package and top in _BUILD_FOLDERS and access.allow_read(f"{root}/{top}"):
        return
    if package:
        access.allow_read(f"{root}/tsconfig.json")
    pending, seen = [script], {script}
    while pending:
        source = pending.pop()
        if not access.allow_read(source) or access.is_server_controlled(source):
            continue
        for name in _RELATIVE_IMPORT.findall(read_start(source)):
            file = module_file(os.path.normpath(os.path.join(os.path.dirname(source), name)))
            if not file or file in seen or not is_under(file, [root]) or "/." in file.removeprefix(root):
                continue
            if file.endswith(NODE_SUFFIXES) or (package and file.endswith((".json", ".node"))):
                seen.add(file)
                pending.append(file)


def module_file(path: str) -> str | None:
    """The file that Node, or a TypeScript runner, would load for `path`."""
    typed = re.sub(r"js$", "ts", path)
    candidates = (path, typed, *(stem + suffix for stem in (path, f"{path}/index") for suffix in NODE_SUFFIXES))
    return next(filter(os.path.isfile, candidates), None)


def main_file(package: str) -> str | None:
    main = read_json_object(f"{package}/package.json").get("main")
    file = module_file(os.path.normpath(os.path.join(package, main if isinstance(main, str) else "index")))
    return file if file and is_under(file, [package]) and file.endswith(NODE_SUFFIXES) else None


def _add_linked_dependencies(access: RuntimeAccess, package: str, seen: set[str]) -> None:
    dependencies = read_json_object(f"{package}/package.json").get("dependencies")
    if access.is_server_controlled(f"{package}/package.json") or not isinstance(dependencies, dict):
        return
    for name in dependencies:
        link = next(filter(os.path.exists, (f"{folder}/node_modules/{name}" for folder in lineage(package))), None)
        if not link or not os.path.islink(link) or access.is_server_controlled(link) or not is_linked_package(link):
            continue
        target = os.path.realpath(link)
        if target in seen or outer_modules(target) or access.is_shared(target):
            continue
        seen.add(target)
        for part in ("package.json", "node_modules", *_BUILD_FOLDERS):
            access.allow_read(f"{target}/{part}")
        if main := main_file(target):
            _add_code(access, main, target)
        _add_linked_dependencies(access, target, seen)
