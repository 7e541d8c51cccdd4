"""The other ways in which a server may read a name, a key, a path or a URI."""

import posixpath
import re
import unicodedata
from urllib.parse import unquote

# These patterns are plain character classes, so they cannot backtrack.
_UNREADABLE = re.compile("[\0\ud800-\udfff]")
_IGNORABLE = re.compile("[\t\n\r\u00ad\u0307\u200b-\u200f\u2060-\u2064\ufe00-\ufe0f\ufeff]")
_ORIGIN = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*+://[^/?#]*+")
_SUFFIX = re.compile("[?#]")
PADDING = "".join(map(chr, range(33)))
_DECODINGS = 3
DEFAULT_PORTS = {"http": 80, "https": 443, "ws": 80, "wss": 443, "ftp": 21, "ssh": 22}


def is_unreadable(text: str) -> bool:
    """C cuts a string at a NUL, and every language has its own idea of half a surrogate pair."""
    return "\0" in text if text.isascii() else _UNREADABLE.search(text) is not None


def fold(name: str) -> str:
    """Equal for names that a lenient parser takes for the same: case, normal form, padding, a NUL and what follows."""
    if name.isascii() and name.isprintable():
        return name.strip().lower()
    name = unicodedata.normalize("NFKD", name.partition("\0")[0])
    return unicodedata.normalize("NFKC", _IGNORABLE.sub("", name.upper().casefold())).strip()


def composed(text: str) -> str:
    return text if text.isascii() else unicodedata.normalize("NFC", text)


def trimmed(text: str) -> str:
    """Servers forgive the padding and the quotes that models put around a path."""
    return text.strip().strip("'\"")


def climbs(text: str) -> bool:
    return ".." in text and "/../" in f"/{text}/"


def normal_path(path: str) -> str:
    normal = posixpath.normpath(path)
    return normal[1:] if normal.startswith("//") else normal


def normalised(text: str) -> str:
    """A path, or the path of a URL, without dot segments and doubled slashes."""
    if "/" not in text:
        return text
    origin = _ORIGIN.match(text)
    if not origin:
        return normal_path(text)
    path, suffix = _split_suffix(unquote(text[origin.end() :]) if "%" in text else text[origin.end() :])
    return origin[0] + (path and normal_path(path)) + suffix


def name_readings(name: str) -> set[str]:
    """Folded spellings of a tool's or a prompt's name."""
    return {fold(name), fold(unquote(name))}


def uri_readings(uri: str) -> set[str]:
    """Folded spellings of everything that some server would take this URI for."""
    readings = set()
    for decoded in _decodings(uri):
        text = fold(decoded.strip(PADDING))
        for whole in {text, _with_plain_origin(text.replace("\\", "/"))}:
            for part in {whole, whole.partition("#")[0], _split_suffix(whole)[0]}:
                resolved = _without_dots(part)
                readings |= {part, resolved, resolved.rstrip("/"), resolved.rstrip("/") + "/"}
    return readings


def plain_uri(uri: str) -> str | None:
    """A URI without its query and fragment. None if it could lead out of the folder that it seems to be in."""
    *_, decoded = _decodings(uri)
    if is_unreadable(decoded) or unquote(decoded) != decoded:
        return None
    if climbs(_SUFFIX.sub("/", fold(decoded.strip(PADDING)).replace("\\", "/"))):
        return None
    return _split_suffix(uri)[0]


def _decodings(uri: str) -> list[str]:
    decodings = [uri]
    while len(decodings) <= _DECODINGS and (decoded := unquote(decodings[-1])) != decodings[-1]:
        decodings.append(decoded)
    return decodings


def _split_suffix(uri: str) -> tuple[str, str]:
    mark = _SUFFIX.search(uri)
    return (uri[: mark.start()], uri[mark.start() :]) if mark else (uri, "")


def _without_dots(uri: str) -> str:
    origin = _ORIGIN.match(uri)
    start = origin.end() if origin else uri.find(":") + 1
    path, suffix = _split_suffix(uri[start:])
    return uri[:start] + (path and normal_path(path)) + suffix


def _with_plain_origin(uri: str) -> str:
    """Drop what URL parsers drop: a user, a default port, a final dot, and the host and odd slashes of `file:`."""
    scheme, _, rest = uri.partition(":")
    if scheme == "file":
        return "file:///" + (rest[2:].partition("/")[2] if rest.startswith("//") else rest).lstrip("/")
    origin = _ORIGIN.match(f"{scheme}://{rest.lstrip('/')}" if scheme in DEFAULT_PORTS else uri)
    if not origin:
        return uri
    host, _, port = origin[0].rpartition("/")[2].rpartition("@")[2].partition(":")
    port = "" if port.lstrip("0") in ("", str(DEFAULT_PORTS.get(scheme))) else f":{port}"
    return f"{scheme}://{host.rstrip('.')}{port}{origin.string[origin.end() :]}"
