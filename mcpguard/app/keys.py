"""Finds the value of each key, and decides what the server gets in its place."""

import os
import shlex
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

from mcpguard import folders
from mcpguard.errors import GuardError, UsageError
from mcpguard.grants import Grants
from mcpguard.network.keys import Key
from mcpguard.paths import is_under
from mcpguard.policy.engine import Policy
from mcpguard.sandbox.environment import trusted_program
from mcpguard.sandbox.program import Program
from mcpguard.sandbox.server import Server
from mcpguard.state.keys import MAX_KEY_SIZE, KeyStore

if TYPE_CHECKING:
    from mcpguard.transport.peer import ServerPeer

Supplier = Callable[[], str]

_USUAL_REFRESH = 15 * 60
_COMMAND_SECONDS = 25  # hosts wait about 30 s for a server
_SHORTEST_RETRY = 5


class Cached:
    """Fetches a value again once it is `seconds` old, or after the API has rejected it. Thread-safe."""

    def __init__(self, fetch: Supplier, seconds: float) -> None:
        self._fetch, self._seconds = fetch, seconds
        self._lock = threading.Lock()
        self._outcome: str | GuardError = ""
        # The wall clock, since a token also ages while the machine sleeps.
        self._expires = self._rejected = 0.0

    def __call__(self) -> str:
        with self._lock:
            if time.time() >= self._expires:
                try:
                    self._outcome, self._expires = self._fetch(), time.time() + self._seconds
                except GuardError as error:
                    self._outcome, self._expires = error, time.time() + min(self._seconds, _SHORTEST_RETRY)
            if isinstance(self._outcome, GuardError):
                raise GuardError(str(self._outcome))
            return self._outcome

    def reject(self) -> None:
        """The server can provoke this, so it must not set off a command at will."""
        if time.time() >= self._rejected + _SHORTEST_RETRY:
            self._expires, self._rejected = 0.0, time.time()


def launch_with_keys(
    start: Callable[[Program, Grants], Server],
    program: Program,
    policy: Policy,
    suppliers: Mapping[str, Supplier],
    *,
    confined: bool,
) -> "ServerPeer":
    """`suppliers` replace the usual sources of some keys. Raises GuardError if a required key cannot be had."""
    grants = policy.grants
    for key in grants.keys:
        _check(key, confined)
    granted = [os.path.realpath(path) for path in (*grants.read, *grants.write, *program.read, *program.write)]
    writable = [os.path.realpath(path) for path in (*grants.write, *program.write, str(folders.data()))]
    found = {key: suppliers.get(key.name) or _supplier(key, granted, writable) for key in grants.keys}
    present = {key: supply for key, supply in found.items() if supply}
    variables = {key.name: supply() for key, supply in present.items() if key.is_plain or not confined}
    brokered = {key: supply for key, supply in present.items() if key.name not in variables}
    missing = tuple(key.name for key in found if key not in present)
    grants = grants._replace(keys=tuple(present), env=(*grants.env, *missing))  # so shown as granted, but not set
    if not (confined and (brokered or grants.ruled_hosts)):
        process = start(program._replace(env={**program.env, **variables}), grants)
        from mcpguard.transport.process import ProcessPeer

        return ProcessPeer(process)
    from mcpguard.network.broker.credentials import HeldKey
    from mcpguard.transport.requests import BrokeredPeer

    held = [HeldKey(key, each, each.reject if isinstance(each, Cached) else None) for key, each in brokered.items()]
    _refuse_copies({each.key.name: each.values[0].decode() for each in held}, program, grants, variables)
    variables = {**program.env, **variables, **{each.key.name: each.stand_in.decode() for each in held}}
    return BrokeredPeer(held, policy, lambda trust: start(program._replace(env=variables, trust=trust), grants))


def header_values(keys: Sequence[Key]) -> dict[str, str]:
    """For a remote server, whose keys stay with us until they are sent."""
    return {key.name: supply() for key in keys if (supply := _supplier(key, (), ()))}


def _check(key: Key, confined: bool) -> None:
    if confined and not (key.is_plain or key.hosts):
        raise UsageError(
            f"The key {key.name} has no host\nWrite `--key {key.name}@HOST` for a stand-in, or "
            f"`--plain-key {key.name}` to give the server the real value."
        )
    if not confined and key.is_required and not key.is_plain:
        raise UsageError(
            f"A stand-in for {key.name} needs the sandbox\nLeave out --no-sandbox, or write `--plain-key {key.name}`."
        )


def _refuse_copies(real: Mapping[str, str], program: Program, grants: Grants, variables: Mapping[str, str]) -> None:
    given = {**{name: os.environ.get(name, "") for name in grants.env}, **grants.settings, **variables}
    for place, text in [*given.items(), *(("its command line", word) for word in program.argv)]:
        for name, value in real.items():
            if value in text:
                raise UsageError(
                    f"The server would get the real {name} in {place}\nRemove it there, or make that a stand-in too."
                )


def _supplier(key: Key, granted: Sequence[str], writable: Sequence[str]) -> Supplier | None:
    """None if the key is optional and not set."""
    origin = key.origin
    refresh = origin.refresh if origin else None
    if origin and origin.command:
        return Cached(
            partial(_printed, key.name, _command(key.name, origin.command, writable)), refresh or _USUAL_REFRESH
        )
    if origin and origin.file:
        if not key.is_plain and is_under(os.path.realpath(origin.file), granted):
            raise UsageError(f"The server could read {key.name} in {origin.file}\nKeep that file outside its grants.")
        return Cached(partial(_in_file, key.name, origin.file), refresh or 0)
    if not origin and (value := os.environ.get(key.name, "").strip()):
        return lambda: value
    stored = origin.store if origin and origin.store else key.name
    if not (origin or key.is_required or KeyStore().place(stored)):
        return None
    return Cached(partial(_in_store, stored), refresh or _USUAL_REFRESH)


def _in_store(name: str) -> str:
    if (value := KeyStore().get(name)) is None:
        raise GuardError(f"The key {name} is not set. Store it with: mcpguard keys set {name}")
    return value


def _in_file(name: str, path: str) -> str:
    try:
        with open(path, "rb") as file:
            return _one_key(file.read(MAX_KEY_SIZE + 1), f"{path}, the file for {name},")
    except OSError as error:
        raise GuardError(f"Cannot read {name} from {path}: {error.strerror}.") from None


def _command(name: str, words: Sequence[str], writable: Sequence[str]) -> list[str]:
    """It runs outside the sandbox, so the server must not be able to change it or a script that it names."""
    first, *arguments = (os.path.expanduser(word) if word.startswith("~/") else word for word in words)
    program = first if os.path.isabs(first) else "/" not in first and trusted_program(first, [os.getcwd(), *writable])
    if not program:
        raise GuardError(
            f"{name} needs `{first}`. Install it on PATH outside the server's grants, or give its full path."
        )
    for word in filter(os.path.isabs, (program, *arguments)):
        if any(is_under(path, writable) for path in (word, os.path.realpath(word))):
            raise UsageError(f"The server could change {word}, which the command for {name} uses\nKeep it elsewhere.")
    return [program, *arguments]


def _printed(name: str, argv: Sequence[str]) -> str:
    """Neither of its outputs is shown, since either may hold the key."""
    what = f"The command for {name}, {shlex.quote(os.path.basename(argv[0]))},"
    try:
        done = subprocess.run(argv, cwd="/", input=b"", capture_output=True, timeout=_COMMAND_SECONDS)
    except OSError as error:
        raise GuardError(f"{what} cannot be run: {error.strerror}.") from None
    except subprocess.TimeoutExpired:
        raise GuardError(f"{what} took over {_COMMAND_SECONDS} s. Sign in to it from a terminal first.") from None
    if done.returncode:
        raise GuardError(f"{what} exited with status {done.returncode}. Run it in a terminal to see why.")
    return _one_key(done.stdout, what)


def _one_key(content: bytes, source: str) -> str:
    try:
        value = content.decode("utf-8-sig").strip()
    except UnicodeDecodeError:
        value = ""
    if not value or "\0" in value or len(content) > MAX_KEY_SIZE:
        raise GuardError(
            f"{source} must give the key and nothing else, as UTF-8 text of at most {MAX_KEY_SIZE >> 10} KiB."
        )
    return value
