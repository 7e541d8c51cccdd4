"""A whole session: each request gets exactly one answer, no check or record raises, and the log stays readable.

An input is a list of steps, `{"host": message}` or `{"server": message}`. A message that is a string is sent as it is.
"""

import os
import tempfile
from collections import Counter
from pathlib import Path
from unittest import mock

from mcpguard import diagnostics, notices
from mcpguard.audit.records import decode
from mcpguard.guard.message import RESERVED_PREFIX, TO_HOST
from mcpguard.guard.records import Recorder
from mcpguard.protocol.messages import Kind, classify, is_id, member
from mcpguard.protocol.methods import CANCELLED
from mcpguard.protocol.wire import Malformed, parse
from mcpguard.transport.peer import ServerPeer
from tests.fuzz.mutation import dump, load
from tests.fuzz.scripts import POLICY, SCRIPTS
from tests.guard.conversation import Conversation, fake_key

IS_JSON = True


def seeds():
    return list(map(dump, SCRIPTS))


def check(data):
    if not isinstance(steps := load(data), list):
        return
    swallowed = []

    def watched(record):
        def recording(*arguments):
            try:
                record(*arguments)
            except Exception as error:
                swallowed.append(error)
                raise

        return recording

    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, XDG_STATE_HOME=folder),
        mock.patch.object(notices, "show"),
        mock.patch("tests.guard.conversation._Script.resolve", ServerPeer.resolve),  # as a real one, it never raises
        mock.patch.object(diagnostics, "crash", lambda event, error, **fields: swallowed.append(error)),
        mock.patch.object(Recorder, "record", watched(Recorder.record)),
        mock.patch.object(Recorder, "record_own", watched(Recorder.record_own)),
    ):
        conversation = Conversation(Path(folder), POLICY)
        try:
            play(conversation, steps)
        finally:
            conversation.live.close(0, "The input is over.")
        if swallowed:
            raise swallowed[0]
        assert all(map(decode, conversation.live.log.path.read_bytes().splitlines()))


def play(conversation, steps):
    host, server = _Side(), _Side()
    sides = {"host": (host, conversation.from_host), "server": (server, conversation.from_server)}
    for name, message in (item for step in steps for item in member(step).items() if item[0] in sides):
        line = message.encode(errors="replace") if isinstance(message, str) else dump(message)
        line = line.replace(b"$KEY", fake_key().encode()).replace(b"$TOKEN", dump(host.token)[1:-1])
        side, send = sides[name]
        side.sent(line, other=server if side is host else host)
        to_server, to_host = send(line)
        server.got(to_server)
        host.got(to_host)
    server.answers.update(call.id for call in conversation.guard.waiting() if call.direction is TO_HOST)
    conversation.guard.close("The input is over.")
    host.got(conversation.host.take())
    host.settle()
    server.settle()


class _Side:
    def __init__(self):
        self.requests, self.answers = Counter(), Counter()
        self.excused = set()
        """Ids that were cancelled."""
        self.exact = True
        """False after a broken message, which may get an answer without being a request."""
        self.token = ""

    def sent(self, line, other):
        try:
            value, _ = parse(line)
        except Malformed:
            self.exact = False
            return
        for message in _members([value]):
            try:
                if classify(message) is Kind.REQUEST:
                    self.requests[message["id"]] += 1
                elif message.get("method") == CANCELLED and is_id(id := member(message, "params").get("requestId")):
                    self.excused.add(id)
                    other.excused.add(id)
            except Malformed:
                self.exact = False

    def got(self, messages):
        for message in _members(messages):
            if classify(message) in (Kind.RESULT, Kind.ERROR) and is_id(message["id"]):
                self.answers[message["id"]] += 1
            for token in (message.get("id"), member(message, "result").get("requestState")):
                if str(token).startswith(RESERVED_PREFIX):
                    self.token = token

    def settle(self):
        assert (self.requests - self.answers).keys() <= self.excused, "a request got no answer"
        assert not (self.exact and self.answers - self.requests), "an answer too many"


def _members(lines):
    return [message for line in lines for message in (line if isinstance(line, list) else [line])]
