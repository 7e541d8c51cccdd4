"""Finds the site that a connection asks for, so that a granted address is no way to the other sites behind it.

Bytes from the sandbox go in, and the bytes that may be sent on come out. No I/O.
"""

import re
from collections.abc import Callable

import h11

from mcpguard.sandbox.egress.tls import HelloReader

_LONGEST_HEAD = 256 * 1024
_TOKEN = frozenset(b"!#$%&'*+-.^_`|~0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz")
_POSTGRES_UPGRADES = (bytes.fromhex("0000000804d2162f"), bytes.fromhex("0000000804d21630"))  # to TLS, to GSSAPI
_HTTP2 = [b"PRI", b"*", b"HTTP/2.0"]
_AUTHORITY_END = re.compile(rb"[/?#]|$")


class Refused(Exception):
    """The connection must end. The message completes "Refused ..."."""


class Inspector:
    """Follows one connection. `check` gets each host named, and raises `Refused` for one that is not granted.

    `public_web` marks a port where only TLS and HTTP/1 are usual, so that what could pass for them is not let through.
    """

    def __init__(self, check: Callable[[str], None], *, public_web: bool = False) -> None:
        self._check = check
        self._public_web = public_web
        self._step: Callable[[bytes], bytes] | None = self._opening
        self._output = bytearray()
        self._held = bytearray()
        self._sent_early = 0
        self._hello = HelloReader()
        self._http = _request_parser()
        self._may_switch = False

    @property
    def finished(self) -> bool:
        """Whether the rest of the connection passes unread."""
        return self._step is None

    def feed(self, data: bytes) -> bytes:
        # Each step takes bytes, and returns those that are left for the next step.
        try:
            while data and self._step:
                data = self._step(data)
        except ValueError as error:
            raise Refused(str(error)) from None
        except h11.RemoteProtocolError:  # its message quotes the request, which may hold secrets
            raise Refused("a malformed HTTP request") from None
        output, self._output = self._output, bytearray()
        return bytes(output) + data

    def _opening(self, data: bytes) -> bytes:
        data, self._held = bytes(self._held) + data, bytearray()
        if data.startswith(_POSTGRES_UPGRADES):
            self._output += data[:8]
            return data[8:]
        is_tls = _is_tls(data, self._public_web)
        if is_tls is None:
            self._held += data
            return b""
        self._step = self._tls if is_tls else self._first_line
        return data

    def _tls(self, data: bytes) -> bytes:
        names = self._hello.feed(data)
        if names is None:
            return b""
        for name in names:
            self._check(_plain(name))
        self._step = None
        return bytes(self._hello.received)

    def _first_line(self, data: bytes) -> bytes:
        """Only a whole line shows whether this is HTTP. Its start goes ahead, since other protocols await a reply."""
        if not self._held:
            blank, data = data[: len(data) - len(data.lstrip())], data.lstrip()
            self._output += blank
        start, newline, _ = data.partition(b"\n")
        words = (self._held[:64] + start[:64]).split(maxsplit=1)
        if words and not _TOKEN.issuperset(words[0]):
            self._step = None
            return data
        if not newline:
            self._hold(data)
            self._output += data
            self._sent_early = len(self._held)
            return b""
        words = (self._held + start).split()
        if words == _HTTP2 and self._public_web:
            raise Refused("HTTP/2 without TLS, whose host cannot be checked")
        if words == _HTTP2 or not _is_request_line(words):
            self._step = None
            return data
        self._step = self._head
        data, self._held = bytes(self._held) + data, bytearray()
        return data

    def _head(self, data: bytes) -> bytes:
        if not self._held and not (data := data.lstrip(b"\r\n")):
            return b""
        searched = max(0, len(self._held) - 2)
        self._held += data
        ends = [at + len(end) for end in (b"\n\r\n", b"\n\n") if (at := self._held.find(end, searched)) >= 0]
        if min(ends, default=len(self._held)) > _LONGEST_HEAD:
            raise Refused("an HTTP request whose headers are too long")
        if not ends:
            return b""
        head, rest = bytes(self._held[: min(ends)]), bytes(self._held[min(ends) :])
        self._output += self._pass_head(self._parse(head), head)[self._sent_early :]
        self._held, self._sent_early, self._step = bytearray(), 0, self._body
        return self._body(rest)

    def _parse(self, head: bytes) -> h11.Request:
        self._http = _request_parser()
        self._http.receive_data(head)
        request = self._http.next_event()
        assert isinstance(request, h11.Request)
        headers = dict(request.headers)
        if b"\n " in head or b"\n\t" in head or {b"content-length", b"transfer-encoding"} <= headers.keys():
            raise Refused("an HTTP request that can be read in two ways")
        self._may_switch = b"upgrade" in headers or request.method == b"CONNECT"
        return request

    def _pass_head(self, request: h11.Request, head: bytes) -> bytes:
        named = [value for name, value in request.headers if name == b"host"]
        if not request.target.startswith(b"/") and request.target != b"*":
            named.append(_split_target(request.target)[0])
        for authority in named:
            self._check(_host(authority))
        return head

    def _body(self, data: bytes) -> bytes:
        if data:
            self._http.receive_data(data)
        while isinstance(event := self._http.next_event(), h11.Data):
            pass
        rest = b"" if event is h11.NEED_DATA else self._http.trailing_data[0]
        self._output += data[: len(data) - len(rest)]
        if event is not h11.NEED_DATA:
            # We do not see whether a switch was accepted, so what follows is judged like a new connection.
            self._step = self._opening if self._may_switch else self._head
        return rest

    def _hold(self, data: bytes) -> None:
        self._held += data
        if len(self._held) > _LONGEST_HEAD:
            if self._public_web:
                raise Refused("an HTTP request whose first line is too long")
            self._step = None


class Forwarder(Inspector):
    """Rewrites plain HTTP for the user's proxy, since most proxies refuse to tunnel to port 80."""

    def __init__(self, check: Callable[[str], None], default_host: str, authorization: bytes) -> None:
        super().__init__(check)
        self._default_host = default_host.encode()
        self._authorization = authorization
        self._step = self._head

    def _pass_head(self, request: h11.Request, head: bytes) -> bytes:
        # TRACE would echo the proxy's password, and after a switch the server would talk to the proxy unchecked.
        if self._may_switch or request.method.upper() in (b"TRACE", b"TRACK", b"CONNECT"):
            raise Refused("a TRACE, CONNECT or Upgrade request over plain HTTP through the proxy")
        super()._pass_head(request, head)
        host = _host(dict(request.headers).get(b"host", self._default_host))
        path = request.target if request.target.startswith(b"/") else _split_target(request.target)[1]
        url = b"http://%s/%s" % ((f"[{host}]" if ":" in host else host).encode(), path.removeprefix(b"/"))
        line = b"%s %s HTTP/%s\r\n" % (request.method, url, request.http_version)
        return line + self._authorization + head.partition(b"\n")[2]


def _request_parser() -> h11.Connection:
    return h11.Connection(h11.SERVER, max_incomplete_event_size=_LONGEST_HEAD)


def _is_tls(opening: bytes, public_web: bool) -> bool | None:
    """None while it is too early to tell."""
    if not 20 <= opening[0] <= 23 or opening[1:2] not in (b"", b"\3"):
        return False
    if len(opening) < 6:
        return None
    # Version 3.0 is also how the little-endian lengths 788 to 791 begin a MySQL or MongoDB message.
    return public_web or opening[2] != 0 or (opening[0], opening[5]) == (22, 1)


def _is_request_line(words: list[bytearray]) -> bool:
    """Generous: whatever a lenient web server might take for a request is then parsed strictly."""
    if len(words) == 2:
        return words[1].lower().startswith((b"http://", b"https://"))
    return len(words) > 2 and any(word[:5].upper() == b"HTTP/" for word in words[2:])


def _split_target(target: bytes) -> tuple[bytes, bytes]:
    """The authority and the rest of an absolute URL, or of CONNECT's host:port."""
    scheme, slashes, rest = target.partition(b"://")
    rest = rest if slashes and scheme.isalpha() else target
    end = _AUTHORITY_END.search(rest)
    assert end
    return rest[: end.start()], rest[end.start() :]


def _host(authority: bytes) -> str:
    host, colon, port = authority.rpartition(b":")
    host = host if colon and (port.isdigit() or not port) else authority
    return _plain(host[1:-1] if host.startswith(b"[") and host.endswith(b"]") else host)


def _plain(name: bytes) -> str:
    return name.lower().removesuffix(b".").decode("ascii", "backslashreplace")
