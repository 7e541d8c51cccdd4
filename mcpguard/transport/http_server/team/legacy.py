"""A legacy session that outlasts its server: each new process is told again what the client has set up."""

import secrets
from collections.abc import Sequence

from mcpguard.protocol import messages, revisions
from mcpguard.protocol.messages import is_id, member
from mcpguard.protocol.methods import CANCELLED, LEGACY_SETUP
from mcpguard.protocol.wire import Json, Object, encode, parse
from mcpguard.transport.http_server.channels import Listener, SessionChannel
from mcpguard.transport.http_server.responses import HttpError
from mcpguard.transport.http_server.team.processes import Process
from mcpguard.transport.peer import Inbox

_MAX_SETUP_BYTES = 256 * 1024


class Session:
    def __init__(self, setup: list[Object]) -> None:
        self.setup = setup
        """The method and params of `initialize`, of the log level and of each subscription."""
        self.listener = Listener()
        self.processes: list[Process[ReturningChannel]] = []
        """The last takes new calls. The others are finishing theirs."""

    @property
    def capabilities(self) -> Object:
        return revisions.handshake_capabilities(member(self.setup[0], "params"))

    @property
    def is_in_use(self) -> bool:
        return self.listener.is_open or any(not process.channel.has_left for process in self.processes)

    def note(self, parts: Sequence[Object]) -> bool:
        """Keeps what these messages set up. Returns whether there was any."""
        setup = self.setup
        for part in parts:
            if (method := part.get("method")) not in LEGACY_SETUP:
                continue
            params = member(part, "params")
            if method == "initialize" and not setup:
                setup = [{"method": method, "params": params}]
            elif method == "logging/setLevel":
                setup = [each for each in setup if each["method"] != method]
                setup.append({"method": method, "params": {"level": params.get("level")}})
            elif method in ("resources/subscribe", "resources/unsubscribe"):
                subscription = {"method": "resources/subscribe", "params": {"uri": params.get("uri")}}
                setup = [each for each in setup if each != subscription]
                setup += [subscription] if method == "resources/subscribe" else []
        if setup is self.setup:
            return False
        if len(encode(setup)) > _MAX_SETUP_BYTES:
            raise HttpError(413, f"A session's handshake and subscriptions may take {_MAX_SETUP_BYTES // 1024} KiB.")
        self.setup = setup
        return True

    def awaiting(self, message: Json) -> "ReturningChannel | None":
        """The channel that an answer or a cancellation is for, which may be one that is being retired."""
        if type(message) is not dict or message.get("method", CANCELLED) != CANCELLED:
            return None
        channels = (process.channel for process in self.processes if not process.channel.has_left)
        return next((channel for channel in channels if channel.awaits(message)), None)


class ReturningChannel(SessionChannel):
    def __init__(self, session: Session, *, is_first: bool) -> None:
        super().__init__(session.listener)
        self._session = session
        self._setup = [] if is_first else session.setup
        self._asked: set[Json] = set()
        """The ids of the server's open requests."""

    def awaits(self, message: Object) -> bool:
        if message.get("method") == CANCELLED:
            return is_id(id := member(message, "params").get("requestId")) and id in self._pending
        if "method" not in message and is_id(id := message.get("id")) and id in self._asked:
            self._asked.remove(id)
            return True
        return False

    def idle_for(self) -> float:
        """A server that watches a resource for a listening client is at work."""
        is_watching = any(each["method"] == "resources/subscribe" for each in self._session.setup)
        return 0 if is_watching and self.listener.is_open else super().idle_for()

    async def run(self, inbox: Inbox) -> None:
        for step in self._setup:
            request = messages.request(f"resume-{secrets.token_hex(8)}", step["method"], step["params"])
            response = self.post(inbox, encode(request), request)
            answer = member(parse(await response.last_line() or b"{}")[0]) if response else {}
            if step["method"] == "initialize":
                if "result" not in answer:
                    self.end(f"The server did not start again: {member(answer, 'error').get('message')}")
                    return
                inbox.message(encode(messages.notification("notifications/initialized", {})))
        await super().run(inbox)

    def _route(self, line: bytes, message: Object) -> None:
        if "id" in message:
            self._asked.add(message["id"])
        elif message["method"] == CANCELLED and is_id(id := member(message, "params").get("requestId")):
            self._asked.discard(id)
        super()._route(line, message)
