"""Follows the paths of each call: those that it names, those that it was refused, and those that its answer names.

Hosts hide stderr, so what the caller must know about them goes into the answer.
"""

import contextlib
import json
import os
import re
import shlex
from collections.abc import Callable, Iterator
from itertools import islice

from mcpguard.paths import is_under
from mcpguard.sandbox.plan import Confinement
from mcpguard.sandbox.server import Event, Server

_MAX_PATHS = 64  # of each kind in one message
_MAX_MENTIONS = 1000
_MAX_SHOWN, _LONGEST_SHOWN = 3, 300
# In a message's JSON text: a whole string, or a word in one.
_STRING = re.compile(rb'(?:[^"\\]|\\.){1,4096}(?=")')
_WORD = re.compile(rb"""(?:[^\s"'`\\;|&<>(),:]|\\u[0-9a-f]{4}){1,4096}""")
_BEFORE_WORD = frozenset(b"\"' =`(<>|;&:,/nt")  # `/` ends `file://`; `n` and `t` end escapes
_HOME_SPELLINGS = ("~/", "$HOME/", "${HOME}/")
_SHORT_STRING = re.compile(rb'[:,\[]"([^"\\]{1,4096})"(?=[,\]}])')
_PATH_STRING = re.compile(rb'"(~?/[^"\\]{1,4096})"(?=[,\]}])')
_WORK = re.compile(rb'"(?:tools/call|resources/|prompts/get)')
_KEPT_OF_REQUEST = 1 << 14


class CallPaths:
    """`record` takes the refusals that the supervisor could not see."""

    def __init__(self, server: Server, confinement: Confinement, record: Callable[[Event], None]) -> None:
        self._server, self._confinement, self._record = server, confinement, record
        self._opened = [*confinement.read, *confinement.write, *confinement.system, *confinement.storage]
        self._opened += [confinement.home, confinement.scratch, "/proc", "/dev"]
        self._stand_ins = server.enforcement.stand_ins
        # Where its home is at the user's path, only hidden names there are private.
        self._starts = [seen if seen == "/tmp" else f"{seen}/." for seen in self._stand_ins.folders]
        self._starts += _HOME_SPELLINGS
        self._cwd = os.fsencode(server.plan.cwd)
        self._requests: dict[int, bytes] = {}
        self._refused: dict[int, dict[str, Event]] = {}
        self._announced: set[int] = set()
        self._is_folding = False

    def begin(self, key: int, request: bytes) -> None:
        self._requests[key] = request[:_KEPT_OF_REQUEST]
        if self._is_folding:
            self._is_folding = False
            self._server.tell_supervisor("unfold")
        if _may_name_private(request) and (named := list(dict.fromkeys(_private_spellings(request, self._starts)))):
            self._announced.add(key)
            self._server.tell_supervisor("begin_call", key, named)

    def note(self, event: Event) -> None:
        """A refusal is put down to every call in flight. Folded repeats come late, and were told the first time."""
        if event["kind"] != "refused_path" or "path" not in event or event.get("routine"):
            return
        self._is_folding = True
        is_working = any(_WORK.search(request) for request in self._requests.values())
        if (event["path"], event["access"]) == (self._server.plan.cwd, "read") and not is_working:
            event["routine"] = True  # runtimes list their working directory as they start
        elif "within" not in event:
            for key in self._requests:
                if len(refused := self._refused.setdefault(key, {})) < _MAX_PATHS:
                    refused.setdefault(event["path"], event)

    def end(self, key: int, answer: bytes | None) -> list[str]:
        """Returns the sentences to add to `answer`."""
        if key in self._announced:
            self._announced.remove(key)
            self._server.tell_supervisor("end_call", key)
        request, refused = self._requests.pop(key), self._refused.pop(key, {})
        if answer is None:
            return []
        has_failed = len(answer) < _KEPT_OF_REQUEST and (b'"isError":true' in answer or b'"error":{' in answer[:99])
        if self._server.enforcement.hides_ungranted and not refused:
            for event in self._hidden_from_server(request, has_failed):
                refused[event["path"]] = event
                self._record(event)
        if not refused and len(answer) < _KEPT_OF_REQUEST and not _may_name_private(answer):
            return []
        sentences = [describe_refusal(event) for event in islice(refused.values(), _MAX_SHOWN)]
        if len(refused) > _MAX_SHOWN:
            sentences.append("The sandbox refused more paths, which `mcpguard log show` lists.")
        return sentences + list(islice(self._places_of_private_files(answer), _MAX_SHOWN))

    def _hidden_from_server(self, request: bytes, has_failed: bool) -> list[Event]:
        """A server that looks before it opens finds nothing, and never asks the supervisor."""
        events: list[Event] = []
        # A plain word is taken for a path only in a call that failed.
        arguments = (_SHORT_STRING if has_failed else _PATH_STRING).findall(request.partition(b'"arguments":')[2])
        for argument in arguments[:_MAX_PATHS]:
            path = os.path.join(self._cwd, os.path.expanduser(argument) if argument[:1] == b"~" else argument)
            if os.access(path, os.F_OK):
                real = os.fsdecode(os.path.realpath(path))
                if real.count("/") > 1 and not self._is_within_reach(real):
                    details = {"detail": "it is not granted", "grant": f"--read {shlex.quote(real)}", "count": 1}
                    events.append({"kind": "refused_path", "path": real, "access": "read", **details})
        return list({event["path"]: event for event in events}.values())

    def _is_within_reach(self, path: str) -> bool:
        has_its_own = (own := self._stand_ins.on_host(path)) != path and os.path.lexists(own)
        return has_its_own or is_under(path, [*self._opened, *self._confinement.hidden])

    def _places_of_private_files(self, answer: bytes) -> Iterator[str]:
        # Searching a large answer takes longer than asking whether the server has put anything in its /tmp.
        is_searched = len(answer) < _KEPT_OF_REQUEST or self._has_used_tmp()
        starts = [start for start in self._starts if is_searched or start != "/tmp"]
        for name in dict.fromkeys(islice(_private_spellings(answer, starts), _MAX_PATHS)):
            path = self._stand_ins.on_host(self._server.enforcement.home + name[1:] if name[0] == "~" else name)
            is_private = is_under(os.path.dirname(path), [self._confinement.home, *self._stand_ins.folders.values()])
            if (
                is_private
                and path != name
                and not is_under(path, self._server.enforcement.home_links)
                and os.path.lexists(path)
            ):
                until = "" if is_under(path, [self._confinement.home]) else ", until the server exits"
                yield f"The server's {_quoted(name)} is in its private folder. It is really at {_quoted(path)}{until}."

    def _has_used_tmp(self) -> bool:
        if tmp := self._stand_ins.folders.get("/tmp"):
            with contextlib.suppress(OSError):
                return any(self._stand_ins.on_host(f"/tmp/{name}") == f"{tmp}/{name}" for name in os.listdir(tmp))
        return False


def describe_refusal(event: Event) -> str:
    refused = f"The sandbox refused to {event['access']} {_quoted(event['path'])}: {event['detail']}."
    if len(event.get("grant", "")) in range(1, _LONGEST_SHOWN) and event["grant"].isprintable():
        return f"{refused} The user can allow it by adding `{event['grant']}` to this server's mcpguard options."
    return refused


def _quoted(path: str) -> str:
    """The server chose this name, so it must not be able to pass for our words."""
    return json.dumps(path[:_LONGEST_SHOWN], ensure_ascii=not path.isprintable())


def _may_name_private(wire: bytes) -> bool:
    """A quick test, which most messages fail."""
    return b"/tmp" in wire or b"/." in wire or b"~" in wire or b"$" in wire


def _private_spellings(wire: bytes, starts: list[str]) -> Iterator[str]:
    """The paths in a message that begin with one of `starts`. Every spelling of the home becomes `~`."""
    for start in starts:
        for name in _paths_after(wire, os.fsencode(start)):
            path = os.path.normpath(f"~/{name[len(start) :]}" if start in _HOME_SPELLINGS else name)
            if (path.startswith("~/") or is_under(path, [start.removesuffix("/.")])) and "\0" not in path:
                yield path


def _paths_after(wire: bytes, start: bytes) -> Iterator[str]:
    """The words that begin with `start`, and the whole strings that do, since a name can hold spaces."""
    at, words = -1, 0
    for _ in range(_MAX_MENTIONS if start[:1] in wire else 0):  # one byte is found far more quickly
        if (at := wire.find(start, at + 1)) < 0:
            return
        is_whole = wire[at - 1 : at] == b'"' and wire[at - 2 : at - 1] != b"\\"
        # Mentions in a long text must not crowd out the argument that is the path.
        if is_whole or (wire[at - 1] in _BEFORE_WORD and (words := words + 1) <= _MAX_PATHS):
            for match in filter(None, (pattern.match(wire, at) for pattern in (_STRING, _WORD)[not is_whole :])):
                with contextlib.suppress(ValueError):  # it is cut off in a character, or no file can have that name
                    os.fsencode(text := json.loads(b'"' + match[0] + b'"'))
                    yield text if match.re is _STRING else text.rstrip(".")
