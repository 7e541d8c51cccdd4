"""The address rules, as pure functions: nothing here opens a socket."""

import shlex
from ipaddress import IPv6Address

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mcpguard.network import hosts
from mcpguard.network.access import Access, fits_under
from mcpguard.network.events import flag
from mcpguard.network.hosts import AddressScope, HostGrant, Target, destination
from tests.network.support import grants

PUBLIC = "93.184.215.14"
SCOPES = {
    AddressScope.LOOPBACK: "127.0.0.1 127.9.9.9 0.0.0.0 :: ::1 ::ffff:127.0.0.1 ::ffff:0.0.0.0",
    AddressScope.LINK_LOCAL: "169.254.169.254 ::ffff:169.254.0.1 fe80::1%eth0 fd00:ec2::254 100.100.100.200 "
    "168.63.129.16 64:ff9b::169.254.169.254 64:ff9b::127.0.0.1 2002:7f00:1:: 2002:a9fe:a9fe::1",
    AddressScope.PRIVATE: "10.0.0.1 172.16.0.1 192.168.1.1 100.64.0.1 0.1.2.3 192.0.0.192 198.18.0.1 224.0.0.1 "
    "255.255.255.255 fd12::1 fec0::1 ff0e::1 ::10.0.0.1 64:ff9b::10.0.0.1 64:ff9b:1::1 2002:c0a8:101:: 2001::1",
    AddressScope.PUBLIC: f"{PUBLIC} ::ffff:{PUBLIC} 64:ff9b::{PUBLIC} 172.32.0.1 2606:2800::1",
}


@pytest.mark.parametrize(("address", "scope"), [(a, scope) for scope, text in SCOPES.items() for a in text.split()])
def test_scope(address, scope):
    assert hosts.scope(destination(address)) is scope


def opens(granted, name, address, port):
    return Access(granted).may_connect(Target(destination(address), port, name))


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
        ("10.0.0.0/8:22", None, "10.9.9.9", 22, True),
        ("10.0.0.0/8", None, "11.0.0.1", 443, False),
        ("[fd00::/8]:22", None, "fd00::1", 22, True),
        ("0.0.0.0/0", None, "127.0.0.1", 80, False),
        ("0.0.0.0/0", None, "169.254.169.254", 80, False),
        ("fd00::/8", None, "fd00:ec2::254", 80, False),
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
    _, grant = shlex.split(flag(Access([]).grant_for(Target(destination(address), port, name))))
    assert opens(grants(grant), name, address, port)


def test_wildcards_do_not_look_up_names_of_the_local_network():
    assert not Access(grants("*")).may_look_up("intranet")
    assert Access(grants("intranet")).may_look_up("intranet")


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
    assert Access(grants(*granted.split())).may_request(host, Target(destination(address), 443)) is expected


@pytest.mark.parametrize(
    ("ceiling", "inside", "outside"),
    [
        (
            "*",
            f"* a.example *.example {PUBLIC} 2606:2800::1",
            "localhost a.localhost *.localhost intranet a.example:22",
        ),
        ("*:*", f"{PUBLIC}:22", "127.0.0.1 0.0.0.0 ::1 ::ffff:127.0.0.1 10.0.0.1 169.254.169.254 fd00::1 0.0.0.0/0"),
        ("localhost:*", "localhost:80 127.0.0.2:80 [::1]:80", "* a.localhost 10.0.0.1"),
        ("127.0.0.1", "0.0.0.0 ::ffff:127.0.0.1", "localhost 127.0.0.2"),
        ("10.0.0.0/8", "10.1.0.0/16 10.0.0.1", "0.0.0.0/0 11.0.0.1 a.example ::/0"),
        ("*.example", "a.example *.a.example", f"example * {PUBLIC}"),
    ],
)
def test_what_fits_under_a_ceiling(ceiling, inside, outside):
    fitting = [text for text in f"{inside} {outside}".split() if fits_under(grants(ceiling), HostGrant.parse(text))]
    assert fitting == inside.split()


NAMES = ["a.example", "b.a.example", "example", "intranet", "localhost", "a.localhost"]
ADDRESSES = " ".join(SCOPES.values()).split()
HOSTS = [*NAMES, "*", "*.example", "*.a.example", "*.localhost", "10.0.0.0/8", "0.0.0.0/0", "::/0", "127.0.0.0/8"]
GRANTS = st.builds(
    lambda host, port: HostGrant.parse(hosts.bracketed(host) + port),
    st.sampled_from(HOSTS) | st.sampled_from(ADDRESSES),
    st.sampled_from(["", ":443", ":22", ":*"]),
)
EVERY_GRANT = [HostGrant.parse(hosts.bracketed(host) + port) for host in HOSTS + ADDRESSES for port in ("", ":22")]
TARGETS = [Target(destination(each), port, name) for each in ADDRESSES for port in (443, 22) for name in (None, *NAMES)]


@settings(max_examples=60, deadline=None)
@given(st.lists(GRANTS, min_size=1, max_size=3))
def test_whatever_a_ceiling_admits_the_relay_would_allow_under_that_ceiling(ceiling):
    admitted = [grant for grant in EVERY_GRANT if fits_under(ceiling, grant)]
    roof, alone, enforced = Access(ceiling), Access(admitted), Access(admitted, [ceiling])
    assert all(roof.may_look_up(name) for name in NAMES if alone.may_look_up(name))
    for target in filter(alone.may_connect, TARGETS):
        # Only the relay can see that an exact name leads to a private address, so it has the ceiling too.
        is_known_at_the_start = target.name is None or hosts.scope(target.address) is not AddressScope.PRIVATE
        assert roof.may_connect(target) or not (is_known_at_the_start or enforced.may_connect(target))
        assert enforced.may_connect(target) or not roof.may_connect(target)
        assert all(roof.may_request(site, target) for site in NAMES if enforced.may_request(site, target))


@given(st.lists(GRANTS, max_size=3), st.sampled_from(TARGETS))
def test_a_suggested_grant_fits_the_ceiling_and_works_under_it(ceiling, target):
    if grant := Access([], [ceiling]).grant_for(target):
        assert fits_under(ceiling, grant)
        assert Access([grant], [ceiling]).may_connect(target)
