"""The address rules, as pure functions: nothing here opens a socket."""

import shlex
from ipaddress import IPv6Address

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcpguard.network import rules
from mcpguard.network.rules import Scope, destination
from tests.network.support import grants

PUBLIC = "93.184.215.14"
SCOPES = {
    Scope.LOOPBACK: "127.0.0.1 127.9.9.9 0.0.0.0 :: ::1 ::ffff:127.0.0.1 ::ffff:0.0.0.0",
    Scope.LINK_LOCAL: "169.254.169.254 ::ffff:169.254.0.1 fe80::1%eth0 fd00:ec2::254 100.100.100.200 168.63.129.16 "
    "64:ff9b::169.254.169.254 64:ff9b::127.0.0.1 2002:7f00:1:: 2002:a9fe:a9fe::1",
    Scope.PRIVATE: "10.0.0.1 172.16.0.1 192.168.1.1 100.64.0.1 0.1.2.3 192.0.0.192 198.18.0.1 224.0.0.1 "
    "255.255.255.255 fd12::1 fec0::1 ff0e::1 ::10.0.0.1 64:ff9b::10.0.0.1 64:ff9b:1::1 2002:c0a8:101:: 2001::1",
    Scope.PUBLIC: f"{PUBLIC} ::ffff:{PUBLIC} 64:ff9b::{PUBLIC} 172.32.0.1 2606:2800::1",
}


@pytest.mark.parametrize(("address", "scope"), [(a, scope) for scope, text in SCOPES.items() for a in text.split()])
def test_scope(address, scope):
    assert rules.scope(destination(address)) is scope


def opens(granted, name, address, port):
    address = destination(address)
    return rules.opens_address(granted, address, port) or bool(name and rules.opens_name(granted, name, address, port))


@pytest.mark.parametrize(
    ("grant", "name", "address", "port", "expected"),
    [
        ("api.example", "api.example", PUBLIC, 443, True),
        ("api.example", "api.example", PUBLIC, 80, True),
        ("api.example", "api.example", PUBLIC, 22, False),
        ("api.example:22", "api.example", PUBLIC, 443, False),
        ("api.example", None, PUBLIC, 443, False),
        ("api.example", "api.example", "10.0.0.1", 443, True),
        ("api.example", "api.example", "127.0.0.1", 443, False),
        ("api.example", "api.example", "169.254.169.254", 80, False),
        ("*.example", "a.b.example", PUBLIC, 443, True),
        ("*.example", "badexample", PUBLIC, 443, False),
        ("*.api.example", "api.example", PUBLIC, 443, False),
        ("*.example", "a.example", "10.0.0.1", 443, False),
        ("*", None, PUBLIC, 443, True),
        ("*", None, PUBLIC, 22, False),
        ("*:*", None, PUBLIC, 22, True),
        ("localhost:5432", None, "::1", 5432, True),
        ("localhost:5432", "any.example", "0.0.0.0", 5432, True),
        ("localhost:5432", None, "127.0.0.1", 5433, False),
        ("localhost", None, "169.254.169.254", 80, False),
        ("127.0.0.1", None, "127.0.0.2", 80, False),
        ("169.254.169.254", None, "::ffff:169.254.169.254", 80, True),
        ("[::ffff:10.0.0.1]:22", None, "10.0.0.1", 22, True),
    ],
)
def test_what_a_grant_opens(grant, name, address, port, expected):
    assert opens(grants(grant), name, address, port) is expected


@given(st.ip_addresses(v=4), st.sampled_from(["::ffff:{}", "64:ff9b::{}", "6to4"]))
def test_no_spelling_takes_a_wildcard_past_the_public_internet(address, form):
    spelled = str(IPv6Address(b"\x20\x02" + address.packed + bytes(10))) if form == "6to4" else form.format(address)
    assert opens(grants("*:*"), "a.example", spelled, 1) == opens(grants("*:*"), "a.example", str(address), 1)


@given(
    st.sampled_from(" ".join(SCOPES.values()).split()) | st.ip_addresses().map(str),
    st.sampled_from([None, "a.example"]),
    st.integers(1, 65535),
)
def test_the_suggested_flag_opens_what_was_refused(address, name, port):
    assert not opens([], name, address, port)
    _, grant = shlex.split(rules.missing_flag(name, destination(address), port))
    assert opens(grants(grant), name, address, port)


def test_wildcards_do_not_look_up_names_of_the_local_network():
    assert not rules.may_look_up(grants("*"), "intranet")
    assert rules.may_look_up(grants("intranet"), "intranet")


@pytest.mark.parametrize(
    ("granted", "host", "address", "expected"),
    [
        ("a.example", "a.example", PUBLIC, True),
        ("a.example", "b.example", PUBLIC, False),
        ("a.example b.example", "b.example", PUBLIC, True),
        ("a.example b.example:22", "b.example", PUBLIC, False),
        ("a.example", PUBLIC, PUBLIC, True),
        ("a.example", "10.0.0.1", PUBLIC, False),
        ("a.example", "localhost", PUBLIC, False),
        ("a.example *", "b.example", "10.0.0.1", False),
        (PUBLIC, "b.example", PUBLIC, False),
        ("localhost", "::1", "127.0.0.1", True),
        ("127.0.0.1", "localhost", "127.0.0.1", True),
        ("localhost", "b.example", "127.0.0.1", False),
        ("localhost b.example", "b.example", "127.0.0.1", True),
    ],
)
def test_which_site_a_connection_may_ask_for(granted, host, address, expected):
    assert rules.may_ask_for(grants(*granted.split()), host, destination(address), 443) is expected
