"""Keys in a provider's own format: Kingfisher's rules, and the common prefixes once more without its conditions."""

import re
from collections.abc import Iterator

from mcpguard.detect.findings import Category, Hit
from mcpguard.detect.judging import is_open_name, looks_like_key
from mcpguard.detect.kingfisher import Key
from mcpguard.detect.search import Places, Probe, Regex

_IDENTIFIERS = ("-id", "-url", "-host", "-name", "-username", "-address", "-repository", "-domain", "-public-key")
_NAME_BACKWARDS = re.compile(rb"\W++([\w-]+)")


def kingfisher_hits(text: bytes, keys: list[Key]) -> list[Hit]:
    return [hit for kind, start, end in keys if (hit := _hit(kind, text, start, end))]


def _hit(kind: str, text: bytes, start: int, end: int) -> Hit | None:
    secret = text[start:end]
    if not looks_like_key(secret):
        return None
    if kind == "aws-secret-access-key" and _has_open_name(text, start):
        return None
    is_secret = not kind.endswith(_IDENTIFIERS) or kind.endswith(("webhook-url", "key-id"))
    return Hit(Category.SECRETS, kind, start, end, is_secret, secret, provider=is_secret)


def _has_open_name(text: bytes, start: int) -> bool:
    """The rule for AWS secrets takes any 40 characters after the word `key` or `token`."""
    name = _NAME_BACKWARDS.match(text[max(start - 80, 0) : start][::-1])
    return name is not None and is_open_name(name[1][::-1].decode())


# Kingfisher wants exact lengths, a partner key nearby or a quote behind. A key that is cut short, stands alone or
# ends a sentence is still a key.
_TAIL = r"[\w-]{20}"
_PREFIXES = {
    "aws-access-key-id": r"(?:AKIA|ASIA|ABIA|ACCA)[A-Z0-9]{16}\b",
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
    "discord-bot-token": r"[MNO][\w-]{23,27}\.[\w-]{6}\.[\w-]{27}",
    "webhook-url": r"hooks\.slack\.com/(?:services|workflows|triggers)/\w+/\w+/\w{16}"
    r"|discord(?:app)?\.com/api/webhooks/\d+/[\w-]{30}",
}
_LONGEST_JWT = 16_000


def _probe(kind: str, anchor: str, pattern: str, after: int = 1) -> Probe:
    regex = Regex(rf"\b(?:{pattern})[\w-]*")

    def find(text: bytes, places: Places) -> Iterator[Hit]:
        for match in regex.near(text, places, before=100, after=after):
            secret = match[0]
            if looks_like_key(secret):
                yield Hit(Category.SECRETS, kind, match.start(), match.end(), True, secret, provider=True)

    return Probe([rf"\b(?:{anchor})"], find)


PROBES = (
    *(_probe(kind, pattern, pattern) for kind, pattern in _PREFIXES.items()),
    _probe("jwt", r"eyJ[\w-]+\.eyJ", r"eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{8}", after=_LONGEST_JWT),
)
