"""Installs a request into a new folder of a server's store. Imported only when there is something to fetch."""

import re
from collections.abc import Callable, Mapping

from mcpguard.errors import GuardError
from mcpguard.launch.packages import npm, pypi
from mcpguard.launch.packages.job import Job
from mcpguard.launch.packages.request import Request, without_credentials
from mcpguard.launch.packages.store import Install, Origin, Store
from mcpguard.sandbox.linux.supervisor.tree import remove_folder

_INSTALLERS = {"npm": npm.install, "uv": pypi.install_with_uv, "pip": pypi.install_with_pip}
_CHOOSES_REGISTRY = re.compile(
    r"npm_config_(@.*:)?registry|npm_config_(user|global)config|uv_(default_)?index"
    r"|(uv|pip)_((extra_)?index_url|find_links|no_index|config_file)",
    re.IGNORECASE,
)


def registry_choice(environ: Mapping[str, str]) -> dict[str, str]:
    return {name: without_credentials(value) for name, value in environ.items() if _CHOOSES_REGISTRY.fullmatch(name)}


def fetch(
    store: Store, request: Request, origin: Origin, environ: Mapping[str, str], report: Callable[[str], None]
) -> Install:
    """Call with the store locked."""
    shown = request.public().specs[0]
    if re.search(r"git\+|^github:", request.package) and not request.scripts:
        raise GuardError(f"{shown} has to be built, which runs its code: allow that with sandbox.install_scripts")
    report(f"fetching {shown}")
    job = Job(store, request, origin, environ, report)
    fetched = _INSTALLERS[request.installer](job)
    # A failed fetch leaves its downloads, so that one cut short by a host's timeout gets further the next time.
    remove_folder(str(job.scratch))
    if not re.fullmatch(r"\d[\w.!+-]{0,127}", fetched.version):
        raise GuardError(f"{shown} has no valid version")
    report(f"fetched {fetched.package} {fetched.version}")
    folder = job.folder.rpartition("/")[2]
    return Install(request.public(), origin, folder, fetched.package, fetched.version, fetched.programs, fetched.copies)
