"""What a user can say about a file, and the largest files that are read."""

from collections.abc import Sequence
from dataclasses import dataclass

from markovshift._checks import check_choice, check_count

MAX_BYTES = 2**31  # once unpacked
MAX_LINE = 2**24  # bytes
MAX_PREAMBLE = 100_000  # blank lines and comments around the first rows
MAX_COLUMNS = 20_000
MAX_CELLS = 200_000_000

SEPARATORS = {"comma": ",", "semicolon": ";", "tab": "\t", "pipe": "|", "space": " "}
DECIMALS = {"point": ".", "comma": ","}


@dataclass(frozen=True)
class ReadOptions:
    """Settles what a file leaves open. None means that it is worked out from the file.

    Attributes
    ----------
    separator, decimal
        The character between cells, and the decimal mark.
    encoding
        A name that Python's codecs know, such as ``"cp1251"``.
    header
        The line that holds the column names; 0 if there is none.
    skip, skip_last
        How many lines at the start, and rows at the end, hold no data.
    sheet
        The name of a workbook's sheet.
    missing, keep
        More spellings of a missing value, such as ``"-999"``, and numbers that only look like one.
    clock
        The column that counts or times the rows, or ``"none"``.
    weights
        The column that says how many steps each row stands for.
    """

    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header: int | None = None
    skip: int = 0
    skip_last: int = 0
    sheet: str | None = None
    missing: Sequence[str] = ()
    keep: Sequence[str] = ()
    clock: str | None = None
    weights: str | None = None

    def __post_init__(self) -> None:
        for name, marks in [("separator", SEPARATORS), ("decimal", DECIMALS)]:
            given = getattr(self, name)
            if given is not None and given not in marks.values():
                object.__setattr__(self, name, marks[check_choice(f"--{name}", given, marks)])
        for name in ("header", "skip", "skip_last"):
            check_count(f"--{name}".replace("_", "-"), getattr(self, name) or 0)
        for name in ("missing", "keep"):
            if isinstance(given := getattr(self, name), str):
                object.__setattr__(self, name, [given])
        try:
            "".encode(self.encoding or "utf-8")
        except (LookupError, UnicodeError):
            raise ValueError(
                "--encoding must name a text encoding, such as cp1250, cp1251, shift-jis or "
                f"utf-16-le, got {self.encoding!r}"
            ) from None


def check_bytes(size: int) -> None:
    """Refuse a file that is too large to hold in memory."""
    if size > MAX_BYTES:
        raise ValueError(f"it holds more than {MAX_BYTES:,} bytes, the limit; thin it or split it")


def check_shape(rows: int, columns: int) -> None:
    """Refuse a table that is too large to hold in memory."""
    if columns > MAX_COLUMNS:
        raise ValueError(
            f"it has {columns:,} columns, and the limit is {MAX_COLUMNS:,}; "
            "a table has one row per step and one column per variable"
        )
    if rows * columns > MAX_CELLS:
        raise ValueError(
            f"it has {rows * columns:,} cells or more, and the limit is {MAX_CELLS:,}; "
            "thin it or split it"
        )
