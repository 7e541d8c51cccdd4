"""Guesses why a server died at its start, from what it was refused and what it wrote."""

import os
import shlex
import signal
from collections.abc import Iterator

import re2

from mcpguard.paths import is_under
from mcpguard.sandbox.channel import WALL_FAILED
from mcpguard.sandbox.plan import Confinement, named_paths
from mcpguard.sandbox.server import Event, Server
from mcpguard.sandbox.summary import likely_wanted_first

_PATH = re2.compile(r"""'([^'\n]+)'|"([^"\n]+)"|(/[^\s'":,;()\[\]]+)""")
_DENIED = re2.compile(r"(?i)permission denied|EACCES|AccessDenied")
_MISSING = re2.compile(r"(?i)no such|not exist|not found|ENOENT|accessible|not a valid|can't open|NoSuchPath")
_MEMORY = re2.compile(r"(?i)MemoryError|out of memory|cannot allocate|ENOMEM|\bOOM\b|failed to reserve|bad_alloc")
_NETWORK = re2.compile(r"(?i)ENOTFOUND|EAI_|getaddrinfo|name resolution|ECONN|connect|resolve|not known|fetch failed")
_NEEDS_SETTING = re2.compile(r"(?i)environment variable|api.?key|token|credential")
_BROWSER = re2.compile(r"(?i)chromium|playwright|puppeteer")


def explain(server: Server, stderr_tail: str, status: int) -> str | None:
    """The likely cause, and the flag that fixes it."""
    if server.plan.confinement is None:
        return None
    text = stderr_tail.encode(errors="replace").decode()
    cause = next(_causes(server, server.plan.confinement, text, status), None)
    return cause and cause[0].upper() + cause[1:]


def _causes(server: Server, confinement: Confinement, text: str, status: int) -> Iterator[str]:
    """The surest first."""
    grants, events = confinement.grants, server.refusals
    if status == WALL_FAILED and (failure := re2.search("the sandbox failed: (.*)", text)):
        yield f"the sandbox could not be built: {failure[1].rstrip('.')}. `mcpguard doctor` checks this machine"
    yield from (event["detail"] for event in events if event["kind"] == "protection" and "notice" in event)
    paths = [event for event in reversed(events) if event["kind"] == "refused_path" and "path" in event]
    # Every Python tries to list its working directory, so only a complaint makes that a cause.
    paths = [event for event in paths if event["path"] != server.plan.cwd or _DENIED.search(text)]
    yield from (_refused(event) for event in paths if _is_quoted(event["path"], text))
    if status == 128 + signal.SIGSYS:
        yield "it made a syscall of another architecture, and the sandbox runs only native 64-bit programs"
    words = set(re2.findall(r"\w+", text))
    for name in confinement.environment.withheld:
        if name in words and len(name) > 2:
            yield f"it mentions {name}, which was withheld: add --env {name}"
    for name in set(confinement.environment.unset) & words:
        yield f"it mentions {name}, which is granted but not set: set it in the host's configuration"
    if _MEMORY.search(text):
        limit = confinement.limits.memory >> 20
        yield f"it may need over {limit} MiB of memory: raise sandbox.limits.memory in a policy"
    if _NETWORK.search(text):
        hosts = [event for event in events if "grant" in event and event["kind"] != "refused_path"]
        yield from (f"it was refused the network: add {event['grant']}" for event in hosts)
    yield from map(_refused, paths)
    # A server that looks before it opens is refused nothing: it only finds that a path is missing.
    complaints = [line for line in reversed(text.splitlines()) if _MISSING.search(line)]
    names = [os.path.join(server.plan.cwd, "".join(groups)) for line in complaints for groups in _PATH.findall(line)]
    names += [os.path.join(server.plan.cwd, word.rpartition("=")[2]) for word in server.plan.argv[1:] if word]
    opened = [*confinement.read, *confinement.write, *confinement.system, *confinement.storage, *confinement.hidden]
    for path in named_paths(names, server.plan.cwd):
        if os.path.exists(path) and path != "/" and not is_under(path, [*opened, "/proc", "/dev"]):
            yield f"it seems to need {path}: add --read {shlex.quote(path)}, or --write to let it make changes"
    if _BROWSER.search(text) and grants.profile != "browser":
        yield "a browser needs `sandbox: {profile: browser}` in a policy"
    wanted = likely_wanted_first(confinement.environment.withheld)[:3]
    if wanted and _NEEDS_SETTING.search(text):
        yield f"it may need a variable that was withheld, such as {', '.join(wanted)}: add --env NAME"
    if refused := sorted({event["syscall"] for event in events if "syscall" in event}):
        fix = ": try `sandbox: {profile: default}`" if grants.profile == "strict" else ""
        yield f"it was refused these syscalls: {', '.join(refused)}{fix}"


def _is_quoted(path: str, text: str) -> bool:
    return bool(re2.search(f"{re2.escape(os.path.basename(path).encode(errors='replace').decode())}($|[^/\\w])", text))


def _refused(event: Event) -> str:
    fix = f": add {event['grant']}" if "grant" in event else ""
    return f"it could not {event['access']} {event['path']}, since {event['detail']}{fix}"
