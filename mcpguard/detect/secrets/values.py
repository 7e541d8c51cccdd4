"""Whether a value looks like a credential, given what its name says."""

import re
from enum import IntEnum
from string import ascii_lowercase, ascii_uppercase, digits

from mcpguard.detect.findings import Category, Hit
from mcpguard.detect.secrets.names import Sense, sense, sense_of_plural
from mcpguard.regexes import lazy_re

SAMPLE = 256  # a value is judged by this many bytes, which bounds every pattern here
MOST_DOUBTFUL = 16  # more random values than this under plain `key` are the ids of a listing


class Verdict(IntEnum):
    ORDINARY = 0
    WEAK = 1  # only logs lose it
    STRONG = 2  # results lose it too


_FILLERS = (
    b"example sample placeholder changeme change_me change-me changeit changethis replace redacted dummy your_ your-"
    b" yourapi yourpass yourtok yoursec yourkey _here -here insert_ xxxxx *** ..."
    b" ${ $( {{ #{ %( {} \xe2\x80\xa2 \xe2\x80\xa6"
)
_FILLER = lazy_re(b"|".join(map(re.escape, _FILLERS.split())))
_LONG_FILLER = lazy_re(b"|".join([b"x{6}", *(re.escape(word) for word in _FILLERS.split() if len(word) > 5)]))
_TEMPLATE = lazy_re(
    rb"(?:<.*>|\{.*\}|\[.*\]|%\w*%|@\w*@|__.*__|%[sdrv]|.*\{[a-z_]{2,}\}.*|(?i:your .*|.*x{4}.*)"
    rb"|\$(?:[A-Z_][A-Z0-9_]*|[a-z_][a-z_.:]*\d?|[a-z]+(?:[A-Z][a-z]+)+|\d))$"
)
_REFERENCE = lazy_re(
    rb"(?i)[a-z][a-z0-9+]{1,15}://|(?:~|\.\.?)/|(?-i:/(?:[a-z._-]+\d?/)+[\w.-]*$|/[a-z]+\d?$)|[a-z]:\\|arn:|urn:|(?:env|file|vault|ref):"
    rb"|(?:github|gitlab|bitbucket):[\w.-]+/"
    rb"|[\w./=-]+\.(?:pem|key|json|txt|crt|ya?ml|js|ts|py|html?|md|jpe?g|png|webp|pdf|csv|parquet|log|gz|zip|mp[34])$"
    rb"|[~^<>=v]*\d+\.\d+[.\w-]{0,12}$|\d{4}-\d\d-\d\d|sha\d+[-:]"
    rb"|0x[0-9a-f]{1,16}$|0x[0-9a-f]{40}$|#[0-9a-f]{3,8}$|\\x[0-9a-f]{2}"
    rb"|(?:none|null|nil|true|false|undefined|string|str|bytes|bool(?:ean)?|number|object|any|unknown|optional|required"
    rb"|yes|no|on|off|empty|default|include|omit|same-origin|text|value|hidden|enabled|disabled|basic|bearer)[?!]?$"
    rb"|(?:n?(?:var)?char(?:acter varying)?2?|(?:var)?binary|string|text)[(\[<][\w ,.-]*[)\]>]"
    rb"|(?:string|str) ?\||#/\w+/|\^.*\$$"
)
_SETTING = lazy_re(
    rb"(?i)(?:true|false|yes|no|on|off|none|[01]|\$\{[\w:]+\}|(?-i:(?:~|\.\.?)?/(?:[a-z._-]+\d*/)+[\w.-]*))$"
    rb"|https?://[\w.:/-]*$|\[REDACTED:"
)
_PUBLISHABLE = lazy_re(
    rb"pk_(?:live|test)_|pk\.eyJ|pk-lf-|sb_publishable_|phc_|pub(?:key)?-?[0-9a-f]{32}$|rzp_(?:live|test)_"
)
_STATE_OR_DEFAULT = lazy_re(
    rb"(?:ed|ing|ble|ive|al|ect|ent|ion|ory)$|^(?:postgres|guest|minio|mongo|rabbit|keycloak|wordpress|localstack|mismatch)"
)
_PHRASE = lazy_re(rb"[a-z]{2,}+(?:[ _-][a-z]{2,}+){3,}+$")
_SENTENCE_WORD = lazy_re(
    rb"(?i)(?<!\S)(?:the|your|is|are|was|must|be|not|no|to|an?|of|or|in|for|see|ask|please|enter|at|least|does|has|from"
    rb"|de|le|la|el|du|des|das|der|die|ist|est|es|su|sua|votre|ihr)(?!\S)"
)
_NAMES_ITSELF = lazy_re(rb"(?i)passw|passphrase|secret|token|api.?key|credential")
_STOCK_PASSWORD = lazy_re(
    rb"(?i)(?:(?:my|the|a|some|top|super|test|db|user|admin|new|old|wrong|bad|fake|proxy|secure|strong)[_ -]?){0,3}"
    rb"(?:p(?:ass)?w(?:or)?d|pass(?:phrase)?|pw|secret|token|test(?:ing)?|foo|bar|baz|foobar|abc|xyz|user(?:name)?|key)"
    rb"[_-]?(?:\d|123)?$"
)
_ONLY_WORDS = lazy_re(rb"[A-Za-z_./: -]*$")
_SIGNS = b"!@#$%^&*(_=+)"
_DJANGO_KEY = lazy_re(rb"(?:django-insecure-)?[a-z0-9%b-]{50}$" % _SIGNS)
_UUID = lazy_re(rb"(?i)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}$")

# The 250 pairs of letters that make up 95% of the words in programs.
_SPOKEN_PAIR = lazy_re(
    rb"(?=a[bcdgiklmnprstuvy]|b[aeilorsu]|c[acehiklorstu]|d[adeilorsu]|e[abcdefgilmnpqrstvwxy]|f[aefiloru]|g[aeghilnorsu]"
    rb"|h[aeiort]|i[abcdefglmnoprstvxz]|k[eis]|l[adeilostuy]|m[abeimopsu]|n[acdefgiklnostuv]|o[abcdfgiklmnoprstuvw]"
    rb"|p[aehiloprstuy]|qu|r[acdegiklmnorstuvy]|s[acehiklopstuy]|t[acehilorstuy]|u[abcdegilmnprst]|v[aei]|w[aeinor]"
    rb"|x[eipt]|y[pst]|ze)"
)
_HUMP = lazy_re(rb"(?<=[a-z])[A-Z]")
_CAMEL_HUMP = lazy_re(rb"[a-z]{2}(?=[A-Z][a-z]{2})")
_NUMBER = lazy_re(rb"(?<![A-Za-z0-9])\d{2,}+(?![A-Za-z])")
_PIECE = lazy_re(rb"[A-Za-z0-9]+")
_HEXADECIMAL = lazy_re(rb"(?i)(?=[\d-]*[a-f])(?=[a-f-]*\d)[0-9a-f-]{16,}$")
_COUNTING = lazy_re(rb"(?i)0?12345[06-9]*+|abcdef[g-z]*+|(.)\1{7,}+")
_ENOUGH = 96
_CLASSES = bytes.maketrans((ascii_lowercase + ascii_uppercase + digits).encode(), b"a" * 26 + b"A" * 26 + b"0" * 10)


def is_qualified_secret(name: str, value: bytes) -> bool:
    """Also for a variable whose telling word is plural, as in `API_KEYS`."""
    return sense_of_plural(name) >= Sense.TOKEN and judge(value, Sense.TOKEN) is Verdict.STRONG


def secret_hit(secret: bytes, start: int, meaning: Sense, verdict: Verdict) -> Hit:
    kind = "password" if meaning is Sense.PASSWORD else "credential"
    return Hit(Category.SECRETS, kind, start, start + len(secret), verdict is Verdict.STRONG, secret)


def is_placeholder(value: bytes) -> bool:
    return bool(_FILLER.search(value[:SAMPLE].lower()) or _TEMPLATE.match(value[:SAMPLE]))


def is_setting(value: bytes) -> bool:
    """Whether it is harmless even under a secret's name: nothing, a switch, a path, an address or a variable."""
    return not value or _SETTING.match(value[:SAMPLE]) is not None


def is_publishable(value: bytes) -> bool:
    """Whether it is a key that its provider means to be put into web pages."""
    return _PUBLISHABLE.match(value) is not None


def is_uuid(value: bytes) -> bool:
    return _UUID.match(value) is not None


def has_digit(value: bytes) -> bool:
    return len(value.translate(None, b"0123456789")) < len(value)


def looks_random(value: bytes) -> bool:
    """Whether too few of its neighbouring characters belong together for it to be words."""
    classes = value[-_ENOUGH:].translate(_CLASSES)
    if classes.count(b"a0a") + classes.count(b"A0a") + classes.count(b"a0A") + classes.count(b"aAA") >= 4:
        return len(set(value[-_ENOUGH:])) >= 7  # most keys end here, at a fifth of the cost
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
    if len(value) < 4 or _REFERENCE.match(value) or (is_placeholder(value) and not looks_like_key(value)):
        return Verdict.ORDINARY
    if is_publishable(value):
        return Verdict.WEAK
    if meaning is Sense.PASSWORD:
        return _judge_password(value)
    if b" " in value or not value.isascii():
        return Verdict.ORDINARY
    if meaning is Sense.CURSOR:  # encoded JSON can hold anything, such as a signature or a row's key
        return Verdict.WEAK if value.startswith(b"eyJ") else Verdict.ORDINARY
    if meaning is Sense.HANDOUT:
        return Verdict.WEAK if len(value) >= 16 and looks_random(value) else Verdict.ORDINARY
    if meaning is Sense.MAYBE:
        return Verdict.WEAK if len(value) >= 24 and not is_uuid(value) and looks_random(value) else Verdict.ORDINARY
    is_words = _ONLY_WORDS.match(value) is not None
    if len(value) >= (16 if is_words else 12) and looks_random(value):
        return Verdict.STRONG
    if is_words:
        return Verdict.WEAK if meaning is Sense.SECRET and not _is_a_name(value) else Verdict.ORDINARY
    if 8 <= len(value) <= 60 and has_digit(value) and value.translate(None, _IN_NAMES):
        return Verdict.STRONG  # words, digits and signs: a password by another name
    if meaning is Sense.SECRET and len(value) >= 10 and _is_mixed(value):
        return Verdict.STRONG
    return Verdict.WEAK if len(value) >= 6 else Verdict.ORDINARY


_IN_NAMES = bytes(byte for byte in range(128) if chr(byte).isalnum()) + b"_-./:()[]{}<>,=|\\"


def _is_mixed(value: bytes) -> bool:
    return has_digit(value) and not value.islower() and not value.isupper() and not value.isdigit()


def _is_a_name(value: bytes) -> bool:
    """As in `API_KEY = "api_key"`: it says where the secret is."""
    return sense(value.decode()) >= Sense.TOKEN and not value.startswith((b"my", b"super", b"top"))


def _judge_password(value: bytes) -> Verdict:
    if _STOCK_PASSWORD.match(value) or len(set(value)) < 3:
        return Verdict.WEAK
    if b" " in value or _ONLY_WORDS.match(value):
        return _judge_words(value)
    if value.isdigit():
        return Verdict.STRONG if len(value) >= 6 and not _COUNTING.fullmatch(value) else Verdict.WEAK
    is_label = not value.isascii() and not has_digit(value)  # in another language
    return Verdict.STRONG if len(value) >= 6 and value.lower() != value.upper() and not is_label else Verdict.WEAK


def _judge_words(value: bytes) -> Verdict:
    """Under a password's name, words are a passphrase, or else a label, a message or the name of a field."""
    words = len(_PIECE.findall(_HUMP.sub(rb" \g<0>", value)))
    if b" " in value:
        if _NAMES_ITSELF.search(value):
            return Verdict.ORDINARY
        is_phrase = words >= 3 and len(value) >= 16 and value.isascii() and not value.endswith((b".", b":", b")"))
        is_sentence = len(_SENTENCE_WORD.findall(value)) > (words >= 12) or (
            value[:1].isupper() and value[1:].islower()
        )
        return Verdict.STRONG if is_phrase and not is_sentence else Verdict.WEAK
    if len(value) >= 10 and looks_random(value):
        return Verdict.STRONG
    if _NAMES_ITSELF.search(value):
        return Verdict.WEAK if value.isalpha() else Verdict.ORDINARY
    is_constant = value.isupper() or b"." in value or b"/" in value or b":" in value
    is_word = words == 1 and (len(value) < 8 or not value.islower() or _STATE_OR_DEFAULT.search(value))
    is_name = words == 2 and len(value) < 16 and not value.isalpha()
    return Verdict.WEAK if is_constant or is_word or is_name or len(value) < 8 else Verdict.STRONG


def is_chosen_phrase(value: bytes) -> bool:
    return bool(_PHRASE.match(value)) and not is_placeholder(value) and not _is_a_name(value)


def judge_cell(value: bytes, meaning: Sense) -> Verdict:
    """For an item of a list or column, whose name is further away and so proves less."""
    is_password = meaning is Sense.PASSWORD
    verdict = judge(value, meaning if is_password else Sense.TOKEN)
    return verdict if verdict is Verdict.STRONG or (is_password and b" " not in value) else Verdict.ORDINARY


def judge_login(password: bytes, user: bytes = b"") -> Verdict:
    """For places that can hold nothing but a password, such as a URL's."""
    if is_placeholder(password) or not password.strip(b"*xX."):
        return Verdict.ORDINARY
    is_stock = len(password) < 5 or password == user or _STOCK_PASSWORD.match(password[:SAMPLE])
    is_described = _ONLY_WORDS.match(password[:SAMPLE]) and password.lower().endswith((b"password", b"token", b"key"))
    return Verdict.WEAK if is_stock or is_described else Verdict.STRONG


_LOGIN_COOKIE = lazy_re(rb"(?i)sess|auth|token|sid|jwt|login|remember|identity|secret|sso")
_OPEN_COOKIE = lazy_re(
    rb"(?i)_g[aci]|_fb|_hj|_utm|__utm|ajs_|amp_|mp_|optanon|consent|(?:path|domain|expires|max-age)$"
)


def judge_cookie(value: bytes, name: bytes) -> Verdict:
    """Any random cookie may be a login, unless it is one of the well-known ones for statistics."""
    if _OPEN_COOKIE.match(name) or is_placeholder(value) or _REFERENCE.match(value[:SAMPLE]):
        return Verdict.ORDINARY
    if _LOGIN_COOKIE.search(name) and len(value) >= 8 and has_digit(value):
        return Verdict.STRONG
    return Verdict.STRONG if len(value) >= 20 and looks_random(value) else Verdict.ORDINARY
