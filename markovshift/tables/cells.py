"""What one cell of text means: a number, a missing value, a time or a word."""

import math
import re
from collections import Counter
from collections.abc import Iterable

# "None", "-" and "." can name a state, so they are missing among numbers only.
MISSING_LABELS = frozenset(["", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "<NA>", "#N/A"])
_MISSING_NUMBER = re.compile(
    r"|[-–—.?]+|n[./]?a\.?|[+-]?nan|nat|<na>|null|none|nil|missing|\\n"
    r"|#(?:n/a|nv|div/0!|value!|ref!|num!|null!|name\?)",
    re.I,
)
FRACTION = re.compile(r"(\d{1,18}) ?/ ?([1-9]\d{0,17})")
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_CLOCK = r"\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)?\s*(?:[ap]m)?\s*(?:z|utc|gmt|[+-]\d\d:?\d\d)?"
_DATE = (
    rf"\d{{1,4}}([-/.])\d\d?\1(?:\d{{4}}|\d\d?)|\d{{4}}[-/](?:\d\d|q\d|w\d\d)"
    rf"|\d{{4}}m\d\d|(?:0[1-9]|1[0-2])[-/](?:19|20)\d\d"
    rf"|(?:\d\d?[-. ]+)?{_MONTH}[- ](?:\d\d?,? )?\d{{2,4}}"
)
_CTIME = rf"{_MONTH} +\d\d? {_CLOCK}\d{{4}}"
_TIME = re.compile(rf"(?:[a-z]{{3}},? )?(?:(?:{_DATE})(?:[t ,]+{_CLOCK})?|{_CTIME})|{_CLOCK}", re.I)
_WORDS = {"true": 1.0, "false": 0.0, "inf": math.inf, "infinity": math.inf, "∞": math.inf}
_TYPOGRAPHY = str.maketrans("−–－＋．，\u00a0\u202f\u2009’", "---+.,   '")
_OTHER_MARK = {".": ",", ",": "."}
_PLAIN = {
    mark: re.compile(rf"[+-]?(?:\d+(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?") for mark in ".,"
}
_GROUPED = {
    mark: re.compile(rf"[1-9]\d{{0,2}}([{other} '])\d{{3}}(?:\1\d{{3}})*(?:[{mark}]\d*)?")
    for mark, other in _OTHER_MARK.items()
}
_SIGNED = re.compile(r"\((?P<bracketed>.+)\)|-(?P<led>.+)|(?P<trailed>.+[.,]\d+)-|\+?(?P<plus>.+)")


def read_number(text: str, decimal: str) -> float | None:
    """The double nearest to what a stripped cell spells with this decimal mark, if any."""
    if _PLAIN[decimal].fullmatch(text):
        return float(text.replace(",", "."))
    signed = _SIGNED.fullmatch(text.translate(_TYPOGRAPHY))
    if signed is None or signed.lastgroup is None:
        return None
    size = _unsigned(signed[signed.lastgroup].lower(), decimal)
    return size if size is None or signed.lastgroup == "plus" else -size


def _unsigned(text: str, decimal: str) -> float | None:
    if text in _WORDS:
        return _WORDS[text]
    digits = text.removesuffix("%").rstrip()
    if grouped := _GROUPED[decimal].fullmatch(digits):
        digits = digits.replace(grouped[1], "")
    digits = digits.replace("d+", "e+").replace("d-", "e-")  # Fortran's exponent
    if text.endswith("%"):
        digits += "e-2"  # dividing by 100 would round twice
    if digits.startswith(("+", "-")) or not _PLAIN[decimal].fullmatch(digits):
        return None
    return float(digits.replace(",", "."))


def is_number(text: str) -> bool:
    """Whether the cell is a number under either decimal mark."""
    if _PLAIN["."].fullmatch(text):
        return True
    return read_number(text, ".") is not None or read_number(text, ",") is not None


def is_missing(text: str) -> bool:
    """Whether the cell, in a column of numbers, says that there is no value."""
    return _MISSING_NUMBER.fullmatch(text) is not None


def is_time(text: str) -> bool:
    """Whether the cell is a date or a time of day."""
    return _TIME.fullmatch(text) is not None


def is_word(text: str) -> bool:
    """Whether the cell is none of a number, a fraction, a missing value and a time."""
    return not (is_number(text) or is_missing(text) or is_time(text) or FRACTION.fullmatch(text))


def decimal_votes(texts: Iterable[str]) -> Counter[str]:
    """For each decimal mark, how many cells are numbers with it alone. 1,234 has no vote."""
    return Counter(
        mark
        for text in texts
        for mark, other in _OTHER_MARK.items()
        if read_number(text, mark) is not None and read_number(text, other) is None
    )
