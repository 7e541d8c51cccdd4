"""Trust on first use for what a server shows the model."""

import hashlib
import json
import time
import zoneinfo
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import re2

from mcpguard.errors import GuardError
from mcpguard.guard.ports import Definition, Page, PinReview, PinStatus
from mcpguard.identity import Identity
from mcpguard.protocol import wire
from mcpguard.protocol.revisions import in_any_era
from mcpguard.protocol.wire import Json, Object
from mcpguard.state.store import Store
from mcpguard.terminal import printable

# The largest catalogue we know of takes 200 KB. The limit keeps a server from filling the disk.
_MAX_BYTES = 32 * 2**20
_TOO_LARGE = f"This server's definitions take more than {_MAX_BYTES // 2**20} MiB."
# Hosts read all pages at once. A listing that was left unfinished must not stay open for additions.
_FIRST_LISTING_SECONDS = 60
_MAX_TIME_ZONES = 20

_TIME_ZONE = re2.compile(r"\b(?:[A-Z][a-z]{1,9}(?:/[A-Z][\w+-]{1,14}){1,2}|UTC)\b")


class _Digested(NamedTuple):
    name: str
    digest: str
    portable_digest: str
    """The digest of the parts that stay the same on another machine and in the other protocol era."""
    definition: str
    suspicion: str | None
    flag: str | None


class ServerPins:
    """One server's pins, as its session uses them."""

    def __init__(
        self, store: Store, identity: Identity, local_paths: Iterable[str], scrub: Callable[[Json], Json]
    ) -> None:
        self._store = store
        self._identity = identity
        self._key = identity.key
        self._scrub = scrub
        self._unannounced: set[tuple[str, str, str]] = set()
        self._local_paths = sorted({json.dumps(path)[1:-1] for path in local_paths} - {"/"}, key=len, reverse=True)

    def review(self, page: Page, definitions: Sequence[Definition], *, enforce: bool) -> list[PinReview]:
        digested = [self._digest(item) for item in definitions]  # before the lock, for which other guards wait
        if sum(len(item.definition) for item in digested) > _MAX_BYTES:
            raise GuardError(_TOO_LARGE)
        with self._store.transaction():
            self._store.run(
                "INSERT OR IGNORE INTO servers VALUES (?, ?, ?)",
                self._key,
                printable(self._scrub(self._identity.name)),
                printable(self._scrub(f"{self._identity.kind}:{self._identity.source}")),
            )
            first_use = enforce and self._note_page(page)
            earlier: dict[str, list[Any]] = {}
            for pin in self._store.run(
                "SELECT name, digest, portable_digest, approved FROM pins WHERE server = ? AND kind = ?",
                self._key,
                page.kind,
            ):
                earlier.setdefault(pin["name"], []).append(pin)
            reviews = [self._review(page, item, earlier, first_use, enforce) for item in digested]
            if any(review.is_flagged or review.status is not PinStatus.KNOWN for review in reviews):
                self._check_size()
            return reviews

    def expect_none(self, kind: str, audience: str) -> None:
        listing = (self._key, kind, audience)
        if self._store.run(
            "INSERT OR IGNORE INTO listings VALUES (?, ?, ?, 0, TRUE, ?) RETURNING 1", *listing, time.time()
        ):
            self._unannounced.add(listing)

    def look_up(self, kind: str, name: str) -> tuple[PinStatus, Object | None]:
        where = "WHERE server = ? AND kind = ?"
        item = (self._key, kind, self._stored_name(name))
        for row in self._store.run(f"SELECT standing FROM withheld {where} AND name = ?", *item):
            return PinStatus(row["standing"]), None
        for row in self._store.run(f"SELECT definition FROM pins {where} AND name = ? ORDER BY rowid DESC", *item):
            return PinStatus.KNOWN, wire.parse(row["definition"].encode())[0]
        all_pinned = self._store.run(f"SELECT 1 FROM listings {where} AND complete", self._key, kind)
        is_first_session = any(listing[1] == kind for listing in self._unannounced)
        return (PinStatus.ADDED if all_pinned and not is_first_session else PinStatus.KNOWN), None

    def _note_page(self, page: Page) -> bool:
        """Note that a page was listed. Returns whether this is its first use, so that its definitions get pinned."""
        listing = (self._key, page.kind, page.audience)
        where = "WHERE server = ? AND kind = ? AND audience = ?"
        seen = self._store.run(f"SELECT pages, complete, began FROM listings {where}", *listing)
        # Some servers list what they did not announce.
        pages, complete, began = seen[0] if seen and listing not in self._unannounced else (0, False, time.time())
        self._unannounced.discard(listing)
        number = pages if page.number is None else page.number
        if complete or number < pages or time.time() - began > _FIRST_LISTING_SECONDS:
            return False
        self._store.run("REPLACE INTO listings VALUES (?, ?, ?, ?, ?, ?)", *listing, number + 1, page.is_last, began)
        return True

    def _review(
        self, page: Page, listed: _Digested, earlier: dict[str, list[Any]], first_use: bool, enforce: bool
    ) -> PinReview:
        pins = earlier.get(listed.name, [])
        same = [
            pin for pin in pins if pin["digest"] == listed.digest or pin["portable_digest"] == listed.portable_digest
        ]
        is_approved = any(pin["approved"] for pin in same)
        if listed.suspicion and not is_approved:
            status = PinStatus.POISONED
        elif same or not enforce:
            status = PinStatus.KNOWN
        else:
            status = PinStatus.CHANGED if pins else PinStatus.PINNED if first_use else PinStatus.ADDED
        is_flagged = listed.flag is not None and not is_approved and not status.is_withheld

        item = (self._key, page.kind, listed.name)
        row = (*item, listed.digest, listed.portable_digest, page.audience, listed.definition)
        if status is PinStatus.PINNED:
            self._store.run("REPLACE INTO pins VALUES (?, ?, ?, ?, ?, ?, ?, FALSE)", *row)
        elif status is PinStatus.KNOWN:
            self._store.run("DELETE FROM withheld WHERE server = ? AND kind = ? AND name = ?", *item)
        else:
            objection = listed.suspicion or listed.flag
            self._store.run("REPLACE INTO withheld VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", *row, status, objection)
        if is_flagged:
            self._store.run("REPLACE INTO flagged VALUES (?, ?, ?, ?, ?, ?, ?, 'flagged', ?)", *row, listed.flag)
        else:
            self._store.run("DELETE FROM flagged WHERE server = ? AND kind = ? AND name = ?", *item)
        return PinReview(status, is_flagged)

    def _stored_name(self, name: str) -> str:
        return printable(self._scrub(name))

    def _digest(self, listed: Definition) -> _Digested:
        exact, portable = (
            json.dumps(form, sort_keys=True, default=float) for form in (listed.value, in_any_era(listed.value))
        )
        for path in self._local_paths:
            portable = portable.replace(path, "\0")
        portable = _TIME_ZONE.sub(lambda word: "\1" if _is_time_zone(word[0]) else word[0], portable, _MAX_TIME_ZONES)
        digest, portable_digest = (hashlib.sha256(text.encode()).hexdigest() for text in (exact, portable))
        definition = wire.encode(self._scrub(listed.value)).decode()
        return _Digested(
            self._stored_name(listed.name), digest, portable_digest, definition, listed.suspicion, listed.flag
        )

    def _check_size(self) -> None:
        size = "(SELECT total(length(name) + length(definition) + 200) FROM {} WHERE server = ?1)"
        sizes = " + ".join(map(size.format, ["pins", "withheld", "flagged"]))
        [(total,)] = self._store.run(f"SELECT {sizes}", self._key)
        if total > _MAX_BYTES:
            raise GuardError(_TOO_LARGE)


def _is_time_zone(name: str) -> bool:
    try:
        zoneinfo.ZoneInfo(name)
    except (zoneinfo.ZoneInfoNotFoundError, OSError, ValueError):
        return False
    return True
