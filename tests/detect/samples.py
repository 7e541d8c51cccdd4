"""Fake secrets, made at run time so that none is in the repository."""

import base64
import random
import string
import textwrap

ALPHANUMERIC = string.ascii_letters + string.digits
HEX = "0123456789abcdef"

chance = random.Random(0)


def random_text(size, alphabet=ALPHANUMERIC):
    return "".join(chance.choices(alphabet, k=size))


def github_token():
    return "ghp_" + random_text(36)


def private_key(label="RSA PRIVATE KEY", size=1192):
    body = textwrap.fill(base64.b64encode(chance.randbytes(size)).decode(), 64)
    return f"-----BEGIN {label}-----\n{body}\n-----END {label}-----"


def to_base64(text):
    return base64.b64encode(text.encode()).decode()


def jwt():
    parts = '{"alg":"HS256","typ":"JWT"}', f'{{"sub":"{random_text(12)}"}}'
    return ".".join([*(to_base64(part).rstrip("=") for part in parts), random_text(43)])


def human_password():
    word = chance.choice(["Summer", "Tr0ub4dor", "winterGarden", "c0rrect-h0rse", "BlueFalcon", "hunter"])
    return word + chance.choice(["!", "#", "_", "@", "%", ""]) + str(chance.randrange(10, 9999))


def _digits(size):
    return random_text(size, string.digits)


PROVIDER_KEYS = {
    "GitHub": github_token,
    "GitHub, fine-grained": lambda: f"github_pat_{random_text(22)}_{random_text(59)}",
    "GitLab": lambda: "glpat-" + random_text(20),
    "AWS key id": lambda: "AKIA" + random_text(16, string.ascii_uppercase + "234567"),
    "Anthropic": lambda: f"sk-ant-api03-{random_text(93)}AA",
    "OpenAI": lambda: "sk-proj-" + random_text(64, ALPHANUMERIC + "_"),
    "Stripe": lambda: "sk_live_" + random_text(24),
    "Slack": lambda: f"xoxb-{_digits(12)}-{_digits(13)}-{random_text(24)}",
    "Google": lambda: "AIza" + random_text(35),
    "SendGrid": lambda: f"SG.{random_text(22)}.{random_text(43)}",
    "npm": lambda: "npm_" + random_text(36),
    "Hugging Face": lambda: "hf_" + random_text(34, string.ascii_letters),
    "Twilio": lambda: "SK" + random_text(32, HEX),
    "Telegram": lambda: f"{_digits(10)}:AA{random_text(33)}",
    "Pulumi, which only Kingfisher knows": lambda: "pul-" + random_text(40, HEX),
    "JWT": jwt,
}
TOKENS = {
    "alphanumeric": lambda: random_text(32),
    "short": lambda: random_text(20),
    "hex": lambda: random_text(40, HEX),
    "small letters and digits": lambda: random_text(32, string.ascii_lowercase + string.digits),
    "base64": lambda: base64.b64encode(chance.randbytes(32)).decode(),
    "URL-safe": lambda: random_text(43, ALPHANUMERIC + "-_"),
    "UUID": lambda: "-".join(random_text(size, HEX) for size in (8, 4, 4, 4, 12)),
}
PASSWORDS = {
    "chosen": human_password,
    "generated": lambda: random_text(16),
    "with signs": lambda: random_text(2) + random_text(16, ALPHANUMERIC + "!@#%^*-_+") + random_text(1),
}
