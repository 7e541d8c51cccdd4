"""A remote server, as the relay sees it."""

from collections.abc import Mapping
from urllib.parse import SplitResult, parse_qsl

import anyio

from mcpguard.detect.judging import looks_random
from mcpguard.protocol.wire import Json, encode
from mcpguard.transport.http.dispatch import Dispatcher
from mcpguard.transport.http.endpoint import Endpoint
from mcpguard.transport.peer import Inbox, Observer, ServerPeer

_GOODBYE_TIMEOUT = 1
_SHORTEST_KEY = 16


class RemotePeer(ServerPeer):
    def __init__(self, url: SplitResult, headers: Mapping[str, str]) -> None:
        self.given = _credentials(url, headers)
        self.walls = {"remote": True}
        self.summary = (
            f"{url.scheme}://{url.netloc} is a remote server and is NOT sandboxed: "
            "the policy, the pins and the log apply to its messages, but nothing limits what it does with them"
        )
        self._endpoint = Endpoint(url._replace(fragment="").geturl(), headers, self._add_given)
        self._dispatcher: Dispatcher | None = None
        self._early: list[tuple[bytes, Json]] = []
        self._observer: Observer | None = None

    def send(self, line: bytes, message: Json) -> None:
        if not self._dispatcher:
            self._early.append((line, message))
        elif type(message) is list:  # few servers take batches, and the guard gathers the answers anyway
            for part in message:
                self._dispatcher.send(encode(part), part)
        else:
            self._dispatcher.send(line, message)

    async def run(self, inbox: Inbox) -> None:
        async with anyio.create_task_group() as tasks:
            self._dispatcher = Dispatcher(self._endpoint, inbox, tasks, self._report)
            for early in self._early:
                self.send(*early)
            self._early.clear()
            await anyio.sleep_forever()  # any way out of here cancels the group, which closes the dispatcher

    def is_behind(self) -> bool:
        return self._dispatcher is not None and self._dispatcher.is_behind()

    async def drained(self) -> None:
        if self._dispatcher:
            await self._dispatcher.drained()

    async def flush(self) -> None:
        if self._dispatcher:
            await self._dispatcher.flush()

    async def observe(self, observer: Observer) -> None:
        self._observer = observer

    async def stop(self, *, hurry: bool = False) -> int:
        with anyio.move_on_after(_GOODBYE_TIMEOUT, shield=True):
            if self._dispatcher:
                await self._dispatcher.end()
            await self._endpoint.close()
        return 0

    def _add_given(self, secrets: Mapping[str, str]) -> None:
        if self.on_given:
            self.on_given(secrets)

    def _report(self, text: str) -> None:
        # As the server's stderr, so that it is redacted and logged.
        if self._observer:
            self._observer.stderr(f"connection: {text}")


def _credentials(url: SplitResult, headers: Mapping[str, str]) -> dict[str, str]:
    """The redactor goes by names. Here a random word is a credential under any name, and in the URL's path too."""
    named = {**dict(parse_qsl(url.query)), **headers}
    words = [word for value in named.values() for word in value.split()] + url.path.split("/")
    keys = [word for word in words if len(word) >= _SHORTEST_KEY and looks_random(word.encode())]
    return named | {f"{number} token": key for number, key in enumerate(keys)}
