"""What a Python program needs besides its interpreter: its venv, editable installs and the modules beside it."""

import os
import re
from collections.abc import Iterable, Iterator
from urllib.parse import unquote, urlsplit

from mcpguard.launch.command_line import is_python
from mcpguard.launch.files import list_folder, read_json_object, read_start
from mcpguard.launch.runtimes.access import RuntimeAccess
from mcpguard.paths import is_under
from mcpguard.regexes import lazy_re

_IMPORT = lazy_re(r"^[ \t]*+(?:from[ \t]++([\w.]++)[ \t]++)?import[ \t]++(\([^()]*+|[^\n#;]*+)", re.MULTILINE)
_MAPPED = lazy_re(r": '(/[^'\n]*+)'")


def venv_of(interpreter: str) -> str | None:
    """The interpreter's venv. Python looks for it beside the path that it was started by, not the real file."""
    prefix = os.path.dirname(os.path.realpath(os.path.dirname(interpreter)))
    return prefix if os.path.isfile(f"{prefix}/pyvenv.cfg") else None


def venv_settings(venv: str) -> dict[str, str]:
    pairs = (line.partition("=") for line in read_start(f"{venv}/pyvenv.cfg").splitlines() if "\0" not in line)
    return {key.strip().lower(): value.strip() for key, _, value in pairs}


def libraries(prefix: str) -> list[str]:
    """The `lib/python3.N` folders of a venv or an installation."""
    return [
        f"{prefix}/{lib}/{name}"
        for lib in ("lib", "lib64")
        for name in list_folder(f"{prefix}/{lib}")
        if is_python(name)
    ]


def add_venv(access: RuntimeAccess, venv: str) -> None:
    # Part by part, since `python -m venv .` makes a venv of a whole project.
    for part in (f"{venv}/pyvenv.cfg", f"{venv}/bin", *libraries(venv)):
        access.allow_read(part)
    for library in libraries(venv):
        if os.path.realpath(library) in access.read:
            access.allow_symlinks(library)
        add_site_packages(access, f"{library}/site-packages")
    access.add_to_path(f"{venv}/bin")


def add_user_site(access: RuntimeAccess, base: str, interpreter: str) -> None:
    """What `pip install --user` put under `base` for this version of Python."""
    if add_site_packages(access, f"{base}/lib/{os.path.basename(interpreter)}/site-packages"):
        access.env["PYTHONUSERBASE"] = base


def add_site_packages(access: RuntimeAccess, site: str) -> bool:
    if not access.allow_read(site):
        return False
    for project, target in _editable_installs(site):
        if access.is_readable(target):
            continue
        if access.is_server_controlled(site) and not is_under(project, access.own_projects):
            access.report(f"{site} is the server's to write, so its editable install needs --read {target}")
        elif target == project:
            _add_modules(access, project, [name for name in list_folder(project) if _is_module(f"{project}/{name}")])
        elif _is_module(target) or any(_is_module(f"{target}/{name}") for name in list_folder(target)):
            access.allow_read(target)
    return True


def add_script(access: RuntimeAccess, script: str) -> None:
    if not access.is_server_controlled(script):
        add_imports(access, os.path.dirname(script), _imports(script))


def add_imports(access: RuntimeAccess, folder: str, modules: Iterable[str]) -> None:
    """Allow reading those of `modules` that lie in `folder`, and what they import from there in turn."""
    if access.is_readable(folder):
        return
    found: list[str] = []
    pending, seen = list(modules), set()
    while pending:
        module = pending.pop()
        if module in seen:
            continue
        seen.add(module)
        name = _module_file(folder, module)
        if name and name not in found and access.allow_read(f"{folder}/{name}"):
            found.append(name)
            for source in _sources(f"{folder}/{name}"):
                pending += [] if access.is_server_controlled(source) else _imports(source)
    _add_modules(access, folder, found)


def _add_modules(access: RuntimeAccess, folder: str, names: Iterable[str]) -> None:
    # Python imports only from folders that it can list, and this one stays closed: offer its modules through ours.
    links = {name: f"{folder}/{name}" for name in names if access.allow_read(f"{folder}/{name}")}
    if links:
        access.env["PYTHONPATH"] = ":".join(filter(None, [access.variable("PYTHONPATH"), access.link_folder(links)]))


def _is_module(path: str) -> bool:
    return path.endswith(".py") or os.path.isfile(f"{path}/__init__.py")


def _module_file(folder: str, module: str) -> str | None:
    """The module's file or package. Of a folder without `__init__.py`, which could be any folder, only that file."""
    name = ""
    for part in module.split("."):
        name = os.path.join(name, part)
        if not part.isidentifier():
            break
        if os.path.isfile(f"{folder}/{name}/__init__.py"):
            return name
        if os.path.isfile(f"{folder}/{name}.py"):
            return f"{name}.py"
    return None


def _sources(module: str) -> list[str]:
    inside = [f"{folder}/{name}" for folder, _, names in os.walk(module) for name in names if name.endswith(".py")]
    return inside or [module]


def _imports(source: str) -> list[str]:
    return [
        f"{package}.{words[0]}" if package else words[0]
        for package, names in _IMPORT.findall(read_start(source).removeprefix("\ufeff"))
        for words in (name.split() for name in names.lstrip("(").split(","))
        if words
    ]


def _editable_installs(site: str) -> Iterator[tuple[str, str]]:
    """Each path that a `.pth` file or a setuptools finder adds, if it lies in a project installed as editable."""
    names = list_folder(site)
    targets = []
    for name in names:
        if name.endswith(".pth"):
            targets += [line for line in read_start(f"{site}/{name}").splitlines() if line.startswith("/")]
        elif name.startswith("__editable__") and name.endswith("_finder.py"):
            mapped = _MAPPED.findall(read_start(f"{site}/{name}"))
            targets += [path if os.path.isdir(path) else f"{path}.py" for path in mapped]
    targets = [os.path.realpath(target) for target in targets if os.path.exists(target)]
    for name in names if targets else ():
        origin = read_json_object(f"{site}/{name}/direct_url.json") if name.endswith(".dist-info") else {}
        match origin:
            case {"dir_info": {"editable": True}, "url": str(url)} if url.startswith("file:///"):
                project = unquote(urlsplit(url).path)
                if any(os.path.isfile(f"{project}/{file}") for file in ("pyproject.toml", "setup.py")):
                    project = os.path.realpath(project)
                    yield from ((project, target) for target in targets if is_under(target, [project]))
