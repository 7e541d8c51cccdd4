"""The two ways in which a fetch runs a package manager: unconfined to ask it something, confined to install."""

import contextlib
import os
import re
import select
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from mcpguard import folders
from mcpguard.errors import GuardError, UsageError
from mcpguard.grants import Grants, HostGrant
from mcpguard.identity import Identity
from mcpguard.launch.packages.request import Request, without_credentials
from mcpguard.launch.packages.store import Origin, Store
from mcpguard.launch.runtimes import resolve as runtime
from mcpguard.launch.runtimes.files import Needs, follow
from mcpguard.launch.runtimes.lines import Line
from mcpguard.sandbox.launch import Server, launch
from mcpguard.sandbox.program import Program

# Registries hand downloads over to CDNs that no setting names.
PUBLIC_INTERNET = HostGrant("*")

_LOADS_CODE = re.compile(r"NODE_OPTIONS|NODE_PATH|PYTHON.*|LD_.*|BASH_ENV|VIRTUAL_ENV")
_URL = re.compile(r"""(?:https?|socks5h?|file)://[^\s"',<>]+""")
_PROGRESS_SECONDS = 5
_TIMEOUT_SECONDS = 1800  # a source build can take this long
_KEPT_OUTPUT = 4096
_SHOWN_LINES = 12


@dataclass(frozen=True)
class Fetched:
    package: str
    version: str
    programs: list[str]
    copies: str = ""


@dataclass
class Access:
    """What one step of a fetch is given besides its own folder."""

    env: dict[str, str] = field(default_factory=dict)
    read: list[str] = field(default_factory=list)
    network: list[HostGrant] = field(default_factory=list)
    processes: int | None = None

    def reach(self, settings: Iterable[str]) -> None:
        """Open each host and local index that these settings name. Named exactly, a host may be a private one."""
        for url in _URL.findall(" ".join(settings)):
            with contextlib.suppress(ValueError, UsageError):  # the package manager will say what is wrong with it
                parts = urlsplit(url)
                if parts.scheme == "file":
                    self.read.append(unquote(parts.path))
                else:
                    self.network.append(HostGrant.parse(parts.netloc.rpartition("@")[2]))


class Job:
    def __init__(
        self, store: Store, request: Request, origin: Origin, environ: Mapping[str, str], report: Callable[[str], None]
    ) -> None:
        self.request = request
        self.origin = origin
        self.folder = store.new_folder()
        self.report = report
        self.scratch = store.folder / "fetch"
        self.cache = str(folders.private(self.scratch / "cache"))
        self._server = Needs(Grants(write=tuple(origin.writable)), report)
        self.environ = {name: value for name, value in environ.items() if not _LOADS_CODE.fullmatch(name)}
        path = [*os.get_exec_path(environ), os.path.dirname(origin.launcher)]
        self.environ["PATH"] = ":".join(entry for entry in path if entry.startswith("/") and not self.is_servers(entry))

    def is_servers(self, path: str) -> bool:
        real, links = follow(path)
        return any(map(self._server.is_servers, [real, *links]))

    def tool(self, name: str) -> str:
        """The program of that name beside the launcher, or else on PATH."""
        beside = os.path.join(os.path.dirname(self.origin.launcher), name)
        found = runtime.find(self._server, self._line([beside if os.path.exists(beside) else name]))
        if self.is_servers(found):
            raise GuardError(
                f"{found} is in a write grant, so the server could replace it: use one installed elsewhere"
            )
        return found

    def ask(self, *argv: str) -> str:
        """Run the user's own tool, away from the working directory and its settings. No package code is there yet."""
        done = subprocess.run(argv, env=self.environ, cwd="/", stdin=subprocess.DEVNULL, capture_output=True)
        if done.returncode:
            raise self._failure(os.fsdecode(done.stderr or done.stdout))
        return os.fsdecode(done.stdout)

    def run(self, doing: str, argv: Sequence[str], access: Access, hints: Mapping[str, str] | None = None) -> None:
        """Run one step confined. `hints` gives the advice that goes with a pattern in a failure's output."""
        needs = Needs(Grants(), self.report)
        needs.own(self.folder)
        words = runtime.resolve(needs, self._line(argv))
        if os.path.exists(python := f"{self.folder}/bin/python") and access.network:
            runtime.resolve(needs, self._line([python]))  # uv asks the venv's interpreter about itself
        # Only the step that downloads sees the cache; only that step has credentials that it might leave there.
        writable = (self.folder, self.cache) if any(self.cache in word for word in argv) else (self.folder,)
        readable = [
            path for path in access.read if os.path.exists(path) and not needs.is_shared(os.path.realpath(path))
        ]
        program = Program(
            tuple(words),
            Identity("fetch", "program", words[0]),
            (*(path for path in needs.read if path != self.folder), *readable),
            writable,
            tuple(needs.path),
            needs.env | access.env,
        )
        grants = Grants(network=tuple(dict.fromkeys(access.network)), processes=access.processes, protect=False)
        home = folders.private(self.scratch / f"home-{os.urandom(4).hex()}")
        # From the root, since uv takes settings from every folder above the one that it runs in.
        server = launch(
            program, grants, confined=self.origin.confined, untrusted=self.origin.writable, home=home, cwd="/"
        )
        try:
            output, refusals = self._follow(server, doing)
            status = server.wait()
        finally:
            server.kill()
            server.close()
        if status:
            advice = [hint for pattern, hint in (hints or {}).items() if re.search(pattern, " ".join(output.split()))]
            raise self._failure(output or f"exit status {status}", *refusals, *advice)

    def _line(self, words: Sequence[str]) -> Line:
        return Line(tuple(words), self.environ, "/")

    def _follow(self, server: Server, doing: str) -> tuple[str, list[str]]:
        output = b""
        refusals: dict[str, None] = {}
        sources = [server.stdout, server.stderr, *([] if server.events is None else [server.events])]
        for wait in self._progress(doing):
            for source in select.select(sources, [], [], wait)[0]:
                if source == server.events:
                    events = server.read_events()
                    for event in events or ():
                        if event["kind"] in ("refused_name", "refused_connection"):
                            host = event.get("host") or event.get("address")
                            refusals[f"The fetch was kept from {host}, which the registry settings do not name."] = None
                    is_over = events is None
                else:
                    chunk = os.read(source, 65536)
                    output, is_over = (output + chunk)[-_KEPT_OUTPUT:], not chunk
                if is_over:
                    sources.remove(source)
            if not sources:
                return os.fsdecode(output), list(refusals)
        raise self._failure(os.fsdecode(output), f"It was stopped after {_TIMEOUT_SECONDS // 60} minutes.")

    def _progress(self, doing: str) -> Iterator[float]:
        """Yields how long to wait before the next word of progress, until time is up."""
        start = time.monotonic()
        for due in range(_PROGRESS_SECONDS, _TIMEOUT_SECONDS, _PROGRESS_SECONDS):
            while (left := start + due - time.monotonic()) > 0:
                yield left
            self.report(f"still {doing} ({due} s)")

    def _failure(self, output: str, *advice: str) -> GuardError:
        shown = [f"  {line}" for line in output.splitlines() if line.strip()][-_SHOWN_LINES:]
        return GuardError(
            without_credentials("\n".join([f"could not fetch {self.request.specs[0]}:", *shown, *advice]))
        )
