"""What a user can say about a file, and the largest files that are read."""

from dataclasses import dataclass

from markovshift._checks import check_choice, check_count

MAX_BYTES = 2**31  # once unpacked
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
    header
        The line that holds the column names; 0 if there is none.
    sheet
        The name of a workbook's sheet.
    missing
        One more spelling of a missing value, such as ``"-999"``.
    """

    separator: str | None = None
    decimal: str | None = None
    header: int | None = None
    sheet: str | None = None
    missing: str | None = None

    def __post_init__(self) -> None:
        for name, marks in [("separator", SEPARATORS), ("decimal", DECIMALS)]:
            given = getattr(self, name)
            if given is not None and given not in marks.values():
                object.__setattr__(self, name, marks[check_choice(f"--{name}", given, marks)])
        if self.header is not None:
            check_count("--header", self.header)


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
            f"it has {rows * columns:,} cells, and the limit is {MAX_CELLS:,}; thin it or split it"
        )
