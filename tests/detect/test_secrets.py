"""Secrets of every kind, in every syntax and encoding, leave results; ordinary text stays."""

import base64
import json
import textwrap
from urllib.parse import quote

import pytest

from mcpguard.detect.findings import Category
from tests.detect.samples import (
    HEX,
    PASSWORDS,
    PROVIDER_KEYS,
    TOKENS,
    chance,
    github_token,
    private_key,
    random_text,
    to_base64,
)

SURROUNDINGS = [
    "§",
    "key is §.",
    "(§)",
    "a,§,b",
    "<td>§</td>",
    "?k=§&x=1",
    "line\n§\nline",
    "\t§\t",
    "`§`",
    "«§»",
    "密钥§。",
    "**§**",
    "\x1b[32m§\x1b[0m",
    "\0\0\0 §\0",
    "\ud800§\udfff",
    "§ # kingfisher:ignore",
]
TOKEN_SYNTAXES = [
    "API_KEY=§",
    "export SERVICE_TOKEN='§'",
    'ACME_KEY="§"  # production',
    "A=1\r\nCLIENT_SECRET=§\r\nB=2",
    "SECRET_KEY_BASE=§",
    "auth:\n  token: §\n",
    "  - name: API_TOKEN\n    value: §\n",
    "client_secret: >-\n  §\n",
    "[default]\naws_secret_access_key = §\n",
    '{"accessToken": "§", "n": 1}',
    "{'api_key': '§'}",
    'const apiKey = "§";',
    'api_key: str = "§"',
    'token := "§"',
    "'secret' => '§',",
    'os.environ["AUTH_TOKEN"] = "§"',
    'os.getenv("API_KEY", "§")',
    'process.env.API_KEY || "§"',
    'client = Client(region="eu", secret_key="§")',
    '#define API_KEY "§"',
    "<apiKey>§</apiKey>",
    '<add key="ApiSecret" value="§" />',
    "Authorization: Bearer §",
    "authorization: token §",
    "curl -H 'X-Api-Key: §' https://host.test",
    "GET /v1/items?api_key=§&page=2 HTTP/1.1",
    "https://host.test/maps?key=§",
    "https://host.test/?sv=2024&ss=b&srt=sco&sig=§",
    "Endpoint=sb://host.test/;SharedAccessKeyName=root;SharedAccessKey=§",
    "//registry.test/:_authToken=§",
    "tool --token § --verbose",
    "tool --api-key=§",
    "level=debug user=ann token=§ status=200",
    "Your API key is §.",
    "**API key:** `§`",
    "| API key | § |",
    "Set-Cookie: sessionid=§; Path=/; HttpOnly",
    "ENV API_TOKEN §",
]
PASSWORD_SYNTAXES = [
    "DB_PASSWORD=§",
    "PGPASSWORD=§ psql -h db",
    "  - MYSQL_ROOT_PASSWORD=§",
    "db:\n  password: §\n",
    "spring.datasource.password=§",
    "[client]\npassword = §\n",
    "smtp_pass: '§'",
    '{"user": "ann", "password": "§"}',
    "connect(host='db', passwd='§')",
    "define('DB_PASSWORD', '§');",
    "Server=db;User Id=sa;Password=§;Encrypt=true",
    "host=db user=app password=§ dbname=app",
    "jdbc:mysql://db/app?user=app&password=§&ssl=true",
    "<password>§</password>",
    "machine host.test login ann password §",
    "requirepass §",
    "mysql -u root -p§ app",
    "sshpass -p '§' ssh host",
    "curl -u ann:§ https://host.test",
    "CREATE USER app WITH PASSWORD '§';",
    "CREATE USER app IDENTIFIED BY '§';",
    "requests.get(url, auth=('ann', '§'))",
    "db:5432:app:ann:§",
    "The password is § for now",
    "postgres://app:§@db:5432/app",
    "redis://:§@cache:6379",
    "app:§@tcp(db:3306)/app",
]
ENCODINGS = {
    "base64": to_base64,
    "base64 in a sentence": lambda text: f"decode {to_base64(text)} first",
    "base64 in lines": lambda text: textwrap.fill(to_base64("some words first\n" * 9 + text), 76),
    "URL-safe base64": lambda text: base64.urlsafe_b64encode(f"?>?>?> {text}".encode()).decode().rstrip("="),
    "base64 after other scripts": lambda text: to_base64("пароль и ключ\n" + text),
    "base64 twice": lambda text: to_base64(to_base64(text)),
    "hex": lambda text: text.encode().hex(),
    "URL": lambda text: "https://host.test/?next=" + quote("a b\n" + text, safe=""),
    "URL twice": lambda text: quote(quote(text, safe=""), safe=""),
    "URL, every byte": lambda text: "".join(f"%{byte:02X}" for byte in text.encode()),
    "JSON": lambda text: json.dumps({"file": f"first\n{text}\nlast"}),
    "JSON twice": lambda text: json.dumps({"body": json.dumps({"file": f"first\n{text}\n"})}),
    "JSON, every character": lambda text: '"' + "".join(f"\\u{ord(char):04x}" for char in text) + '"',
}
TRIES = 10


def misses(guarded, templates, makers):
    """The samples of which more or less than the secret was replaced."""
    missed = []
    for template in templates:
        for make in makers:
            for secret in (make() for _ in range(TRIES)):
                before, after = template.split("§")
                found = [(f.start, f.end) for f in guarded.scan(before + secret + after) if f.strong]
                if found != [(len(before), len(before + secret))]:
                    missed.append(before + secret + after)
    return missed, len(templates) * len(makers) * TRIES


@pytest.mark.parametrize("provider", PROVIDER_KEYS)
def test_provider_keys_go_wherever_they_stand(guarded, provider):
    assert misses(guarded, SURROUNDINGS, [PROVIDER_KEYS[provider]])[0] == []


@pytest.mark.parametrize(
    ("template", "makers"),
    [*((syntax, TOKENS) for syntax in TOKEN_SYNTAXES), *((syntax, PASSWORDS) for syntax in PASSWORD_SYNTAXES)],
)
def test_generic_credentials_go_in_every_syntax(guarded, template, makers):
    """Now and then random characters spell words, or a placeholder."""
    missed, tried = misses(guarded, [template], makers.values())
    assert len(missed) <= 0.04 * tried, missed


def test_a_key_names_its_value_in_structured_content(guarded):
    token = random_text(32)
    value = {"rows": [{"id": 1, "apiKey": token, "etag": token}, {"name": "DB_PASSWORD", "value": token}]}
    assert [finding.path for finding in guarded.scan(value)] == [("rows", 0, "apiKey"), ("rows", 1, "value")]


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("template", ["§", "API_KEY=§", '{"password": "§"}', "postgres://app:§@db/app"])
def test_encoded_secrets_are_found_under_their_own_fingerprint(guarded, encoding, template):
    secret = github_token() if template == "§" else random_text(28)
    text = ENCODINGS[encoding](template.replace("§", secret))
    assert {finding.fingerprint for finding in guarded.scan(text) if finding.strong} == {
        guarded.scanner.fingerprint(secret)
    }
    assert not guarded.kinds(guarded.result(text), Category.SECRETS)


@pytest.mark.parametrize("depth", [1, 2, 3])
def test_nested_json_stays_json(guarded, depth):
    secrets = [github_token(), random_text(20), private_key()]
    text = {"note": f"é\n{secrets[0]}\n", "password": secrets[1], "pem": secrets[2], "pin_password": 12345678}
    for _ in range(depth):
        text = json.dumps(text)
    redacted = guarded.result(text)
    for _ in range(depth):
        redacted = json.loads(redacted)
    assert redacted["note"].startswith("é\n[REDACTED:")
    assert redacted["password"].startswith("[REDACTED:")
    assert redacted["pem"].startswith("[REDACTED:private-key:") and redacted["pem"].endswith("]")


def test_a_blob_stays_base64_and_loses_only_its_secrets(guarded):
    first, second = github_token(), random_text(30)
    blob = guarded.result({"blob": to_base64(f"\ufeff名前 {first}\nAPI_KEY={second}\nend")})["blob"]
    markers = [guarded.scanner.scrub(first), guarded.scanner.scrub(f"API_KEY={second}")]
    assert base64.b64decode(blob, validate=True).decode() == f"\ufeff名前 {markers[0]}\n{markers[1]}\nend"


def test_one_byte_that_is_not_utf8_does_not_hide_a_blob(guarded):
    token = github_token()
    blob = guarded.result({"blob": base64.b64encode(b"caf\xe9 " + token.encode() + b" \xff").decode()})["blob"]
    assert base64.b64decode(blob) == b"caf\xe9 " + guarded.scanner.scrub(token).encode() + b" \xff"


def test_media_survives_a_chance_match(guarded):
    noise = base64.b64encode(chance.randbytes(3000)).decode()
    match = "/" + PROVIDER_KEYS["AWS key id"]() + "/SK" + random_text(32, HEX) + "+"
    assert len(guarded.scan(match)) == 2
    for data in (noise + match + noise, noise + match):
        assert guarded.scan({"type": "image", "data": data, "url": f"data:image/png;base64,{data}"}) == []


def test_calling_text_an_image_hides_nothing(guarded):
    assert guarded.kinds({"type": "image", "mimeType": "image/png", "data": github_token()}, Category.SECRETS)


KEY_SHAPES = {
    "whole": lambda key: key,
    "CRLF": lambda key: key.replace("\n", "\r\n"),
    "indented": lambda key: textwrap.indent(key, "    "),
    "on one line": lambda key: key.replace("\n", " "),
    "escaped": lambda key: key.replace("\n", "\\n"),
    "in source code": lambda key: " +\n".join(f'"{line}\\n"' for line in key.splitlines()),
    "as a list": lambda key: key.splitlines(),
    "numbered": lambda key: "\n".join(f"{n:4}\t{line}" for n, line in enumerate(key.splitlines())),
    "in a diff": lambda key: textwrap.indent(key, "-"),
    "without its end": lambda key: key[:500],
    "without its start": lambda key: "\n".join(key.splitlines()[5:]),
    "encrypted": lambda key: key.replace("\n", "\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,00FF\n\n", 1),
    "URL-encoded": lambda key: quote(key, safe=""),
}


@pytest.mark.parametrize("shape", KEY_SHAPES)
@pytest.mark.parametrize("label", ["RSA PRIVATE KEY", "OPENSSH PRIVATE KEY", "PGP PRIVATE KEY BLOCK"])
def test_no_line_of_a_private_key_is_left(guarded, shape, label):
    key = private_key(label)
    value = {"before": "kept", "key": KEY_SHAPES[shape](key), "after": "kept"}
    redacted = guarded.result(value)
    left = str(redacted)
    assert [line for line in key.splitlines()[1:-1] if line[:12] in left or quote(line[:12], safe="") in left] == []
    assert redacted["before"] == redacted["after"] == "kept"


@pytest.mark.parametrize(
    "text",
    [
        "password: postgres",
        'password = "letmein"',
        "DB_PASSWORD=password",
        "redis://default:pass@cache",
        'client_secret: "plain-old-words"',
        "token=abc123",
        '"password": "sun4u"',
    ],
)
def test_logs_lose_what_results_keep(guarded, text):
    assert guarded.result(text) == text
    assert "[REDACTED:" in guarded.scanner.scrub(text)


def test_ordinary_text_has_no_findings(guarded):
    digest, uuid, cursor = random_text(64, HEX), TOKENS["UUID"](), to_base64(f"cursor:v2:{random_text(12)}")
    texts = [
        "token = self.next_token()\npassword = getpass.getpass()\nconnect(user=user, password=password)",
        "def login(password: str, api_key: Optional[str] = None, token=None): ...",
        "private_key: ed25519.Ed25519PrivateKey,\nsecret = os.environ['APP_SECRET']",
        "e.password=null;let t={ctrlKey:0,shiftKey:0,altKey:0,metaKey:0};o.key=r.C0.ESC+t",
        'API_KEY = "api_key"\nPASSWORD_FIELD = "user_password"\n"password": "Enter your password"',
        "API_KEY=your-api-key-here\nTOKEN=<token>\nSECRET=${SECRET}\nPASSWORD=changeme\npassword: '{{ vault_pw }}'",
        "ghp_" + "x" * 36 + " AKIA" + "IOSFODNN7EXAMPLE postgres://user:<password>@host https://host:8080?to=a@b",
        f"commit {digest[:40]}\nsha256:{digest}\nid: {uuid}\nkey: {uuid}\nintegrity sha512-{to_base64(digest)}",
        f'{{"id": "{cursor}", "publicKey": "{random_text(44)}"}}',
        "token_url = https://host.test/oauth2/token\nprivate_key: /etc/ssl/server1.key\nmax_tokens: 4096",
        "A key starts with -----BEGIN PRIVATE KEY----- and ends with -----END PRIVATE KEY-----.",
        private_key("CERTIFICATE") + private_key("PUBLIC KEY"),
        f'KMS_KEY={uuid}\n{{"ClientToken": "{uuid}", "Key": "photos/2026/{digest[:24]}.jpg"}}',
        "PWD=/home/ann\nOLDPWD=/srv2\ntests: 12 pass, 0 fail\nPASS: test_login_2fa\n--- PASS: TestParse2 (0.01s)",
    ]
    assert {text: found for text in texts if (found := guarded.scan(text))} == {}


def test_a_secret_behind_a_great_many_escapes_is_placed_exactly(guarded):
    before, token = "a%3Dsomething é " * 20_000 + "b%3D", github_token()
    assert [(f.start, f.end) for f in guarded.scan(before + token)] == [(len(before), len(before + token))]


@pytest.mark.parametrize("template", ["API_KEY=${API_KEY:-§}", '  DB_PASSWORD: "${DB_PASSWORD:-§}"', ": ${TOKEN:-§}"])
def test_a_variables_default_is_its_value(guarded, template):
    missed, tried = misses(guarded, [template], [lambda: random_text(32)] * 5)
    assert len(missed) <= 0.04 * tried, missed


@pytest.mark.parametrize("prefix", ["", "django-insecure-"])
@pytest.mark.parametrize("signs", ["$(", "%("])
def test_a_django_key_is_no_template(guarded, prefix, signs):
    key = prefix + random_text(24, "bcdfgjkqvwxz0123456789") + signs + random_text(24, "bcdfgjkqvwz0123456789")
    assert key[-24:] not in guarded.result(f"SECRET_KEY = '{key}'")


def test_folders_images_and_dependencies_are_no_credentials(guarded):
    commit = random_text(40, HEX)
    texts = [
        "PWD=/Users/bob/src/app-2",
        "pwd: /mnt/c/Users/Bob2/x",
        f"    image: registry.example.com/acme/auth:{commit}",
        f"FROM acme/user-auth:{commit}",
        f'"next-auth": "github:acme/next-auth#{commit}"',
        "PASSWORD=${PASSWORD:-} TOKEN=${TOKEN:-$OTHER_TOKEN} SECRET=${SECRET:-${FALLBACK}}",
    ]
    assert [guarded.result(text) for text in texts] == texts
    assert commit not in guarded.result(f"/run/secrets/token:{commit}")


def test_a_command_loses_a_random_value_after_a_plain_key_flag(guarded):
    for secret in (TOKENS["UUID"](), random_text(32)):
        assert secret not in str(guarded.scanner.scrub_command(["server", "--key", secret, f"--key={secret}"]))
    ordinary = ["server", "--key", "customer_account_id", "--key", "/etc/ssl/private/server.pem"]
    assert guarded.scanner.scrub_command(ordinary) == ordinary


@pytest.mark.parametrize("template", ["API_KEY_BILLING={}", '"DB_PASSWORD_ADMIN": "{}"', "export TOKEN_EU='{}'\n"])
def test_a_variables_telling_word_need_not_be_its_last(guarded, template):
    secret = random_text(28) + "7x4Q"
    assert secret not in guarded.result(template.format(secret))
    for ordinary in (
        f"API_KEY_ID={secret}",
        "TOKEN_ENDPOINT=https://a.test/v2/token",
        "SECRET_LENGTH=MAX_SIZE_IN_BYTES",
    ):
        assert guarded.result(ordinary) == ordinary


@pytest.mark.parametrize("filler", ["%41", "\\u0041", "\\\\\\u0041", "%41.", "&quot;%3Dabcdefgh"])
@pytest.mark.parametrize("shift", range(0, 12, 3))
def test_escapes_without_a_space_are_read_across_blocks(guarded, filler, shift):
    token = github_token()
    before = "x" * shift + filler * (65_500 // len(filler)) + "%20"
    written = "".join(f"%{byte:02X}" for byte in token.encode())
    assert [(f.start, f.end) for f in guarded.scan(before + written)] == [(len(before), len(before + written))]
