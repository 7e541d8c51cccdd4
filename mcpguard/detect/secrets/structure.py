"""Credentials in parsed data, known by their key, their parent or their siblings. Keys themselves are never hit."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import chain, islice, pairwise

from mcpguard.detect import json_text
from mcpguard.detect.detector import Detector, MemberHit
from mcpguard.detect.findings import Category, Hit, Json
from mcpguard.detect.search import utf8
from mcpguard.detect.secrets import handouts, logins, private_keys
from mcpguard.detect.secrets.names import Sense, is_paging, sense, sense_of_plural, telling
from mcpguard.detect.secrets.values import (
    MOST_DOUBTFUL,
    SAMPLE,
    Verdict,
    is_placeholder,
    is_publishable,
    is_uuid,
    judge,
    judge_cell,
    judge_cookie,
    secret_hit,
)
from mcpguard.detect.tree import Object, Tree


def _spellings(names: str) -> frozenset[str]:
    return frozenset(spelled for name in names.split() for spelled in (name, name[0].upper() + name[1:], name.upper()))


# An object with one of these holds a value whose name or secrecy stands in a sibling or in the parent.
VALUE_KEYS = _spellings(
    "value val currentValue initialValue defaultValue default_value parameterValue outputValue stringValue string_value"
    " setting_value option_value config_value meta_value raw computed plaintext default"
)
NAME_KEYS = _spellings(
    "name key id label field variable parameter parameterKey parameterName outputKey optionName header setting"
    " setting_name option_name config_key meta_key variable_name keyName key_name property title path"
)
SECRECY_FLAGS = _spellings("sensitive secret isSecret is_secret masked secured secure concealed noEcho is_sensitive")
SECRECY_TYPES = _spellings("secret secureString securestring concealed password sensitive encrypted secret_text")
_OWN_VALUE_KEYS = VALUE_KEYS | {"key"}
_TYPE_KEYS = _spellings("type purpose")
_SECRECY_KEYS = SECRECY_FLAGS | _TYPE_KEYS | {"id"}
_COLUMN_KEYS = _spellings("columns headers fields header cols column_names columnNames")
_PATH_KEYS = _spellings("path file filename file_path filePath")
_SETTING_KEY = re.compile(
    r"(?i)(?:host|port|user|name|region|engine|url|endpoint|bucket|database|db|id|email|_at|time)$"
)
_SECRET_TYPES = ("Opaque", "kubernetes.io/", "bootstrap.kubernetes.io/", "helm.sh/release")
_SIBLINGS_OF_A_CREDENTIAL = _spellings(
    "scopes scope permissions last_used_at lastUsedAt last_used lastUsed revoked revoked_at secret expires_at expiresAt"
)
_SIBLINGS_OF_A_LOGIN = _spellings("user username email token_type tokenType scopes scope refresh_token permissions")
_JWK_SECRETS = ("d", "p", "q", "dp", "dq", "qi", "k")
_WEB_KEY_PART = re.compile(rb"[\w+/=-]{20,}")
_TERRAFORM_MASKS = {"sensitive_values": "values", "after_sensitive": "after", "before_sensitive": "before"}
_SCHEME = re.compile(rb"(?i)(?:bearer|basic|token|apikey|api-key|bot|ssws|oauth|splunk|key|negotiate|ntlm) (?=\S+$)")
_SECRET_VERSION = re.compile(r"/secrets/[^/]+/versions/")
_AGREEING = 8  # values of a key that decide for all others of their length


class _Structure(Detector):
    def find_in_structure(self, tree: Tree) -> Iterator[MemberHit]:
        if keys := telling(tree.keys) | (tree.keys & _RULE_KEYS):
            for key, holders in tree.by_key(keys).items():
                if key in _RULES:
                    yield from _RULES[key](key, holders)
                if meaning := sense_of_plural(key):
                    yield from _under_key(key, meaning, holders)
        if "content" in tree.keys and not tree.keys.isdisjoint(_PATH_KEYS):
            yield from _in_files(tree)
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
            yield from _cookie_list(key, string)
    if strings and sense(key):
        yield from _in_column(key, strings)
    if meaning >= Sense.TOKEN or is_cookies:
        yield from _in_containers(key, meaning, is_cookies, [holder[key] for holder in holders])


def _in_column(key: str, values: dict[str, Object]) -> Iterator[MemberHit]:
    """The distinct strings under one key, each with an object that holds it."""
    meaning, name = sense(key), key.lower()
    if _describes_a_credential(key, next(iter(values.values()))):
        meaning = Sense.TOKEN
    if meaning is Sense.MAYBE and len(values) > MOST_DOUBTFUL:
        return
    if meaning is Sense.CURSOR and len(values) > MOST_DOUBTFUL:  # one for each row, of which only a JWT needs sparing
        values = {string: holder for string, holder in values.items() if "." in string}
    sure: defaultdict[int, int] = defaultdict(int)
    for string, holder in values.items():
        if sure[len(string)] >= _AGREEING:
            yield MemberHit(key, string, secret_hit(utf8(string), 0, meaning, Verdict.STRONG))
        elif name == "token" and _is_for_next_step(holder):
            yield from _named(key, string, Sense.HANDOUT)
        elif name != "pwd" or not string.startswith("/"):
            for found in _named(key, string, meaning):
                sure[len(string)] += found.hit.strong and not found.hit.start
                yield found


def _describes_a_credential(key: str, holder: Object) -> bool:
    """Whether a plain `key` stands in the record of an API key."""
    if key not in ("key", "Key"):
        return False
    kind = holder.get("object") or holder.get("type")
    return not _SIBLINGS_OF_A_CREDENTIAL.isdisjoint(holder) or (type(kind) is str and sense(kind) is Sense.SECRET)


def _is_for_next_step(holder: Object) -> bool:
    """Whether the siblings of a plain `token` speak of confirming or continuing, and not of logging in."""
    if not _SIBLINGS_OF_A_LOGIN.isdisjoint(holder):
        return False
    words = [f"{key} {value[:200] if type(value) is str else ''}" for key, value in islice(holder.items(), 20)]
    return handouts.speaks_of_next_step(utf8(" ".join(words)))


def _named(key: str | None, string: Json, meaning: Sense) -> Iterator[MemberHit]:
    """A hit if the value is what such a name promises."""
    if type(string) is not str:
        return
    text = utf8(string)
    scheme = _SCHEME.match(text)
    start = scheme.end() if scheme else 0
    value = text[start:].rstrip()
    if verdict := judge(value, meaning):
        is_handed_out = meaning <= Sense.HANDOUT or is_publishable(value)
        hit = handouts.hit(value, start) if is_handed_out else secret_hit(value, start, meaning, verdict)
        yield MemberHit(key, string, hit)


def _declared(key: str | None, value: Json) -> Iterator[MemberHit]:
    """Every string of a value that its surroundings declare secret, however it looks."""
    if type(value) is dict:
        for inner_key, inner in value.items():
            yield from _declared(inner_key, inner)
    elif type(value) is list:
        for inner in value:
            yield from _declared(None, inner)
    elif type(value) is str and (text := utf8(value)) and not _is_masked(text):
        yield MemberHit(key, value, secret_hit(text, 0, Sense.SECRET, Verdict.STRONG))


def _is_masked(text: bytes) -> bool:
    return text.startswith((b"[REDACTED", b"(sensitive", b"ENC[")) or (len(text) < 40 and is_placeholder(text))


def _in_containers(key: str, meaning: Sense, is_cookies: bool, values: list[Json]) -> Iterator[MemberHit]:
    """The values that their parent names: `password: {value: …}`, `apiKeys: […]`, `secrets: {stripe: …}`."""
    members = [value for value in values if type(value) is dict]
    items = [item for value in values if type(value) is list for item in value]
    for string in {item for item in items if type(item) is str}:
        yield from _cookie_list(None, string) if is_cookies else _in_list_item(key, meaning, string)
    objects = members + [item for item in items if type(item) is dict]
    if is_cookies:
        for holder in objects:
            for inner, string in holder.items():
                if type(string) is str and (inner in VALUE_KEYS or "value" not in holder):
                    yield from _cookie(inner, string, holder.get("name", "") if inner in VALUE_KEYS else inner)
        return
    for inner, string in _distinct_members(objects, _OWN_VALUE_KEYS.__contains__):
        yield from _named(inner, string, meaning if inner != "key" else Sense.TOKEN)
    if key.endswith(("s", "S")):
        for inner, string in _distinct_members(members, _is_entry):
            yield from _cell(inner, string, meaning)
        entries = [entry for holder in members for entry in holder.values() if type(entry) is dict]
        for inner, string in _distinct_members(entries, VALUE_KEYS.__contains__):
            yield from _cell(inner, string, meaning)


def _distinct_members(objects: list[Object], is_wanted: Callable[[str], bool]) -> set[tuple[str, str]]:
    if not (keys := {key for key in set().union(*objects) if type(key) is str and is_wanted(key)}):
        return set()
    return {(key, value) for holder in objects for key, value in holder.items() if key in keys and type(value) is str}


def _is_entry(key: str) -> bool:
    """Whether a member of `secrets` or `tokens` is one of them, and not a fact about them."""
    return key not in NAME_KEYS and not sense(key) and sense(f"secret_{key}") >= Sense.TOKEN and not is_paging(key)


def _in_list_item(key: str, meaning: Sense, item: str) -> Iterator[MemberHit]:
    if meaning is Sense.PASSWORD or "key" in key.lower() or not is_uuid(utf8(item)):  # or they are their ids
        yield from _cell(None, item, meaning) if " " not in item else _named(None, item, min(meaning, Sense.TOKEN))


def _cookie_list(key: str | None, string: str) -> list[MemberHit]:
    text = utf8(string)
    return [MemberHit(key, string, hit) for hit in logins.cookies(text, 0, len(text))]


def _cookie(key: str, string: str, name: Json) -> Iterator[MemberHit]:
    if key not in NAME_KEYS and judge_cookie(text := utf8(string), utf8(str(name))):
        yield MemberHit(key, string, secret_hit(text, 0, Sense.TOKEN, Verdict.STRONG))


def _cell(key: str | None, string: Json, meaning: Sense) -> Iterator[MemberHit]:
    if type(string) is str and (verdict := judge_cell(text := utf8(string), meaning)):
        yield MemberHit(key, string, secret_hit(text, 0, meaning, verdict))


def _beside_value(key: str, holders: list[Object]) -> Iterator[MemberHit]:
    """`{name: "DB_PASSWORD", value: …}`, `{sensitive: true, value: …}`, and the cookies of a browser."""
    siblings: set[str] = set().union(*holders)
    for sibling in siblings & _SECRECY_KEYS:
        for holder in holders:
            if _declares_secrecy(sibling, holder.get(sibling)) and "domain" not in holder:  # a cookie's `secure`
                yield from _declared(key, holder[key])
    for sibling in siblings & NAME_KEYS:
        names = {name for holder in holders if type(name := holder.get(sibling)) is str}
        if wanted := set(filter(sense, telling(names))):
            for holder in holders:
                if type(name := holder.get(sibling)) is str and name in wanted and type(value := holder[key]) is str:
                    if name.lower().endswith("cookie"):
                        yield from _cookie_list(key, value)
                    elif sense(name) is Sense.MAYBE:
                        yield from _named(key, value, Sense.TOKEN) if _describes_a_credential("key", holder) else ()
                    else:
                        yield from _named(key, value, sense(name))
    if "domain" in siblings and not siblings.isdisjoint(("httpOnly", "path")):
        for holder in holders:
            if "domain" in holder and type(value := holder[key]) is str:
                yield from _cookie(key, value, holder.get("name", ""))


def _declares_secrecy(key: str, value: Json) -> bool:
    if type(value) is not str:
        return value is True and key in SECRECY_FLAGS
    return value in SECRECY_TYPES if key in _TYPE_KEYS else key == "id" and ".vault.azure.net/secrets/" in value


def _in_secret_store(holder: Object) -> Iterator[MemberHit]:
    """A Kubernetes Secret, and what Vault and Google's Secret Manager answer with."""
    kind, data, payload = holder.get("kind"), holder.get("data"), holder.get("payload")
    is_listed_secret = kind is None and "metadata" in holder and str(holder.get("type")).startswith(_SECRET_TYPES)
    if kind == "Secret" or is_listed_secret:
        for entries in data, holder.get("stringData"):
            for key, value in entries.items() if type(entries) is dict else ():
                yield from _declared(key, value)
    elif type(data) is dict and ("lease_duration" in holder or data.keys() == {"data", "metadata"}):
        entries = data["data"] if type(data.get("data")) is dict else data
        for key, value in entries.items():
            if key in VALUE_KEYS or _is_entry(key) or key == "key":
                yield from _stored(key, value)
    elif type(payload) is dict and _SECRET_VERSION.search(str(holder.get("name"))):
        yield from _declared("data", payload.get("data"))


def _stored(key: str, value: Json) -> Iterator[MemberHit]:
    """In a store of secrets a value need not look random, but hosts, ports and users stand there too."""
    if type(value) is str and not value.isdigit() and not _SETTING_KEY.search(key):
        yield from (found for found in _named(key, value, Sense.PASSWORD) if found.hit.strong)


def _in_secret_string(key: str, holders: list[Object]) -> Iterator[MemberHit]:
    """A store's own field for the secret. AWS puts JSON there, whose members are judged one by one."""
    for holder in holders:
        value = holder[key]
        if type(value) is str and type(members := json_text.parse(utf8(value))) is dict:
            for inner, member in members.items():
                yield from _stored(inner, member)
        elif type(value) is str or key == "secureJsonData":
            yield from _declared(key, value) if " " not in value else ()


def _in_files(tree: Tree) -> Iterator[MemberHit]:
    """`{path: "/run/secrets/db_password", content: …}`"""
    for key, holders in tree.by_key(_PATH_KEYS).items():
        for holder in holders:
            if type(path := holder[key]) is str and type(content := holder.get("content")) is str:
                meaning = Sense.SECRET if "/secrets/" in path else sense(path.removesuffix(".txt"))
                if meaning >= Sense.TOKEN and len(content) < SAMPLE and len(content.split()) == 1:
                    yield from _named("content", content, meaning)


def _in_terraform_resource(holder: Object) -> Iterator[MemberHit]:
    for mask, values in _TERRAFORM_MASKS.items():
        yield from _masked(None, holder.get(values), holder.get(mask))
    attributes, paths = holder.get("attributes"), holder.get("sensitive_attributes")
    if type(attributes) is dict and type(paths) is list:
        for path in paths:
            step = path[0] if type(path) is list and len(path) == 1 else None
            if type(step) is dict and type(key := step.get("value")) is str:
                yield from _declared(key, attributes.get(key))


def _in_generated_password(holder: Object) -> Iterator[MemberHit]:
    """Terraform's `random_password` calls its password `result`."""
    if holder.get("type") == "random_password" and type(instances := holder["instances"]) is list:
        for instance in instances:
            if type(instance) is dict and type(attributes := instance.get("attributes")) is dict:
                yield from _declared("result", attributes.get("result"))


def _masked(key: str | None, value: Json, mask: Json) -> Iterator[MemberHit]:
    """`mask` has the shape of `value`, with `true` for each sensitive part."""
    if mask is True:
        yield from _declared(key, value)
    elif type(mask) is dict and type(value) is dict:
        for inner, part in mask.items():
            yield from _masked(inner, value.get(inner), part)
    elif type(mask) is list and type(value) is list:
        for item, part in zip(value, mask, strict=False):
            yield from _masked(None, item, part)


def _in_web_key(holder: Object) -> Iterator[MemberHit]:
    for key in _JWK_SECRETS:
        if type(string := holder.get(key)) is str and _WEB_KEY_PART.fullmatch(text := utf8(string)):
            yield MemberHit(key, string, Hit(Category.SECRETS, "private-key", 0, len(text), True, text, provider=True))


def _in_tables(key: str, holders: list[Object]) -> Iterator[MemberHit]:
    """`{columns: […], rows: [[…], …]}`"""
    for holder in holders:
        if type(columns := holder[key]) is list:
            names = [column.get("name") if type(column) is dict else column for column in columns]
            for rows in holder.values():
                if type(rows) is list and rows is not columns:
                    yield from _under_heading(names, rows)


def _under_heading(names: list[Json], rows: list[Json]) -> Iterator[MemberHit]:
    for index, name in enumerate(names):
        if type(name) is str and (meaning := sense(name)) >= Sense.TOKEN:
            for row in rows:
                if type(row) is list and len(row) == len(names):
                    yield from _cell(None, row[index], meaning)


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
                yield from _cell(None, value, meaning)
        elif index % 2 == 0 and len(value) >= 16 and len(name) < 40 and sense(name) >= Sense.TOKEN:
            yield from (found for found in _named(None, value, Sense.TOKEN) if found.hit.strong and "/" not in name)


def _key_lines(lines: list[Json]) -> Iterator[MemberHit]:
    if "PRIVATE KEY" not in lines[0]:
        return
    for line in lines[1:]:
        if type(line) is not str or line.startswith("-----"):
            return
        if (text := utf8(line)) and b" " not in text.strip():
            yield MemberHit(None, line, Hit(Category.SECRETS, "private-key", 0, len(text), True, text, provider=True))


_Rule = Callable[[str, list[Object]], Iterator[MemberHit]]


def _for_each(rule: Callable[[Object], Iterator[MemberHit]]) -> _Rule:
    return lambda _, holders: chain.from_iterable(map(rule, holders))


# By a key that an object must have for the rule to apply.
_RULES: dict[str, _Rule] = {
    **dict.fromkeys(VALUE_KEYS, _beside_value),
    **dict.fromkeys(["data", "stringData", "payload"], _for_each(_in_secret_store)),
    **dict.fromkeys([*_TERRAFORM_MASKS, "sensitive_attributes"], _for_each(_in_terraform_resource)),
    **dict.fromkeys(_COLUMN_KEYS, _in_tables),
    "instances": _for_each(_in_generated_password),
    **dict.fromkeys(
        ["SecretString", "SecretBinary", "secretValue", "secret_value", "secureJsonData"], _in_secret_string
    ),
    "kty": _for_each(_in_web_key),
}
_RULE_KEYS = frozenset(_RULES)
