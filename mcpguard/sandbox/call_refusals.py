"""Decides which refusals belong in which answer. Hosts hide stderr, so the answer is where the user looks.

A refusal belongs to every call in flight. One that was met at the start or between calls belongs to later answers: to
the next, to every failure, and to all of them if it hides the user's files.
"""

import json
import os
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence

from msgspec import Struct, field

from mcpguard.grant_flags import GrantFlag
from mcpguard.network.hosts import WEB_PORTS, HostGrant
from mcpguard.paths import is_under, trace
from mcpguard.sandbox import offers, refusals
from mcpguard.sandbox.plan import Confinement
from mcpguard.sandbox.refusals import Denied, Told
from mcpguard.sandbox.server import Event, Server

_MAX_KEPT = 64  # for each call, and for later answers
_KEPT_OF_MESSAGE = 1 << 14
_WORK = ("tools/call", "resources/read", "prompts/get")
_TASK_OUTPUTS = ("tasks/get", "tasks/result")
_SURROUNDINGS = re.compile(r"/(?:\.env[\w.-]*|\.git|node_modules|package\.json|pyproject\.toml|tsconfig\.json)(?=/|$)")
_VARIABLE = re.compile(rb"[A-Z][A-Z0-9]*(?:_[A-Z0-9]+)+")


class _Call(Struct):
    request: bytes
    method: str
    params: object
    has_looked_for_hidden: bool = False
    met: dict[str, Denied] = field(default_factory=dict)


class CallRefusals:
    """Follows one launch of a server. `record` takes the refusals that the supervisor could not see."""

    def __init__(self, server: Server, confinement: Confinement, record: Callable[[Event], None]) -> None:
        self._server, self.confinement, self._record = server, confinement, record
        self._opened = [*confinement.read, *confinement.write, *confinement.system, *confinement.storage]
        self._opened += [confinement.home, confinement.scratch, *confinement.hidden, "/proc", "/dev"]
        self._calls: dict[int, _Call] = {}
        self._earlier: dict[str, Denied] = {}
        self._has_lasting_news = False
        """Whether an earlier refusal may belong in an answer that reports success. Routine probes do not."""
        self._untold: set[str] = set()
        self._outside_calls: set[GrantFlag | None] = set()
        self._lifted: list[GrantFlag] = []
        self._is_folding = False

    def begin(self, key: int, request: bytes, method: str, params: object) -> None:
        self._calls[key] = _Call(request[:_KEPT_OF_MESSAGE], method, params)
        if self._lifted:  # only now: the answers that were on their way had to tell of these
            lifted, self._lifted = self._lifted, []
            self._earlier = {name: each for name, each in self._earlier.items() if not _is_covered(each.flag, lifted)}
        if self._is_folding:
            self._is_folding = False
            self._server.tell_supervisor("unfold")

    def end(self, key: int, told: Sequence[Denied]) -> bool:
        """Returns whether the call met more than was `told`."""
        call = self._calls.pop(key, None)
        if call is None or not told:
            return False
        if call.method in _WORK:  # other answers may have no room for a notice
            self._untold -= {each.subject for each in told}
        return any(each.told is Told.ALWAYS and each not in told for each in call.met.values())

    def note_wait(self, flag: GrantFlag) -> None:
        """A connection was allowed after a wait, and the server may have given up by then."""
        sentence = f"The server's connection to {refusals.quoted(flag.value)} had to wait for the user."
        for call in self._calls.values():
            _keep(call.met, Denied(flag.value, sentence, flag, Told.ON_FAILURE))

    def note(self, event: Event) -> Denied | None:
        """Marks a routine or quiet event as such. Returns the refusal if it is one that the user should hear of."""
        self._is_folding |= event["kind"] != "files"  # which the supervisor's journal brings, unfolded
        if not event["kind"].startswith(("refused_", "protection")):
            return None
        working = [call for call in self._calls.values() if call.method in _WORK]
        if refusals.is_quiet(event, self.confinement) or (not working and self._is_start_up_probe(event)):
            event["routine"] = True
            event.pop("notice", None)
        # Folded repeats come late, and were told the first time. The rest of a flood is only logged.
        room = _MAX_KEPT * (1 if event.get("routine") else 2)
        if "within" in event or all(len(kept) >= room for kept in [call.met for call in working] or [self._earlier]):
            return None
        if (denied := refusals.describe(event, self.confinement, in_call=bool(working))) is None:
            return None
        denied = denied._replace(flag=denied.flag and self.with_port(denied.flag))
        self._has_lasting_news |= denied.told is Told.ALWAYS
        for call in working:
            _keep(call.met, denied)
        if not working:
            if denied.subject not in self._earlier and _keep(self._earlier, denied):
                self._untold.add(denied.subject)
                self._outside_calls.add(denied.flag)
        elif denied.flag and denied.told is Told.ALWAYS and not _is_named_by(working, denied):
            _keep(self._earlier, denied._replace(hides_files=False))  # it may remember the failure, and not try again
        return denied if denied.told is Told.ALWAYS else None

    def _is_start_up_probe(self, event: Event) -> bool:
        """Libraries look around the working directory, and Python lists it for modules if it runs no script."""
        if event["kind"] != "refused_path" or event.get("access") != "read":
            return False
        plan, path = self._server.plan, event["path"]
        imports_from_cwd = plan.program.listable or not {"-m", "-c"}.isdisjoint(plan.argv[1:4])
        is_near = any(is_under(plan.cwd, [path[: found.start()] or "/"]) for found in _SURROUNDINGS.finditer(path))
        return is_near or (path == plan.cwd and bool(imports_from_cwd or offers.is_too_wide(path, self.confinement)))

    def with_port(self, flag: GrantFlag) -> GrantFlag:
        """A lookup names no port. The call, the command or a variable that names the host often does."""
        if flag.kind != "net" or ":" in flag.value:
            return flag
        plan = self._server.plan
        texts = [*(call.request.decode(errors="replace") for call in self._calls.values()), *plan.argv]
        pattern = rf"(?i)(?<![\w.-]){re.escape(flag.value)}:([1-9][0-9]{{0,4}})\b"
        found = re.search(pattern, " ".join([*texts, *plan.given.values()]))
        if found and (port := int(found[1])) < 65536 and port not in WEB_PORTS:
            return GrantFlag("net", str(HostGrant(flag.value, frozenset({port}))))
        return flag

    def was_met_outside_calls(self, flag: GrantFlag) -> bool:
        """The server may never try that again, unless it starts anew."""
        return any(_is_covered(each, [flag]) for each in self._outside_calls)

    def missing_logins(self) -> list[GrantFlag]:
        met = [*self._earlier.values(), *(each for call in self._calls.values() for each in call.met.values())]
        return [each.flag for each in met if each.flag and each.flag.kind == "login" and each.told is Told.ALWAYS]

    def lift(self, flags: Iterable[GrantFlag]) -> None:
        """Later calls need not hear of the refusals that these new grants cover."""
        self._lifted += flags

    # What an answer should say

    def due(
        self, key: int, answer: bytes | None, matters: Callable[[Denied], bool]
    ) -> tuple[list[Denied], list[Denied]]:
        """The call's own refusals, and earlier ones. `answer` is None if the call ends without one."""
        if (call := self._calls.get(key)) is None:
            return [], []
        failure = b"" if answer is None else answer if _is_failure(answer) else None
        if call.method in _WORK and answer is not None and not call.has_looked_for_hidden:
            call.has_looked_for_hidden = True
            if not (call.met and any(each.told is Told.ALWAYS for each in call.met.values())):
                for event in self._hidden_from_server(call, failure):
                    self._record(event)
        has_news = call.met or self._has_lasting_news
        if failure is None and not (has_news and call.method in (*_WORK, *_TASK_OUTPUTS)):
            return [], []
        return self._to_tell(call, failure, matters)

    def _to_tell(
        self, call: _Call, failure: bytes | None, matters: Callable[[Denied], bool]
    ) -> tuple[list[Denied], list[Denied]]:
        own = sorted((each for each in call.met.values() if _is_told(each, failure)), key=lambda each: each.told.value)
        earlier = [each for each in self._earlier.values() if each.subject not in call.met and _is_told(each, failure)]
        if failure is not None:
            own += self.withheld_variables(failure)
            is_explained = any(each.told is Told.ALWAYS for each in own)
            return own, [each for each in earlier if each.hides_files or not is_explained]
        return own, [each for each in earlier if each.subject in self._untold or (each.hides_files and matters(each))]

    def before_death(self, last_words: bytes) -> list[Denied]:
        """What may explain why the server ended, those that it names first."""
        denied = [each for each in self._earlier.values() if _is_told(each, last_words)]
        for path in self.confinement.ungranted:  # it may only have looked for them
            if path not in self._earlier and os.path.exists(path) and _names(last_words, os.path.basename(path)):
                denied += filter(None, [refusals.describe(not_granted(path), self.confinement)])
        denied += self.withheld_variables(last_words)
        return sorted(denied, key=lambda each: not _names(last_words, each.subject))

    def withheld_variables(self, failure: bytes) -> list[Denied]:
        """No system call reads a variable. So a withheld one counts as refused when a failure names it."""
        environment = self.confinement.environment
        named = [name.decode() for name in dict.fromkeys(_VARIABLE.findall(failure.replace(b"\\n", b" ")))]
        withheld = [name for name in named if name in environment.withheld]
        unset = [name for name in named if name in environment.unset]
        return [
            *(Denied(name, f"The sandbox withheld the variable {name}.", GrantFlag("env", name)) for name in withheld),
            *(Denied(name, f"{name} is granted but not set: set it in the host's configuration.") for name in unset),
        ]

    # Paths that a call names

    def ungranted_arguments(
        self, params: object, *, with_plain_names: bool | None = None, with_missing: bool = False
    ) -> list[str]:
        """For a server with a network, a plain name may well be a remote one."""
        if not isinstance(params, dict):
            return []
        if with_plain_names is None:
            with_plain_names = not self.confinement.grants.network
        arguments = params.get("arguments", params.get("uri"))
        ungranted = []
        for path in offers.paths_in_arguments(arguments, self._server.plan.cwd, with_plain_names=with_plain_names):
            if not (with_missing or _exists(path)):
                continue
            try:
                real, links = trace(path)
            except OSError:  # its links go round in a circle
                continue
            needed = os.path.normpath(path) if any(map(self._is_hidden_link, links)) else real
            if needed not in ungranted and not is_under(needed, self._opened) and not self._has_its_own(needed):
                ungranted.append(needed)
        return ungranted

    def _is_hidden_link(self, link: str) -> bool:
        """The server can follow it only with a grant that is spelled through it."""
        is_shown = link in self.confinement.links or is_under(link, self._opened)
        return self._server.enforcement.hides_ungranted and not is_shown

    def _has_its_own(self, path: str) -> bool:
        return (own := self._server.enforcement.stand_ins.on_host(path)) != path and os.path.lexists(own)

    def _hidden_from_server(self, call: _Call, failure: bytes | None) -> Iterator[Event]:
        """With mounts, a server that looks before it opens finds nothing, and never asks the supervisor."""
        if not self._server.enforcement.hides_ungranted:
            return
        if not failure:
            for path in self.ungranted_arguments(call.params):
                if not offers.is_too_wide(path, self.confinement):
                    yield not_granted(path)
            return
        spelled = self.ungranted_arguments(call.params, with_missing=True)
        for path in self.ungranted_arguments(call.params, with_plain_names=True, with_missing=True):
            folder = os.path.dirname(path)
            if os.path.exists(path):
                yield not_granted(path)
            elif path in spelled and os.path.isdir(folder) and not offers.is_too_wide(folder, self.confinement):
                yield not_granted(folder)


def not_granted(path: str) -> Event:
    details = {"detail": "it is not granted", "grant": f"--read {shlex.quote(path)}", "count": 1}
    return {"kind": "refused_path", "path": path, "access": "read", **details}


def _exists(path: str) -> bool:
    """A server may drop `missing/..` from a path before it looks."""
    return os.access(path, os.F_OK) or ("/.." in path and os.access(os.path.normpath(path), os.F_OK))


def _is_named_by(calls: Iterable[_Call], denied: Denied) -> bool:
    return any(_names(call.request, os.path.basename(denied.subject)) for call in calls)


def _is_covered(flag: GrantFlag | None, grants: Sequence[GrantFlag]) -> bool:
    return flag is not None and any(each.covers(flag) for each in grants)


def _keep(kept: dict[str, Denied], denied: Denied) -> bool:
    """Routine probes leave room for the rest. A write outranks a read of the same path, since its grant gives both."""
    if old := kept.get(denied.subject):
        if old.told is not Told.ALWAYS or (denied.flag and denied.flag.kind == "write"):
            kept[denied.subject] = denied
    elif len(kept) < _MAX_KEPT * (1 + (denied.told is Told.ALWAYS)):
        kept[denied.subject] = denied
    return denied.subject in kept


def _is_failure(answer: bytes) -> bool:
    return len(answer) < _KEPT_OF_MESSAGE and (
        answer.find(b'"isError":true') >= 0 or answer.find(b'"error":{', 0, 99) >= 0
    )


def _is_told(denied: Denied, failure: bytes | None) -> bool:
    if failure is None:
        return denied.told is Told.ALWAYS
    return denied.told is not Told.IF_NAMED or _names(failure, denied.subject)


def _names(wire: bytes, subject: str) -> bool:
    """Whether the text holds the whole name, and not only a longer one that starts with it."""
    spelled = json.dumps(subject, ensure_ascii=False)[1:-1].encode(errors="replace")
    return spelled in wire and re.search(re.escape(spelled) + rb"(?![\w/-]|\.\w)", wire) is not None
