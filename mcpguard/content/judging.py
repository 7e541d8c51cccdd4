"""Tells credentials from everything else, by the name they stand under and by how they look."""

import re
from enum import IntEnum
from functools import lru_cache

SAMPLE = 256  # a value is judged by this many bytes, which bounds every pattern here


class Sense(IntEnum):
    """What a name says of its value."""

    NONE = 0
    MAYBE = 1  # `key`, `session`: a secret at times, an identifier as often
    TOKEN = 2  # made by a machine, so it looks random
    PASSWORD = 3  # chosen by a person, so it may not


class Verdict(IntEnum):
    ORDINARY = 0
    WEAK = 1
    STRONG = 2


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_PASSWORD_ENDINGS = ("password", "passwd", "passphrase", "passcode", "passwort", "requirepass", "masterauth")
_PASSWORD_WORDS = _set("pass pwd pw psw pswd psk dbpass dbpwd storepass keypass rootpw bindpw")
_TOKEN_WORDS = _set("auth authorization credential credentials creds bearer jwt pat apikey authkey pepper")
_MAYBE_WORDS = _set("cookie session sessionid sessid phpsessid jsessionid sid signature sig salt")
_TRAILERS = _set(
    "value val string str text plain plaintext raw data base b hex encoded prod production live dev staging test old"
    " new current primary secondary backup v"
)
_SECRET_KEYS = _set(
    "api access secret private priv signing sign encryption encrypt enc decryption crypto cipher master license"
    " licence app application client service role auth account subscription hmac jwt consumer shared preshared admin"
    " session server webhook deploy aes write ingest integration developer security storage functions recovery root"
    " sdk token unseal ssh tls wallet"
)
_OPEN_KEYS = _set(
    "public pub publishable site cache primary foreign partition sort row object idempotency routing lookup hash"
    " unique index map group project issue message dedup shard range gpg host websocket context state item meta"
)
_OPEN_TOKENS = _set(
    "page paging pagination next prev previous continuation continue cursor sync resume progress cancel cancellation"
    " delta start starting end scroll change idempotency request lock public eos bos pad unk mask sep cls design"
    " marker last after before offset forward backward"
)
_NOT_PASSWORDS = _set("first second last next render compiler single multi one two low high band all must old")


@lru_cache(maxsize=1024)
def sense(name: str) -> Sense:
    """`DB_PASSWORD`, `apiKey` and `X-Auth-Token` name credentials; `token_url` and `nextPageToken` do not."""
    words = [word.lower() for word in _WORD.findall(name[-SAMPLE:])]
    while len(words) > 1 and words[-1] in _TRAILERS:
        words.pop()
    if not words:
        return Sense.NONE
    last, before = words[-1], words[-2] if len(words) > 1 else ""
    if last.endswith(_PASSWORD_ENDINGS) or before + last in _PASSWORD_ENDINGS:
        return Sense.PASSWORD
    if last in _PASSWORD_WORDS:
        return Sense.NONE if before in _NOT_PASSWORDS else Sense.PASSWORD
    if last.endswith("token"):
        return Sense.NONE if {before, last.removesuffix("token")} & _OPEN_TOKENS else Sense.TOKEN
    if last.endswith("secret") or last in _TOKEN_WORDS:
        return Sense.TOKEN
    if last.endswith("key"):
        return _sense_of_key(last.removesuffix("key") or before, name)
    return Sense.MAYBE if last in _MAYBE_WORDS or before + last == "sessionid" else Sense.NONE


def _sense_of_key(qualifier: str, name: str) -> Sense:
    if qualifier in _OPEN_KEYS:
        return Sense.NONE
    if qualifier in _SECRET_KEYS or qualifier.endswith("api") or (name.isupper() and "_KEY" in name):
        return Sense.TOKEN
    return Sense.MAYBE


_PLACEHOLDER = re.compile(
    rb"(?i)example|sample|placeholder|change[_-]?(?:me|it|this)|replace|redacted|dummy|your[_ -]|your(?:api|pass|tok|sec|key)"
    rb"|[_ -]here\b|insert[_ -]|xxxx|\*\*\*|\.\.\.|\xe2\x80[\xa2\xa6]|abcdefgh|0123456789|1234567890|00000000|aaaaaaaa"
    rb"|\$\{|\$\(|\{\{|#\{|%\(|^<.*>$|^\{.*\}$|^\[.*\]$|^%.*%$|^@.*@$|^__.*__$|^%[sdrv]|\{\w*\}"
    rb"|^\$(?-i:[A-Z_][A-Z0-9_]*|[a-z_][a-z_.:]*\d?|[a-z]+(?:[A-Z][a-z]+)+|\d)$"
)
_REFERENCE = re.compile(
    rb"(?i)[a-z][a-z0-9+]{1,15}://|(?:~|\.\.?)/|/(?:[a-z._-]+\d?/)+[\w.-]*$|[a-z]:\\|arn:|urn:|(?:env|file|vault|ref):"
    rb"|[\w./-]+\.(?:pem|key|json|txt|crt|ya?ml|js|ts|py|html?|md)$|[~^<>=v]*\d+\.\d+|\d{4}-\d\d-\d\d|sha\d+[-:]"
    rb"|0x[0-9a-f]{1,16}$|0x[0-9a-f]{40}$"
)
_SPOKEN_RUN = re.compile(rb"[A-Z]?[a-z]{3,}|[A-Z]{3,}(?![a-z])")
_UNSPEAKABLE = re.compile(rb"(?i)^[^aeiouy]{4}|[^aeiouy]{5}|^[^aeiouy]+$|q[^ul]|[jvxz][^aeiouyptc]|[^aeioubdnr]j")
_HEXADECIMAL = re.compile(rb"(?i)(?=[\d-]*[a-f])(?=[a-f-]*\d)[0-9a-f-]{16,}$|(?:.*[^0-9a-z])?[0-9a-f]{24,}$")
_NAMES_ITSELF = re.compile(rb"(?i)passw|passphrase|secret|token|api.?key|credential")
_STOCK_PASSWORD = re.compile(
    rb"(?i)(?:(?:my|the|a|some|top|super|test|db|user|admin|new|old|wrong|bad|fake|proxy|secure|strong)[_ -]?)*"
    rb"(?:p(?:ass)?w(?:or)?d|pass(?:phrase)?|pw|secret|token|test(?:ing)?|foo|bar|baz|foobar|abc|xyz|user(?:name)?|key)"
    rb"[_-]?(?:\d|123)?$"
)
_KEYWORD = re.compile(
    rb"(?i)(?:none|null|nil|true|false|undefined|string|str|bytes|bool(?:ean)?|number|object|any|unknown|optional"
    rb"|required|yes|no|on|off|empty|default|include|omit|same-origin|text|value|hidden|enabled|disabled|basic|bearer)$"
)
_SETTING = re.compile(
    rb"(?i)(?:true|false|yes|no|on|off|none|[01]|\$\{[\w:]+\}|(?:~|\.\.?)?/(?:[a-z._-]+\d*/)+[\w.-]*)$"
    rb"|https?://[\w.:/-]*$|\[REDACTED:"
)
_ONLY_WORDS = re.compile(rb"[A-Za-z_./: -]*$")
_SEPARATORS = b"_-./: "


def is_placeholder(value: bytes) -> bool:
    return _PLACEHOLDER.search(value[:SAMPLE]) is not None


def is_setting(value: bytes) -> bool:
    """Whether it is harmless even under a secret's name: nothing, a switch, a path, an address or a variable."""
    return not value or _SETTING.match(value[:SAMPLE]) is not None


def looks_random(value: bytes) -> bool:
    """Whether too little of it can be read as words for a person to have made it up."""
    value = value[:SAMPLE]
    if len(set(value)) < min(len(value) // 2, 7):
        return False
    if _HEXADECIMAL.match(value):
        return True
    size = len(value.translate(None, _SEPARATORS))
    spoken = sum(len(run) for run in _SPOKEN_RUN.findall(value) if not _UNSPEAKABLE.search(run))
    return size >= 8 and not value.isdigit() and (spoken < 0.55 * size or size - spoken >= 16)


def judge(value: bytes, meaning: Sense) -> Verdict:
    """How sure it is that a literal under such a name is a secret."""
    value = value[:SAMPLE]
    if len(value) < 4 or _KEYWORD.match(value) or _REFERENCE.match(value) or is_placeholder(value):
        return Verdict.ORDINARY
    if meaning is Sense.PASSWORD:
        return _judge_password(value)
    if b" " in value or not value.isascii():
        return Verdict.ORDINARY
    is_words = _ONLY_WORDS.match(value) is not None
    if len(value) >= (20 if is_words else 12) and looks_random(value):
        return Verdict.WEAK if meaning is Sense.MAYBE else Verdict.STRONG
    return Verdict.WEAK if meaning is Sense.TOKEN and len(value) >= 6 and not is_words else Verdict.ORDINARY


def _judge_password(value: bytes) -> Verdict:
    if _STOCK_PASSWORD.match(value):
        return Verdict.WEAK
    is_words = _ONLY_WORDS.match(value) is not None
    if b" " in value or is_words:
        if _NAMES_ITSELF.search(value):  # a label, a message or the name of a field
            return Verdict.ORDINARY
        is_phrase = value.islower() and is_words and len(value) >= 20 and len(re.split(rb"[_. -]", value)) > 3
        is_sure = b" " not in value and (is_phrase or (len(value) >= 12 and looks_random(value)))
        return Verdict.STRONG if is_sure else Verdict.WEAK
    has_letters = value.lower() != value.upper()
    is_plain = value.isascii() or any(char in b"0123456789" for char in value)  # else a label in another language
    return Verdict.STRONG if len(value) >= 7 and has_letters and is_plain else Verdict.WEAK


def judge_login(password: bytes, user: bytes = b"") -> Verdict:
    """For places that can hold nothing but a password, such as a URL's."""
    if is_placeholder(password) or not password.strip(b"*xX."):
        return Verdict.ORDINARY
    is_stock = len(password) < 5 or password == user or _STOCK_PASSWORD.match(password[:SAMPLE])
    is_described = _ONLY_WORDS.match(password[:SAMPLE]) and password.lower().endswith((b"password", b"token", b"key"))
    return Verdict.WEAK if is_stock or is_described else Verdict.STRONG
