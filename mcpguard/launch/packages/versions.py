"""Which version of its package a server runs: the first that was fetched, until the user says otherwise."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from mcpguard.errors import GuardError, UsageError
from mcpguard.launch.packages.request import PackageRequest, without_credentials
from mcpguard.launch.packages.store import FetchOrigin, Install, PackageStore

_KEPT_EXPLICIT = 3  # versions that lines have named; each costs a whole install on disk
_CHOOSES_REGISTRY = (
    r"(?i)npm_config_(@.*:)?registry|npm_config_(user|global)config|uv_(default_)?index"
    r"|(uv|pip)_((extra_)?index_url|find_links|no_index|config_file)"
)


@dataclass(frozen=True)
class PinnedVersion:
    name: str
    key: str
    package: str
    version: str


def pinned() -> list[PinnedVersion]:
    records = [(store.key, *store.load()) for store in PackageStore.all()]
    current = [(key, name, _updatable(installs)[-1]) for key, name, installs in records if installs]
    return [PinnedVersion(name, key, install.package, install.version) for key, name, install in current]


def update(name: str, report: Callable[[str], None]) -> tuple[str, str]:
    """Fetch the newest version that the server's line allows. `name` may be a key. Returns the old and the new."""
    pins = pinned()
    matches = [pin for pin in pins if name in (pin.name, pin.key)] or [pin for pin in pins if pin.package == name]
    if not matches:
        known = ", ".join(sorted({pin.name for pin in pins})) or "none yet"
        raise UsageError(f"no server named {name} has a pinned package (those that do: {known})")
    if len(matches) > 1:
        raise UsageError(f"{name} is more than one server: give one of {', '.join(pin.key for pin in matches)}")
    store = PackageStore(matches[0].key)
    with store.locked(report):
        name, installs = store.load()
        old = _updatable(installs)
        new = [
            _fetch(store, each.request, each.origin, {**os.environ, **_recorded_settings(each.origin)}, report)
            for each in old
        ]
        store.save(name, [*(install for install in installs if install not in old), *new])
    return old[-1].version, new[-1].version


def pinned_install(store: PackageStore, request: PackageRequest) -> Install | None:
    """The install that this request is pinned to, now held for this session."""
    wanted = request.without_credentials()
    return next((each for each in store.load()[1] if each.request == wanted and store.hold(each)), None)


def pin(
    store: PackageStore,
    name: str,
    request: PackageRequest,
    origin: FetchOrigin,
    environ: Mapping[str, str],
    report: Callable[[str], None],
) -> Install:
    """Install a request that has no install yet, and pin it to the version that results."""
    with store.locked(report):
        if found := pinned_install(store, request):
            return found
        installs = store.load()[1]
        # Rewording the line, say with another flag, is not a way to get a new version unasked.
        alike = [each for each in installs if each.request.version == request.version]
        earlier = alike or ([] if request.version else installs)
        exact = request.at_version(earlier[-1].version) if earlier else request
        same = (
            each
            for each in installs
            if each.request.at_version(each.version) == exact.without_credentials() and store.hold(each)
        )
        found = replace(
            next(same, None) or _fetch(store, exact, origin, environ, report), request=request.without_credentials()
        )
        kept = [*(each for each in installs if each.request != found.request), found]
        dropped = [each for each in kept if _is_explicit(each)][:-_KEPT_EXPLICIT]
        store.save(name, [each for each in kept if each not in dropped])
        store.hold(found)
        return found


def registry_settings(environ: Mapping[str, str]) -> dict[str, str]:
    """The variables that choose the registry, in the form in which they may be stored."""
    chosen = {name: value for name, value in environ.items() if re.fullmatch(_CHOOSES_REGISTRY, name)}
    return {name: without_credentials(value) for name, value in chosen.items()}


def _fetch(
    store: PackageStore,
    request: PackageRequest,
    origin: FetchOrigin,
    environ: Mapping[str, str],
    report: Callable[[str], None],
) -> Install:
    """Install `request` into a new folder. Call this with the store locked."""
    # Most starts fetch nothing, and should not wait for these imports.
    from mcpguard.launch.packages import npm, pypi
    from mcpguard.launch.packages.fetch import Fetch

    stored = request.without_credentials()
    shown = stored.specs[0]
    if re.search(r"git\+|^github:", request.package) and not request.scripts:
        raise GuardError(f"{shown} has to be built, which runs its code: allow that with sandbox.install_scripts")
    report(f"fetching {shown}")
    fetch = Fetch(store, request, origin, environ, report)
    fetched = {"npm": npm.install, "uv": pypi.install_with_uv, "pip": pypi.install_with_pip}[request.installer](fetch)
    # A failed fetch keeps its downloads, so that one cut short by a host's timeout gets further the next time.
    fetch.remove_scratch()
    if not re.fullmatch(r"\d[\w.!+-]{0,127}", fetched.version):
        raise GuardError(f"{shown} has no valid version")
    report(f"fetched {fetched.package} {fetched.version}")
    folder = os.path.basename(fetch.folder)
    return Install(stored, origin, folder, fetched.package, fetched.version, fetched.programs, fetched.copies)


def _is_explicit(install: Install) -> bool:
    return not install.request.is_url and install.request == install.request.at_version(install.version)


def _updatable(installs: Sequence[Install]) -> list[Install]:
    """The installs whose lines name no exact version. If all do: the latest, whose dependencies an update renews."""
    return [install for install in installs if not _is_explicit(install)] or [installs[-1]]


def _recorded_settings(origin: FetchOrigin) -> dict[str, str]:
    """The first fetch's registry settings, except those that our environment repeats, perhaps with credentials."""
    here = {name: without_credentials(value) for name, value in os.environ.items()}
    return {name: value for name, value in origin.settings.items() if here.get(name) != value}
