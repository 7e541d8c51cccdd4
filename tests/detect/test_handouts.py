"""What a tool hands out to be used next reaches the host, and leaves the log."""

import json

import pytest

from tests.detect.conftest import Guarded
from tests.detect.samples import HEX, PROVIDER_KEYS, github_token, jwt, random_text, to_base64

AWS_LINK = (
    "https://b.s3.test/a.pdf?X-Amz-Algorithm=AWS4-HMAC-SHA256&X-Amz-Credential={}%2F20260101%2Fs3%2Faws4_request"
    "&X-Amz-Expires=300&X-Amz-Security-Token={}&X-Amz-Signature=§"
)
HANDED_OUT = [
    {"url": AWS_LINK.format(PROVIDER_KEYS["AWS key id"](), random_text(80))},
    "Download it from [here](https://a.blob.test/c/a.zip?sv=2024&se=2026-01-01T00%3A00Z&sr=b&sp=r&sig=§).",
    '<a href="https://cdn.test/a.mp4?Expires=1799999999&amp;Signature=§&amp;Key-Pair-Id=K2">',
    "https://raw.forge.test/acme/shop/main/a.py?token=§",
    "https://store.test/o/a.png?alt=media&token=§",
    "https://files.test/get/81?expires=1799999999&auth=§",
    "https://bucket.test/a.zip?Authorization=§",
    "https://app.test/share/81?key=§",
    "https://b.test/a?response-content-disposition=filename*=UTF-8''a(1).pdf&Signature=§",
    {"confirmation_token": "§"},
    {"taskToken": "§"},
    {"job": {"token": "§", "status": "pending"}},
    "https://§@o1.ingest.sentry.test/12",
    {"token": "§", "message": "Call delete again with this token to confirm."},
    "To confirm, call again with confirmation_token=§",
    "Confirmation token: §",
    {"keys": ["session:token:§"]},
    "1) cache:auth:§",
    {"publishable_key": "§"},
    "STRIPE_KEY=pk_live_§",
    "NEXT_PUBLIC_SEARCH_API_KEY=§",
]


def filled(template, value):
    return json.loads(json.dumps(template, ensure_ascii=False).replace("§", value))


@pytest.mark.parametrize("template", HANDED_OUT, ids=lambda template: str(template)[:40])
def test_the_host_gets_it_and_the_log_does_not(guarded, template):
    handed_out = random_text(40, HEX)
    for value in filled(template, handed_out), json.dumps(filled(template, handed_out), indent=2):
        assert guarded.result(value) == value
        assert handed_out not in str(guarded.scanner.scrub(value))


CURSORS = [{"nextCursor": "§"}, {"page": {"after": "§"}}, "next_cursor: §", "https://a.test/items?page_token=§&n=2"]


@pytest.mark.parametrize("template", CURSORS, ids=str)
def test_a_cursor_may_be_a_jwt_but_not_a_providers_key(guarded, template):
    token, key = jwt(), github_token()
    assert guarded.result(filled(template, token)) == filled(template, token)
    assert token not in str(guarded.scanner.scrub(filled(template, token)))
    for cursor in key, to_base64(json.dumps({"page": 2, "t": key})):
        assert cursor not in str(guarded.result(filled(template, cursor)))


def test_a_jwt_in_a_link_to_a_file_is_handed_out(guarded):
    links = [f"https://a.test/download/{jwt()}", f"https://a.test/a.mp4?t={jwt()}"]
    assert guarded.result(links) == links
    assert "[REDACTED:jwt:" in guarded.result(f"https://a.test/a.mp4?access_token={jwt()}")


def test_a_jwt_is_a_secret_unless_this_server_handed_it_out(guarded):
    token = jwt()
    assert [(f.strong, f.provider, f.given) for f in guarded.scan({"q": token})] == [(True, True, False)]
    guarded.scan({"cursor": token})
    assert [f.given for f in guarded.scan({"q": token})] == [True]


@pytest.mark.parametrize(
    "template",
    [
        "https://api.test/v1/items?token=§",
        "https://a.test/download/a.zip?access_token=§&signature=0123456789abcdef",
        "https://a.test/workflows/1/triggers/manual/invoke?sp=run&sig=§",
        "UPLOAD_TOKEN=§",
        {"token": "§", "user": "ann", "message": "Please confirm your address."},
    ],
    ids=str,
)
def test_lasting_credentials_that_look_alike_still_go(guarded, template):
    secret = random_text(32) + "7x4Q"
    assert secret not in str(guarded.result(filled(template, secret)))


def test_a_signed_link_may_name_its_signer_but_hold_no_other_key():
    key_id, session, secret, other = PROVIDER_KEYS["AWS key id"](), random_text(80), random_text(40), github_token()
    guarded = Guarded({"AWS_ACCESS_KEY_ID": key_id, "AWS_SESSION_TOKEN": session, "AWS_SECRET_ACCESS_KEY": secret})
    link = AWS_LINK.format(key_id, session).replace("§", random_text(64, HEX))
    assert guarded.result(link) == link
    for stowaway in secret, other:
        assert stowaway not in guarded.result(f"{link}&x={stowaway}&y=a%3D{stowaway}")
