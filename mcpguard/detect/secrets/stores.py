"""The formats in which Kubernetes, Terraform and secret managers hand out secrets under any name."""

from collections.abc import Callable, Iterator
from itertools import chain

from mcpguard.detect import json_text
from mcpguard.detect.detector import MemberHit
from mcpguard.detect.findings import Category, Hit, Json
from mcpguard.detect.search import utf8
from mcpguard.detect.secrets import members
from mcpguard.detect.secrets.members import VALUE_KEYS, spellings
from mcpguard.detect.secrets.names import Sense, sense
from mcpguard.detect.secrets.values import (
    SAMPLE,
)
from mcpguard.detect.tree import Object, Tree
from mcpguard.regexes import lazy_re

PATH_KEYS = spellings("path file filename file_path filePath")
_SETTING_KEY = lazy_re(r"(?i)(?:host|port|user|name|region|engine|url|endpoint|bucket|database|db|id|email|_at|time)$")
_SECRET_TYPES = ("Opaque", "kubernetes.io/", "bootstrap.kubernetes.io/", "helm.sh/release")
_JWK_SECRETS = ("d", "p", "q", "dp", "dq", "qi", "k")
_WEB_KEY_PART = lazy_re(rb"[\w+/=-]{20,}")
_TERRAFORM_MASKS = {"sensitive_values": "values", "after_sensitive": "after", "before_sensitive": "before"}
_SECRET_VERSION = lazy_re(r"/secrets/[^/]+/versions/")


def _in_secret_store(holder: Object) -> Iterator[MemberHit]:
    """A Kubernetes Secret, and what Vault and Google's Secret Manager answer with."""
    kind, data, payload = holder.get("kind"), holder.get("data"), holder.get("payload")
    is_listed_secret = kind is None and "metadata" in holder and str(holder.get("type")).startswith(_SECRET_TYPES)
    if kind == "Secret" or is_listed_secret:
        for entries in data, holder.get("stringData"):
            for key, value in entries.items() if type(entries) is dict else ():
                yield from members.declared(key, value)
    elif type(data) is dict and ("lease_duration" in holder or data.keys() == {"data", "metadata"}):
        entries = data["data"] if type(data.get("data")) is dict else data
        for key, value in entries.items():
            if key in VALUE_KEYS or members.is_entry(key) or key == "key":
                yield from _stored(key, value)
    elif type(payload) is dict and _SECRET_VERSION.search(str(holder.get("name"))):
        yield from members.declared("data", payload.get("data"))


def _stored(key: str, value: Json) -> Iterator[MemberHit]:
    """In a store of secrets a value need not look random, but hosts, ports and users stand there too."""
    if type(value) is str and not value.isdigit() and not _SETTING_KEY.search(key):
        yield from (found for found in members.named(key, value, Sense.PASSWORD) if found.hit.strong)


def _in_own_field(key: str, holders: list[Object]) -> Iterator[MemberHit]:
    """A store's own field for the secret. AWS puts JSON there, whose members are judged one by one."""
    for holder in holders:
        value = holder[key]
        if type(value) is str and type(parsed := json_text.parse(utf8(value))) is dict:
            for inner, member in parsed.items():
                yield from _stored(inner, member)
        elif type(value) is str or key == "secureJsonData":
            yield from members.declared(key, value) if " " not in value else ()


def in_files(tree: Tree) -> Iterator[MemberHit]:
    """`{path: "/run/secrets/db_password", content: …}`"""
    for key, holders in tree.by_key(PATH_KEYS).items():
        for holder in holders:
            if type(path := holder[key]) is str and type(content := holder.get("content")) is str:
                meaning = Sense.SECRET if "/secrets/" in path else sense(path.removesuffix(".txt"))
                if meaning >= Sense.TOKEN and len(content) < SAMPLE and len(content.split()) == 1:
                    yield from members.named("content", content, meaning)


def _in_terraform_resource(holder: Object) -> Iterator[MemberHit]:
    for mask, values in _TERRAFORM_MASKS.items():
        yield from _masked(None, holder.get(values), holder.get(mask))
    attributes, paths = holder.get("attributes"), holder.get("sensitive_attributes")
    if type(attributes) is dict and type(paths) is list:
        for path in paths:
            step = path[0] if type(path) is list and len(path) == 1 else None
            if type(step) is dict and type(key := step.get("value")) is str:
                yield from members.declared(key, attributes.get(key))


def _in_generated_password(holder: Object) -> Iterator[MemberHit]:
    """Terraform's `random_password` calls its password `result`."""
    if holder.get("type") == "random_password" and type(instances := holder["instances"]) is list:
        for instance in instances:
            if type(instance) is dict and type(attributes := instance.get("attributes")) is dict:
                yield from members.declared("result", attributes.get("result"))


def _masked(key: str | None, value: Json, mask: Json) -> Iterator[MemberHit]:
    """`mask` has the shape of `value`, with `true` for each sensitive part."""
    if mask is True:
        yield from members.declared(key, value)
    elif type(mask) is dict and type(value) is dict:
        for inner, part in mask.items():
            yield from _masked(inner, value.get(inner), part)
    elif type(mask) is list and type(value) is list:
        for item, part in zip(value, mask, strict=False):
            yield from _masked(None, item, part)


def _in_azure_keys(holder: Object) -> Iterator[MemberHit]:
    """Beside a `secondaryKey`, a `primaryKey` is no column of a table."""
    for key in "primaryKey", "secondaryKey":
        yield from members.named(key, holder.get(key), Sense.TOKEN)


def _in_web_key(holder: Object) -> Iterator[MemberHit]:
    for key in _JWK_SECRETS:
        if type(string := holder.get(key)) is str and _WEB_KEY_PART.fullmatch(text := utf8(string)):
            yield MemberHit(key, string, Hit(Category.SECRETS, "private-key", 0, len(text), True, text, provider=True))


Rule = Callable[[str, list[Object]], Iterator[MemberHit]]


def _for_each(rule: Callable[[Object], Iterator[MemberHit]]) -> Rule:
    return lambda _, holders: chain.from_iterable(map(rule, holders))


# By a key that an object must have for the rule to apply.
RULES: dict[str, Rule] = {
    **dict.fromkeys(["data", "stringData", "payload"], _for_each(_in_secret_store)),
    **dict.fromkeys([*_TERRAFORM_MASKS, "sensitive_attributes"], _for_each(_in_terraform_resource)),
    **dict.fromkeys(["SecretString", "SecretBinary", "secretValue", "secret_value", "secureJsonData"], _in_own_field),
    "instances": _for_each(_in_generated_password),
    "secondaryKey": _for_each(_in_azure_keys),
    "kty": _for_each(_in_web_key),
}
