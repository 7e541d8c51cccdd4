"""Which version of its package a server runs: the first that was fetched, until the user says otherwise."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from mcpguard.errors import UsageError
from mcpguard.launch.packages.request import Request, without_credentials
from mcpguard.launch.packages.store import Install, Origin, Store

_KEPT_EXPLICIT = 3  # versions that lines have named; each costs a whole install on disk


@dataclass(frozen=True)
class Pin:
    name: str
    key: str
    package: str
    version: str


def pinned() -> list[Pin]:
    records = [(store.key, *store.load()) for store in Store.all()]
    current = [(key, name, _current(installs)[-1]) for key, name, installs in records if installs]
    return [Pin(name, key, install.package, install.version) for key, name, install in current]


def update(name: str, report: Callable[[str], None]) -> tuple[str, str]:
    """Fetch the newest version that the server's line allows. `name` may be a key. Returns the old and the new."""
    from mcpguard.launch.packages.fetch import fetch

    pins = pinned()
    matches = [pin for pin in pins if name in (pin.name, pin.key)] or [pin for pin in pins if pin.package == name]
    if not matches:
        known = ", ".join(sorted({pin.name for pin in pins})) or "none yet"
        raise UsageError(f"no server named {name} has a pinned package (those that do: {known})")
    if len(matches) > 1:
        raise UsageError(f"{name} is more than one server: give one of {', '.join(pin.key for pin in matches)}")
    store = Store(matches[0].key)
    with store.changing(report):
        name, installs = store.load()
        old = _current(installs)
        new = [fetch(store, each.request, each.origin, {**os.environ, **_unset(each.origin)}, report) for each in old]
        store.save(name, [*(install for install in installs if install not in old), *new])
    return old[-1].version, new[-1].version


def installed(store: Store, request: Request) -> Install | None:
    """The install that this request is pinned to, now held for this session."""
    wanted = request.public()
    return next((each for each in store.load()[1] if each.request == wanted and store.hold(each)), None)


def install(
    store: Store, name: str, request: Request, fetch: Callable[[Request], Install], report: Callable[[str], None]
) -> Install:
    """Pin a request that has no install yet."""
    with store.changing(report):
        if found := installed(store, request):
            return found
        installs = store.load()[1]
        # Rewording the line, say with another flag, is not a way to get a new version unasked.
        alike = [each for each in installs if each.request.version == request.version]
        earlier = alike or ([] if request.version else installs)
        exact = request.at(earlier[-1].version) if earlier else request
        same = (each for each in installs if each.request.at(each.version) == exact.public() and store.hold(each))
        found = replace(next(same, None) or fetch(exact), request=request.public())
        kept = [*(each for each in installs if each.request != found.request), found]
        dropped = [each for each in kept if _is_explicit(each)][:-_KEPT_EXPLICIT]
        store.save(name, [each for each in kept if each not in dropped])
        store.hold(found)
        return found


def _is_explicit(install: Install) -> bool:
    return not install.request.is_url and install.request == install.request.at(install.version)


def _current(installs: Sequence[Install]) -> list[Install]:
    """Those that an update can move. With none, it renews the dependencies of the latest."""
    return [install for install in installs if not _is_explicit(install)] or [installs[-1]]


def _unset(origin: Origin) -> dict[str, str]:
    """The shell may repeat a recorded setting with its credentials, but not point it elsewhere."""
    here = {name: without_credentials(value) for name, value in os.environ.items()}
    return {name: value for name, value in origin.settings.items() if here.get(name) != value}
