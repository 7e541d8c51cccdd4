"""What a tool hands out to be used next: signed links, cursors, confirmation tokens and publishable keys.

The host must get these or the work stops, so only logs lose them. A provider's secret key is never one of them.
"""

from collections.abc import Iterator

from mcpguard.detect import encodings
from mcpguard.detect.detector import Probe
from mcpguard.detect.findings import Category, Hit
from mcpguard.detect.search import Places, line_before, run_end
from mcpguard.detect.secrets.names import Sense, sense
from mcpguard.regexes import lazy_re

KIND = "handed-out"

_SIGNATURE = r"(?:[\w-]*[Ss]ignature|sig|hmac|hm|hdnts|__token__|tempauth)"
_LINK_TOKEN = r"(?:token|jwt|auth|Authorization|auth_key|key|pwd)"
_QUERY = lazy_re(rb"""[^\s"'`<>()\[\]\\]*+(?:\\u0026[^\s"'`<>()\[\]\\]*+)*+""")
_ADDRESS = lazy_re(rb"""https?://[^\s"`<>]++\Z""")
_IS_SIGNED = lazy_re(rf"(?:^|[&;]|u0026){_SIGNATURE}=".encode())
_EXPIRES = lazy_re(rb"(?i)(?:^|[&;])(?:exp|expires?|expiry|expires_at|expiration\w*|e|se|ttl)=|alt=media")
_HAS_TOKEN = lazy_re(rb"(?:^|[&;]|u0026)(?:token|jwt|pwd)=")
_IS_A_FILE = lazy_re(rb"(?i)download|share|invit|/[^/]*\.(?!json|php|aspx?|xml|cgi|js\Z)[a-z][a-z0-9]{1,4}\Z")
_FOR_ONE_USE = lazy_re(
    rb"(?i)upload|/files?/|export|confirm|verif|preview|/sign|media|raw\.|attachment|asset|image"
    rb"|unsubscribe|checkout|/pay|approv|artifact|/join|/j/|/view"
)
# Lasting credentials that look like signed links: an Azure account's, and a webhook's.
_LASTING = lazy_re(
    rb"[?&;](?:(?:srt|access_token|password|client_secret|private_token)=|api_?key=\D)|/triggers/|webhook"
)
_TEXT_ESCAPE = lazy_re(rb"(?i)%(?!2[BCF]|3[ABD]|7E)")
_LONGEST_LINK = 8192

# In a signed link these name the signer. Without the secret key, which no link holds, they open nothing.
_SIGNERS_OWN = (b"Credential=", b"AccessKeyId=", b"Security-Token=", b"security-token=", b"Key-Pair-Id=")
_LINK_BEFORE = lazy_re(rb"""https?://([^\s"`<>?#]++)(\?[^\s"`<>#]*+)?\Z""")
_NAME_BEFORE = lazy_re(rb"""(?<![\w-])((?:[A-Za-z]++ )?[\w-]++)(?:[\s"'`\\*:=>]|\bis\b)++\Z""")
_NEXT_STEP = lazy_re(
    rb"(?i)confirm|next page|more results|has_?more|pagina|resum|to continue|to proceed|poll"
    rb"|\bundo\b|call \w+ (?:again|with)"
)
_LOGIN = lazy_re(rb"(?i)bearer|authoriz|authentic|log(?:ged)? ?in|sign(?:ed)? ?in|password|\bapi\b|access|secret")


def hit(value: bytes, start: int) -> Hit:
    return Hit(Category.SECRETS, KIND, start, start + len(value), False, value)


def is_named_as_one(text: bytes, start: int) -> bool:
    """Whether the words before the value at `start` call it a cursor or the like, or are a link to one thing."""
    if link := _LINK_BEFORE.search(text, max(start - 400, 0), start) if text[start - 1] in b"/=" else None:
        address = link[1] + text[start : run_end(_QUERY, text, start)].partition(b"?")[0] * (not link[2])
        if (_IS_A_FILE.search(address) or _FOR_ONE_USE.search(address)) and not _LASTING.search(link[0]):
            return True
    before = line_before(text, start, 40)
    if before.endswith(b"earer ") or not (name := _NAME_BEFORE.search(before)):
        return False
    return sense(name[1].decode()) in (Sense.CURSOR, Sense.HANDOUT) or (
        name[1].lower().endswith(b"token") and is_for_next_step(text, start)
    )


def is_for_next_step(text: bytes, position: int) -> bool:
    """Whether the text around a plain `token` speaks of confirming or continuing, and not of logging in."""
    return speaks_of_next_step(text[max(position - 160, 0) : position + 400])


def speaks_of_next_step(words: bytes) -> bool:
    return _NEXT_STEP.search(words) is not None and not _LOGIN.search(words)


def is_anonymous_jwt(token: bytes) -> bool:
    """Supabase's publishable key differs from its secret one only in this claim."""
    return token.count(b".eyJpc3MiOiJzdXBhYmFzZS") == 1 and b'"role":"anon"' in encodings.decode_base64(
        token.split(b".")[1]
    )


def _signed_links(text: bytes, places: Places) -> Iterator[Hit]:
    """The whole query of each."""
    end = 0
    for place in places:
        earliest = max(place - _LONGEST_LINK, end)
        if place <= end or (mark := text.rfind(b"?", earliest, place)) < 0:
            continue
        query_end = run_end(_QUERY, text, place)
        start = max(text.rfind(b"https://", earliest, mark), text.rfind(b"http://", earliest, mark))
        end = query_end
        if start >= 0 and _ADDRESS.match(text, start, place):
            query = text[mark + 1 : query_end].rstrip(b".,;")
            path = text[start:mark].split(b"/", 2)[2]
            if _is_for_one_use(path, query) and not _LASTING.search(text, start, query_end):
                yield hit(query, mark + 1)


def _is_for_one_use(address: bytes, query: bytes) -> bool:
    """As against a call of an API, whose `token` or `key` is the user's own."""
    if _IS_SIGNED.search(query) or _EXPIRES.search(query) or _IS_A_FILE.search(address):
        return True
    return bool(_HAS_TOKEN.search(query) and _FOR_ONE_USE.search(address))


SIGNED_LINKS = Probe([rf"(?:[?&;]|u0026)(?:{_SIGNATURE}|{_LINK_TOKEN})=[\w%+/=.~-]{{12}}"], _signed_links)


def without_text(links: list[Hit]) -> list[Hit]:
    """The links that escape only the signs of base64 and dates, so that decoding them would show nothing new."""
    return [link for link in links if not _TEXT_ESCAPE.search(link.secret)]


def spare(text: bytes, hits: list[Hit]) -> Iterator[Hit]:
    """Leave out the secrets that are only parts of something handed out. `hits` are sorted by their start."""
    handed_out = [hit for hit in hits if hit.kind == KIND]
    index = reach = 0
    for each in hits:
        while index < len(handed_out) and handed_out[index].start <= each.start:
            index, reach = index + 1, max(reach, handed_out[index].end)
        if (
            each.end > reach
            or each.category is not Category.SECRETS
            or each.kind == KIND
            or _is_never_spared(text, each)
        ):
            yield each


def _is_never_spared(text: bytes, secret: Hit) -> bool:
    if text.endswith(_SIGNERS_OWN, 0, secret.start) and secret.kind.startswith(("aws-", "given-", "alibaba-")):
        return False
    return secret.kind == "given-secret" or (secret.provider and secret.kind != "jwt")
