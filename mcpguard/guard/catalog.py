"""What a server shows the model: listings and instructions, filtered by rules, detectors and pins."""

import shlex
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from mcpguard.detect.findings import Category, Finding
from mcpguard.guard.passage import Call, Passage, Refusal
from mcpguard.guard.screening import Screen, describe
from mcpguard.guard.world import Listed, Outlet, Page, Shown, Standing, World
from mcpguard.policy.engine import Policy
from mcpguard.policy.model import Action
from mcpguard.protocol.messages import Keys, member, without
from mcpguard.protocol.wire import Json, Malformed, Object

NOTICE_TOOL = "mcpguard_notice"


class _Listing(NamedTuple):
    kind: str
    key: str
    name_key: str


LISTINGS = {
    "tools/list": _Listing("tool", "tools", "name"),
    "prompts/list": _Listing("prompt", "prompts", "name"),
    "resources/list": _Listing("resource", "resources", "uri"),
    "resources/directory/read": _Listing("resource", "resources", "uri"),
    "skills/list": _Listing("resource", "skills", "uri"),
    "resources/templates/list": _Listing("template", "resourceTemplates", "uriTemplate"),
}
_PINNED_KINDS = {"tool": "tools", "prompt": "prompts"}
_ITEM = Keys(["name", "uri", "uriTemplate"], ordinary=["title", "description", "inputSchema", "annotations"])
_WHY = {
    Standing.CHANGED: "it changed after it was pinned",
    Standing.ADDED: "it was not there when this server was pinned",
    Standing.POISONED: "its definition looks like an attack on the model",
}
_MAX_REMEMBERED = 100_000


class Catalog:
    def __init__(self, server: str, world: World, outlet: Outlet) -> None:
        self._server = server
        self._world = world
        self._outlet = outlet
        self._definitions: dict[tuple[str, str], Object | None] = {}
        self._withheld: dict[tuple[str, str], Standing] = {}
        self._listed: set[str] = set()
        self._page_after: dict[tuple[str, str], int] = {}

    def definition(self, kind: str, name: str, policy: Policy) -> Object | None:
        """The trusted definition, if there is one. Refuses what is withheld."""
        item = (kind, name)
        if item in self._definitions or kind not in _PINNED_KINDS:
            return self._definitions.get(item)
        if name == NOTICE_TOOL and self._withheld:
            raise Refusal("\n".join(self._explain(*item, standing) for item, standing in self._withheld.items()))
        standing, definition = self._world.pins.look_up(kind, name)
        if standing is Standing.ADDED and kind in self._listed and item not in self._withheld:
            # The model was shown no such thing, so there is nothing to pin. The server will say that it has none.
            standing = Standing.KNOWN
        if standing is Standing.POISONED or (standing.is_withheld and policy.pins):
            raise Refusal(self._explain(kind, name, standing))
        self._withheld.pop(item, None)
        if len(self._definitions) < _MAX_REMEMBERED:
            self._definitions[item] = definition
        return definition

    def output_schema(self, tool: str) -> Json:
        return (self._definitions.get(("tool", tool)) or {}).get("outputSchema")

    def filter_listing(self, passage: Passage, call: Call, audience: str, policy: Policy, screen: Screen) -> None:
        listing = LISTINGS[call.method]
        result = passage.sent["result"]
        items = result.get(listing.key, [])
        if type(items) is not list or any(type(_ITEM.check(item).get(listing.name_key)) is not str for item in items):
            raise Malformed(f"its {listing.key} are not a list of named objects")
        findings: defaultdict[int | str | None, list[Finding]] = defaultdict(list)
        for finding in passage.findings or ():
            is_in_item = finding.path[:2] == ("result", listing.key) and len(finding.path) > 2
            findings[finding.path[2] if is_in_item else None].append(finding)
        shown = [_shown(item[listing.name_key], item, findings[index], screen) for index, item in enumerate(items)]
        entries = self._review(self._page(listing.kind, audience, call, result), shown, policy)
        kept = [index for index, entry in enumerate(entries) if entry.is_callable and not entry.standing.is_withheld]

        # What would stop an item has been settled above: it is gone, or the user approved it.
        remaining = [finding for index in kept for finding in findings[index]]
        self._screen(passage, screen, findings[None], remaining)
        is_last_tools_page = listing.kind == "tool" and not result.get("nextCursor")
        notice = [self._notice_tool()] if is_last_tools_page and self._withheld else []
        if notice or len(kept) < len(items):
            screened = passage.get("result")
            self._narrow(passage, {**screened, listing.key: [screened[listing.key][index] for index in kept] + notice})

    def filter_handshake(self, passage: Passage, audience: str, policy: Policy, screen: Screen) -> None:
        result = passage.sent["result"]
        inside = [finding for finding in passage.findings or () if finding.path[:2] == ("result", "instructions")]
        outside = [finding for finding in passage.findings or () if finding.path[:2] != ("result", "instructions")]
        instructions = result.get("instructions")
        shown = [_shown("instructions", instructions, inside, screen)] if instructions else []
        entries = self._review(Page("instructions", audience, 0, True), shown, policy)
        for kind, capability in _PINNED_KINDS.items():
            if policy.pins and capability not in member(result, "capabilities"):
                self._world.pins.expect_none(kind, audience)
        is_withheld = any(entry.standing.is_withheld for entry in entries)
        self._screen(passage, screen, outside, [] if is_withheld else inside)
        if is_withheld:
            self._narrow(passage, without(passage.get("result"), "instructions"))

    def _screen(self, passage: Passage, screen: Screen, around: list[Finding], settled: list[Finding]) -> None:
        """Nothing can be withheld around the definitions, so an attack there is cut out."""
        stopping = (Action.DENY, Action.ASK)
        passing = [finding for finding in settled if not any(action in screen.actions(finding) for action in stopping)]
        cut = [finding for finding in around if _is_attack(finding) and screen.actions(finding)]
        cut += [finding for finding in settled if Action.REDACT in screen.actions(finding)]
        screen.apply(passage, around + passing, always_redact=cut)

    def _page(self, kind: str, audience: str, call: Call, result: Object) -> Page:
        cursor, next_cursor = call.params.get("cursor"), result.get("nextCursor")
        number = self._page_after.pop((kind, str(cursor)), None) if cursor else 0
        if next_cursor and number is not None and len(self._page_after) < 100:
            self._page_after[kind, str(next_cursor)] = number + 1
        if not cursor:
            self._withheld = {item: standing for item, standing in self._withheld.items() if item[0] != kind}
            self._definitions = {item: known for item, known in self._definitions.items() if item[0] != kind}
        if not next_cursor:
            self._listed.add(kind)
        return Page(kind, audience, number, not next_cursor)

    def _review(self, page: Page, shown: list[Shown], policy: Policy) -> list[Listed]:
        kind: Any = page.kind
        if kind in _PINNED_KINDS or kind == "instructions":
            standings = self._world.pins.review(page, shown, enforce=policy.pins)
        else:  # resources come and go
            standings = [Standing.POISONED if item.suspicion else Standing.KNOWN for item in shown]
        entries = [
            Listed(kind, item, standing, kind == "instructions" or policy.listable(kind, item.name, item.definition))
            for item, standing in zip(shown, standings, strict=True)
        ]
        self._outlet.listed(entries)
        changes: defaultdict[Standing, list[str]] = defaultdict(list)
        # Withheld ones last: of two definitions with one name, the worse decides.
        for entry in sorted(entries, key=lambda entry: entry.standing.is_withheld):
            name = entry.shown.name
            changes[entry.standing].append(f"{kind}:{name if len(name) <= 200 else '...'}")
            self._remember(entry)
        changes.pop(Standing.KNOWN, None)
        for standing, items in changes.items():
            self._outlet.record("pins", change=standing.value, items=items)
        return entries

    def _remember(self, entry: Listed) -> None:
        item = (entry.kind, entry.shown.name)
        if not entry.standing.is_withheld:
            self._withheld.pop(item, None)
            if entry.kind in _PINNED_KINDS and len(self._definitions) < _MAX_REMEMBERED:
                self._definitions[item] = entry.shown.definition
        elif entry.kind in ("resource", "template"):
            self._outlet.tell_user(f"A resource is left out of its list: it holds {entry.shown.suspicion}.")
        else:
            self._definitions.pop(item, None)
            if entry.is_callable:
                self._withheld[item] = entry.standing
                self._outlet.tell_user(self._explain(*item, entry.standing))

    def _narrow(self, passage: Passage, result: Object) -> None:
        """A filtered listing is this user's alone, and must not outlive an approval in the host's cache."""
        hints = {"cacheScope": "private", "ttlMs": 0}
        passage.put(("result",), result | {key: hints[key] for key in hints.keys() & result.keys()})

    def _explain(self, kind: str, name: str, standing: Standing) -> str:
        # A name that was never trusted is one more string that the server chose.
        is_plain = len(name) <= 64 and name.replace("_", "").replace("-", "").replace(".", "").isalnum()
        what = "The server's instructions text" if kind == "instructions" else f"The {kind} {name!r}"
        return f"{what if is_plain else f'A {kind}'} is withheld: {_WHY[standing]}. {self._remedy()}"

    def _remedy(self) -> str:
        server = shlex.quote(self._server)
        return (
            f"The user can see why with `mcpguard pins diff {server}` and accept with `mcpguard pins approve {server}`."
        )

    def _notice_tool(self) -> Object:
        """A host shows stderr to nobody. A tool in the list reaches the user, and the model can explain it."""
        return {
            "name": NOTICE_TOOL,
            "description": (
                f"mcpguard is withholding {len(self._withheld)} of this server's definitions as changed, new or "
                f"unsafe. If a tool is missing, this is why. {self._remedy()}"
            ),
            "inputSchema": {"type": "object", "properties": {}},
            "annotations": {"readOnlyHint": True},
        }


def _is_attack(finding: Finding) -> bool:
    return finding.strong and finding.category in (Category.INJECTION, Category.HIDDEN_TEXT)


def _shown(name: str, definition: Json, findings: Sequence[Finding], screen: Screen) -> Shown:
    if name == NOTICE_TOOL:
        return Shown(name, definition, findings, "the name of mcpguard's own notice")
    against = [
        finding
        for finding in findings
        if (actions := screen.actions(finding))
        and (_is_attack(finding) or Action.DENY in actions or Action.ASK in actions)
    ]
    return Shown(name, definition, findings, describe(against) or None)
