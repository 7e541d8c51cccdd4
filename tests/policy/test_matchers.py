"""Each matcher's answer, read off its effect: yes satisfies `allow` and `deny`, unknown only `deny`, no neither."""

import os
from decimal import Decimal

import pytest

from tests.policy.support import World, effect, in_memory

YES, NO, UNKNOWN = "yes", "no", "unknown"


def answer(matcher, arguments, key="v", definition=None, **world):
    rule = {"tool": "t", "arguments": {key: matcher}}
    options = {"world": World(**world), "definition": definition}
    allows = effect(in_memory({"allow": [rule]}), "t", arguments, **options) == "allow"
    denies = effect(in_memory({"deny": [rule]}), "t", arguments, **options) == "deny"
    return {(True, True): YES, (False, True): UNKNOWN, (False, False): NO}[allows, denies]


CASES = [
    ("main", "main", YES),
    ("main", "Main", NO),
    ("main", 7, UNKNOWN),
    ("main", None, UNKNOWN),
    ("main", {"a": "b"}, UNKNOWN),
    ("main", "dev\0", UNKNOWN),
    ("main", "dev\udc80", UNKNOWN),
    ("main", " main ", UNKNOWN),
    ("main", '["main"]', UNKNOWN),
    ("main", '"m\\u0061in"', UNKNOWN),
    ("caf\u00e9", "cafe\u0301", UNKNOWN),
    ("a/", "a/", YES),
    (7, 7, YES),
    (7, Decimal("7.0"), YES),
    (7, 8, NO),
    (7, "7", UNKNOWN),
    (7, Decimal("7.0000000000000000001"), UNKNOWN),
    (2**53, 2**53 + 1, UNKNOWN),
    (1, True, UNKNOWN),
    (True, True, YES),
    (True, False, NO),
    (True, 1, UNKNOWN),
    (True, "true", UNKNOWN),
    ({"equals": None}, None, YES),
    ({"equals": None}, "x", NO),
    ({"one_of": ["a", "b"]}, "b", YES),
    ({"one_of": ["a", "b"]}, "c", NO),
    ({"one_of": ["a", 7]}, 7, YES),
    ({"one_of": ["a", 7]}, "7", UNKNOWN),
    ({"min": 1, "max": 10}, 10, YES),
    ({"min": 1, "max": 10}, Decimal("10.5"), NO),
    ({"min": 1, "max": 10}, 0, NO),
    ({"max": 10}, Decimal("10.00000000000000000001"), UNKNOWN),
    ({"max": 0}, Decimal("1e-999"), UNKNOWN),
    ({"max": 10}, 10**400, NO),
    ({"min": 10}, Decimal("1e999999"), YES),
    ({"max": 10}, "5", UNKNOWN),
    ({"max": 10}, True, UNKNOWN),
    ({"max_length": 3}, "äöü", YES),
    ({"max_length": 3}, "abcd", NO),
    ({"max_length": 3}, 1, UNKNOWN),
    ({"matches": "b+"}, "abc", YES),
    ({"matches": "a.c"}, "a\nc", YES),
    ({"matches": "^b"}, "abc", NO),
    ({"matches": "^/srv/"}, "/srv/../etc", UNKNOWN),
    ({"matches": "^/etc/"}, "/srv/..//etc/passwd", UNKNOWN),
    ({"matches": "^https://a.example/"}, "https://a.example/x/../y", YES),
    ({"matches": "^https://a.example/x/"}, "https://a.example/x/%2e%2E/y", UNKNOWN),
    ({"full_match": "a|ab"}, "ab", YES),
    ({"full_match": "[a-z]+"}, "abc\n", UNKNOWN),
    ({"full_match": "[a-z]+"}, "abc\nrm", NO),
    ({"glob": "**/*.pem"}, "key.pem", YES),
    ({"glob": "**/*.pem"}, "/nowhere/a\nb/key.pem", YES),
    ({"glob": "**/*.pem"}, "/nowhere/key.pem/.", UNKNOWN),
    ({"glob": "**/*.pem"}, "file:///nowhere/key%2Epem", UNKNOWN),
    ({"glob": "**/*.pem"}, "key.pem.txt", NO),
    ({"glob": "*.{pem,key}"}, "a.key", YES),
    ({"glob": "*.pem"}, "/nowhere/key.pem", UNKNOWN),
    ({"glob": ".env"}, "app/.env", UNKNOWN),
    ({"glob": "v[0-9].?"}, "v1.x", YES),
    ({"glob": "v[!0-9]"}, "v1", NO),
    ({"glob": "a\\*"}, "ab", NO),
    ({"glob": "*"}, "a/b", YES),
    ({"glob": "/nowhere/**"}, "/nowhere/a/b", YES),
    ({"glob": "/nowhere/**"}, "/nowhere/../etc", UNKNOWN),
    ({"glob": "/nowhere/**"}, "/nowhere-else", NO),
    ({"glob": "/nowhere/**"}, "a/b", UNKNOWN),
    ({"glob": "~/notes/*.md"}, "~/notes/a.md", YES),
    ({"glob": ["/nowhere/*", "*.md"]}, "a.md", YES),
    ({"glob": "https://*.example.com/**"}, "https://example.org?.example.com/", UNKNOWN),
    ({"under": "/nowhere/p"}, "/nowhere/p", YES),
    ({"under": "/nowhere/p/"}, "//nowhere/./p/a/../b", YES),
    ({"under": "/nowhere/p"}, "/nowhere/p-secret", NO),
    ({"under": "/nowhere/p"}, "/nowhere/p/../q", NO),
    ({"under": "/nowhere/p"}, "a", UNKNOWN),
    ({"under": "/nowhere/p"}, "", UNKNOWN),
    ({"under": "/nowhere/p", "base": "/nowhere"}, "p/a", YES),
    ({"under": "/nowhere/p", "base": "/nowhere/p"}, "../q", NO),
    ({"under": "/nowhere/p", "base": "/nowhere/p"}, "https://example.com/", UNKNOWN),
    ({"under": "/nowhere/p"}, "file:///nowhere/%70/a", UNKNOWN),
    ({"under": "/nowhere/p"}, "FILE://localhost/nowhere/p/a%20b", YES),
    ({"under": "/nowhere/p"}, "file:///nowhere/p/%2e%2e/q", UNKNOWN),
    ({"under": "/nowhere/p"}, "file:///nowhere/p/a?/../../q", UNKNOWN),
    ({"under": "/nowhere/p"}, "file://other/nowhere/p", UNKNOWN),
    ({"under": "/nowhere/p"}, "/nowhere/p/a\0", UNKNOWN),
    ({"under": "/nowhere/p"}, "/nowhere/p/" + "a/" * 3000, UNKNOWN),
    ({"under": "/nowhere/caf\u00e9"}, "/nowhere/cafe\u0301/a", UNKNOWN),
    ({"under": "~/p"}, "~/p/a", YES),
    ({"under": "~/p"}, "~other/p/a", UNKNOWN),
    ({"under": "/"}, "/a", YES),
    ({"host": "example.com"}, "HTTPS://Example.COM.:8443/a b?c@d", YES),
    ({"host": "example.com"}, "https://example.com.example.org/", NO),
    ({"host": "example.com"}, "https://example.org/example.com", NO),
    ({"host": "example.com"}, "https://example.com:/", UNKNOWN),
    ({"host": "example.com:8443"}, "https://example.com/", NO),
    ({"host": "example.com:443"}, "https://example.com/", YES),
    ({"host": "*.example.com"}, "https://a.b.example.com", YES),
    ({"host": "*.example.com"}, "https://example.com", NO),
    ({"host": "*.example.com"}, "https://badexample.com", NO),
    ({"host": "b\u00fccher.example"}, "https://B\u00dcCHER.example/", YES),
    ({"host": "192.0.2.0/24"}, "http://192.0.2.9/", YES),
    ({"host": "192.0.2.0/24"}, "http://192.0.3.9/", NO),
    ({"host": "2001:db8::1"}, "http://[2001:DB8:0::1]:80/", YES),
    *[
        ({"host": "example.com"}, url, UNKNOWN)
        for url in [
            "example.com/a",
            "//example.com/",
            "https:example.com",
            "https:///example.com",
            "https://example.com\\@example.org/",
            "https://example.org\\.example.com/",
            "https://user@example.com/",
            "https://example.com:x@example.org/",
            "https://exam\tple.com/",
            " https://example.com/",
            "https://example%2Ecom/",
            "https://example\u3002com/",
            "https://\uff45xample.com/",
            "https://fa\u00df.example/",
            "https://example.com:99999/",
            "https://example..com/",
            "file://example.com/etc/passwd",
            "javascript://example.com/%0Aalert(1)",
            "http://3221225985/",
            "http://0xc0.0.2.1/",
            "http://0300.0.2.1/",
            "http://192.0.513/",
            "http://[::ffff:c000:201]/",
            "http://[::ffff:192.0.2.1]/",
            "http://[fe80::1%25eth0]/",
        ]
    ],
]


@pytest.mark.parametrize(("matcher", "value", "expected"), CASES, ids=lambda case: ascii(case)[:40])
def test_answer(matcher, value, expected):
    assert answer(matcher, {"v": value}) == expected


@pytest.mark.parametrize(("matcher", "value", "expected"), CASES, ids=lambda case: ascii(case)[:40])
def test_not_swaps_yes_and_no_and_keeps_unknown(matcher, value, expected):
    inner = dict(matcher) if isinstance(matcher, dict) else {"equals": matcher}
    base = {"base": inner.pop("base")} if "base" in inner else {}
    if value == '"m\\u0061in"':  # only `deny` looks inside a JSON string that holds no list
        expected = NO
    assert answer({"not": inner, **base}, {"v": value}) == {YES: NO, NO: YES, UNKNOWN: UNKNOWN}[expected]


def test_tilde_is_unknown_where_the_server_has_another_home():
    assert answer({"under": "~/p"}, {"v": "~/p/a"}, home=None) == UNKNOWN


def test_symlinks(tmp_path):
    inside, outside = tmp_path / "inside", tmp_path / "outside"
    (outside / "deep").mkdir(parents=True)
    inside.mkdir()
    (inside / "out").symlink_to(outside / "deep")
    (outside / "in").symlink_to(inside)
    (outside / "notes.txt").symlink_to("key.pem")
    under = {"under": str(inside)}
    assert answer(under, {"v": f"{outside}/in/new"}) == YES
    assert answer(under, {"v": f"{inside}/out/new"}) == UNKNOWN
    assert answer(under, {"v": f"{inside}/out/../new"}) == UNKNOWN  # inside to Node, outside to the kernel
    assert answer({"under": f"{outside}/in"}, {"v": f"{inside}/new"}) == YES
    assert answer({"glob": f"{inside}/**"}, {"v": f"{inside}/out/new"}) == UNKNOWN
    assert answer({"glob": "**/*.pem"}, {"v": f"{outside}/notes.txt"}) == UNKNOWN


def test_a_path_that_cannot_be_resolved_is_unknown():
    world = World()
    world.resolve = lambda path: None
    policy = in_memory({"allow": [{"tool": "t", "arguments": {"v": {"under": "/"}}}]})
    assert effect(policy, "t", {"v": os.sep}) == "allow"
    assert effect(policy, "t", {"v": os.sep}, world=world) == "deny"


@pytest.mark.parametrize(
    ("key", "arguments", "expected"),
    [
        ("a.b", {"a": {"b": "x"}}, YES),
        ("a.b", {"a": {}}, NO),
        ("a.b", {"a": None}, NO),
        ("a.b", {"a": '{"b": "x"}'}, UNKNOWN),
        ("a.b", {"a.b": "x"}, UNKNOWN),
        ("a\\.b", {"a.b": "x"}, YES),
        ("a", {"a": ["x", ["x"]]}, YES),
        ("a", {"a": ["x", "y"]}, UNKNOWN),
        ("a", {"a": []}, NO),
        ("a.1", {"a": ["y", "x"]}, YES),
        ("a.*.b", {"a": [{"b": "x"}, {"b": "x"}]}, YES),
        ("a.*.b", {"a": {"k": {"b": "x"}}}, YES),
        ("a.*.b", {"a": [{"b": "x"}, {}]}, UNKNOWN),
        ("a.b", {"a": [{"b": "x"}]}, YES),
        ("**", {"a": {"b": ["x", 7, None]}}, YES),
        ("**", {"a": 7}, NO),
        ("**", {"a": "x", "b": "y"}, UNKNOWN),
        ("**", {"a": '{"b": ["x"]}'}, UNKNOWN),
        ("**", {"a": '{"b": "x", "b": "y"}'}, UNKNOWN),
        ("**", {"a": "[" * 100_000}, UNKNOWN),
        ("**.b", {"a": [{"c": {"b": "x"}}], "c": "y"}, YES),
        ("**.b", {"c": "x"}, NO),
        ("task", {"Task": "y"}, UNKNOWN),
        ("task", {"task": "x", "ta\u017f\u212a": "y"}, UNKNOWN),
        ("task", {"task\0z": "y"}, UNKNOWN),
        ("id", {"\u0131d": "y"}, UNKNOWN),
        ("id", {"\u0130D": "y"}, UNKNOWN),
        ("id", {"id": "x", "_id": "y"}, YES),
        ("a.*.b", {"a": [{"b": "x", "B": "y"}]}, UNKNOWN),
        ("a.b", {"a": {"b": "x"}, "A": {"b": "y"}}, UNKNOWN),
        ("**.b", {"a": {"B": "y"}}, UNKNOWN),
    ],
    ids=lambda case: ascii(case)[:40],
)
def test_keys(key, arguments, expected):
    assert answer("x", arguments, key) == expected


def test_an_absent_key_under_not_is_unknown_unless_optional():
    assert answer({"not": "x"}, {}) == UNKNOWN
    rule = {"tool": "t", "arguments": {"v": {"not": "x", "optional": True}}}
    assert effect(in_memory({"allow": [rule]}), "t") == "allow"
    assert effect(in_memory({"allow": [rule]}), "t", {"V": "x"}) == "deny"
    assert effect(in_memory({"deny": [rule]}), "t") == "allow"


def test_any_depth_tries_relative_paths_against_the_grants_and_the_working_directory():
    under = {"under": "/nowhere/p/secret"}
    assert answer(under, {"a": "secret/key"}, "**", grants=("/nowhere/p",)) == UNKNOWN
    assert answer(under, {"a": "secret/key"}, "**", cwd="/nowhere/p") == YES
    assert answer(under, {"a": "secret/key"}, "**") == NO
    assert answer(under, {"a": "File: notes", "b": "~5 minutes", "c": "a/../b" * 2000}, "**") == NO


@pytest.mark.parametrize(
    ("pattern", "host", "expected"),
    [
        *[
            ("localhost", host, UNKNOWN)
            for host in ("127.0.0.1", "127.9.9.9", "0.0.0.0", "[::1]", "[::]", "a.localhost")
        ],
        *[(pattern, "localhost", UNKNOWN) for pattern in ("127.0.0.1", "127.0.0.0/8", "::1", "127.0.0.2")],
        *[("169.254.0.0/16", host, UNKNOWN) for host in ("[64:ff9b::a9fe:a9fe]", "[2002:a9fe:a9fe::]")],
        ("localhost:3000", "127.0.0.1:3001", NO),
        ("localhost", "10.0.0.1", NO),
        ("*", "localhost", YES),
    ],
)
def test_another_spelling_of_a_host_is_unknown(pattern, host, expected):
    assert answer({"host": pattern}, {"v": f"http://{host}/"}) == expected


def test_any_depth_gives_host_only_what_looks_like_a_url():
    assert answer({"host": "example.com"}, {"a": "hello", "b": "// note", "c": "https://example.com"}, "**") == YES
    assert answer({"host": "example.com"}, {"a": " ht\ttps:\\\\example.com"}, "**") == UNKNOWN


@pytest.mark.parametrize(
    ("key", "schema", "expected"),
    [
        ("a.b", {"properties": {"a": {"properties": {"b": {}}}}}, YES),
        ("a.b", {"properties": {"real": {}}}, UNKNOWN),
        ("a.b", {"properties": {"a": {"properties": {"real": {}}}}}, UNKNOWN),
        ("a.b", {"properties": {"a": {"type": "object"}}}, YES),
        ("a.b", {"properties": {"a": {"properties": {}, "additionalProperties": {"type": "string"}}}}, YES),
        ("a.b", {"properties": {"a": {"anyOf": [{"$ref": "#/$defs/A"}]}}, "$defs": {"A": {"properties": {}}}}, UNKNOWN),
        ("a.b", {"$ref": "#", "properties": {"a": {"$ref": "#/properties/a"}}}, YES),
        ("**", {"properties": {"real": {}}}, UNKNOWN),
        ("**", {"properties": {"a": {}}}, YES),
    ],
)
def test_a_key_that_the_schema_lacks_is_a_decoy(key, schema, expected):
    assert answer("x", {"a": {"b": "x"}}, key, definition={"inputSchema": schema}) == expected


@pytest.mark.parametrize("matcher", [{"matches": "^(a+)+$"}, {"glob": "*a" * 30 + "b"}, {"host": "example.com"}])
def test_text_that_makes_other_engines_backtrack_gets_an_answer(matcher):
    assert answer(matcher, {"v": "a" * 200_000 + "!"}) != YES


def test_a_lists_item_is_selected_at_any_depth(load):
    policy = load('deny: [{tool: t, arguments: {"**.0": {equals: rm}}}]')
    commands = [["rm", "x"], ["echo", "rm"]]
    assert [effect(policy, "t", {"steps": [{"argv": argv}]}) for argv in commands] == ["deny", "allow"]
