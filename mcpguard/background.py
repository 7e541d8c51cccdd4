"""The second thread, for passes over a large message that need no GIL: Hyperscan's and SHA-256."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

T = TypeVar("T")

WORTH_A_THREAD = 200_000  # bytes

# One, since a second would take its core from a booting server.
worker = ThreadPoolExecutor(1, thread_name_prefix="background")


def begin(work: Callable[[bytes], T], data: bytes) -> Callable[[], T]:
    """Call what this returns for the result. Work on small data is only done then."""
    return worker.submit(work, data).result if len(data) > WORTH_A_THREAD else partial(work, data)


def begin_at_once(work: Callable[[bytes], T], data: bytes) -> Callable[[], T]:
    """For a caller that will hold the GIL next, which the worker needs in order to start."""
    has_started = threading.Event()

    def announced() -> T:
        has_started.set()
        return work(data)

    outcome = worker.submit(announced)
    has_started.wait()
    return outcome.result
