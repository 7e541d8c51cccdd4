"""One task waits for the pipes of all, and each pipe still behaves as if it had its own."""

import os

import anyio
import pytest

from mcpguard.transport.readers import read_while
from tests.transport.harness import PATIENCE


class Pipe:
    def __init__(self):
        self.output, self.input = os.pipe()
        self.scope, self.chunks, self.outcome = anyio.CancelScope(), [], None

    def take(self, chunk):
        self.chunks.append(chunk)
        if chunk == b"raise":
            raise ValueError(chunk)
        return chunk != b"pause"

    async def read(self):
        with self.scope:
            try:
                self.outcome = await read_while(self.output, self.take, 100)
            except ValueError:
                self.outcome = "raised"


async def until(condition):
    with anyio.fail_after(PATIENCE):
        while not condition():
            await anyio.sleep(0.001)


ENDINGS = {
    "pause": (lambda pipe: os.write(pipe.input, b"pause"), True),
    "error": (lambda pipe: os.write(pipe.input, b"raise"), "raised"),
    "end": (lambda pipe: os.close(pipe.input), False),
    "cancellation": (lambda pipe: pipe.scope.cancel(), None),
}


@pytest.mark.parametrize("position", [0, 1], ids=["the one that waits", "another"])
@pytest.mark.parametrize(("end", "outcome"), ENDINGS.values(), ids=ENDINGS)
def test_the_other_pipes_are_still_read_when_one_reader_ends(position, end, outcome):
    async def main():
        pipes = [Pipe() for _ in range(3)]
        async with anyio.create_task_group() as tasks:
            for pipe in pipes:
                tasks.start_soon(pipe.read)
            await anyio.wait_all_tasks_blocked()
            end(ending := pipes.pop(position))
            await until(lambda: ending.outcome == outcome)
            await anyio.wait_all_tasks_blocked()
            taken = list(ending.chunks)
            for pipe in pipes if outcome is False else [ending, *pipes]:
                os.write(pipe.input, b"later")
            await until(lambda: all(pipe.chunks == [b"later"] for pipe in pipes))
            assert (ending.chunks, [pipe.outcome for pipe in pipes]) == (taken, [None, None])
            tasks.cancel_scope.cancel()

    anyio.run(main)


def test_a_regular_file_is_read_to_its_end(tmp_path):
    (tmp_path / "input").write_bytes(b"abc")
    chunks = []
    with open(tmp_path / "input") as file:
        assert not anyio.run(read_while, file.fileno(), lambda chunk: not chunks.append(chunk), 2)
    assert chunks == [b"ab", b"c", b""]
