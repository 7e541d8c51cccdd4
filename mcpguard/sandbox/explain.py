"""Guesses why a server died at its start or failed a call, from what it wrote and what it was refused."""

import os
import shlex
import signal
from collections.abc import Iterator, Sequence

import re2

from mcpguard.paths import is_under
from mcpguard.sandbox import machine
from mcpguard.sandbox.linux.supervisor.main import WALL_FAILED
from mcpguard.sandbox.linux.supervisor.orders import Event
from mcpguard.sandbox.report import Confinement, likely_wanted_first

_PATH = re2.compile(r"""'([^'\n]+)'|"([^"\n]+)"|(/[^\s'":,;()\[\]]+)""")
_DENIED = re2.compile(r"(?i)permission|not permitted|read-?only|EACCES|EPERM|EROFS|denied|unable to|cannot|could not")
_REFUSED = re2.compile(r"(?i)permission denied|not permitted|read-only file|EACCES|EPERM|EROFS")
_MISSING = re2.compile(r"(?i)no such|not exist|not found|ENOENT|accessible|not a valid|can't open|NoSuchPath")
_WRITING = re2.compile(r"(?i)read-?only|EROFS|mkdir|writ|creat")
_MEMORY = re2.compile(r"(?i)MemoryError|out of memory|cannot allocate|ENOMEM|\bOOM\b|failed to reserve|bad_alloc")
_NETWORK = re2.compile(r"(?i)ENOTFOUND|EAI_|getaddrinfo|name resolution|ECONN|connect|resolve|not known|fetch failed")
_NEEDS_SETTING = re2.compile(r"(?i)environment variable|api.?key|token|credential")
_BROWSER = re2.compile(r"(?i)chromium|playwright|puppeteer")


def explain(confinement: Confinement, stderr_tail: str, status: int, events: Sequence[Event]) -> str | None:
    text = stderr_tail.encode(errors="replace").decode()
    cause = next(_causes(confinement, text, status, events), None)
    return cause and cause[0].upper() + cause[1:]


def explain_failed_call(confinement: Confinement, paths: Sequence[str], error: str) -> str | None:
    """The kernel refuses a file in silence. `paths` are the call's own, so a server cannot choose what we suggest."""
    text = error.encode(errors="replace").decode()
    return next(_missing_grants(confinement, paths, is_denied=bool(_REFUSED.search(text)), line=text), None)


def _causes(confinement: Confinement, text: str, status: int, events: Sequence[Event]) -> Iterator[str]:
    """The surest first."""
    grants = confinement.grants
    if status == WALL_FAILED and "the sandbox failed" in text:
        if confinement.bubblewrap.path:
            machine.forget_bubblewrap(confinement.bubblewrap.path)
        yield "the sandbox could not be built: `mcpguard doctor` shows why, and the fix"
    yield from (event["detail"] for event in events if event["kind"] == "protection" and "notice" in event)
    yield from (event["notice"] for event in reversed(events) if event["kind"] == "refused_path" and "notice" in event)
    if status == 128 + signal.SIGSYS:
        yield "it made a syscall of another architecture, and the sandbox runs only native 64-bit programs"
    words = set(re2.findall(r"\w+", text))
    for name in confinement.environment.withheld:
        if name in words and len(name) > 2:
            yield f"it mentions {name}, which was withheld: add --env {name}"
    for name in set(confinement.environment.unset) & words:
        yield f"it mentions {name}, which is granted but not set: set it in the host's configuration"
    if _MEMORY.search(text):
        yield f"it may need over {confinement.memory >> 20} MiB of memory: raise sandbox.limits.memory in a policy"
    if _NETWORK.search(text):
        yield from (f"it was refused the network: add {event['grant']}" for event in events if "grant" in event)
    for line in reversed(text.splitlines()):
        if _DENIED.search(line) or _MISSING.search(line):
            paths = ["".join(groups) for groups in _PATH.findall(line)]
            yield from _missing_grants(confinement, paths, is_denied=bool(_DENIED.search(line)), line=line)
    yield from _missing_grants(confinement, confinement.program.argv[1:], is_denied=False, line="")
    if _BROWSER.search(text) and grants.profile != "browser":
        yield "a browser needs `sandbox: {profile: browser}` in a policy"
    wanted = likely_wanted_first(confinement.environment.withheld)[:3]
    if wanted and _NEEDS_SETTING.search(text):
        yield f"it may need a variable that was withheld, such as {', '.join(wanted)}: add --env NAME"
    if refused := sorted({event["syscall"] for event in events if "syscall" in event}):
        fix = ": try `sandbox: {profile: default}`" if grants.profile == "strict" else ""
        yield f"it was refused these syscalls: {', '.join(refused)}{fix}"


def _missing_grants(confinement: Confinement, words: Sequence[str], *, is_denied: bool, line: str) -> Iterator[str]:
    survey, plan = confinement.survey, confinement.plan
    for word in words:
        if not word or "\0" in word or (word.startswith("-") and "=" not in word):
            continue
        path = os.path.realpath(os.path.join(survey.cwd, os.path.expanduser(word.rpartition("=")[2])))
        exists, folder = os.path.exists(path), path if os.path.isdir(path) else os.path.dirname(path)
        is_new_file = is_denied and not exists and ("/" in word or "." in word) and os.path.isdir(folder)
        if not (exists or is_new_file) or path == "/" or is_under(path, ("/proc", "/dev")):
            continue
        if os.path.isfile(path) and is_under(path, survey.system):  # a program names itself in its errors
            continue
        if hole := next((hole for hole in plan.holes if is_under(path, [hole.path]) and not hole.ours), None):
            flag = "--read" if hole.hidden else "--write"
            yield f"{hole.path} is protected: to lift that, add {flag} {shlex.quote(hole.path)}"
        elif is_under(path, (*survey.write, *survey.storage, survey.private_home, survey.temp)):
            continue
        elif is_new_file or (is_denied and (is_under(path, survey.read) or _WRITING.search(line))):
            yield f"it seems to write to {path}: add --write {shlex.quote(folder)}"
        elif not is_under(path, (*survey.read, *survey.system)):
            yield f"it seems to need {path}: add --read {shlex.quote(path)}, or --write to let it make changes"
