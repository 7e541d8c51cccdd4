"""Credentials in parsed data, known by their key, their parent or their siblings. Keys themselves are never hit."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice, pairwise

from mcpguard.detect.detector import Detector, MemberHit
from mcpguard.detect.findings import Category, Hit, Json
from mcpguard.detect.search import utf8
from mcpguard.detect.secrets import handouts, members, private_keys, stores
from mcpguard.detect.secrets.members import NAME_KEYS, VALUE_KEYS, spellings
from mcpguard.detect.secrets.names import Sense, sense, sense_of_plural, telling
from mcpguard.detect.secrets.values import (
    MOST_DOUBTFUL,
    Verdict,
    is_uuid,
    secret_hit,
)
from mcpguard.detect.tree import Object, Tree

SECRECY_FLAGS = spellings("sensitive secret isSecret is_secret masked secured secure concealed noEcho is_sensitive")
SECRECY_TYPES = spellings("secret secureString securestring concealed password sensitive encrypted secret_text")
_OWN_VALUE_KEYS = VALUE_KEYS | {"key"}
_TYPE_KEYS = spellings("type purpose")
_SECRECY_KEYS = SECRECY_FLAGS | _TYPE_KEYS | {"id"}
_COLUMN_KEYS = spellings("columns headers fields header cols column_names columnNames")
_SIBLINGS_OF_A_CREDENTIAL = spellings(
    "scopes scope permissions last_used_at lastUsedAt last_used lastUsed revoked revoked_at secret"
)
_SIBLINGS_OF_A_LOGIN = spellings("user username email token_type tokenType scopes scope refresh_token permissions")
_AGREEING = 8  # values of a key that decide for all others of their length


class _Structure(Detector):
    def find_in_structure(self, tree: Tree) -> Iterator[MemberHit]:
        if keys := telling(tree.keys) | (tree.keys & _RULE_KEYS):
            for key, holders in tree.by_key(keys).items():
                if key in _RULES:
                    yield from _RULES[key](key, holders)
                if meaning := sense_of_plural(key):
                    yield from _under_key(key, meaning, holders)
        if "content" in tree.keys and not tree.keys.isdisjoint(stores.PATH_KEYS):
            yield from stores.in_files(tree)
        for array in tree.arrays:
            if len(array) > 1 and type(array[0]) is not dict:
                yield from _in_rows(array) if type(array[0]) is list else _in_items(array)


DETECTOR = _Structure()


def _under_key(key: str, meaning: Sense, holders: list[Object]) -> Iterator[MemberHit]:
    is_cookies = key.lower().endswith(("cookie", "cookies"))
    if meaning is Sense.MAYBE and not is_cookies and not _describes_a_credential(key, holders[0]):
        sample = {value for holder in holders[: 8 * MOST_DOUBTFUL] if type(value := holder[key]) is str}
        if len(sample) > MOST_DOUBTFUL:
            return
    strings = {value: holder for holder in holders if type(value := holder[key]) is str}
    if is_cookies:
        for string in strings:
            yield from members.cookie_list(key, string)
    if strings and sense(key):
        yield from _in_column(key, strings)
    if meaning >= Sense.TOKEN or is_cookies:
        yield from _in_containers(key, meaning, is_cookies, [holder[key] for holder in holders])


def _in_column(key: str, values: dict[str, Object]) -> Iterator[MemberHit]:
    """The distinct strings under one key, each with an object that holds it."""
    meaning, name = sense(key), key.lower()
    if name == "key":
        for string, holder in values.items():
            if _describes_a_credential(key, holder) and ":" not in string and "/" not in string[:12]:
                yield from members.named(key, string, Sense.TOKEN)
    if meaning is Sense.MAYBE and len(values) > MOST_DOUBTFUL:
        return
    if meaning is Sense.CURSOR and len(values) > MOST_DOUBTFUL:  # one for each row, of which only a JWT needs sparing
        values = {string: holder for string, holder in values.items() if "." in string}
    sure: defaultdict[int, int] = defaultdict(int)
    for string, holder in values.items():
        if sure[len(string)] >= _AGREEING:
            yield MemberHit(key, string, secret_hit(utf8(string), 0, meaning, Verdict.STRONG))
        elif name == "token" and _is_for_next_step(holder):
            yield from members.named(key, string, Sense.HANDOUT)
        elif name != "pwd" or not string.startswith("/"):
            for found in members.named(key, string, meaning):
                sure[len(string)] += found.hit.strong and not found.hit.start
                yield found


def _describes_a_credential(key: str, holder: Object) -> bool:
    """Whether a plain `key` stands in the record of an API key."""
    if key not in ("key", "Key"):
        return False
    kind = holder.get("object") or holder.get("type") or holder.get("name")
    return not _SIBLINGS_OF_A_CREDENTIAL.isdisjoint(holder) or (type(kind) is str and sense(kind) >= Sense.TOKEN)


def _is_for_next_step(holder: Object) -> bool:
    """Whether the siblings of a plain `token` speak of confirming or continuing, and not of logging in."""
    if not _SIBLINGS_OF_A_LOGIN.isdisjoint(holder):
        return False
    words = [f"{key} {value[:200] if type(value) is str else ''}" for key, value in islice(holder.items(), 20)]
    return handouts.speaks_of_next_step(utf8(" ".join(words)))


def _in_containers(key: str, meaning: Sense, is_cookies: bool, values: list[Json]) -> Iterator[MemberHit]:
    """The values that their parent names: `password: {value: …}`, `apiKeys: […]`, `secrets: {stripe: …}`."""
    maps = [value for value in values if type(value) is dict]
    items = [item for value in values if type(value) is list for item in value]
    for string in {item for item in items if type(item) is str}:
        yield from members.cookie_list(None, string) if is_cookies else _in_list_item(key, meaning, string)
    objects = maps + [item for item in items if type(item) is dict]
    if is_cookies:
        for holder in objects:
            for inner, string in holder.items():
                if type(string) is str and (inner in VALUE_KEYS or "value" not in holder):
                    yield from members.cookie(inner, string, holder.get("name", "") if inner in VALUE_KEYS else inner)
        return
    for inner, string in _distinct_members(objects, _OWN_VALUE_KEYS.__contains__):
        yield from members.named(inner, string, meaning if inner != "key" else Sense.TOKEN)
    if key.endswith(("s", "S")):
        for inner, string in _distinct_members(maps, members.is_entry):
            yield from members.cell(inner, string, meaning)
        entries = [entry for holder in maps for entry in holder.values() if type(entry) is dict]
        for inner, string in _distinct_members(entries, VALUE_KEYS.__contains__):
            yield from members.cell(inner, string, meaning)


def _distinct_members(objects: list[Object], is_wanted: Callable[[str], bool]) -> set[tuple[str, str]]:
    if not (keys := {key for key in set().union(*objects) if type(key) is str and is_wanted(key)}):
        return set()
    return {(key, value) for holder in objects for key, value in holder.items() if key in keys and type(value) is str}


def _in_list_item(key: str, meaning: Sense, item: str) -> Iterator[MemberHit]:
    if meaning is Sense.PASSWORD or "key" in key.lower() or not is_uuid(utf8(item)):  # or they are their ids
        yield from (
            members.cell(None, item, meaning)
            if " " not in item
            else members.named(None, item, min(meaning, Sense.TOKEN))
        )


def _beside_value(key: str, holders: list[Object]) -> Iterator[MemberHit]:
    """`{name: "DB_PASSWORD", value: …}`, `{sensitive: true, value: …}`, and the cookies of a browser."""
    siblings: set[str] = set().union(*holders)
    for sibling in siblings & _SECRECY_KEYS:
        for holder in holders:
            if _declares_secrecy(sibling, holder.get(sibling)) and "domain" not in holder:  # a cookie's `secure`
                yield from members.declared(key, holder[key])
    for sibling in siblings & NAME_KEYS:
        names = {name for holder in holders if type(name := holder.get(sibling)) is str}
        if wanted := set(filter(sense, telling(names))):
            for holder in holders:
                if type(name := holder.get(sibling)) is str and name in wanted and type(value := holder[key]) is str:
                    if name.lower().endswith("cookie"):
                        yield from members.cookie_list(key, value)
                    elif sense(name) is Sense.MAYBE:
                        yield from (
                            members.named(key, value, Sense.TOKEN) if _describes_a_credential("key", holder) else ()
                        )
                    else:
                        yield from members.named(key, value, sense(name))
    if "domain" in siblings and not siblings.isdisjoint(("httpOnly", "path")):
        for holder in holders:
            if "domain" in holder and type(value := holder[key]) is str:
                yield from members.cookie(key, value, holder.get("name", ""))


def _declares_secrecy(key: str, value: Json) -> bool:
    if type(value) is not str:
        return value is True and key in SECRECY_FLAGS
    return value in SECRECY_TYPES if key in _TYPE_KEYS else key == "id" and ".vault.azure.net/secrets/" in value


def _in_tables(key: str, holders: list[Object]) -> Iterator[MemberHit]:
    """`{columns: […], rows: [[…], …]}`"""
    for holder in holders:
        if type(columns := holder[key]) is list:
            names = [column.get("name") if type(column) is dict else column for column in columns]
            lists = [rows for rows in holder.values() if type(rows) is list and rows is not columns]
            yield from _under_heading(names, chain.from_iterable(lists))


def _under_heading(names: list[Json], rows: Iterable[Json]) -> Iterator[MemberHit]:
    meanings = [sense(name) if type(name) is str else Sense.NONE for name in names]
    columns = [(index, meaning) for index, meaning in enumerate(meanings) if meaning >= Sense.TOKEN]
    for row in rows if columns else ():
        if type(row) is list and len(row) == len(names):
            for index, meaning in columns:
                yield from members.cell(None, row[index], meaning)


def _in_rows(rows: list[Json]) -> Iterator[MemberHit]:
    """The first row may be a heading, unless it is itself a name with its value."""
    if all(type(name) is str for name in rows[0]) and not any(_in_items(rows[0])):
        yield from _under_heading(rows[0], rows[1:])


def _in_items(items: list[Json]) -> Iterator[MemberHit]:
    """A flag before its value, a name before a random value, or the lines of a private key."""
    for index, (name, value) in enumerate(pairwise(items)):
        if type(name) is not str or type(value) is not str:
            continue
        if name.startswith("-----BEGIN"):
            yield from _key_lines(items[index : index + private_keys.MOST_LINES])
        elif name.startswith("--"):
            if "=" not in name and not value.startswith("-") and (meaning := sense(name)) >= Sense.TOKEN:
                yield from members.cell(None, value, meaning)
        elif index % 2 == 0 and len(value) >= 16 and len(name) < 40 and sense(name) >= Sense.TOKEN:
            yield from (
                found for found in members.named(None, value, Sense.TOKEN) if found.hit.strong and "/" not in name
            )


def _key_lines(lines: list[Json]) -> Iterator[MemberHit]:
    if "PRIVATE KEY" not in lines[0]:
        return
    for line in lines[1:]:
        if type(line) is not str or line.startswith("-----"):
            return
        if (text := utf8(line)) and b" " not in text.strip():
            yield MemberHit(None, line, Hit(Category.SECRETS, "private-key", 0, len(text), True, text, provider=True))


def _in_next_step(key: str, holders: list[Object]) -> Iterator[MemberHit]:
    """`job: {token: …}`, `pagination: {token: …}`"""
    for holder in holders:
        if type(step := holder[key]) is dict and _SIBLINGS_OF_A_LOGIN.isdisjoint(step):
            yield from members.named("token", step.get("token"), Sense.HANDOUT)


_RULES: dict[str, stores.Rule] = {
    **dict.fromkeys(VALUE_KEYS, _beside_value),
    **dict.fromkeys(_COLUMN_KEYS, _in_tables),
    **dict.fromkeys(spellings("job task operation confirmation pagination paging cursor next upload"), _in_next_step),
    **stores.RULES,
}
_RULE_KEYS = frozenset(_RULES)
