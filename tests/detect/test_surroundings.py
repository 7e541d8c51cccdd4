"""Secrets that only their surroundings name, and neighbours that must stay as they are."""

import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from tests.detect.conftest import Guarded
from tests.detect.samples import human_password, private_key, random_text, to_base64

S = "§"
STRUCTURES = [
    {"db_password": {"value": S, "sensitive": True, "type": "string"}},
    {"outputs": {"conn": {"sensitive": True, "type": "string", "value": S}, "region": {"value": "eu-west-1"}}},
    {"apiVersion": "v1", "data": {"anything": S}, "kind": "Secret", "metadata": {"name": "app"}},
    {"kind": "Secret", "metadata": {"name": "app", "labels": {"a": "b"}}, "stringData": {"dsn": S}},
    {"kind": "SecretList", "items": [{"metadata": {"name": "app"}, "data": {"url": S}, "type": "Opaque"}]},
    {"env": [{"name": "HOST", "value": "db2.internal"}, {"name": "DB_PASSWORD", "value": S}]},
    {"env": [{"value": S, "name": "SMTP_PASS"}]},
    [{"key": "DEPLOY", "variable_type": "env_var", "value": S, "masked": True}],
    {"Parameter": {"Name": "/prod/db", "Type": "SecureString", "Value": S, "Version": 3}},
    {"Parameters": [{"ParameterKey": "DBPassword", "ParameterValue": S}]},
    {"fields": [{"id": "x1", "type": "CONCEALED", "label": "root", "value": S}]},
    {"variables": {"sonar": {"isSecret": True, "value": S}}},
    {"value": S, "id": "https://acme.vault.azure.net/secrets/db/4387e9f3"},
    {"lease_duration": 0, "data": {"data": {"stripe": S}, "metadata": {"version": 2}}},
    {"values": {"init": S, "name": "db"}, "sensitive_values": {"init": True}},
    {"cookies": [{"name": "sid", "value": S, "domain": "a.test", "httpOnly": True}]},
    {"password": {"value": S}},
    {"passwords": {"ann": S}},
    {"secrets": {"stripe": S}},
    {"mot_de_passe": S},
    {"contraseñaAdmin": S},
    {"пароль": S},
    {"数据库密码": S},
]
ONLY_PARSED = [
    {"args": ["--verbose", "--db-password", S]},
    {"columns": [{"name": "id"}, {"name": "pwd"}], "rows": [[1, S]]},
    {"headers": {"Cookie": f"theme=dark; session={S}"}},
    {"headers": [{"name": "Set-Cookie", "value": f"sid={S}; Path=/"}]},
    {"name": "projects/1/secrets/db/versions/1", "payload": {"data": S}},
    {"attributes": {"result": S}, "sensitive_attributes": [[{"type": "get_attr", "value": "result"}]]},
    {"Name": "prod/mail", "SecretString": S},
    {"data": {"data": {"mail": S, "host": "db-7.eu1.internal"}, "metadata": {"version": 1}}},
    {"secrets": {"MAIL": {"raw": S, "note": ""}}},
    {"path": "/run/secrets/mail", "content": S},
    [{"keyName": "key1", "permissions": "FULL", "value": S}],
    {"primaryKey": S, "secondaryKey": None},
    {"unseal_keys_b64": [S]},
    {"name": "CI deploy key", "key": S},
    {"credentials": {"user": "ann", "key": S}},
    {"type": "random_password", "name": "db", "instances": [{"attributes": {"length": 16, "result": S}}]},
]
FORMS = {
    "JSON in text": json.dumps,
    "indented JSON": lambda value: json.dumps(value, indent=2, ensure_ascii=False),
    "JSON in a fence": lambda value: f"Found:\n```json\n{json.dumps(value, indent=2)}\n```\nDone.",
    "JSON in JSON": lambda value: json.dumps({"body": json.dumps(value)}),
}
LOOSE_FORMS = {
    "YAML": lambda value: yaml.safe_dump(value, allow_unicode=True, sort_keys=False),
    "YAML in a fence": lambda value: f"Here it is\n```\n{yaml.safe_dump(value, allow_unicode=True)}```\n",
    "YAML with CRLF": lambda value: yaml.safe_dump(value, allow_unicode=True).replace("\n", "\r\n"),
    "numbered YAML": lambda value: "".join(
        f"{n:6}\t{line}" for n, line in enumerate(yaml.safe_dump(value, allow_unicode=True).splitlines(True), 1)
    ),
    "lines of JSON": lambda value: f'{{"n": 1}}\n{json.dumps(value, ensure_ascii=False)}\n{{"n": 2}}',
    "JSON cut short": lambda value: json.dumps([value, "cut"], indent=2, ensure_ascii=False)[:-5],
    "Python": lambda value: f"result = {value!r}",
}


def filled(template, text):
    return json.loads(json.dumps(template, ensure_ascii=False).replace(S, text))


@pytest.mark.parametrize("template", STRUCTURES + ONLY_PARSED, ids=str)
def test_just_the_secret_goes_in_every_form(guarded, template):
    secret = random_text(12) + "7x4Q"
    value = filled(template, secret)
    redacted = guarded.result(value)
    marker = f"[REDACTED:{str(redacted).partition('[REDACTED:')[2].partition(']')[0]}]"
    assert redacted == filled(template, marker)
    for name, form in (FORMS | LOOSE_FORMS if template in STRUCTURES else FORMS).items():
        text = form(value)
        assert {text[f.start : f.end] for f in guarded.scan(text) if f.strong} == {secret}, name


def test_a_declared_secret_goes_however_plain_and_only_under_its_key(guarded):
    secret = {"kind": "Secret", "metadata": {"name": "admin"}, "stringData": {"admin": "admin"}}
    assert [(f.path, f.in_key) for f in guarded.scan(secret)] == [(("stringData", "admin"), False)]
    redacted = json.loads(guarded.result(json.dumps(secret)))
    assert redacted["metadata"] == {"name": "admin"} and redacted["stringData"]["admin"].startswith("[REDACTED:")


def test_only_the_secret_among_several_manifests_goes(guarded):
    value = to_base64("plain")
    documents = [{"kind": kind, "data": {"a": value}} for kind in ("ConfigMap", "Secret", "ConfigMap")]
    for text in yaml.safe_dump_all(documents), yaml.safe_dump({"items": documents}):
        assert guarded.result(text).count(value) == 2


UNCHANGED = [
    {"status": "pass", "p95_latency": 3},
    ["id", "password", "address_line1"],
    ["password", "address_line1_unicode"],
    ["/etc/passwd", "/etc/php8.2/php.ini"],
    {"required": ["password", "oauth2_scope"], "properties": {"password": {"type": "string"}, "oauth2_scope": {}}},
    {"properties": {"password": {"type": "string", "pattern": "^[a-z0-9]{8,}$", "description": "At least 8 signs"}}},
    {"name": "DB_PASSWORD", "valueFrom": {"secretKeyRef": {"name": "db-2", "key": "password"}}},
    {"password": "varchar(255)", "api_key": "String!", "db_password": "^[a-z0-9]{8,64}$"},
    {"kind": "ConfigMap", "data": {"mode": "fast4you"}},
    {"output": {"sensitive": False, "value": "vpc-0a1b2c3d4e5f67890"}},
    {"tokens": {"input": "12345678", "model": "gpt-4o-2024-08-06"}},
    {"password": "Mot de passe", "senha": "Senha", "password_hint": "Use 12+ characters"},
    {"secrets": [{"name": "NPM_TOKEN", "created_at": "2026-01-01T10:00:00Z"}]},
    {"cookies": [{"name": "theme", "value": "dark", "domain": "a.test", "path": "/"}]},
]


@pytest.mark.parametrize("value", UNCHANGED, ids=str)
def test_neighbours_of_telling_words_stay(guarded, value):
    for form in lambda same: same, *FORMS.values(), *LOOSE_FORMS.values():
        assert guarded.result(form(value)) == form(value)


@pytest.mark.parametrize(
    "text",
    [
        "secret := &corev1.Secret{",
        "token := oauth2.Token{AccessToken: t}",
        "password = var.db_password2",
        'Login successful for "JohnDoe42"',
        "Rotate the secret\n466bcbd3d7e57f29b491cf38c69ce7124ec35a3f\n",
        "secret = v1beta1.SecretSpec{}",
        "Authorization: AWS4-HMAC-SHA256 Credential=${ID}/20260101/eu-west-1/s3/aws4_request",
        'headers = {"Authorization": f"Bearer {token2}"}',
        "password_hash = hashlib.pbkdf2_hmac('sha256', password, salt, 100000)",
        "The password is stored in /etc/app2/secret.conf",
        "The password policy is ISO-27001 compliant",
        "Password for user ann was changed: 2026-01-01T10:00:00Z",
        "secretName: tls-cert-2026\nsecret: db-credentials-v2",
    ],
)
def test_code_and_prose_about_secrets_stay(guarded, text):
    assert guarded.result(text) == text


PASSWORD_TEXTS = [
    "mot_de_passe=§",
    "Le mot de passe est §.",
    "Das Passwort für den Server lautet §",
    "DB_KENNWORT: §",
    "senha_banco = '§'",
    "Пароль: §",
    "密码是§，请保密",
    "パスワード：§",
    "The password for the staging database is §, do not share it",
    "I reset the root password to § yesterday",
    "New temporary password (valid 24h): §",
    "Log in with admin / § at the portal",
    "credentials are admin:§",
    "login failed for user 'ann' with password '§'",
    "[init] GENERATED ROOT PASSWORD: §",
    "pw is §",
    "bindpw §",
    '- textbox "Password" [ref=e5]: §',
    'cy.get("#password").type("§")',
    "user=ann pass=§",
    "ldapsearch -x -D cn=admin -w § -b dc=a",
    "sqlcmd -S db -U sa -P '§'",
    "openssl pkcs12 -in a.p12 -passin pass:§",
    "echo 'ann:§' | chpasswd",
    "echo '§' | docker login -u ann --password-stdin",
    "htpasswd -bc users ann §",
    "keytool -list -storepass §",
    "wget --http-password=§ https://a.test",
    "nmcli dev wifi connect Home password §",
    '$p = ConvertTo-SecureString "§" -AsPlainText',
    'DriverManager.getConnection(url, "app", "§");',
    'new mysqli("db", "app", "§", "shop");',
    'dataSource.setPassword("§");',
    'smtp.PlainAuth("", "ann@a.test", "§", "mail.a.test")',
    'server.login(sender, "§")',
    'if (password === "§") {',
    'password.equals("§")',
    'private static final char[] PASSWORD = "§".toCharArray();',
    "const dbPassword: string = '§';",
    'let password = String::from("§");',
    'var password = []byte("§")',
    'password = SecretStr("§")',
    'static NSString *const kPassword = @"§";',
    'const char password[] = "§";',
    "ENV.fetch('DB_PASSWORD') { '§' }",
    'os.environ.get("DB_PASSWORD", default="§")',
    'password <- "§"',
    "await page.fill('#password', '§');",
    '@Value("${db.password:§}")',
    'variable "db_password" {\n  type    = string\n  default = "§"\n}',
    '<input type="password" name="p" value="§">',
    '<property name="password"><value>§</value></property>',
    "<key>Password</key>\n<string>§</string>",
    "<password><![CDATA[§]]></password>",
    "<tr><td>Password</td><td>§</td></tr>",
    "name,value\nsmtp_password,§\n",
    "USER    PASSWORD        ROLE\nann     §     admin\n",
    "Key         Value\n---         -----\npassword    §\n",
    "NEO4J_AUTH=neo4j/§",
    "BASIC_AUTH=admin:§",
    "ADMIN_LOGIN=admin:§",
    "WIFI:T:WPA;S:Home;P:§;;",
    "AUTH default §",
    "$ cat /run/db_password\n§\n",
    '1) "requirepass"\n2) "§"',
    'output "conn" {\n  value     = "§"\n  sensitive = true\n}',
    'echo "::add-mask::§"',
    "sqlplus scott/§@orcl",
]
TOKEN_TEXTS = [
    "curl -b 'session=§' https://a.test",
    "Cookie: theme=dark; _app=§; lang=en",
    'document.cookie = "auth=§; path=/"',
    ".a.test\tTRUE\t/\tTRUE\t1799999999\tsid\t§",
    "Here is the API key for the billing service: §",
    "Use this token to authenticate: §",
    "rotated the webhook secret, the new one is §",
    "Unseal Key 1: §",
    "Your new API key:\n```\n§\n```",
    "gh secret set DEPLOY --body §",
    'headers.put("X-Api-Key", "§");',
    'jwt.sign(payload, "§")',
    'jwt.encode(claims, "§", algorithm="HS256")',
    'createHmac("sha256", "§")',
    'Fernet(b"§")',
    "define('NONCE_SALT', '§');",
    "HASH_SALT=§",
    "APP_KEY=base64:§",
    "ERLANG_COOKIE=§",
    "clave_api: §",
    "curl -u §: https://a.test",
    "my key for the weather service is §",
    'const string ApiKey =\n    "§";',
    '<meta name="api-key" content="§">',
]


@pytest.mark.parametrize("template", PASSWORD_TEXTS + TOKEN_TEXTS)
def test_secrets_go_from_commands_code_and_prose(guarded, template):
    makers = [lambda: random_text(28) + "7x4Q"] + [human_password] * (template in PASSWORD_TEXTS)
    secrets = [make() for make in makers for _ in range(5)]
    assert [secret for secret in secrets if secret in guarded.result(template.replace(S, secret))] == []


@pytest.mark.parametrize(
    "text",
    ["DB_PASSWORD=§", '{"password": "§"}', "JWT_SECRET=§-on-the-moon", 'passphrase: "§ purple rides again"'],
)
def test_a_chosen_password_needs_no_digit(guarded, text):
    assert "marmalade" not in guarded.result(text.replace(S, "marmalade"))


def test_a_private_web_key_loses_only_its_private_parts(guarded):
    key = {"kty": "EC", "crv": "P-256", "x": random_text(43), "d": random_text(43)}
    assert [finding.path for finding in guarded.scan(key)] == [("d",)]


def test_a_duplicate_key_in_json_text_hides_nothing(guarded):
    text = f'{{"a": {json.dumps(private_key())}, "a": "harmless"}}'
    assert "[REDACTED:private-key:" in guarded.result(text)


def test_a_listing_keeps_its_keys_and_a_list_of_api_keys_loses_them(guarded):
    rows = [{"key": random_text(40), "fileKey": random_text(22)} for _ in range(50)]
    assert guarded.scan(rows) == []
    assert sum(finding.strong for finding in guarded.scan([row | {"scopes": ["read"]} for row in rows])) == 50


WORDS = ["password", "token", "--token", "name", "value", "kind", "Secret", "data", "sensitive", "x7Kq92mZpL4wT3vB"]
words = st.sampled_from([*WORDS, 'a"b\\', "é\n😀", "", ":"])
data = st.recursive(
    words | st.booleans(), lambda inner: st.lists(inner, max_size=4) | st.dictionaries(words, inner, max_size=4)
)


@given(data, st.sampled_from([None, 2]), st.booleans())
def test_json_in_text_is_redacted_as_the_structure_is_and_no_key_changes(value, indent, ensure_ascii):
    guarded, value = Guarded(), {"a": value}
    assert not any(finding.in_key for finding in guarded.scan(value))
    text = json.dumps(value, indent=indent, ensure_ascii=ensure_ascii)
    alone, both = guarded.result(text), guarded.result({"text": text, "structuredContent": value})
    assert json.loads(alone) == json.loads(both["text"]) == both["structuredContent"] == guarded.result(value)
