"""What the name of a key, variable, flag or column says about its value."""

# ruff: noqa: RUF001

from enum import IntEnum
from functools import lru_cache
from itertools import islice

from mcpguard.regexes import lazy_re


class Sense(IntEnum):
    NONE = 0
    CURSOR = 1  # `after`, `nextPageToken`: a place in a listing, which opens nothing
    HANDOUT = 2  # `confirmation_token`, `publishable_key`: handed out to be used next
    MAYBE = 3  # `key`, `signature`: a secret at times, an identifier as often
    TOKEN = 4  # `token`, `auth`: a secret if it looks like one
    SECRET = 5  # `client_secret`, `api_key`: meant to be one, whatever it looks like
    PASSWORD = 6  # chosen by a person, so it need not look random


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


# These three are patterns that `re`, RE2 and Hyperscan all read alike, as text or as UTF-8.
FOREIGN_PASSWORD = (
    "mot[ _-]?de[ _-]?passe|kennwort|passwort|contrase(?:n|ñ|Ñ|ny)a|senha|palavra[ _-]?passe|wachtwoord"
    "|has(?:l|ł|Ł)o|heslo|l(?:o|ö|Ö)senord|passord|adgangskode|salasana|jelsz(?:o|ó)|(?:s|ş|Ş)ifre|parol(?:a|ă)"
    "|lozinka|geslo|kata[ _-]?sandi|m(?:a|ậ)t[ _-]?kh(?:a|ẩ)u|(?:п|П)арол(?:ь|а)|ПАРОЛЬ|(?:κ|Κ)ωδικός|密码|密碼|口令"
    "|パスワード|暗証番号|비밀번호|암호|كلمة (?:المرور|السر)|סיסמה|पासवर्ड|รหัสผ่าน"
)
FOREIGN_SECRET = "secreto|secreta|segredo|segreto|geheimnis|geheim|(?:с|С)екрет|密钥|密鑰|秘钥|シークレット|秘密鍵"
FOREIGN_KEY = (
    "clave|chave|chiave|schl(?:ü|ue)ssel|sleutel|klucz|jeton|cl(?:é|e)[ _-]?(?:d'|d_)?api"
    "|(?:т|Т)окен|令牌|トークン|토큰|APIキー"
)

_MAY_TELL = lazy_re(
    r"pass|pw|ps[wk]|mdp|secret|token|key|auth|cred|bearer|jwt|pat(?![a-z])|pepper|cookie|sess|sid(?![a-z])|sig|salt"
    r"|pin(?![gkn])|mnemonic|seed|phrase|code|cursor|marker|after|before|continu|next|handle|state|hmac|cv[cv]"
    rf"|{FOREIGN_PASSWORD}|{FOREIGN_SECRET}|{FOREIGN_KEY.lower()}"
)
_FOREIGN = {
    lazy_re(rf"(?<![a-z])(?:{words.lower()})(?![a-z])|(?:{glued})(?![a-z])"): meaning
    for words, glued, meaning in (
        (FOREIGN_PASSWORD + "|mdp", "kennwort|passwort|wachtwoord|lösenord", Sense.PASSWORD),
        (FOREIGN_SECRET, "geheimnis", Sense.SECRET),
        (FOREIGN_KEY, "schlüssel|schluessel", Sense.TOKEN),
    )
}
_HUMP = lazy_re(r"(?<=[a-z])(?=[A-Z])")
_WORD = lazy_re(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_LONGEST_NAME = 128

TRAILERS = _set(
    "value string str text plain plaintext raw data base b hex prod production live dev staging test old new current"
    " primary secondary backup v"
)
"""Words after the telling one that change nothing, as in `SECRET_KEY_BASE`."""

# Any of these after the telling word makes the name one of a fact about the secret.
_ABOUT = _set(
    "id ids name names ref refs arn url uri endpoint path file dir type kind format length len min max count limit size"
    " policy hint reset expiry expires expiration expired ttl lifetime at date time age enabled required set changed"
    " updated created last field label placeholder prompt error errors message msg regex pattern rules strength hash"
    " hashed digest sha md fingerprint prefix suffix preview header param version env var source provider manager store"
    " usage used status method mode algorithm alg owner user username help title description link page form input"
    " address symbol contract account mint checksum uuid guid index number class selector vergessen olvidada oublie"
    " primaria publica longitud longueur tipo fichier archivo datei"
)
_FACTS = _set(
    "id ids name named arn url uri path file format length policy hint hash hashed digest sha md fingerprint"
    " checksum prefix version commit request trace pattern regex example like address contract expires expiry label"
    " placeholder public match matches class"
)
_PASSWORD_ENDINGS = ("password", "passwd", "passphrase", "passcode", "requirepass", "masterauth", "mnemonic")
_PASSWORD_WORDS = _set("pass pwd pw psw pswd psk dbpass dbpwd storepass keypass rootpw bindpw pin cvv cvc")
_NOT_PASSWORDS = _set(
    "first second last next render compiler single multi one two low high band all must old st nd gpio map boarding"
    " led clock version"
)
_PASSWORD_PAIRS = _set("seedphrase recoveryphrase secretphrase recoverycode backupcode pincode securitycode")
_SECRET_PAIRS = _set("totpseed otpseed mfaseed walletseed")
_TOKEN_WORDS = _set("auth authorization credential credentials creds bearer jwt pat pepper")
_MAYBE_WORDS = _set("cookie session sessionid sessid phpsessid jsessionid sid signature sig salt hmac")
_SURE_QUALIFIERS = _set("api access secret private auth refresh bearer")
_SECRET_KEYS = _set(
    "priv signing sign encryption encrypt enc decryption crypto cipher master license licence app application client"
    " service role account subscription hmac jwt consumer shared preshared admin session server webhook deploy aes"
    " write ingest integration developer security storage functions recovery root sdk token unseal ssh tls wallet"
    " validation fernet totp mfa activation stream function gossip live prod production"
    " stripe openai anthropic aws azure gcp"
    " sendgrid mailgun twilio datadog"
)
_PUBLIC_WORDS = _set("publishable anon")
_OPEN_KEYS = _set(
    "public pub site cache primary foreign partition sort row object idempotency routing lookup hash unique index map"
    " group project issue message dedup shard range gpg host kms socket context state item meta redis lock file"
    " translation flag feature parameter output tag s"
)
_OPEN_TOKENS = _set("progress cancel cancellation idempotency request public eos bos pad unk mask sep cls design color")
_PAGING_TOKENS = _set(
    "page paging pagination next prev previous continuation continue cursor sync resume resumption delta start"
    " starting end scroll change marker last after before offset forward backward skip more bookmark watermark"
)
_HANDED_OUT_TOKENS = _set(
    "confirmation confirm approval consent challenge task job operation op run workflow execution callback poll polling"
    " wait status result query search export import batch transaction tx txn commit undo restore delete deletion plan"
    " action step flow upload download file folder document doc sheet spreadsheet node asset media attachment preview"
    " share lock lease fencing claim receipt ack reservation booking hold quote offer cart checkout order payment card"
    " source setup link form csrf xsrf version revision concurrency consistency snapshot checkpoint edit draft"
    " invite invitation elicitation tracking correlation unsubscribe transfer merge retry subscription"
)
_CURSORS = _set("cursor marker after before continuation continue next")
_HANDLES = _set("receipthandle requeststate scrollid")

_MOST_SILENT = 4096
_silent: set[str] = set()


def sense(name: str) -> Sense:
    """`DB_PASSWORD`, `apiKey` and `X-Auth-Token` name credentials; `token_url` and `max_tokens` do not."""
    return _sense(name if len(name) <= _LONGEST_NAME else name[-_LONGEST_NAME:])


@lru_cache(maxsize=4096)
def _sense(name: str) -> Sense:
    if not _MAY_TELL.search(name.lower()):
        return Sense.NONE
    words = words_of(name)
    while len(words) > 1 and words[-1] in TRAILERS:
        words.pop()
    return _by_last_words(name, words) or _by_earlier_word(words) or _by_foreign_word(name)


def words_of(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name[-_LONGEST_NAME:])]


def _by_last_words(name: str, words: list[str]) -> Sense:
    before, last = ["", "", *words][-2:]
    if last.endswith(_PASSWORD_ENDINGS) or before + last in _PASSWORD_ENDINGS or before + last in _PASSWORD_PAIRS:
        return Sense.PASSWORD
    if last in _PASSWORD_WORDS:
        return Sense.NONE if before in _NOT_PASSWORDS else Sense.PASSWORD
    if last.endswith("secret") or before + last in _SECRET_PAIRS:
        return Sense.SECRET
    if name in ("ClientToken", "clientToken"):  # AWS's name for the id of a request
        return Sense.MAYBE
    if last.endswith(("token", "key")):
        return _of_key_or_token(name, words, last.removesuffix("token").removesuffix("key") or before)
    if last in _TOKEN_WORDS:
        return Sense.TOKEN
    if last in _CURSORS:
        return Sense.CURSOR
    if before + last in _HANDLES:
        return Sense.HANDOUT
    if last in ("salt", "cookie", "session") and name.isupper() and before:
        return Sense.TOKEN
    return Sense.MAYBE if last in _MAYBE_WORDS or before + last == "sessionid" else Sense.NONE


def _of_key_or_token(name: str, words: list[str], qualifier: str) -> Sense:
    is_token = words[-1].endswith("token")
    if qualifier in (_OPEN_TOKENS if is_token else _OPEN_KEYS):
        return Sense.NONE
    is_public = not _PUBLIC_WORDS.isdisjoint(words) or "public" in words[:2]  # as in `NEXT_PUBLIC_MAPS_API_KEY`
    if is_public and "secret" not in words and "private" not in words:
        return Sense.HANDOUT
    if qualifier in _SURE_QUALIFIERS or qualifier.endswith("api"):
        return Sense.SECRET
    if is_token and qualifier in _PAGING_TOKENS:
        return Sense.CURSOR
    is_variable = name.isupper() and "_" in name
    # `UPLOAD_TOKEN` in an environment is a lasting credential; `upload_token` in an answer is for the next call.
    if is_token and qualifier in _HANDED_OUT_TOKENS and not is_variable:
        return Sense.HANDOUT
    return Sense.TOKEN if is_token or qualifier in _SECRET_KEYS or is_variable else Sense.MAYBE


def _by_earlier_word(words: list[str]) -> Sense:
    """For `DB_PASSWORD_ADMIN` and `api_key_billing`."""
    for index, word in enumerate(words[:-1]):
        is_key = word == "key" and index and words[index - 1] in _SURE_QUALIFIERS
        if is_key or word in ("password", "passwd", "secret", "apikey", "token"):
            rest = words[index + 1 :]
            is_open = word == "token" and index and _by_last_words("", words[: index + 1]) < Sense.TOKEN
            return Sense.TOKEN if len(rest) <= 3 and _ABOUT.isdisjoint(rest) and not is_open else Sense.NONE
    return Sense.NONE


def _by_foreign_word(name: str) -> Sense:
    """Many languages put the qualifier last, as in `senha_banco`."""
    spaced = _HUMP.sub("_", name).lower()
    for pattern, meaning in _FOREIGN.items():
        if word := pattern.search(spaced):
            return meaning if _ABOUT.isdisjoint(words_of(spaced[word.end() :])) else Sense.NONE
    return Sense.NONE


def sense_of_plural(name: str) -> Sense:
    """What `apiKeys` or `passwords` says of each item."""
    return _sense_of_plural(name if len(name) <= _LONGEST_NAME else name[-_LONGEST_NAME:])


def telling(names: set[str]) -> set[str]:
    """The names that say anything. Most have been seen before, and are then ruled out all at once."""
    if not (doubtful := names - _silent):
        return doubtful
    told = set(filter(sense_of_plural, doubtful))
    if len(_silent) > _MOST_SILENT:
        _silent.clear()
    _silent.update([name for name in islice(doubtful - told, _MOST_SILENT) if len(name) <= _LONGEST_NAME])
    return told


@lru_cache(maxsize=4096)
def _sense_of_plural(name: str) -> Sense:
    if not _MAY_TELL.search(name.lower()):
        return Sense.NONE
    name = name.removesuffix("_b64").removesuffix("_base64").removesuffix("_hex")
    is_plural = name.endswith(("s", "S")) and not name.lower().endswith("ss")
    return max(sense(name), sense(name[:-1])) if is_plural else sense(name)


def is_about_a_secret(words: str) -> bool:
    """Whether these words, which follow a secret's name, lead to a fact about it: its id, its hash, its file."""
    return not _FACTS.isdisjoint(words_of(words))


def is_paging(name: str) -> bool:
    return not _PAGING_TOKENS.isdisjoint(words_of(name))
