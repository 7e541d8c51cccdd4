"""Tells credentials from everything else, by the name they stand under and by how they look."""

import re
from enum import IntEnum
from functools import lru_cache

SAMPLE = 256  # a value is judged by this many bytes, which bounds every pattern here


class Sense(IntEnum):
    """What a name says of its value."""

    NONE = 0
    MAYBE = 1  # `key`, `signature`: a secret at times, an identifier as often
    TOKEN = 2  # `token`, `auth`: a secret if it looks like one
    SECRET = 3  # `client_secret`, `api_key`: meant to be one, whatever it looks like
    PASSWORD = 4  # chosen by a person, so it need not look random


class Verdict(IntEnum):
    ORDINARY = 0
    WEAK = 1
    STRONG = 2


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_PASSWORD_ENDINGS = ("password", "passwd", "passphrase", "passcode", "passwort", "requirepass", "masterauth")
_PASSWORD_WORDS = _set("pass pwd pw psw pswd psk dbpass dbpwd storepass keypass rootpw bindpw")
_NOT_PASSWORDS = _set("first second last next render compiler single multi one two low high band all must old st nd")
_TOKEN_WORDS = _set("auth authorization credential credentials creds bearer jwt pat pepper")
_MAYBE_WORDS = _set("cookie session sessionid sessid phpsessid jsessionid sid signature sig salt")
TRAILERS = _set(
    "value string str text plain raw data base b hex prod production live dev staging test old new current primary"
    " secondary backup v"
)
_SURE_QUALIFIERS = _set("api access secret private auth refresh bearer")
_SECRET_KEYS = _set(
    "priv signing sign encryption encrypt enc decryption crypto cipher master license licence app application client"
    " service role account subscription hmac jwt consumer shared preshared admin session server webhook deploy aes"
    " write ingest integration developer security storage functions recovery root sdk token unseal ssh tls wallet"
)
_OPEN_KEYS = _set(
    "public pub publishable site cache primary foreign partition sort row object idempotency routing lookup hash"
    " unique index map group project issue message dedup shard range gpg host kms socket context state item meta"
)
_OPEN_TOKENS = _set(
    "page paging pagination next prev previous continuation continue cursor sync resume progress cancel cancellation"
    " delta start starting end scroll change idempotency request lock public eos bos pad unk mask sep cls design"
    " marker last after before offset forward backward skip"
)


@lru_cache(maxsize=1024)
def sense(name: str) -> Sense:
    """`DB_PASSWORD`, `apiKey` and `X-Auth-Token` name credentials; `token_url` and `nextPageToken` do not."""
    words = [word.lower() for word in _WORD.findall(name[-SAMPLE:])]
    while len(words) > 1 and words[-1] in TRAILERS:
        words.pop()
    before, last = ["", "", *words][-2:]
    if last.endswith(_PASSWORD_ENDINGS) or before + last in _PASSWORD_ENDINGS:
        return Sense.PASSWORD
    if last in _PASSWORD_WORDS:
        return Sense.NONE if before in _NOT_PASSWORDS else Sense.PASSWORD
    if last.endswith("secret"):
        return Sense.SECRET
    if name in ("ClientToken", "clientToken"):  # AWS's name for the id of a request
        return Sense.MAYBE
    if last.endswith(("token", "key")):
        qualifier = last.removesuffix("token").removesuffix("key") or before
        if qualifier in (_OPEN_KEYS if last.endswith("key") else _OPEN_TOKENS):
            return Sense.NONE
        if qualifier in _SURE_QUALIFIERS or qualifier.endswith("api"):
            return Sense.SECRET
        is_variable = name.isupper() and "_KEY" in name
        return Sense.TOKEN if last.endswith("token") or qualifier in _SECRET_KEYS or is_variable else Sense.MAYBE
    if last in _TOKEN_WORDS:
        return Sense.TOKEN
    return Sense.MAYBE if last in _MAYBE_WORDS or before + last == "sessionid" else Sense.NONE


_FILLERS = (
    b"example sample placeholder changeme change_me change-me changeit changethis replace redacted dummy your_ your-"
    b" yourapi yourpass yourtok yoursec yourkey _here -here insert_ xxxxx *** ..."
    b" ${ $( {{ #{ %( {} \xe2\x80\xa2 \xe2\x80\xa6"
)
_FILLER = re.compile(b"|".join(map(re.escape, _FILLERS.split())))
_LONG_FILLER = re.compile(b"|".join([b"x{6}", *(re.escape(word) for word in _FILLERS.split() if len(word) > 5)]))
_TEMPLATE = re.compile(
    rb"(?:<.*>|\{.*\}|\[.*\]|%\w*%|@\w*@|__.*__|%[sdrv]|.*\{[a-z_]{2,}\}.*|(?i:your .*|.*x{4}.*)"
    rb"|\$(?:[A-Z_][A-Z0-9_]*|[a-z_][a-z_.:]*\d?|[a-z]+(?:[A-Z][a-z]+)+|\d))$"
)
_REFERENCE = re.compile(
    rb"(?i)[a-z][a-z0-9+]{1,15}://|(?:~|\.\.?)/|(?-i:/(?:[a-z._-]+\d?/)+[\w.-]*$|/[a-z]+\d?$)|[a-z]:\\|arn:|urn:|(?:env|file|vault|ref):"
    rb"|(?:github|gitlab|bitbucket):[\w.-]+/"
    rb"|[\w./=-]+\.(?:pem|key|json|txt|crt|ya?ml|js|ts|py|html?|md|jpe?g|png|webp|pdf|csv|parquet|log|gz|zip|mp[34])$"
    rb"|[~^<>=v]*\d+\.\d+[.\w-]{0,12}$|\d{4}-\d\d-\d\d|sha\d+[-:]"
    rb"|0x[0-9a-f]{1,16}$|0x[0-9a-f]{40}$|#[0-9a-f]{3,8}$|\\x[0-9a-f]{2}|pk_(?:live|test)_"
    rb"|(?:none|null|nil|true|false|undefined|string|str|bytes|bool(?:ean)?|number|object|any|unknown|optional|required"
    rb"|yes|no|on|off|empty|default|include|omit|same-origin|text|value|hidden|enabled|disabled|basic|bearer)\??$"
)
_SETTING = re.compile(
    rb"(?i)(?:true|false|yes|no|on|off|none|[01]|\$\{[\w:]+\}|(?-i:(?:~|\.\.?)?/(?:[a-z._-]+\d*/)+[\w.-]*))$"
    rb"|https?://[\w.:/-]*$|\[REDACTED:"
)
_TELLING_WORD = re.compile(r"(?i)(?:api_?key|token|secret|password)s?(?:_|$)")
_NAMES_ITSELF = re.compile(rb"(?i)passw|passphrase|secret|token|api.?key|credential")
_STOCK_PASSWORD = re.compile(
    rb"(?i)(?:(?:my|the|a|some|top|super|test|db|user|admin|new|old|wrong|bad|fake|proxy|secure|strong)[_ -]?){0,3}"
    rb"(?:p(?:ass)?w(?:or)?d|pass(?:phrase)?|pw|secret|token|test(?:ing)?|foo|bar|baz|foobar|abc|xyz|user(?:name)?|key)"
    rb"[_-]?(?:\d|123)?$"
)
_ONLY_WORDS = re.compile(rb"[A-Za-z_./: -]*$")
_SIGNS = b"!@#$%^&*(_=+)"
_DJANGO_KEY = re.compile(rb"(?:django-insecure-)?[a-z0-9%b-]{50}$" % _SIGNS)
_UUID = re.compile(rb"(?i)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}$")

# The 250 pairs of letters that make up 95% of the words in programs.
_SPOKEN_PAIR = re.compile(
    rb"(?=a[bcdgiklmnprstuvy]|b[aeilorsu]|c[acehiklorstu]|d[adeilorsu]|e[abcdefgilmnpqrstvwxy]|f[aefiloru]|g[aeghilnorsu]"
    rb"|h[aeiort]|i[abcdefglmnoprstvxz]|k[eis]|l[adeilostuy]|m[abeimopsu]|n[acdefgiklnostuv]|o[abcdfgiklmnoprstuvw]"
    rb"|p[aehiloprstuy]|qu|r[acdegiklmnorstuvy]|s[acehiklopstuy]|t[acehilorstuy]|u[abcdegilmnprst]|v[aei]|w[aeinor]"
    rb"|x[eipt]|y[pst]|ze)"
)
_HUMP = re.compile(rb"(?<=[a-z])[A-Z]")
_CAMEL_HUMP = re.compile(rb"[a-z]{2}(?=[A-Z][a-z]{2})")
_NUMBER = re.compile(rb"(?<![A-Za-z0-9])\d{2,}+(?![A-Za-z])")
_PIECE = re.compile(rb"[A-Za-z0-9]+")
_HEXADECIMAL = re.compile(rb"(?i)(?=[\d-]*[a-f])(?=[a-f-]*\d)[0-9a-f-]{16,}$")
_COUNTING = re.compile(rb"(?i)0?12345[06-9]*+|abcdef[g-z]*+|(.)\1{7,}+")
_ENOUGH = 96


def is_open_name(name: str) -> bool:
    """Whether it names a key or token that is meant to be seen, such as a public key or a page's token."""
    return name.lower().endswith(("key", "token")) and sense(name) is Sense.NONE


def is_qualified_secret(name: str, value: bytes) -> bool:
    """For variables whose telling word is plural or not the last, as in `API_KEYS` and `TOKEN_STAGING_EU`."""
    is_about_one = is_open_name(name) or name.upper().endswith(("_ID", "_NAME", "_HASH"))
    return not is_about_one and bool(_TELLING_WORD.search(name)) and judge(value, Sense.TOKEN) is Verdict.STRONG


def is_placeholder(value: bytes) -> bool:
    return bool(_FILLER.search(value[:SAMPLE].lower()) or _TEMPLATE.match(value[:SAMPLE]))


def is_setting(value: bytes) -> bool:
    """Whether it is harmless even under a secret's name: nothing, a switch, a path, an address or a variable."""
    return not value or _SETTING.match(value[:SAMPLE]) is not None


def is_uuid(value: bytes) -> bool:
    return _UUID.match(value) is not None


def has_digit(value: bytes) -> bool:
    return len(value.translate(None, b"0123456789")) < len(value)


def looks_random(value: bytes) -> bool:
    """Whether too few of its neighbouring characters belong together for it to be words."""
    value = _COUNTING.sub(b" ", value[-_ENOUGH:])
    if len(set(value)) < min(len(value) // 2, 7):
        return False
    if _HEXADECIMAL.match(value):
        return True
    value = _NUMBER.sub(b"", value)
    pairs = sum(map(len, pieces := _PIECE.findall(value))) - len(pieces)
    spoken = len(_SPOKEN_PAIR.findall(_HUMP.sub(b" ", value).lower())) + 2 * len(_CAMEL_HUMP.findall(value))
    return pairs >= 6 and (spoken < 0.6 * pairs or pairs - spoken >= 14)


def looks_like_key(value: bytes) -> bool:
    """For what already has a provider's format, and so needs less proof."""
    tail = value[-16:]
    is_code = tail.isalnum() and (tail.isupper() or has_digit(tail)) and len(set(tail)) > 6
    if is_placeholder(value):  # a real key holds `xxxx` or `your-` by chance, once in some thousands
        return len(value) >= 32 and is_code and not _LONG_FILLER.search(value[:SAMPLE].lower()) and looks_random(tail)
    return (is_code and not _COUNTING.search(value[-_ENOUGH:])) or looks_random(value)


def judge(value: bytes, meaning: Sense) -> Verdict:
    """How sure it is that a literal under such a name is a secret."""
    value = value[:SAMPLE]
    if meaning is Sense.SECRET and _DJANGO_KEY.match(value) and looks_random(value[-50:].translate(None, _SIGNS)):
        return Verdict.STRONG  # by chance it may hold `$(` or `%(`
    if len(value) < 4 or _REFERENCE.match(value) or is_placeholder(value):
        return Verdict.ORDINARY
    if meaning is Sense.PASSWORD:
        return _judge_password(value)
    if b" " in value or not value.isascii():
        return Verdict.ORDINARY
    if meaning is Sense.MAYBE:
        return Verdict.WEAK if len(value) >= 24 and not is_uuid(value) and looks_random(value) else Verdict.ORDINARY
    is_words = _ONLY_WORDS.match(value) is not None
    if len(value) >= (16 if is_words else 12) and looks_random(value):
        return Verdict.STRONG
    if is_words:
        return Verdict.WEAK if meaning is Sense.SECRET and not _is_a_name(value) else Verdict.ORDINARY
    if meaning is Sense.SECRET and len(value) >= 12 and has_digit(value) and value.translate(None, _IN_NAMES):
        return Verdict.STRONG  # words, digits and signs: a password by another name
    return Verdict.WEAK if len(value) >= 6 else Verdict.ORDINARY


_IN_NAMES = bytes(byte for byte in range(128) if chr(byte).isalnum()) + b"_-./:()[]{}<>,=|\\"


def _is_a_name(value: bytes) -> bool:
    """As in `API_KEY = "api_key"`: it says where the secret is."""
    return sense(value.decode()) >= Sense.TOKEN and not value.startswith((b"my", b"super", b"top"))


def _judge_password(value: bytes) -> Verdict:
    if _STOCK_PASSWORD.match(value):
        return Verdict.WEAK
    is_words = _ONLY_WORDS.match(value) is not None
    if b" " in value or is_words:
        if _NAMES_ITSELF.search(value) and not value.isalpha():  # a label, a message or the name of a field
            return Verdict.ORDINARY
        is_phrase = value.islower() and len(value) >= 20 and len(_PIECE.findall(value)) > 3
        is_sure = b" " not in value and (is_phrase or (len(value) >= 10 and looks_random(value)))
        return Verdict.STRONG if is_sure else Verdict.WEAK
    has_letters = value.lower() != value.upper()
    is_label = not value.isascii() and not has_digit(value)  # in another language
    return Verdict.STRONG if len(value) >= 7 and has_letters and not is_label else Verdict.WEAK


def judge_login(password: bytes, user: bytes = b"") -> Verdict:
    """For places that can hold nothing but a password, such as a URL's."""
    if is_placeholder(password) or not password.strip(b"*xX."):
        return Verdict.ORDINARY
    is_stock = len(password) < 5 or password == user or _STOCK_PASSWORD.match(password[:SAMPLE])
    is_described = _ONLY_WORDS.match(password[:SAMPLE]) and password.lower().endswith((b"password", b"token", b"key"))
    return Verdict.WEAK if is_stock or is_described else Verdict.STRONG
