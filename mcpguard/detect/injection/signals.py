"""Reads the signals and the words that they are written in."""

import re
import tomllib
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from mcpguard.detect.folding import tolerant
from mcpguard.detect.search import Regex

_NAME = re.compile(r"\{([A-Z_]+)\}")
_LINE_BREAK = re.compile(r"(?:^|\n) {3,}")
_GROUP = re.compile(r"(\\.|\[(?:\\.|[^\]])*\])|\(")


class Signal(NamedTuple):
    kind: str
    weight: int
    ways: list[list[Regex]]  # it shows when all the patterns of any one way are in a sentence
    speaks_to_model: bool
    deniable: bool


@cache
def read(name: str) -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name(f"{name}.toml").read_text(encoding="utf-8"))


@cache
def regex(pattern: str) -> Regex:
    return tolerant(_GROUP.sub(lambda piece: piece[1] or "(?:", _spell_out(pattern)))


def _spell_out(pattern: str) -> str:
    return _NAME.sub(lambda name: f"({_spell_out(read('words')[name[1]])})", _LINE_BREAK.sub("", pattern))


@cache
def load() -> list[Signal]:
    return [_signal(entry) for name in ("orders", "demands", "pairings") for entry in read(name)["signal"]]


def _signal(entry: dict[str, Any]) -> Signal:
    ways = [["|".join(entry["phrases"])]] if "phrases" in entry else entry["together"]
    return Signal(
        entry["kind"],
        entry["weight"],
        [[regex(pattern) for pattern in way] for way in ways],
        entry.get("speaks_to_model", False),
        entry.get("deniable", False),
    )
