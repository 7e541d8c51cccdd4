"""Keeps a long-lived guard small."""

import ctypes
import gc

from mcpguard.detect.scanner import release_unused


def settle() -> None:
    """What is loaded by now lives to the end. A large message should not make the collector walk it."""
    gc.freeze()
    gc.set_threshold(100_000)
    gc.enable()


def give_back() -> None:
    """For an idle moment. Python and glibc keep what a large message has freed, unless they are asked."""
    release_unused()
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
