"""What a Python program needs besides its interpreter: its venv, editable installs and the modules beside it."""

import os
import re
from collections.abc import Iterable, Iterator
from urllib.parse import unquote, urlsplit

from mcpguard.launch.runtimes.files import Needs, head, json_object, names_in
from mcpguard.launch.runtimes.lines import is_python
from mcpguard.paths import is_under

_IMPORT = re.compile(r"^[ \t]*+(?:from[ \t]++([\w.]++)[ \t]++)?import[ \t]++(\([^()]*+|[^\n#;]*+)", re.MULTILINE)
_MAPPED = re.compile(r": '(/[^'\n]*+)'")


def venv_of(interpreter: str) -> str | None:
    """Python looks beside the path that it was started by, not beside the real file."""
    prefix = os.path.dirname(os.path.realpath(os.path.dirname(interpreter)))
    return prefix if os.path.isfile(f"{prefix}/pyvenv.cfg") else None


def venv_settings(venv: str) -> dict[str, str]:
    pairs = (line.partition("=") for line in head(f"{venv}/pyvenv.cfg").splitlines() if "\0" not in line)
    return {key.strip().lower(): value.strip() for key, _, value in pairs}


def libraries(prefix: str) -> list[str]:
    """The `lib/python3.N` folders of a venv or an installation."""
    return [
        f"{prefix}/{lib}/{name}" for lib in ("lib", "lib64") for name in names_in(f"{prefix}/{lib}") if is_python(name)
    ]


def add_venv(needs: Needs, venv: str) -> None:
    # Part by part, since `python -m venv .` makes a venv of a whole project.
    for part in (f"{venv}/pyvenv.cfg", f"{venv}/bin", *libraries(venv)):
        needs.add(part)
    for library in libraries(venv):
        if os.path.realpath(library) in needs.read:
            needs.add_route(library)
        add_site_packages(needs, f"{library}/site-packages")
    needs.add_to_path(f"{venv}/bin")


def add_user_site(needs: Needs, base: str, interpreter: str) -> None:
    """What `pip install --user` put under `base` for this version of Python."""
    if add_site_packages(needs, f"{base}/lib/{os.path.basename(interpreter)}/site-packages"):
        needs.env["PYTHONUSERBASE"] = base


def add_site_packages(needs: Needs, site: str) -> bool:
    if not needs.add(site):
        return False
    needs.site_packages.append(site)
    for project, target in _editable_installs(site):
        if needs.is_open(target):
            continue
        if needs.is_servers(site):
            needs.report(f"{site} is the server's to write, so its editable install needs --read {target}")
        elif target == project:
            _add_modules(needs, project, [name for name in names_in(project) if _is_module(f"{project}/{name}")])
        elif _is_module(target) or any(_is_module(f"{target}/{name}") for name in names_in(target)):
            needs.add(target)
    return True


def add_script(needs: Needs, script: str) -> None:
    if not needs.is_servers(script):
        add_imports(needs, os.path.dirname(script), _imports(script))


def add_imports(needs: Needs, folder: str, modules: Iterable[str]) -> None:
    """Open those of `modules` that lie in `folder`, and what they import from there in turn."""
    if needs.is_open(folder):
        return
    found: list[str] = []
    pending, seen = list(modules), set()
    while pending:
        module = pending.pop()
        if module in seen:
            continue
        seen.add(module)
        name = _module_file(folder, module)
        if name and name not in found and needs.add(f"{folder}/{name}"):
            found.append(name)
            for source in _sources(f"{folder}/{name}"):
                pending += [] if needs.is_servers(source) else _imports(source)
    _add_modules(needs, folder, found)


def _add_modules(needs: Needs, folder: str, names: Iterable[str]) -> None:
    # Python imports only from folders that it can list, and this one stays closed: offer its modules through ours.
    links = {name: f"{folder}/{name}" for name in names if needs.add(f"{folder}/{name}")}
    if links:
        needs.env["PYTHONPATH"] = ":".join(filter(None, [needs.given("PYTHONPATH"), needs.link_folder(links)]))


def _is_module(path: str) -> bool:
    return path.endswith(".py") or os.path.isfile(f"{path}/__init__.py")


def _module_file(folder: str, module: str) -> str | None:
    """A folder without `__init__.py` could be any folder, so only the file that is named inside it counts."""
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
        for package, names in _IMPORT.findall(head(source).removeprefix("\ufeff"))
        for words in (name.split() for name in names.lstrip("(").split(","))
        if words
    ]


def _editable_installs(site: str) -> Iterator[tuple[str, str]]:
    """Each path that a `.pth` file or a setuptools finder adds, if it lies in a project installed as editable."""
    names = names_in(site)
    targets = []
    for name in names:
        if name.endswith(".pth"):
            targets += [line for line in head(f"{site}/{name}").splitlines() if line.startswith("/")]
        elif name.startswith("__editable__") and name.endswith("_finder.py"):
            mapped = _MAPPED.findall(head(f"{site}/{name}"))
            targets += [path if os.path.isdir(path) else f"{path}.py" for path in mapped]
    targets = [os.path.realpath(target) for target in targets if os.path.exists(target)]
    for name in names if targets else ():
        origin = json_object(f"{site}/{name}/direct_url.json") if name.endswith(".dist-info") else {}
        match origin:
            case {"dir_info": {"editable": True}, "url": str(url)} if url.startswith("file:///"):
                project = unquote(urlsplit(url).path)
                if any(os.path.isfile(f"{project}/{file}") for file in ("pyproject.toml", "setup.py")):
                    project = os.path.realpath(project)
                    yield from ((project, target) for target in targets if is_under(target, [project]))
