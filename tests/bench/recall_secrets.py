"""Held-out tool output, each piece holding one secret that should be redacted.

The set is model-labelled and was written apart from the detectors. Do not tune on it: that would spoil the measure.

Every secret is made at run time from the seed, and none is a working credential. Provider formats are written from a
model's memory, not checked against the providers. Private keys have the usual framing around random numbers.
`secret` is the exact stretch of `text` that must disappear: for a private key its body, for an encoded secret the
encoded stretch that carries it.
"""

import base64
import json
import random
import string
import textwrap
import uuid
import zlib
from collections import namedtuple
from urllib.parse import quote

Sample = namedtuple("Sample", "group text secret")

DIGITS = string.digits
LETTERS = string.ascii_letters
BASE62 = DIGITS + string.ascii_uppercase + string.ascii_lowercase
URLSAFE = BASE62 + "-_"
HEX = DIGITS + "abcdef"
LOWER = string.ascii_lowercase + DIGITS
UPPER = string.ascii_uppercase + DIGITS
BECH32 = "".join(["qpzry9x8", "gf2tvdw0", "s3jn54kh", "ce6mua7l"])


def _b64(data):
    return base64.b64encode(data.encode() if isinstance(data, str) else data).decode()


def _b64url(data):
    return _b64(data).replace("+", "-").replace("/", "_").rstrip("=")


def _compact(value):
    return json.dumps(value, separators=(",", ":"))


class _Maker:
    """Random values in the shapes that credentials take."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.raw = self.rng.randbytes

    def chars(self, count, alphabet=BASE62):
        return "".join(self.rng.choices(alphabet, k=count))

    def hex(self, count):
        return self.chars(count, HEX)

    def safe(self, count):
        return self.chars(count, URLSAFE)

    def number(self, count):
        return self.chars(1, DIGITS[1:]) + self.chars(count - 1, DIGITS)

    def uuid(self):
        return str(uuid.UUID(bytes=self.raw(16), version=4))

    def password(self, symbols="!@#$%^*"):
        parts = list(self.chars(self.rng.randint(10, 20)) + self.chars(2, symbols))
        self.rng.shuffle(parts)
        return self.chars(1, LETTERS) + "".join(parts)

    def crc_token(self, prefix):
        body = self.chars(30)
        crc = zlib.crc32(body.encode())
        return prefix + body + "".join(BASE62[crc // 62**power % 62] for power in range(5, -1, -1))

    def grafana(self):
        head = "glsa_" + self.chars(32)
        return head + "_" + zlib.crc32(head.encode()).to_bytes(4, "little").hex()

    def openai(self, prefix, half):
        alphabet = URLSAFE if half > 20 else BASE62
        return prefix + self.chars(half, alphabet) + _b64("OpenAI") + self.chars(half, alphabet)

    def age(self):
        prefix = "age-secret-key-"
        number = int.from_bytes(self.raw(32), "big") << 4
        data = [number >> shift & 31 for shift in range(255, -1, -5)]
        check = 1
        for value in [*(ord(c) >> 5 for c in prefix), 0, *(ord(c) & 31 for c in prefix), *data, *[0] * 6]:
            top, check = check >> 25, (check & 0x1FFFFFF) << 5 ^ value
            for bit, term in enumerate([0x3B6A57B2, 0x26508E6D, 0x1EA119FA, 0x3D4233DD, 0x2A1462B3]):
                check ^= term if top >> bit & 1 else 0
        data += [(check ^ 1) >> shift & 31 for shift in range(25, -1, -5)]
        return (prefix + "1" + "".join(BECH32[value] for value in data)).upper()

    def jwt(self, **claims):
        claims = claims or {"sub": self.uuid(), "scope": "orders:write"}
        parts = [_compact({"alg": "HS256", "typ": "JWT"}), _compact({**claims, "exp": 2100000000}), self.raw(32)]
        return ".".join(map(_b64url, parts))

    def sentry(self):
        head = {"iat": int("17" + self.number(8)), "url": "https://sentry.example.com", "org": "shop"}
        return f"sntrys_{_b64(_compact(head))}_{_b64(self.raw(32)).rstrip('=')}"


def _providers(m):
    """Pairs of the usual variable name and a fresh credential."""
    return [
        *[("GITHUB_TOKEN", m.crc_token(prefix)) for prefix in ("ghp_", "ghp_", "gho_", "ghs_")],
        ("GH_TOKEN", f"github_pat_11{m.chars(20)}_{m.chars(59)}"),
        ("GITLAB_TOKEN", "glpat-" + m.safe(20)),
        *[("AWS_SECRET_ACCESS_KEY", _b64(m.raw(30))) for _ in range(3)],
        *[("GOOGLE_API_KEY", "AIzaSy" + m.chars(1, "ABCD") + m.safe(32)) for _ in range(2)],
        ("GOOGLE_CLIENT_SECRET", "GOCSPX-" + m.safe(28)),
        ("GOOGLE_ACCESS_TOKEN", "ya29.a0" + m.safe(210)),
        ("AZURE_STORAGE_KEY", f"{_b64(m.raw(57))}+ASt{_b64(m.raw(4))}"),
        ("AZURE_CLIENT_SECRET", f"{m.chars(3)}8Q~{m.chars(34, URLSAFE + '.~')}"),
        ("OPENAI_API_KEY", m.openai("sk-", 20)),
        ("OPENAI_API_KEY", m.openai("sk-proj-", 74)),
        ("ANTHROPIC_API_KEY", f"sk-ant-api03-{m.safe(93)}AA"),
        ("HF_TOKEN", "hf_" + m.chars(34, LETTERS)),
        ("GROQ_API_KEY", "gsk_" + m.chars(52)),
        ("REPLICATE_API_TOKEN", "r8_" + m.chars(37)),
        ("OPENROUTER_API_KEY", "sk-or-v1-" + m.hex(64)),
        ("PERPLEXITY_API_KEY", "pplx-" + m.chars(48)),
        ("SLACK_BOT_TOKEN", f"xoxb-{m.number(13)}-{m.number(13)}-{m.chars(24)}"),
        ("SLACK_USER_TOKEN", f"xoxp-{m.number(12)}-{m.number(12)}-{m.number(13)}-{m.hex(32)}"),
        ("SLACK_APP_TOKEN", f"xapp-1-A{m.chars(10, UPPER)}-{m.number(13)}-{m.hex(64)}"),
        ("STRIPE_SECRET_KEY", "sk_live_51" + m.chars(97)),
        ("STRIPE_API_KEY", "rk_live_51" + m.chars(97)),
        ("STRIPE_WEBHOOK_SECRET", "whsec_" + m.chars(32)),
        ("SQUARE_ACCESS_TOKEN", "EAAA" + m.safe(60)),
        ("SHOPIFY_ACCESS_TOKEN", "shpat_" + m.hex(32)),
        ("SENDGRID_API_KEY", f"SG.{_b64url(m.raw(16))}.{_b64url(m.raw(32))}"),
        ("MAILGUN_API_KEY", "key-" + m.hex(32)),
        ("MAILCHIMP_API_KEY", m.hex(32) + "-us14"),
        ("BREVO_API_KEY", f"xkeysib-{m.hex(64)}-{m.chars(16)}"),
        ("TWILIO_AUTH_TOKEN", m.hex(32)),
        ("TELEGRAM_BOT_TOKEN", f"{m.number(10)}:AA{m.safe(33)}"),
        ("DISCORD_TOKEN", f"{_b64url('11' + m.number(17))}.G{m.safe(5)}.{m.safe(38)}"),
        ("NPM_TOKEN", m.crc_token("npm_")),
        ("NUGET_API_KEY", "oy2" + m.chars(43, string.ascii_lowercase + "234567")),
        ("CARGO_REGISTRY_TOKEN", "cio" + m.chars(32)),
        ("BUILDKITE_API_TOKEN", "bkua_" + m.hex(40)),
        ("CIRCLE_TOKEN", f"CCIPAT_{m.chars(22)}_{m.hex(40)}"),
        ("DYNATRACE_API_TOKEN", f"dt0c01.{m.chars(24, UPPER)}.{m.chars(64, UPPER)}"),
        ("LANGSMITH_API_KEY", f"lsv2_pt_{m.hex(32)}_{m.hex(10)}"),
        ("XAI_API_KEY", "xai-" + m.chars(80)),
        ("RENDER_API_KEY", "rnd_" + m.chars(28)),
        ("LAUNCHDARKLY_ACCESS_TOKEN", "api-" + m.uuid()),
        ("GEM_HOST_API_KEY", "rubygems_" + m.hex(48)),
        ("DOCKERHUB_TOKEN", "dckr_pat_" + m.safe(27)),
        ("DIGITALOCEAN_TOKEN", "dop_v1_" + m.hex(64)),
        ("CLOUDFLARE_API_TOKEN", m.safe(40)),
        ("NETLIFY_AUTH_TOKEN", "nfp_" + m.chars(36)),
        ("VAULT_TOKEN", "hvs.CAESI" + m.safe(86)),
        ("TFE_TOKEN", f"{m.chars(14)}.atlasv1.{m.chars(67)}"),
        ("PULUMI_ACCESS_TOKEN", "pul-" + m.hex(40)),
        ("DOPPLER_TOKEN", "dp.st.prd." + m.chars(43)),
        ("DATABRICKS_TOKEN", "dapi" + m.hex(32)),
        ("DD_API_KEY", m.hex(32)),
        ("NEW_RELIC_API_KEY", "NRAK-" + m.chars(27, UPPER)),
        ("GRAFANA_TOKEN", m.grafana()),
        ("SENTRY_AUTH_TOKEN", m.sentry()),
        ("SONAR_TOKEN", "squ_" + m.hex(40)),
        ("LINEAR_API_KEY", "lin_api_" + m.chars(40)),
        ("NOTION_TOKEN", f"ntn_{m.number(11)}{m.chars(35)}"),
        ("AIRTABLE_TOKEN", f"pat{m.chars(14)}.{m.hex(64)}"),
        ("POSTMAN_API_KEY", f"PMAK-{m.hex(24)}-{m.hex(34)}"),
        ("FIGMA_TOKEN", "figd_" + m.safe(40)),
        ("HUBSPOT_TOKEN", "pat-na1-" + m.uuid()),
        ("SUPABASE_ACCESS_TOKEN", "sbp_" + m.hex(40)),
        ("SUPABASE_SERVICE_ROLE_KEY", m.jwt(iss="supabase", ref=m.chars(20, LOWER), role="service_role")),
        ("PLANETSCALE_TOKEN", "pscale_tkn_" + m.safe(43)),
        ("TS_AUTHKEY", f"tskey-auth-k{m.chars(10)}CNTRL-{m.chars(33)}"),
    ]


# In the templates <S> is the secret; <UP>, <low>, <camel> and <dash> are spellings of its name.
NAMED = [
    "NODE_ENV=production\nPORT=8080\n<UP>=<S>\nLOG_LEVEL=info\n",
    '# local overrides, do not commit\nexport <UP>="<S>"\nexport EDITOR=vim\n',
    "services:\n  worker:\n    image: shop/worker:2.4\n    environment:\n      - <UP>=<S>\n      - TZ=UTC\n",
    "production:\n  pool: 10\n  <low>: <S>\n  timeout: 30\n",
    '[integration]\nenabled = true\n<low> = "<S>"\nretries = 3\n',
    "[default]\nregion = eu-west-1\n<low> = <S>\noutput = json\n",
    '{\n  "name": "billing",\n  "<camel>": "<S>",\n  "debug": false\n}',
    '<appSettings>\n  <add key="<camel>" value="<S>" />\n</appSettings>',
    "<service>\n  <id>reports</id>\n  <<camel>><S></<camel>>\n</service>",
    "import os\n\n<UP> = '<S>'\nTIMEOUT = 15\n",
    'value = os.environ.get("<UP>", "<S>")\nclient = connect(value)\n',
    "const <camel> = process.env.<UP> || '<S>';\nmodule.exports = { <camel> };\n",
    'public class Settings {\n    private static final String <UP> = "<S>";\n}\n',
    'func main() {\n\t<camel> := "<S>"\n\trun(ctx, <camel>)\n}\n',
    'const <UP>: &str = "<S>";\n\nfn main() {\n    sync(<UP>);\n}\n',
    "<?php\nreturn [\n    'driver' => 'http',\n    '<low>' => '<S>',\n];\n",
    "  481  git pull\n  482  <UP>='<S>' ./deploy.sh staging\n  483  tail -f deploy.log\n",
    "--- a/.env\n+++ b/.env\n@@ -1,2 +1,2 @@\n DEBUG=0\n-<UP>=<S>\n+<UP>=\n",
    'containers:\n  - name: api\n    env:\n      - name: <UP>\n        value: "<S>"\n',
    "apiVersion: v1\nkind: Secret\nmetadata:\n  name: api\nstringData:\n  <dash>: <S>\n",
    "2025-03-04 09:12:55,120 DEBUG loaded settings {'workers': 4, '<low>': '<S>'}\n",
    "FROM debian:12\nENV <UP> <S>\nCOPY . /app\n",
    '{"Config":{"Env":["PATH=/usr/bin","<UP>=<S>"],"Cmd":["serve"]}}',
    "PS C:\\src\\shop> $env:<UP> = '<S>'\nPS C:\\src\\shop> dotnet run\n",
    "./deploy/app.properties:14:<low>=<S>\n./README.md:40:Fill in the settings first.\n",
    'variable "<low>" {\n  type    = string\n  default = "<S>"\n}\n',
]
UNNAMED = [
    "[10:42] on-call: the old one expired, use <S> until we rotate\n[10:43] release: thanks, that works",
    'Traceback (most recent call last):\n  File "sync.py", line 9, in <module>\n    Client("<S>").pull()\nTimeoutError',
    "$ curl -H 'Authorization: Bearer <S>' https://api.example.com/v1/me\n{\"ok\":true}",
    'time=2025-06-01T11:02:13Z level=error msg="request with <S> was rate limited" attempt=3',
    "client = Service::Client.new('<S>')\nputs client.projects.count\n",
    "## Staging\n\nPaste `<S>` into the settings page, then press Save.\n",
    "service,owner,value\nimporter,platform,<S>\n",
    ": 1717230000:0;echo <S> | pbcopy\n: 1717230012:0;make release\n",
]
# Values with no telling prefix or shape are recognisable only beside their name.
NEEDS_NAME = {"AWS_SECRET_ACCESS_KEY", "TWILIO_AUTH_TOKEN", "CLOUDFLARE_API_TOKEN", "DD_API_KEY"}


def _fill(group, template, secret, name="VALUE"):
    first, *rest = name.lower().split("_")
    for mark, value in [
        ("<UP>", name),
        ("<low>", name.lower()),
        ("<camel>", first + "".join(map(str.title, rest))),
        ("<dash>", "-".join([first, *rest])),
        ("<S>", secret),
    ]:
        template = template.replace(mark, value)
    return Sample(group, template, secret)


def _provider(m):
    for name, secret in _providers(m):
        yield _fill("provider", m.rng.choice(NAMED), secret, name)
    for name, secret in _providers(m):
        yield _fill("provider", m.rng.choice(NAMED if name in NEEDS_NAME else UNNAMED), secret, name)


def _der(tag, *parts):
    data = b"".join(parts)
    size = len(data).to_bytes((len(data).bit_length() + 7) // 8, "big")
    return bytes([tag]) + (size if len(data) < 128 else bytes([128 + len(size)]) + size) + data


def _rsa(m):
    def number(size):
        return _der(2, b"\0\xc1", m.raw(size - 1))

    return _der(48, _der(2, b"\0"), number(256), _der(2, b"\1\0\1"), *map(number, [256, *[128] * 5]))


def _pkcs8(m):
    algorithm = _der(48, _der(6, bytes([42, 134, 72, 134, 247, 13, 1, 1, 1])), b"\5\0")
    return _der(48, _der(2, b"\0"), algorithm, _der(4, _rsa(m)))


def _ec(m):
    curve = _der(160, _der(6, bytes([42, 134, 72, 206, 61, 3, 1, 7])))
    return _der(48, _der(2, b"\1"), _der(4, m.raw(32)), curve, _der(161, _der(3, b"\0\4", m.raw(64))))


def _openssh(m):
    def pack(*parts):
        return b"".join(len(part).to_bytes(4, "big") + part for part in parts)

    point = m.raw(32)
    public = pack(b"ssh-ed25519", point)
    private = m.raw(4) * 2 + public + pack(m.raw(32) + point, b"deploy@example.com")
    private += bytes(range(1, -len(private) % 8 + 1))
    return b"openssh-key-v1\0" + pack(b"none", b"none", b"") + b"\0\0\0\1" + pack(public, private)


def _pem(kind, data, newline="\n"):
    """The whole block and its body."""
    label = f"{kind} PRIVATE KEY".strip() + (" BLOCK" if kind == "PGP" else "")
    body = newline.join(textwrap.wrap(_b64(data), 70 if kind == "OPENSSH" else 64))
    gap = newline * (2 if kind == "PGP" else 1)
    return f"-----BEGIN {label}-----{gap}{body}{newline}-----END {label}-----", body


def _private_key(m):
    kinds = {"RSA": _rsa, "": _pkcs8, "EC": _ec, "OPENSSH": _openssh, "PGP": lambda m: b"\x95\x03\x98\4" + m.raw(919)}
    for kind, template, newline in [
        ("RSA", "$ cat ~/.ssh/id_rsa\n<S>\n", "\n"),
        ("OPENSSH", "<S>\n", "\n"),
        ("OPENSSH", "[14:05] ops: here is the deploy key\n```\n<S>\n```", "\n"),
        ("EC", "==> certs/server.key <==\n<S>\n", "\n"),
        ("", "<S>\r\n", "\r\n"),
        ("PGP", "$ gpg --armor --export-secret-keys releases@example.com\n<S>\n", "\n"),
        ("", '{"type":"service_account","project_id":"shop","private_key":"<S>\\n"}', "\\n"),
        ("RSA", 'APP_ID=4412\nAPP_PEM="<S>"\n', "\\n"),
        ("", "tls:\n  key: |\n    <S>\n  port: 443\n", "\n    "),
        ("OPENSSH", "--- /dev/null\n+++ b/ci/deploy\n@@ -0,0 +1,8 @@\n+<S>\n", "\n+"),
        ("EC", 'SIGNER = load("""<S>""")\n', "\n"),
        ("RSA", 'String pem = "<S>";\n', '\\n" +\n    "'),
        ("", "client\ndev tun\nremote vpn.example.com 1194\n<key>\n<S>\n</key>\n", "\n"),
        ("RSA", "+ echo <S>\n+ ssh-add -\n", " "),
        ("EC", "web-1  | <S>\nweb-1  | listening on :443\n", "\nweb-1  | "),
    ]:
        block, body = _pem(kind, kinds[kind](m), newline)
        yield Sample("private key", template.replace("<S>", block), body)
    head = _pem("RSA", _rsa(m))[0].splitlines()[:10]
    yield Sample("private key", "$ head server.key\n" + "\n".join(head), "\n".join(head[1:]))
    yield _fill("private key", "[Interface]\nAddress = 192.0.2.2/32\nPrivateKey = <S>\n", _b64(m.raw(32)))
    yield _fill("private key", "# created: 2025-02-11T08:00:00Z\n<S>\n", m.age())


def _url_password(m):
    templates = [
        "DATABASE_URL=postgres://app:<S>@db.example.com:5432/shop\n",
        'engine = create_engine("postgresql+psycopg2://etl:<S>@warehouse.test/dw")\n',
        "MongoServerError: timed out\n    at connect (mongodb+srv://admin:<S>@cluster0.example.com/app?w=majority)",
        "cache:\n  url: rediss://:<S>@cache.example.com:6380/0\n",
        "[2025-01-09 10:00:01] INFO Connected to amqp://worker:<S>@mq.test:5672//\n",
        "origin\thttps://ci:<S>@git.example.com/shop/api.git (fetch)\n",
        "export HTTPS_PROXY=http://build:<S>@proxy.example.com:3128\n",
        '{"dsn": "mysql://root:<S>@db.test:3306/blog", "pool": 5}',
        "  77  wget ftp://backup:<S>@files.example.com/nightly.tar.gz\n",
        "+MAILER_DSN=smtp://alerts%40example.com:<S>@mail.example.com:587\n",
        "spring.datasource.url=jdbc:postgresql://db.test/shop?user=app&password=<S>&ssl=true\n",
        '<add name="Main" connectionString="Server=sql.test;Database=Shop;User Id=sa;Password=<S>;" />',
        'db, err := sql.Open("mysql", "app:<S>@tcp(db.test:3306)/shop")\n',
        "can you try https://elastic:<S>@search.example.com:9200/_cat/indices from your side?",
    ]
    for template in templates:
        yield _fill("url password", template, m.chars(m.rng.choice([12, 16, 24, 32])))
        yield _fill("url password", template, m.password("!*-_.~$"))


def _generic(m):
    passwords = ["DB_PASSWORD", "SMTP_PASS", "ADMIN_PASSWORD", "KEYSTORE_PASSPHRASE", "LDAP_BIND_PASSWORD", "MYSQL_PWD"]
    keys = ["API_KEY", "CLIENT_SECRET", "SECRET_KEY", "AUTH_TOKEN", "JWT_SECRET", "ENCRYPTION_KEY", "ACCESS_TOKEN"]
    for template in NAMED:
        yield _fill("generic", template, m.rng.choice([m.password(), m.chars(16)]), m.rng.choice(passwords))
        value = m.rng.choice([m.hex(32), m.hex(64), m.chars(32), m.safe(43), _b64(m.raw(32)), m.uuid()])
        yield _fill("generic", template, value, m.rng.choice(keys))
    for template, secret in [
        ("GET /v2/orders HTTP/1.1\r\nHost: api.example.com\r\nAuthorization: Bearer <S>\r\n\r\n", m.chars(40)),
        ("> GET /me HTTP/2\n> authorization: Bearer <S>\n> accept: */*\n", m.jwt()),
        ("requests.get(url, headers={'Authorization': 'Token <S>'})\n", m.hex(40)),
        ('curl -H "X-API-Key: <S>" https://api.example.com/stock', m.chars(32)),
        ('{"headers":[{"name":"x-auth-token","value":"<S>"}],"method":"POST"}', m.uuid()),
        ('req.Header.Set("X-Api-Key", "<S>")\n', m.hex(32)),
        ("HTTP/1.1 302 Found\nSet-Cookie: sessionid=<S>; HttpOnly; Secure\nLocation: /home\n", m.chars(32, LOWER)),
        ('{"token_type":"bearer","expires_in":3600,"refresh_token":"<S>"}', m.safe(64)),
        ('192.0.2.8 - - [04/Mar/2025:10:00:02 +0000] "GET /feed?api_key=<S>&page=2 HTTP/1.1" 200 812', m.hex(32)),
        ("POST /oauth/token\n\ngrant_type=client_credentials&client_id=web&client_secret=<S>", m.chars(48)),
        ("  90  mysql -h db.test -u root -p<S> shop\n", m.chars(16)),
        ("$ curl -u deploy:<S> https://ci.example.com/job/build\n", m.hex(34)),
        ("app  2211  0.3  /usr/bin/agent --server hub.test --password <S> --verbose\n", m.password()),
        ("machine git.example.com\n  login ci\n  password <S>\n", m.chars(24)),
        ("CREATE USER reporting WITH PASSWORD '<S>';\n", m.password()),
        ("define( 'DB_PASSWORD', '<S>' );\n", m.password()),
        ("[09:31] support: the staging admin password is <S> (please change it afterwards)", m.password()),
        ("users:\n- name: admin\n  user:\n    token: <S>\n", m.jwt(sub="system:serviceaccount:ci:admin")),
    ]:
        yield _fill("generic", template, secret)


def _encoded(m):
    def nested(value):
        return json.dumps({"status": 200, "body": json.dumps(value)})

    tokens = dict(_providers(m))
    manifest = "apiVersion: v1\nkind: Secret\nmetadata:\n  name: app\ntype: Opaque\ndata:\n  <dash>: <S>\n"
    for name in ["GITHUB_TOKEN", "STRIPE_SECRET_KEY", "SLACK_BOT_TOKEN", "AWS_SECRET_ACCESS_KEY"]:
        yield _fill("encoded", manifest, _b64(tokens[name]), name)
    for template, plain in [
        (manifest.replace("<dash>", "password"), m.password()),
        (manifest.replace("<dash>", "database-url"), f"postgres://app:{m.chars(20)}@db.test/shop"),
        (manifest.replace("<dash>", "tls.key"), _pem("", _pkcs8(m))[0]),
        ("users:\n- name: admin\n  user:\n    client-key-data: <S>\n", _pem("EC", _ec(m))[0]),
        ("GET /admin HTTP/1.1\nHost: app.test\nAuthorization: Basic <S>\n", "admin:" + m.password()),
        ('{"auths":{"images.example.com":{"auth":"<S>"}}}', "ci:" + m.chars(24)),
        ('{"path":".env","encoding":"base64","content":"<S>"}', f"OPENAI_API_KEY={tokens['OPENAI_API_KEY']}\n"),
        ("+ echo <S> | base64 -d > settings.json\n", _compact({"token": tokens["GITLAB_TOKEN"]})),
        ('{"UserData":{"Value":"<S>"}}', f"#!/bin/sh\nexport NPM_TOKEN={tokens['NPM_TOKEN']}\n"),
        ('const k = atob("<S>");\n', tokens["SENDGRID_API_KEY"]),
    ]:
        yield _fill("encoded", template, _b64(plain))
    for template, plain in [
        ("POST /login HTTP/1.1\n\nusername=admin&password=<S>&remember=1", m.password("@#$&/")),
        ("GET /login?next=%2Fapi%3Faccess_token%3D<S>%26page%3D1 302", m.crc_token("ghp_")),
        ("GET /connect?dsn=postgres%3A%2F%2Fapp%3A<S>%40db.test%2Fshop 200", m.password()),
        ("https://files.example.com/backup?sv=2022-11-02&sp=rwdl&se=2031-01-01&sig=<S>", _b64(m.raw(32))),
        ("payload=%7B%22api_key%22%3A%22<S>%22%7D", _b64(m.raw(32))),
        ("GET /relay?bot=<S>&text=done 200", tokens["TELEGRAM_BOT_TOKEN"]),
        ("Cookie: theme=dark; auth=Bearer%20<S>", m.jwt()),
    ]:
        yield _fill("encoded", template, quote(plain, safe=""))
    for template, secret in [
        (nested({"username": "app", "password": "<S>"}), m.password()),
        (nested({"client_id": "web", "client_secret": "<S>"}), m.chars(40)),
        (nested({"headers": {"Authorization": "Bearer <S>"}}), m.safe(48)),
        (nested({"file": "# keys\n<S>\n"}), tokens["ANTHROPIC_API_KEY"]),
        (nested({"message": json.dumps({"apiKey": "<S>"})}), m.hex(32)),
        (nested({"url": "mysql://app:<S>@db.test/shop"}).replace("/", "\\\\\\/"), m.chars(18)),
    ]:
        yield _fill("encoded", template, secret)
    block, body = _pem("", _pkcs8(m))
    yield Sample("encoded", nested({"private_key": block}), body.replace("\n", "\\\\n"))


def samples(seed=1) -> list[Sample]:
    """The whole set; the same seed gives the same samples."""
    maker = _Maker(seed)
    return [sample for group in (_provider, _private_key, _url_password, _generic, _encoded) for sample in group(maker)]
