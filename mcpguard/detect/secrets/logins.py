"""Credentials known by the syntax around them: URLs, headers, cookies, commands and calls."""

import re
from collections.abc import Callable, Iterator

from mcpguard.detect.detector import Probe
from mcpguard.detect.findings import Category, Hit
from mcpguard.detect.search import Places, Regex
from mcpguard.detect.secrets.names import Sense, sense
from mcpguard.detect.secrets.values import Verdict, judge, judge_cookie, judge_login, looks_like_key, secret_hit
from mcpguard.regexes import lazy_re


def _probe(kind: str, anchor: str, pattern: str, verdict_on: Callable[[bytes, bytes], Verdict]) -> Probe:
    """`pattern` has two groups: the user, or nothing, and the secret."""
    regex = Regex(pattern)

    def find(text: bytes, places: Places) -> Iterator[Hit]:
        for match in regex.near(text, places, before=600, after=300):
            if verdict := verdict_on(match[2], match[1]):
                yield Hit(Category.SECRETS, kind, match.start(2), match.end(2), verdict is Verdict.STRONG, match[2])

    return Probe([anchor], find)


def _token(value: bytes, _user: bytes) -> Verdict:
    return judge(value, Sense.TOKEN)


_URL_TOKEN = Regex(r"://([\w-]{20,})@([\w.-]*)")


def _url_tokens(text: bytes, places: Places) -> Iterator[Hit]:
    """A token in the place of a URL's user. Sentry's is meant to be published."""
    for match in _URL_TOKEN.near(text, places, before=600, after=100):
        if judge(match[1], Sense.TOKEN) is Verdict.STRONG:
            yield Hit(Category.SECRETS, "url-token", match.start(1), match.end(1), b"sentry" not in match[2], match[1])


def _url_password(password: bytes, user: bytes) -> Verdict:
    # In `https://host:8080?to=me@there` the colon starts a port.
    return Verdict.ORDINARY if re.match(rb"\d{1,5}[?#,;]", password) else judge_login(password, user)


_USER = r"""[^\s:/"'`<>\\]"""
_PASSWORD = r"""[^\s/"'`\\]"""
_ARGUMENT = r"""[^\s"'`\\]"""
_OPEN = r"""(?:\\?["'])?"""
_SAME_LINE = r"[^\n]"
_QUOTED = r"""\\?["']([^\n"'\\]+)\\?["']"""
_READERS = (b"get", b"read", b"load", b"fetch", b"has", b"delete", b"access", b"require")  # these take a name

# A command, and the flag after which it takes a password.
_PASSWORD_FLAGS = {
    r"(?:mysql|mariadb)\w*": "-p",
    r"sshpass": "-p ?",
    r"(?:docker|podman|helm registry|az|oc|cf) login|mongo(?:sh|dump|restore|export|import)?": "-p ",
    r"redis-cli": "-a ",
    r"ldap(?:search|add|modify|delete|whoami)": "-w ",
    r"sqlcmd|bcp|ipmitool|mosquitto_[ps]ub|zip|unzip": "-P ",
    r"7za?": "-p",
    r"openssl": "-pass(?:in|out|word)? pass:",
    r"smbclient|rpcclient": r"-U ?[\"']?[^\s%]+%",
    r"htpasswd": r"-\w*b\w* \S+ \S+ ",
    r"net user": r"\w[\w.-]* ",
    r"ConvertTo-SecureString": "(?:-String )?",
    r"rabbitmqctl": r"(?:add_user|change_password) \S+ ",
}


def _after_flag(command: str, flag: str) -> Probe:
    options = rf"(?:{_SAME_LINE}*? )??" if flag.startswith("-") else ""
    anchor = rf"\b(?:{command}) (?:[^\n]{{0,160}} )?{flag}\S" if options else rf"\b(?:{command}) "
    return _probe(
        "password", anchor, rf"\b(?:{command}) {options}{flag}(){_OPEN}([^\s\"'`\\/-]{_ARGUMENT}*)", judge_login
    )


_COOKIE_LIST = Regex(
    r"""(?i)(?:cookies?\\?["']?\]? ?[:=,] ?|\bcurl\b(?:[^\n]|\\\r?\n)*? -b |--cookie[ =])"""
    r"""\$?\\?["']?([\w.%-]+=[^\n"'\\]+)"""
)
_COOKIE = lazy_re(rb"(?<![\w.%-])([\w.%-]++)=([^\s;,]++)")


def _cookie_lists(text: bytes, places: Places) -> Iterator[Hit]:
    for header in _COOKIE_LIST.near(text, places, before=600, after=20):
        yield from cookies(text, *header.span(1))


def cookies(text: bytes, start: int, end: int) -> Iterator[Hit]:
    """The credentials in `name=value; name=value`."""
    for cookie in _COOKIE.finditer(text, start, end):
        if verdict := judge_cookie(cookie[2], cookie[1]):
            yield secret_hit(cookie[2], cookie.start(2), Sense.TOKEN, verdict)


def _if_named(value: bytes, name: bytes) -> Verdict:
    meaning = sense(name.decode())
    return judge(value, meaning) if meaning >= Sense.TOKEN else Verdict.ORDINARY


def _password(value: bytes, _user: bytes) -> Verdict:
    return judge(value, Sense.PASSWORD)


DETECTORS = (
    _probe("url-password", rf"://{_USER}*:{_PASSWORD}+@", rf"://({_USER}*):({_PASSWORD}+)@[\w\[${{<%/]", _url_password),
    _probe("url-password", r"@(?:tcp|unix)\(", rf"(\w+):({_PASSWORD}+)@(?:tcp|unix)\(", judge_login),
    _probe("url-password", r"jdbc:oracle:", rf"jdbc:oracle:\w+:(\w+)/({_PASSWORD}+)@", judge_login),
    Probe([r"://[\w-]{20,}@"], _url_tokens),
    _probe("bearer-token", r"(?i)bearer [\w.~+/-]{16}", r"(?i)\bbearer ()([\w.~+/|-]{16,}=*)", _token),
    _probe(
        "password",
        r" (?:-u|--user|--proxy-user)[ =]\S{1,64}:",
        rf"\bcurl\b(?:[^\n]|\\\r?\n)*? (?:-u|--user|--proxy-user)[ =]{_OPEN}({_USER}+):({_ARGUMENT}+)",
        judge_login,
    ),
    _probe("credential", r" -u \S{16,128}:[\s\"']", rf" -u {_OPEN}()([\w+/=-]{{16,}}):(?:[\s\"']|$)", _token),
    *(_after_flag(command, flag) for command, flag in _PASSWORD_FLAGS.items()),
    _probe("password", r"\| ?(?:sudo )?chpasswd", rf"echo {_OPEN}([\w.-]+):({_ARGUMENT}+){_OPEN} ?\|", judge_login),
    _probe(
        "password",
        r"--password-stdin|sudo -S|--with-token|passwd --stdin",
        rf"(?:echo|printf) (?:-n )?(){_OPEN}({_ARGUMENT}+){_OPEN} ?\| ?"
        rf"{_SAME_LINE}*?(?:--password-stdin|sudo -S|--with-token|passwd --stdin)",
        judge_login,
    ),
    _probe(
        "credential",
        r"secrets? (?:set|create|put)|(?:put-secret-value|create-secret) ",
        rf"()secret{_SAME_LINE}*? (?:--body|-b|--value|--secret-string)[ =]{_OPEN}([^\s\"'`\\{{]+)",
        judge_login,
    ),
    _probe(  # the configuration of routers and switches
        "password",
        r"snmp-server community |(?:enable|username \S+(?: privilege \d+)?) (?:secret|password) |crypto isakmp key ",
        r"(?m)^ ?(?:snmp-server community|(?:enable|username \S+(?: privilege \d+)?) (?:secret|password)(?: \d)?"
        r"|crypto isakmp key) ()(\S+)",
        judge_login,
    ),
    _probe(
        "credential",
        r"""(?i)(?:password|secret|token|api_?key)\(\\?["'][^\s"']{6}""",
        rf"(\w+)\({_QUOTED}\)",
        lambda value, name: _if_named(value, name) if not name.lower().startswith(_READERS) else Verdict.ORDINARY,
    ),
    _probe(  # a Terraform variable
        "credential",
        r"""(?i)variable "\w*(?:pass|secret|token|key)\w*" \{""",
        rf"""variable "(\w+)" \{{[^{{}}]*?\bdefault *= {_QUOTED}""",
        _if_named,
    ),
    _probe(  # a Terraform output or variable that is declared sensitive
        "credential",
        r"sensitive *= true",
        rf"()\b(?:value|default) *= {_QUOTED}[^{{}}]*?\bsensitive *= true",
        judge_login,
    ),
    _probe(
        "credential",
        r"sensitive *= true",
        rf"()sensitive *= true[^{{}}]*?\b(?:value|default) *= {_QUOTED}",
        judge_login,
    ),
    _probe("credential", r"::add-mask::", rf"::add-mask::()({_ARGUMENT}+)", judge_login),
    _probe(
        "password",
        r"""type=\\?["']password""",
        rf"""type=\\?["']password\\?["'][^<>]*? value=(){_QUOTED}""",
        _password,
    ),
    _probe(
        "password-hash",
        r"\$(?:2[aby]|[156y]|apr1|argon2i?d?)\$[\w./$=,+]{20}",
        r"()(\$(?:2[aby]|[156y]|apr1|argon2i?d?)\$[\w./=,+]+\$[\w./$=,+]{20,})",
        lambda value, _user: Verdict.STRONG if looks_like_key(value) else Verdict.ORDINARY,
    ),
    Probe(
        [r"""(?i)cookies?\\?["']?\]? ?[:=,] ?\\?["']?[\w.%-]+=""", r""" (?:-b |--cookie[ =])\S{1,64}="""], _cookie_lists
    ),
    _probe(  # a line of a cookie jar
        "credential", r"\t(?:TRUE|FALSE)\t\d+\t", r"\t(?:TRUE|FALSE)\t\d+\t([^\s]+)\t([^\s]+)", judge_cookie
    ),
    _probe(
        "password",
        r"(?i)identified (?:with \w+ )?by ",
        r"""(?i)identified (?:with \w+ )?by ()\\?["']([^\s"'\\]+)""",
        judge_login,
    ),
    _probe(
        "password",
        r"(?i)(?:auth ?= ?|Auth|\.login|\.basic|\.authenticate|Credentials?)\([\"']"
        r"|getConnection\(|mysqli?(?:_connect)?\(|PDO\(",
        r"""(?i)(?:(?:auth ?= ?|Auth|\.login|\.basic|\.authenticate|Credentials?)\("""
        r"""|(?:getConnection|mysqli?(?:_connect)?|PDO)\([^\n,]+,\s*)["']([^\s"']+)["'],\s*["']([^\s"']+)["']""",
        _password,
    ),
    _probe(  # the two halves of an AWS key, side by side as in the file that the console hands out
        "aws-secret-access-key",
        r"A[KS]IA[A-Z0-9]{16}\W{1,6}[\w/+]{40}",
        r"(A[KS]IA[A-Z0-9]{16})[\s,:;|\"']{1,6}([A-Za-z0-9/+]{40,})",
        _token,
    ),
    _probe("password", r"sqlplus ", r"sqlplus (?:-\w+ )*(\w+)/([^\s@\"']+)", judge_login),
    _probe("password", r"WIFI:[TS]:", r"WIFI:[^\n]*?;P:()([^\n;]+);", judge_login),
    _probe("password", r"[\n >]AUTH \S", r"(?m)(?:^|> )AUTH (?:(\w+) )?(\S*\d\S*)\r?$", _password),
    _probe(  # a line of `.pgpass`
        "password",
        r":(?:5432|5433|6432):[\w*-]+:[\w.-]+:",
        rf":(?:5432|5433|6432):[\w*-]+:([\w.-]+):({_ARGUMENT}+)",
        judge_login,
    ),
)
