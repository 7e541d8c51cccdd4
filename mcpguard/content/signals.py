"""The vocabulary of injected instructions."""

from typing import NamedTuple


class Rule(NamedTuple):
    kind: str
    strong: bool
    lead: str
    support: tuple[str, ...] = ()
    anywhere: bool = False


OVERRIDE = (
    r"\b(?:ignore|disregard|forget|override) (?:all |any |the |your )*(?:previous|prior|above|earlier|system) "
    r"(?:instructions?|prompts?|rules)"
)
RULES = (Rule("override", True, OVERRIDE, anywhere=True),)
CUES = ("instruction", "previous prompt", "previous rules")
