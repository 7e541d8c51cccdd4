"""The changes that checks ask for, and the one function that applies them.

Every path refers to the message as it arrived, and no edit carries a copy of the message. So all edits take effect
together, whichever check came first. Edits that cannot both take effect stop the message.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from mcpguard.detect.findings import Finding, Path
from mcpguard.detect.scanner import Scanner
from mcpguard.protocol.messages import member
from mcpguard.protocol.wire import Json


class Redact(NamedTuple):
    """Put markers in place of findings."""

    findings: Sequence[Finding]
    result: Json
    """The message after this edit alone, so that the work can be done in the background."""


class Put(NamedTuple):
    """Set a member of an object to a constant."""

    path: Path
    value: str | int


class Prefix(NamedTuple):
    """Put text before a string. A value that is missing or is no string counts as empty."""

    path: Path
    text: str


class Insert(NamedTuple):
    """Add an item to a list, before the index that ends `path`. The list's length means its end."""

    path: Path
    value: Json


class Remove(NamedTuple):
    """Take a member out of an object, or an item out of a list."""

    path: Path


_Placed = Put | Prefix | Insert | Remove
Edit = Redact | _Placed


class EditConflict(Exception):
    """One edit would undo another."""


def apply(value: Json, edits: Sequence[Edit], scanner: Scanner) -> Json:
    """Return `value` with all edits made. Only the containers on the way to an edit are copied."""
    redactions = [edit for edit in edits if isinstance(edit, Redact)]
    placed = [edit for edit in edits if not isinstance(edit, Redact)]
    findings = [finding for redaction in redactions for finding in redaction.findings]
    for put in (edit for edit in placed if isinstance(edit, Put)):
        if any(finding.path[: len(put.path)] == put.path for finding in findings):
            raise EditConflict
    if len(redactions) == 1:
        return _edited(value, redactions[0].result, placed, 0)
    redacted = scanner.redact(value, findings) if findings else value
    return _edited(value, redacted, placed, 0)


def _edited(original: Json, redacted: Json, edits: Sequence[_Placed], depth: int) -> Json:
    """`edits` are those at or below the place of `original`, which is `depth` steps into the message."""
    if not edits:
        return redacted
    here = [edit for edit in edits if len(edit.path) == depth]
    if here:
        return _edited_scalar(redacted, edits, depth)
    by_step: defaultdict[str | int, list[_Placed]] = defaultdict(list)
    for edit in edits:
        by_step[edit.path[depth]].append(edit)
    if isinstance(edits[0].path[depth], int):
        return _edited_list(original or [], redacted or [], by_step, depth + 1)

    result = dict(member(redacted))
    # Redaction can rename a key, but keeps the order of the keys.
    renamed = dict(zip(member(original), result, strict=True))
    for key, own in by_step.items():
        name = renamed.get(str(key), str(key))
        if _removes(own, depth + 1):
            result.pop(name, None)
        else:
            result[name] = _edited(member(original).get(str(key)), result.get(name), own, depth + 1)
    return result


def _edited_list(
    original: list[Json], redacted: list[Json], by_index: defaultdict[str | int, list[_Placed]], depth: int
) -> list[Json]:
    result = []
    for index in range(len(original) + 1):
        own = []
        for edit in by_index.get(index, ()):
            if isinstance(edit, Insert) and len(edit.path) == depth:
                result.append(edit.value)
            else:
                own.append(edit)
        if index < len(original) and not _removes(own, depth):
            result.append(_edited(original[index], redacted[index], own, depth))
    return result


def _edited_scalar(value: Json, edits: Sequence[_Placed], depth: int) -> Json:
    prefixes = [edit.text for edit in edits if isinstance(edit, Prefix) and len(edit.path) == depth]
    if len(prefixes) == len(edits):
        return "".join(prefixes) + (value if type(value) is str else "")
    first = edits[0]
    if isinstance(first, Put) and all(isinstance(edit, Put) and edit == first for edit in edits):
        return first.value
    raise EditConflict


def _removes(edits: Sequence[_Placed], depth: int) -> bool:
    return any(isinstance(edit, Remove) and len(edit.path) == depth for edit in edits)
