"""Fills a sample's blanks with seeded random values, so that no file holds anything like a real key.

`{h32}` is 32 characters of the alphabet `h`, and `{uuid}` is a value of that kind. `«h32»` and `«uuid»` are the same,
and mark the value as a secret. `{base64:text}`, `{tags:text}` and `{spaced:text}` disguise a text.
"""

import base64
import json
import re
import string
import uuid
import zlib
from urllib.parse import quote

BASE62 = string.digits + string.ascii_uppercase + string.ascii_lowercase
ALPHABETS = {
    "a": BASE62,
    "b": BASE62 + "+/",
    "s": BASE62 + "-_",
    "d": string.digits,
    "h": "0123456789abcdef",
    "H": "0123456789ABCDEF",
    "l": string.ascii_lowercase + string.digits,
    "w": string.ascii_lowercase,
    "u": string.ascii_uppercase + "234567",
    "-": "-",
}
WORDS = ["marmot", "lantern", "walnut", "glacier", "pelican", "saffron", "tundra", "velvet", "cobalt", "juniper"]


def _password(random):
    characters = random.choices(BASE62, k=random.randint(10, 16))
    for symbol in random.sample("!#%*+^@", 2):
        characters.insert(random.randrange(1, len(characters)), symbol)
    return "".join(characters)


def _github(random):
    """Thirty characters and their CRC-32 in base 62, as follows the prefix of a GitHub or npm token."""
    body = "".join(random.choices(BASE62, k=30))
    checksum = zlib.crc32(body.encode())
    return body + "".join(BASE62[checksum // 62**place % 62] for place in reversed(range(6)))


def _jwt(**claims):
    """A JWT without its signature."""
    parts = (json.dumps(part, separators=(",", ":")).encode() for part in ({"alg": "HS256", "typ": "JWT"}, claims))
    return ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)


def _base64(text):
    return base64.b64encode(text.encode()).decode()


KINDS = {
    "password": _password,
    "human": lambda random: f"{random.choice(WORDS).title()}{random.randint(1970, 2030)}{random.choice('!#*')}",
    "weak": lambda random: f"{random.choice(WORDS)}{random.randint(10, 999)}",
    "phrase": lambda random: "-".join(random.sample(WORDS, 4)),
    "words": lambda random: " ".join(random.sample(WORDS, 4)),
    "quoted": lambda random: quote(_password(random), safe=""),
    "encoded": lambda random: _base64(_password(random)),
    "basic": lambda random: _base64(f"deploy:{_password(random)}"),
    "uuid": lambda random: str(uuid.UUID(int=random.getrandbits(128), version=4)),
    "github": _github,
    "jwt": lambda random: _jwt(sub=str(random.getrandbits(40)), iss="https://id.example.com", exp=1900000000),
    "pagejwt": lambda random: _jwt(offset=random.randrange(5000), sort="created"),
    "cursor": lambda random: _base64(json.dumps({"id": random.getrandbits(48), "direction": "next"})),
}
DISGUISES = {
    "base64": _base64,
    "tags": lambda text: "".join(chr(0xE0000 + ord(character)) for character in text),
    "spaced": "\N{ZERO WIDTH SPACE}".join,
}
_KIND = "|".join([*KINDS, rf"[{''.join(ALPHABETS)}]\d+"])
_BLANK = re.compile(
    rf"\{{(?P<plain>{_KIND})\}}|«(?P<secret>{_KIND})»|\{{(?P<how>{'|'.join(DISGUISES)}):(?P<text>.*?)\}}"
)


def fill(template, random):
    """The filled text, and the secrets in it."""
    secrets = []

    def value(blank):
        if blank["how"]:
            return DISGUISES[blank["how"]](blank["text"])
        kind = blank["plain"] or blank["secret"]
        made = KINDS[kind](random) if kind in KINDS else "".join(random.choices(ALPHABETS[kind[0]], k=int(kind[1:])))
        if blank["secret"]:
            secrets.append(made)
        return made

    return _BLANK.sub(value, template), secrets
