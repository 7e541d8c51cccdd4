"""Credentials in columns and lists."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcpguard.detect.findings import Category
from tests.detect.conftest import Guarded
from tests.detect.samples import random_text

TABLES = [
    "user,password,note\nann,§,first\nbob,§,second",
    "\ufeffUser name,Password\r\nann,§\r\nbob,§\r\n",
    "Here are the users, as asked:\nuser,password\nann,§\nbob,§",
    "name,city\r\nann,Rome\r\n\r\nuser,password\r\nann,§\r\nbob,§",
    "api_key;owner\n§;ann\n§;bob\n",
    'name,url,password,note\n"a, b",https://a.test,§,"two\nlines, ""quoted"""\nc,,"§",',
    '"id","access token"\n"1","§"\n"2","§"',
    "Two rows, as asked:\nid\tclient_secret\n1\t§\n2\t§",
    "| User | Password |\n|---|---|\n| ann | `§` |\n| bob | § |\n\nMore text",
    " id | token \n----+-------\n  1 | §\n  2 | §\n(2 rows)",
    "+----+-----+\n| id | pwd |\n+----+-----+\n|  1 | § |\n|  2 | § |\n+----+-----+",
    "id|api_key|n\n1|§|2\n2|§|3",
    '{"columns": ["id", "password"], "rows": [[1, "§"], [2, "§"]]}',
    '[["api key","owner"],["§","ann"],["§",null]]',
    "INSERT INTO users (id, `password`, name) VALUES (1, '§', 'a, b'),\n(2, '§', NULL);",
    '{"apiKeys": ["§", "§"]}',
    '{"X-Api-Key":["§","§"]}',
    "PASSWORDS = [\n    '§',\n    '§',\n]",
    "auth:\n  tokens:\n    - §\n    - '§'\nport: 80",
]
ORDINARY = [
    "| Option | Type |\n|---|---|\n| user | string |\n| password | string |\n| ipv6Only2 | boolean |",
    "field,type\nuser,text\npassword,text\nsha256sum,text",
    "connect(\n    user, password, host\n    utf8mb4, sha256sum, base64url\n)",
    '[["user","ann"],["password","${PASSWORD}"],["base64url","yes"]]',
    '{"required":["user","password"],"enum":["base64url","sha256sum"]}',
    '{"tokens": ["the", "quick", "##ing", "internationalization"]}',
    '{"secrets": ["prod-database-2", "4c2a9f1e-7b3d-4e8a-9c5f-1d2e3f4a5b6c"]}',
    "id,next_page_token\n1,§",
    '{"columns":["id","password"],"rows":[[1,12345678]]}',
    "f({\n  password: a.password,\n  auth: b._auth || base64url,\n})",
    "f({\n  password: a._password || a.password,\n  auth: a._auth || base64url.x2,\n})",
    "Text:\n\tthe value of the token\n\t<tt>sha256sum_x86_64</tt>",
]


@pytest.mark.parametrize("template", TABLES)
def test_just_the_credentials_of_a_column_or_list_go(guarded, template):
    before, between, after = template.split("§")
    first, second = random_text(24), random_text(24)
    text = before + first + between + second + after
    for value in text, {"content": [{"type": "text", "text": text}]}:
        found = {text[finding.start : finding.end] for finding in guarded.scan(value) if finding.strong}
        assert found == {first, second}


@pytest.mark.parametrize("indent", [None, 2])
def test_structured_rows_lose_the_column_that_is_named(guarded, indent):
    table = {"columns": ["password", "etag"], "rows": [[random_text(20), random_text(20)] for _ in range(100)]}
    for redacted in guarded.result(table), json.loads(guarded.result(json.dumps(table, indent=indent))):
        assert all(row[0].startswith("[REDACTED:password:") for row in redacted["rows"])
        assert [row[1] for row in redacted["rows"]] == [row[1] for row in table["rows"]]


def test_a_password_that_is_a_word_leaves_only_the_log(guarded):
    text = "user,password\nann,monkey"
    assert guarded.result(text) == text
    assert guarded.scanner.scrub(text).startswith("user,password\nann,[REDACTED:password:")


@pytest.mark.parametrize("text", ORDINARY)
def test_what_only_looks_like_one_stays(guarded, text):
    assert not guarded.kinds(text.replace("§", random_text(24)), Category.SECRETS)


PIECES = [
    "password",
    "tokens",
    ",",
    "|",
    "\t",
    "\n",
    '"',
    "'",
    "[",
    "]",
    ":",
    "- ",
    " ",
    ") values (",
    "(",
    "x7Kq92mZpL4w",
]


@given(st.lists(st.lists(st.sampled_from(PIECES), max_size=30).map("".join), max_size=4))
def test_no_text_makes_a_finding_outside_its_string(strings):
    for finding in Guarded().scan(strings):
        assert 0 <= finding.start < finding.end <= len(strings[finding.path[0]])
