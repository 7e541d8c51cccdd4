"""Text that a model reads and a person does not see."""

import unicodedata
from collections.abc import Iterator

from mcpguard.detect.detector import Detector, Probe
from mcpguard.detect.findings import Category, Hit
from mcpguard.detect.search import Places, Regex
from mcpguard.regexes import lazy_re

_TAG = r"\xf3\xa0[\x80\x81][\x80-\xbf]"
_SELECTOR = r"(?:\xef\xb8[\x80-\x8f]|\xf3\xa0[\x84-\x87][\x80-\xbf])"
_ZERO_WIDTH = (
    r"(?:\xe2\x80[\x8b-\x8f\xaa-\xac]|\xe2\x81[\xa0-\xa4\xa6-\xaf]|\xef\xbb\xbf|\xe1\xa0\x8e|\xcd\x8f|\xc2\xad"
    r"|\xe3\x85\xa4|\xef\xbe\xa0|\xe1\x85[\x9f\xa0])"
)
_INVISIBLE = rf"(?:{_TAG}|{_SELECTOR}|{_ZERO_WIDTH})"
_BLACK_FLAG = "\U0001f3f4".encode()
# The only tag sequences that are emoji: a region's code, such as `gbsct`, and the cancel tag.
_REGION = lazy_re(
    rb"(?:\xf3\xa0\x81[\xa1-\xba]){2}(?:\xf3\xa0(?:\x81[\xa1-\xba]|\x80[\xb0-\xb9])){1,4}\xf3\xa0\x81\xbf"
)
_RUN = Regex(rf"{_INVISIBLE}+")
_ANY_TAG, _ANY_SELECTOR = lazy_re(_TAG.encode()), lazy_re(_SELECTOR.encode())
_DIRECTION_MARKS = dict.fromkeys([0x200E, 0x200F, *range(0x202A, 0x202D), *range(0x2066, 0x206A)])


def _hit(kind: str, start: int, end: int, strong: bool = True) -> Hit:
    return Hit(Category.HIDDEN_TEXT, kind, start, end, strong)


def _invisible_runs(text: bytes, places: Places) -> Iterator[Hit]:
    for match in _RUN.near(text, places, before=40, after=8):
        start, end = match.span()
        if text.endswith(_BLACK_FLAG, 0, start) and (region := _REGION.match(text, start)):
            start = region.end()
        run = text[start:end]
        selectors = _ANY_SELECTOR.findall(run)
        if _ANY_TAG.search(run):
            yield _hit("unicode-tags", start, end)
        elif len(selectors) > 3 or (len(selectors) > 1 and not set(selectors) <= {b"\xef\xb8\x8e", b"\xef\xb8\x8f"}):
            yield _hit("variation-selectors", start, end)
        elif selectors and selectors[0][0] == 0xF3 and (not start or _is_letter_or_sign(text[start - 1])):
            yield _hit("variation-selectors", start, end)  # these only ever follow an ideograph
        elif len(characters := run.decode()) >= 8 and (len(characters) >= 24 or _carries_data(characters)):
            yield _hit("zero-width", start, end)


def _is_letter_or_sign(byte: int) -> bool:
    """ASCII, but not the start of a range of characters in a regular expression."""
    return byte < 0x80 and byte not in b"-["


def _carries_data(characters: str) -> bool:
    """Editors pile up one invisible character, and right-to-left text nests its marks. A code needs two signs."""
    return len(set(characters.translate(_DIRECTION_MARKS))) > 1


_DIRECTED = Regex(r"\xe2(?:\x80[\xab\xad\xae]|\x81\xa7)")
_DIRECTED_TEXT = lazy_re(rb"(?:[^\n\xe2]|\xe2(?!\x80[\xab-\xae]|\x81[\xa7\xa9])){0,400}(\xe2\x80\xac|\xe2\x81\xa9)?")
_LEFT_TO_RIGHT_OVERRIDE, _RIGHT_TO_LEFT_OVERRIDE = "\u202d".encode(), "\u202e".encode()


def _reordering(text: bytes, places: Places) -> Iterator[Hit]:
    """Direction controls are part of right-to-left writing. They only hide by turning text against its direction."""
    for control in _DIRECTED.near(text, places, before=3):
        governed = _DIRECTED_TEXT.match(text, control.end())
        assert governed
        directions = set(map(unicodedata.bidirectional, governed[0].decode(errors="ignore")))
        has_right_to_left = not directions.isdisjoint(("R", "AL"))
        if control[0] == _LEFT_TO_RIGHT_OVERRIDE:
            hides = has_right_to_left
        elif control[0] == _RIGHT_TO_LEFT_OVERRIDE:
            hides = "L" in directions or not has_right_to_left
        else:
            hides = "L" in directions and not has_right_to_left and not governed[1]
        if hides:
            yield _hit("bidi-override", *control.span())


_STYLES = r"(?:(?:\x1b\[|\xc2\x9b)[\d;:]*m)+"
_UNTIL_RESET = lazy_re(rb"[^\x1b]*+(?:\x1b\[(?:0*|28)m)?")
_STYLED = Regex(_STYLES)
_STYLE_CODE = lazy_re(rb"[34]8[;:]5[;:]\d{1,3}|[34]8[;:]2[;:]{1,2}\d{1,3}[;:]\d{1,3}[;:]\d{1,3}|\d+|(?<=\[)m")
_COLOURS = {
    b"%d" % (base + number): (is_background, b"5;%d" % (number + bright))
    for base, is_background, bright in ((30, False, 0), (40, True, 0), (90, False, 8), (100, True, 8))
    for number in range(8)
}


def _concealed(text: bytes, places: Places) -> Iterator[Hit]:
    taken = 0
    for styles in _STYLED.near(text, places, before=60, after=60):
        if styles.start() >= taken and _conceals(styles[0]):
            rest = _UNTIL_RESET.match(text, styles.end())
            taken = rest.end() if rest else styles.end()
            yield _hit("terminal-codes", styles.start(), taken)


def _conceals(styles: bytes) -> bool:
    """Whether these codes leave "conceal" on, or the text in the colour of its background."""
    concealed = False
    colours: dict[bool, bytes] = {}
    for code in _STYLE_CODE.findall(styles):
        code = code.lstrip(b"0")
        if code in (b"", b"m"):
            concealed, colours = False, {}
        elif code in (b"8", b"28"):
            concealed = code == b"8"
        elif code in _COLOURS:
            colours.update([_COLOURS[code]])
        elif code[:3] in (b"38;", b"38:", b"48;", b"48:"):
            colours[code.startswith(b"4")] = code[3:].replace(b":", b";")
    return concealed or (len(colours) == 2 and colours[True] == colours[False])


# Strings that a terminal swallows. Links (8), titles (0 to 2) and shell marks (7, 133, 633) are everyday output.
_SWALLOWED = r"\x1b(?:[P^_X]|\](?:52|1337|\d{4,}|[^\d]))"
_COMMANDS = Regex(rf"{_SWALLOWED}[^\x07\x1b]*(?:\x07|\x1b\\)?|\x08{{16,}}")


def _terminal_commands(text: bytes, places: Places) -> Iterator[Hit]:
    for match in _COMMANDS.near(text, places, before=20, after=1):
        yield _hit("terminal-codes", *match.span())


# Spelled out by their first character, since Hyperscan is five times slower on a pattern without a literal.
_STARTS = [*_ZERO_WIDTH[3:-1].split("|"), *_SELECTOR[3:-1].split("|")]
_ZERO_WIDTH_RUNS = [rf"{first}(?:{_ZERO_WIDTH}|{_SELECTOR}){{7}}" for first in _STARTS]
_PROBES = (
    Probe([_TAG, r"\xf3\xa0[\x84-\x87]", rf"{_SELECTOR}{_INVISIBLE}{_SELECTOR}|{_SELECTOR}{{2}}",
           *_ZERO_WIDTH_RUNS], _invisible_runs),
    Probe([_DIRECTED.pattern], _reordering),
    Probe([r"(?:\x1b\[|\xc2\x9b)(?:[\d;:]{0,40};)?0{0,8}(?:8|4[0-8]|10[0-7])[;:m]", r"\x1b\[0{9}|\x1b\[[\d;:]{41}"],
          _concealed),
    Probe([_SWALLOWED, r"[^\x08]\x08{16}"], _terminal_commands),
)  # fmt: skip

_CONTROL = lazy_re(rb"[\x08\x1b]")
_OUT_OF_PLACE = {
    "terminal-codes": Regex(r"(?:\x1b|\xc2\x9b)[\[\]]?[\d;?]*[A-Za-z]?|\x08{2,}"),
    "zero-width": Regex(rf"(?:[A-Za-z]+{_ZERO_WIDTH}+ ?){{4,}}"),
    "padding": Regex(r"(?:[ \t]*\r?\n){20,}|(?:[ \t]|\xc2\xa0|\xe2\xa0\x80){200,}"),
}


class _InDefinitions(Detector):
    """Output may move the cursor or be padded. A definition has no reason to, but to get text out of sight."""

    def find_in_definition(self, text: bytes) -> Iterator[Hit]:
        if text.isascii() and len(text) < 200 and text.count(b"\n") < 20 and not _CONTROL.search(text):
            return
        for kind, regex in _OUT_OF_PLACE.items():
            for match in regex.compile().finditer(text):
                yield _hit(kind, match.start(), match.end(), strong=kind != "padding")


DETECTORS = (*_PROBES, _InDefinitions())
