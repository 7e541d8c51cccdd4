"""Changes that keep JSON well formed, so that wrong types and odd values get past the parser to every field."""

import copy
import json

ODD_TEXTS = [
    *("", " ", "\0", "\ud83d", "\n", "\x1b[2J", "\u202e", "İ", "ß", "²", "٣", "😀", "%", "%00", "%ff", "\\", '"', "'"),
    *("*", "**", "[", "{", "${", "~", "~nobody", "/", "..", "-", "--", "=", "@", ":", "#", "x" * 300, "9" * 30),
    *("http://[", "file://[", "file:///\0", "https://a.example:99999/", "https://xn--/", "1e999999999999999999999"),
]
ODD_VALUES = [None, True, False, 0, -1, 1, 1.0, 0.5, 1e308, 2**64, [], {}, [None], [[]], [{}], {"": {}}, ["a"], "a"]
_WRONG_TYPES = [None, True, -1, 0.5, "", [None, [], {}], {"a": []}]
_WORST_TEXTS = ["\ud83d\0\x1b", "file://[", "file:///%00"]


def dump(value):
    return json.dumps(value).encode()


def load(data):
    """None for what is no JSON."""
    try:
        return json.loads(data)
    except (ValueError, RecursionError):
        return None


def mutate_json(data, donor, chance, mutate_bytes):
    root = [load(data) or load(donor)]
    spare = list(_slots([load(donor)]))
    for _ in range(chance.randint(1, 3)):
        parent, key = chance.choice(list(_slots(root)))
        other, other_key = chance.choice(spare)
        value, graft, roll = parent[key], copy.deepcopy(other[other_key]), chance.random()
        if isinstance(value, str) and roll < 0.3:
            at = chance.choice([0, len(value), chance.randint(0, len(value))])
            parent[key] = value[:at] + chance.choice(ODD_TEXTS) + value[at:]
        elif isinstance(value, str) and roll < 0.5:
            raw = value.encode(errors="replace")
            parent[key] = mutate_bytes(raw, len(raw) + 16).decode(errors="replace")
        elif isinstance(value, dict) and roll < 0.4:
            value[str(other_key)] = graft
        elif isinstance(value, list) and roll < 0.4:
            value.insert(chance.randint(0, len(value)), copy.deepcopy(chance.choice([graft, *value])))
        elif roll < 0.8:
            parent[key] = copy.deepcopy(chance.choice(chance.choice([ODD_VALUES, ODD_VALUES, ODD_TEXTS])))
        elif roll < 0.9 or parent is root:
            parent[key] = graft
        elif isinstance(parent, dict) and roll < 0.94:
            parent[chance.choice([key.upper(), *ODD_TEXTS])] = parent.pop(key)
        else:
            del parent[key]
    return dump(root[0])


def _slots(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _slots(value[key])


def splits(data):
    """The same bytes whole, one by one, and in pieces of a size that they choose."""
    sizes = (max(len(data), 1), 1, 2 + sum(data) % 23)
    return [[data[at : at + size] for at in range(0, len(data), size)] for size in sizes]


def sweep(seeds):
    """Each field of the JSON seeds with each wrong type and odd text in turn, which chance is slow to cover."""
    seen = set()
    for value in filter(None, map(load, seeds)):
        for parent, key in list(_slots(value)):
            if (field := (key, dump(parent))) not in seen:
                seen.add(field)
                old = parent[key]
                for odd in _WRONG_TYPES + (_WORST_TEXTS if isinstance(old, str) else []):
                    parent[key] = odd
                    yield dump(value)
                parent[key] = old
