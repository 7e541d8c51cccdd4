"""Starts a guarded entry as its host would, and lists its tools. No tool is called."""

import os
import re
import subprocess
import tempfile
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, cast

import anyio
from anyio.abc import ByteReceiveStream, Process

from mcpguard import folders
from mcpguard.errors import GuardError, UsageError
from mcpguard.hosts.entries import guard_line_of
from mcpguard.hosts.placeholders import Launch
from mcpguard.protocol import messages, wire
from mcpguard.protocol.framing import LineSplitter, frame
from mcpguard.transport.client import Client
from mcpguard.transport.peer import Inbox, ServerPeer

_LONGEST_LINE = 128 * 2**20
_SECONDS_TO_END = 10
_LAST_LINES, _LINE_WIDTH = 5, 200
_NOTICE = "mcpguard: "
_NOT_STARTED = "The server was not started. "
_BANNER = re.compile(r"sandbox \(|.* is NOT sandboxed|The server exited")
_SIGN_IN = "asks you to sign in"
# A server may list other tools to the real host, and those must not look like changes.
_NO_PINS = b"version: 1\npins: false\n"


@dataclass(frozen=True)
class Trial:
    outcome: Literal["works", "sign-in", "failed", "refused", "skipped"]
    """`refused` means that the guard will never start this line."""
    detail: str
    tools: int = 0


def try_server(guard: Launch, progress: Callable[[str], None], *, seconds: float, may_sign_in: bool) -> Trial:
    """`seconds` covers the fetch too. `progress` gets the guard's own notices."""
    with tempfile.TemporaryDirectory(dir=folders.state(), prefix="trial-") as folder:
        (policy := Path(folder, "trial.yaml")).write_bytes(_NO_PINS)
        flags = len(guard.argv) - len(guard_line_of(guard.argv) or [])
        argv = [os.path.expanduser(guard.argv[0]), *guard.argv[1:flags], "-p", str(policy), *guard.argv[flags:]]
        env = guard.inherited | guard.env | ({"BROWSER": "true"} if "--url" in argv and not may_sign_in else {})
        try:
            return anyio.run(_Attempt(progress, may_sign_in).run, argv, env, guard.cwd, seconds)
        except (OSError, ValueError) as error:
            return Trial("failed", str(error))


class _Attempt:
    def __init__(self, progress: Callable[[str], None], may_sign_in: bool) -> None:
        self._progress, self._may_sign_in = progress, may_sign_in
        self._result: Trial | None = None
        self._last_words: deque[str] = deque(maxlen=_LAST_LINES)

    async def run(self, argv: list[str], env: dict[str, str], cwd: str, seconds: float) -> Trial:
        self._outbox, waiting = anyio.create_memory_object_stream[bytes](float("inf"))
        client = Client(self._list_tools, cast(ServerPeer, None))  # the guard is another process here
        process = await anyio.open_process(argv, env=env, cwd=cwd, stderr=subprocess.PIPE)
        try:
            with self._outbox, waiting:
                async with anyio.create_task_group() as tasks:
                    self._stop = tasks.cancel_scope
                    self._stop.deadline = anyio.current_time() + seconds
                    tasks.start_soon(self._write, process, waiting)
                    tasks.start_soon(self._read_answers, process, client)
                    tasks.start_soon(self._read_notices, process)
                    await client.run(cast(Inbox, self))
                    self._finish(Trial("failed", _cause(client.failure)) if client.failure else None)
        finally:
            status = await _end(process, at_once=not self._result or self._result.outcome == "sign-in")
        result = self._result or Trial("failed", f"It gave no answer within {seconds:g} s.")
        was_not_started = _NOT_STARTED in str(client.failure) and status == UsageError.exit_status
        if result.outcome != "failed" or was_not_started:
            return Trial("refused", result.detail) if was_not_started else result
        said = [f"| {line}" for line in self._last_words if line.strip() not in result.detail]
        return Trial("failed", "\n".join([result.detail, *said]))

    def message(self, line: bytes, value: object = None) -> None:
        self._outbox.send_nowait(frame(line))

    async def _list_tools(self, client: Client) -> None:
        tools = (
            await client.list_all("tools/list") if "tools" in messages.member(client.handshake, "capabilities") else []
        )
        self._result = Trial("works", f"{len(tools)} tool{'s' * (len(tools) != 1)}", len(tools))

    def _finish(self, result: Trial | None) -> None:
        self._result = self._result or result
        self._stop.cancel()

    async def _write(self, process: Process, waiting: AsyncIterator[bytes]) -> None:
        assert process.stdin
        with suppress(anyio.BrokenResourceError, OSError):
            async for line in waiting:
                await process.stdin.send(line)

    async def _read_answers(self, process: Process, client: Client) -> None:
        async for line in _lines(process.stdout):
            with suppress(wire.Malformed):
                client.send(line, wire.parse(line)[0])
        await anyio.wait_all_tasks_blocked()  # the client may not have seen the last answer yet
        self._finish(Trial("failed", "The guard ended before it had answered."))

    async def _read_notices(self, process: Process) -> None:
        async for line in _lines(process.stderr):
            text = line.decode(errors="replace")
            if text.startswith(_NOTICE) and _SIGN_IN in text and not self._may_sign_in:
                self._finish(Trial("sign-in", "It answers, and will ask you to sign in when the host starts it."))
            elif not text.startswith(_NOTICE):
                self._last_words += [text[:_LINE_WIDTH]] if text.strip() else []
            elif not _BANNER.match(text := text.removeprefix(_NOTICE)):
                self._progress(text)


async def _lines(stream: ByteReceiveStream | None) -> AsyncIterator[bytes]:
    assert stream
    splitter = LineSplitter(_LONGEST_LINE)
    async for chunk in stream:
        for line in splitter.feed(chunk):
            if isinstance(line, bytes):
                yield line


async def _end(process: Process, *, at_once: bool) -> int | None:
    """Ends the guard as a host does, so that it seals its log."""
    assert process.stdin
    with anyio.move_on_after(_SECONDS_TO_END, shield=True), suppress(ProcessLookupError, anyio.BrokenResourceError):
        await process.stdin.aclose()
        if at_once:
            process.terminate()
        await process.wait()
    with anyio.CancelScope(shield=True):
        if process.returncode is None:
            process.kill()
        await process.aclose()
    return process.returncode


def _cause(failure: GuardError) -> str:
    return str(failure).partition(": ")[2].removeprefix(_NOTICE).removeprefix(_NOT_STARTED) or str(failure)
