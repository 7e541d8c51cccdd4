"""Runs one target under atheris. It goes on after a fault, so that one kind does not hide the rest."""

import random
import sys
import tempfile
import time
import traceback
from pathlib import Path

import atheris

from tests.fuzz import target
from tests.fuzz.mutation import mutate_json, sweep

SLOW = 3  # seconds of CPU, instrumented, for an input of a few kilobytes


def main(name, found, *options):
    with atheris.instrument_imports(include=["mcpguard"]):
        module = target(name)
        seeds = module.seeds()
        corpus = Path(tempfile.mkdtemp())
        for number, seed in enumerate(seeds):
            (corpus / str(number)).write_bytes(seed)
            _attempt(module.check, seed, Path(found), limit=float("inf"))  # loads what the product imports late

    is_json = getattr(module, "IS_JSON", False)
    untried = list(sweep(seeds)) if is_json else []

    def mutate(data, max_size, seed):
        chance = random.Random(seed)
        if untried and chance.random() < 0.6:
            return untried.pop(chance.randrange(len(untried)))[:max_size]
        if is_json and chance.random() < 0.9:
            return mutate_json(data, chance.choice(seeds), chance, atheris.Mutate)[:max_size]
        return atheris.Mutate(data, max_size)

    arguments = [name, *options, f"-max_len={max(map(len, seeds)) + 4096}", "-len_control=0", str(corpus)]
    atheris.Setup(arguments, lambda data: _attempt(module.check, data, Path(found)), custom_mutator=mutate)
    atheris.Fuzz()


def _attempt(check, data, found, limit=SLOW):
    started = time.thread_time()
    try:
        check(data)
        assert time.thread_time() - started < limit, "it took too long"
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        place = next(frame for frame in reversed(frames) if {"mcpguard", "fuzz"} & set(Path(frame.filename).parts))
        saved = found / f"{type(error).__name__}-{Path(place.filename).stem}-{place.lineno}.input"
        if not saved.exists() or len(data) < saved.stat().st_size:
            saved.write_bytes(data)
            saved.with_suffix(".txt").write_text(traceback.format_exc(), errors="backslashreplace")


main(*sys.argv[1:])
