"""Installs from a Python index into a venv, with uv for `uvx` lines and with pip for `pipx run` lines."""

import ast
import http.client
import importlib.metadata
import os
import re
import tomllib
import urllib.request
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from mcpguard.errors import GuardError
from mcpguard.launch.files import read_start
from mcpguard.launch.packages.fetch import PUBLIC_INTERNET, Fetch, Fetched, StepGrants
from mcpguard.launch.packages.launchers import normal_name
from mcpguard.launch.packages.request import without_credentials
from mcpguard.launch.runtimes.python import libraries, venv_of

# Settings that say where packages come from. The rest could move the install or its cache.
_UV_SETTING = re.compile(
    r"UV_(.*INDEX.*|FIND_LINKS|CONFIG_FILE|NO_CONFIG|.*CONSTRAINT|OVERRIDE|EXCLUDE_NEWER|PRERELEASE|RESOLUTION"
    r"|NATIVE_TLS|SYSTEM_CERTS|TLS_CA_STORE|INSECURE_HOST|HTTP_.*|TORCH_BACKEND)|SSL_CLIENT_CERT"
)
_PIP_SETTING = re.compile(r".*index.*|find-links|.*cert|trusted-host|proxy|constraint|pre|.*timeout|retries")
_PYTHON_CHOICE = ("--managed-python", "--no-managed-python", "--no-python-downloads", "--no-config", "--config-file=")
_REPLACES_DEFAULT = re.compile(r"(--|UV_)(default.index|index.url|no.index)", re.IGNORECASE)
_HINTS = {
    "(?i)no usable wheels|no-build|building .* is disabled|No matching distribution|Errno 11": (
        "If a package has no wheel, it has to be built, which runs its code: allow that with sandbox.install_scripts."
    ),
    "(?i)requires.python|current Python version": "Choose another Python with the launcher's --python flag.",
}
# The install is read-only from now on, and without bytecode every start is slow. -S keeps .pth files from running.
_COMPILE = """
import compileall, os, sys
files = [os.path.join(folder, name) for folder, _, names in os.walk(sys.argv[1]) for name in names]
workers = min(os.cpu_count() or 1, 8)
for worker in range(workers):
    if os.fork() == 0:
        for file in files[worker::workers]:
            compileall.compile_file(file, quiet=2)
        os._exit(0)
for _ in range(workers):
    os.wait()
"""


def install_with_uv(fetch: Fetch) -> Fetched:
    request, uv = fetch.request, fetch.tool("uv")
    choice = [option for option in request.options if option.startswith(_PYTHON_CHOICE)]
    choice += [f"--python={wanted}"] if (wanted := _python(fetch)) else []
    fetch.ask(uv, "venv", "--no-project", *choice, fetch.folder)
    python = os.path.realpath(f"{fetch.folder}/bin/python")
    flags = [
        f"--python={fetch.folder}",
        f"--cache-dir={fetch.cache}",
        "--link-mode=copy",
        "--no-progress",
        "--color=never",
    ]
    flags += [] if request.scripts else ["--no-build"]
    argv = [uv, "pip", "install", *request.options, *flags, "--", *request.specs]
    fetch.run("downloading", argv, _uv_index(fetch, uv), _HINTS)
    return _finish(fetch, python)


def install_with_pip(fetch: Fetch) -> Fetched:
    request = fetch.request
    fetch.ask(fetch.tool(_python(fetch) or _python_of_pipx(fetch)), "-I", "-m", "venv", fetch.folder)
    pip = [f"{fetch.folder}/bin/python", "-I", "-m", "pip"]
    python = os.path.realpath(pip[0])
    flags = [f"--cache-dir={fetch.cache}", "--no-compile", "--no-input", "--disable-pip-version-check", "--quiet"]
    flags += [] if request.scripts else ["--only-binary=:all:"]
    argv = [*pip, "install", *request.options, *flags, "--", *request.specs]
    # --only-binary does not cover a package that is given by its URL. Every build starts a process, though.
    step = replace(_pip_index(fetch, pip), processes=None if request.scripts else 1)
    fetch.run("downloading", argv, step, _HINTS)
    return _finish(fetch, python)


def _python(fetch: Fetch) -> str:
    python = fetch.request.python or (fetch.environ.get("UV_PYTHON", "") if fetch.request.installer == "uv" else "")
    if "/" in python and fetch.is_server_controlled(python):
        raise GuardError(f"{python} is in a write grant, so the server could replace it: name a version instead")
    return f"python{python}" if fetch.request.installer == "pip" and python[:1].isdigit() else python


def _python_of_pipx(fetch: Fetch) -> str:
    shebang = read_start(fetch.origin.launcher, 1024).partition("\n")[0].removeprefix("#!").split()
    own = shebang[0] if shebang and "python" in os.path.basename(shebang[0]) else "python3"
    return fetch.environ.get("PIPX_DEFAULT_PYTHON") or (os.path.realpath(own) if venv_of(own) else own)


def _uv_index(fetch: Fetch, uv: str) -> StepGrants:
    step = StepGrants({name: value for name, value in fetch.environ.items() if _UV_SETTING.fullmatch(name)})
    given = [*fetch.request.options, *(f"{name}={value}" for name, value in step.env.items() if value)]
    home = fetch.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    system = fetch.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg"
    step.env |= {"XDG_CONFIG_HOME": home, "XDG_CONFIG_DIRS": system}
    files = [word.partition("=")[2] for word in given if word.startswith(("--config-file=", "UV_CONFIG_FILE="))]
    if not files and not any(word.startswith(("--no-config", "UV_NO_CONFIG=")) for word in given):
        files = [f"{folder}/uv/uv.toml" for folder in (home, *system.split(":"), "/etc")]
    step.read += files
    for file in files:
        try:
            given += _toml_settings(tomllib.loads(read_start(file)))
        except ValueError as error:
            raise GuardError(f"{file}: {error}") from None
    data = fetch.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share")
    if os.path.isdir(logins := fetch.environ.get("UV_CREDENTIALS_DIR") or f"{data}/uv/credentials"):
        step.env["UV_CREDENTIALS_DIR"] = logins
        step.read.append(logins)
    has_own = any(_REPLACES_DEFAULT.match(word) for word in given)
    default = [] if has_own else _default_index_of_uv(fetch, uv)
    return _open_indexes(fetch, step, [*given, *default])


def _default_index_of_uv(fetch: Fetch, uv: str) -> list[str]:
    """The built-in index must be granted by name too, since a company's DNS may lead it to a private mirror."""
    no_requirements = ["-", "--emit-index-url", "--no-header", "--no-config", "--offline", f"--python={fetch.folder}"]
    return re.findall(r"(?m)^--index-url (\S+)", fetch.ask(uv, "pip", "compile", *no_requirements))


def _toml_settings(table: dict[str, Any]) -> Iterator[str]:
    """Spelled as flags."""
    for name, value in table.items():
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, dict):
                yield from _toml_settings(item)
            elif item:
                yield f"--{'default-index' if name == 'url' and table.get('default') else name}={item}"


def _pip_index(fetch: Fetch, pip: Sequence[str]) -> StepGrants:
    listed = [line.partition("=") for line in fetch.ask(*pip, "config", "list").splitlines()]
    settings = {}
    for section in ("global", "install", ":env:"):  # each overrides the one before
        for key, _, value in listed:
            if key.startswith(f"{section}.") and _PIP_SETTING.fullmatch(name := key.removeprefix(f"{section}.")):
                settings[name] = ast.literal_eval(value)
    env = {f"PIP_{name.upper().replace('-', '_')}": value for name, value in settings.items()}
    given = [*fetch.request.options, *(f"--{name}={value}" for name, value in settings.items())]
    has_own = any(_REPLACES_DEFAULT.match(word) for word in given)
    default = [] if has_own else _default_index_of_pip(fetch, pip)
    return _open_indexes(fetch, StepGrants(env | {"PIP_CONFIG_FILE": os.devnull}), [*given, *default])


def _default_index_of_pip(fetch: Fetch, pip: Sequence[str]) -> list[str]:
    """No command of pip's prints its built-in index, so this lets pip try to reach it from a sandbox."""
    quick = ["--isolated", "--retries=0", "--no-cache-dir", "--disable-pip-version-check"]
    attempt = [*pip, "download", f"--dest={fetch.cache}", *quick, "pip"]
    return [f"https://{host}/simple" for host in fetch.hosts_wanted_by(attempt)]


def _open_indexes(fetch: Fetch, step: StepGrants, settings: Sequence[str]) -> StepGrants:
    step.network.append(PUBLIC_INTERNET)
    step.allow_urls([*settings, *fetch.request.specs])
    step.read += [path for setting in settings for path in setting.partition("=")[2].split() if path[0] == "/"]
    for setting in settings:
        if "index" in setting.partition("=")[0].lower() or setting.startswith("https://"):
            for index in re.findall(r"https?://\S+", without_credentials(setting)):
                step.allow_urls(_file_hosts(index))
    netrc = fetch.environ.get("NETRC") or os.path.expanduser("~/.netrc")
    if {grant.host for grant in step.network} & set(read_start(netrc).split()):
        step.env["NETRC"] = netrc
        step.read.append(netrc)
    return step


def _file_hosts(index: str) -> set[str]:
    """An index may serve its files from another host. On a private address, that one has to be named too."""
    try:
        with urllib.request.urlopen(f"{index.rstrip('/')}/pip/", timeout=10) as page:
            links = re.findall(r'href="(https?://[\w.:-]+)/', os.fsdecode(page.read(1 << 16)))
    except (OSError, ValueError, http.client.HTTPException):
        return set()
    return set(links)


def _finish(fetch: Fetch, python: str) -> Fetched:
    wanted = fetch.request.package
    sites = [f"{library}/site-packages" for library in libraries(fetch.folder)[:1]]
    for found in importlib.metadata.distributions(path=sites):
        if normal_name(found.name or "") == wanted or (fetch.request.is_url and found.read_text("direct_url.json")):
            break
    else:
        raise GuardError(f"{without_credentials(wanted)} did not install under that name")
    name = normal_name(found.name)
    programs = [file.name for file in found.files or () if file.parts[0] == ".." and file.parent.name == "bin"]
    default = next((each for each in programs if normal_name(each) == name or len(programs) == 1), "")
    fetch.run("compiling", [python, "-I", "-S", "-c", _COMPILE, f"{fetch.folder}/lib"], StepGrants())
    return Fetched(name, found.version, [default, *(each for each in programs if each != default)])
