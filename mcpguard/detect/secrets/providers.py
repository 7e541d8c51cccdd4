"""Keys in a provider's own format: Kingfisher's rules, and the common prefixes once more without its conditions."""

from collections.abc import Iterator
from functools import cached_property
from string import ascii_letters, digits

from mcpguard.detect import encodings
from mcpguard.detect.detector import Detector, Probe
from mcpguard.detect.findings import Category, Hit
from mcpguard.detect.search import Places, Regex
from mcpguard.detect.secrets import handouts, kingfisher
from mcpguard.detect.secrets.values import is_publishable, looks_like_key
from mcpguard.regexes import lazy_re

# The endings of the names of Kingfisher's rules for what goes with a key, or is meant to be published.
_NOT_SECRET = (
    *("-id", "-url", "-host", "-name", "-username", "-address", "-repository", "-domain", "-public-key", "-pub-key"),
    *("-pub-api-key", "-client-sdk-key", "-mobile-sdk-key", "-browser-api-token"),
)


class _Kingfisher(Detector):
    @cached_property
    def _rules(self) -> kingfisher.Kingfisher:
        return kingfisher.load()

    def may_find(self, strings: bytes) -> bool:
        return bool(self._rules.seen_in(strings))

    def find(self, text: bytes, places: Places) -> Iterator[Hit]:
        for kind, start, end in self._rules.find(text):
            if looks_like_key(secret := text[start:end]) and not encodings.is_noise(text, start, end):
                is_secret = not kind.endswith(_NOT_SECRET) or kind.endswith(("webhook-url", "key-id", "sensitive-url"))
                is_secret = is_secret and not is_publishable(secret)
                yield Hit(Category.SECRETS, kind, start, end, is_secret, secret, provider=is_secret)


KINGFISHER = _Kingfisher()

# Kingfisher wants exact lengths, a partner key nearby or a quote behind. A key that is cut short, stands alone or
# ends a sentence is still a key.
_TAIL = r"[\w-]{20}"
_PREFIXES = {
    "github-token": r"gh[pousr]_[A-Za-z0-9]{20}|github_pat_\w{20}",
    "gitlab-token": r"gl(?:pat|rt|dt|ptt|cbt|oas)-[\w-]{18}",
    "anthropic-api-key": rf"sk-ant-{_TAIL}",
    "openai-api-key": rf"sk-(?:proj|svcacct|admin|None)-{_TAIL}",
    "api-key": r"sk-(?:or-v1-|lf-|live-|test-)?[A-Za-z0-9]{24}|sk_(?:[a-z]{2,6}_)?[A-Za-z0-9]{28}"
    r"|key-[0-9a-f]{32}",
    "stripe-key": r"[sr]k_(?:live|test|prod)_[A-Za-z0-9]{16}|whsec_[A-Za-z0-9+/]{20}",
    "slack-token": r"xox[abcdeoprs]-[A-Za-z0-9-]{20}|xapp-\d-[A-Za-z0-9-]{20}",
    "google-key": rf"AIza[\w-]{{30}}|ya29\.[\w.-]{{20}}|GOCSPX-{_TAIL}|1//0[\w-]{{30}}",
    "sendgrid-key": r"SG\.[\w-]{16,32}\.[\w-]{16}",
    "package-token": rf"npm_[A-Za-z0-9]{{30}}|pypi-Ag{_TAIL}|rubygems_[0-9a-f]{{32}}|dckr_pat_{_TAIL}"
    rf"|oy2[a-z0-9]{{43}}",
    "model-provider-key": r"(?:hf_|gsk_|r8_|xai-|pplx-|nvapi-|tvly-(?:dev-|prod-)?|pcsk_\w{5,7}_|fw_)[A-Za-z0-9]{24}",
    "cloud-token": rf"do[opr]_v1_[0-9a-f]{{32}}|dapi[0-9a-f]{{32}}|hv[sbr]\.{_TAIL}|dp\.(?:pt|st|sa|ct)\.[\w.-]{{30}}"
    rf"|(?:sbp|sb_secret|glsa|glc|nfp|pscale_(?:tkn|pw))_{_TAIL}|tskey-{_TAIL}|LTAI[A-Za-z0-9]{{16}}|fo1_{_TAIL}",
    "service-token": rf"(?:shp(?:at|ca|pa|ss)|lin_api|ntn|figd|sntry[su]|sq[apu])_{_TAIL}|secret_[A-Za-z0-9]{{40}}"
    rf"|(?:sq0(?:atp|csp)|PMAK|NRAK|xkeysib|pat-(?:na|eu)\d)-{_TAIL}|ATATT{_TAIL}|AGE-SECRET-KEY-1\w{{20}}",
    "telegram-bot-token": r"(?:bot)?\d{8,10}:AA[\w-]{30}",
    "webhook-url": r"hooks\.slack\.com/(?:services|workflows|triggers)/\w+/\w+/\w{16}"
    r"|discord(?:app)?\.com/api/webhooks/\d+/[\w-]{30}",
}
_WORD_START = r"(?:\b|%[23][0-9A-F])"  # in a link, a key may follow an escaped sign


def _probe(kind: str, pattern: str, anchor: str = "") -> Probe:
    regex = Regex(rf"{_WORD_START}((?:{pattern})[\w-]*)")

    def find(text: bytes, places: Places) -> Iterator[Hit]:
        for match in regex.near(text, places, before=100, after=1):
            if looks_like_key(secret := match[1]):
                yield Hit(Category.SECRETS, kind, match.start(1), match.end(1), True, secret, provider=True)

    return Probe([anchor or rf"{_WORD_START}(?:{pattern})"], find)


_JWT = lazy_re(rb"eyJ[\w-]{8,}+\.ey[\w-]{8,}+\.[\w-]{8,}+")
_JWT_DIGITS = (ascii_letters + digits + "_-").encode()
_LONGEST_HEADER = 4096


def _jwts(text: bytes, places: Places) -> Iterator[Hit]:
    """A JWT has no fixed use: its name tells a login from a cursor."""
    end = 0
    for place in places:
        dot = place - len(".eyJ")
        if dot > end:
            before = text[max(dot - 128, end) : dot].rstrip(_JWT_DIGITS)
            reach = 128 if before else _LONGEST_HEADER
            before = before or text[max(dot - reach, end) : dot].rstrip(_JWT_DIGITS)
            start = text.find(b"eyJ", max(dot - reach, end) + len(before), dot)
            if start >= 0 and (token := _JWT.match(text, start)):
                end = token.end()
                if handouts.is_named_as_one(text, start) or handouts.is_anonymous_jwt(token[0]):
                    yield handouts.hit(token[0], start)
                elif looks_like_key(token[0]):
                    yield Hit(Category.SECRETS, "jwt", start, end, True, token[0], provider=True)


AWS_KEY_IDS = _probe("aws-access-key-id", r"(?:AKIA|ASIA|ABIA|ACCA)[A-Z0-9]{16}\b")
# Anchored on its dots, since any text is full of its first letters.
_DISCORD = _probe("discord-bot-token", r"[MNO][\w-]{23,27}\.[\w-]{6}\.[\w-]{27}", r"\.[\w-]{6}\.[\w-]{27}")
JWTS = Probe([r"[\w-]{11}\.ey[JA]"], _jwts)
DETECTORS = (*(_probe(kind, pattern) for kind, pattern in _PREFIXES.items()), _DISCORD, AWS_KEY_IDS, JWTS)
