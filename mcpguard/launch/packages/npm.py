"""Installs from an npm registry."""

import glob
import json
import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from mcpguard.errors import GuardError
from mcpguard.launch.files import read_start
from mcpguard.launch.packages.fetch import PUBLIC_INTERNET, Fetch, Fetched, StepGrants
from mcpguard.launch.packages.npm_local import default_program
from mcpguard.launch.packages.quirks import report_stranded_data

_REFERENCE = re.compile(r"\$\{([^${}?]+)\??\}")
_KEY_FILE = re.compile(r"""^[^;#\n]*(?:cafile|certfile|keyfile)[ \t]*=[ \t]*["']?([^"'\r\n]*[^"'\s])""", re.MULTILINE)
# These override a user's settings that would install elsewhere or leave out what is read afterwards.
_LAYOUT = ("--no-global", "--no-dry-run", "--save", "--package-lock", "--lockfile-version=3", "--bin-links")
_QUIET = ("--no-audit", "--no-fund", "--no-update-notifier", "--loglevel=error", "--logs-max=0")


def install(fetch: Fetch) -> Fetched:
    request, npm = fetch.request, fetch.tool("npm")
    # With --global, npm reads no project's .npmrc.
    settings = json.loads(fetch.ask(npm, "config", "list", "--json", "--global", *request.options))
    Path(fetch.folder, "package.json").write_text('{"private": true}')
    common = [f"--prefix={fetch.folder}", *_LAYOUT, *_QUIET]
    files = [f"--{name}={settings[name]}" for name in ("userconfig", "globalconfig")]
    # npm builds a dependency that comes from git even under --ignore-scripts.
    scripts_off = ["--ignore-scripts"] if request.scripts else ["--ignore-scripts", "--git=/bin/false"]
    fetch.run(
        "downloading",
        [
            npm,
            "install",
            *request.options,
            *common,
            *files,
            *scripts_off,
            f"--cache={fetch.cache}",
            "--",
            *request.specs,
        ],
        _registry(fetch, settings),
        {"/bin/false": "A dependency comes from git and has to be built: allow that with sandbox.install_scripts."},
    )
    tree = json.loads(Path(fetch.folder, "package-lock.json").read_bytes())["packages"]
    fetched = _describe(fetch, tree)
    scripted = [path.rpartition("node_modules/")[2] for path, about in tree.items() if about.get("hasInstallScript")]
    if scripted and request.scripts:
        fetch.report(f"running the install scripts of {', '.join(scripted)}")
        tools = {f"npm_config_{name}": settings[name] for name in ("nodedir", "cafile") if settings.get(name)}
        step = StepGrants(tools, list(tools.values()), [PUBLIC_INTERNET])
        fetch.run("running install scripts", [npm, "rebuild", *common, "--no-ignore-scripts"], step)
    elif scripted:
        fetch.report(f"did not run the install scripts of {', '.join(scripted)}; sandbox.install_scripts allows them")
    inside = f"node_modules/{fetched.package}"
    copies = f"{glob.escape(settings['cache'])}/_npx/*/{inside}"
    report_stranded_data(fetched.package, f"{fetch.folder}/{inside}", copies, fetch.report)
    return replace(fetched, copies=copies)


def _registry(fetch: Fetch, settings: dict[str, Any]) -> StepGrants:
    """npm never prints credentials, so the fetch gets the files that hold them and the variables that those name."""
    files = [settings["userconfig"], settings["globalconfig"]]
    text = "\n".join(map(read_start, files))
    named = set(_REFERENCE.findall(text))
    env = {
        name: value for name, value in fetch.environ.items() if name in named or name.lower().startswith("npm_config_")
    }
    keys = [_REFERENCE.sub(lambda match: env.get(match[1], ""), path) for path in _KEY_FILE.findall(text)]
    step = StepGrants(env, [*files, *keys, *filter(None, [settings.get("cafile")])], [PUBLIC_INTERNET])
    if settings.get("cafile"):
        env["npm_config_cafile"] = settings["cafile"]  # a path with `~` means another file in the sandbox
    step.allow_urls(str(value) for name, value in settings.items() if name.endswith(("registry", "proxy")))
    # A URL with a password in it is left out of the listing too.
    step.allow_urls([*re.findall(r"(?m)^[^;#\n]*(?:registry|proxy)[ \t]*=.*", text), *fetch.request.options])
    step.allow_urls([*env.values(), *fetch.request.specs])
    return step


def _describe(fetch: Fetch, tree: dict[str, Any]) -> Fetched:
    name = fetch.request.package
    if fetch.request.is_url:
        names = [name for name, source in tree[""]["dependencies"].items() if ":" in source]
        if len(names) != 1:
            raise GuardError("only one package of an npx line can come from a URL")
        name = names[0]
    about = tree[f"node_modules/{name}"]
    programs = {os.path.basename(command): file for command, file in about.get("bin", {}).items()}
    default = default_program(name, programs)
    return Fetched(name, str(about.get("version")), [default, *(each for each in programs if each != default)])
