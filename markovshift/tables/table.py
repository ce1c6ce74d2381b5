"""A user's table: its cells as they were given, and each column as numbers or labels.

Every file and every Python object with named columns becomes a ``Table`` before anything is judged.
"""

import re
import shlex
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal
from unicodedata import normalize

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import is_complex_dtype, is_numeric_dtype

from markovshift._checks import Floats, Ints, suggestion
from markovshift.errors import Notice
from markovshift.tables.cells import (
    MISSING_LABELS,
    decimal_votes,
    is_missing,
    is_number,
    is_time,
    is_word,
    read_number,
)
from markovshift.tables.codes import FEW_LEVELS, among, find_code
from markovshift.tables.dates import written_times
from markovshift.tables.options import ReadOptions

Kind = Literal["number", "label", "time", "empty"]
Role = Literal["variable", "run", "clock", "weight", "index", "sampler output", "nested"]

_RARE_WORDS = 0.05  # a smaller share of words among numbers is a slip
_SAMPLE_ROWS = 2000
_NEAR_AN_END = 30  # rows, within which a title or a footer may lie
_DRESSED_NUMBER = re.compile(r"[^\w\s]{0,2}\s*\d[\d,]*[.,]\d+\s*\D{0,6}")


def name_key(name: str) -> str:
    """What is left of a column's name without its case and stray spaces."""
    return " ".join(normalize("NFKC", name).casefold().split())


def as_text(cell: object) -> str:
    """A cell without stray spaces, and a whole number without its ``.0``."""
    if isinstance(cell, bytes):
        cell = cell.decode(errors="backslashreplace")
    return cell.strip() if isinstance(cell, str) else str(cell).removesuffix(".0")


def listing(names: Sequence[str], most: int = 20) -> str:
    """Names for a message, cut short where there are many."""
    shown = ", ".join(name.replace("\n", " ") for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def counted(count: int, noun: str) -> str:
    """A count for a message, as in "1 run" or "4 runs"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def skipping(place: str, row: int, rows: int, header_line: int | None, skipped: int) -> str:
    """A clause with the options that leave out a faulty row near either end of a text.

    ``skipped`` rows are already left out at the end.
    """
    if header_line is None or min(row, rows - row) > max(_NEAR_AN_END, rows / 3):
        return ""
    if 2 * row >= rows:
        return f"; if the data end above it, pass --skip-last {skipped + rows - row}"
    header = f"--header {header_line} " if header_line else ""
    return f"; if the data start below it, pass {header}--skip {place.split()[-1]}"


def unique_names(header: Sequence[str] | None, width: int) -> list[str]:
    """A name for every column: its number where it has none, and a count where it is repeated."""
    names: dict[str, None] = {}
    for place, written in enumerate(header or [""] * width, start=1):
        name = base = written.strip() or f"column {place}"
        copy = 1
        while name in names:
            copy += 1
            name = f"{base} ({copy})"
        names[name] = None
    return list(names)


@dataclass(frozen=True, eq=False)
class Table:
    """What ``read_table`` and ``frame_table`` return.

    Attributes
    ----------
    name
        The file's name, for messages.
    cells
        A column is numbers where those were plain, and otherwise text as it was written.
        The index numbers the rows of the file's table, and survives ``take``.
    header
        The names as they were written, or None if the file has none.
    locate
        From an entry of the index to words such as ``"line 7"``.
    separator, decimal, header_line
        How a text was written. ``decimal`` is None where nothing tells, and ``header_line`` is 0
        without a header and None for what is not text.
    roles
        What the format, or the user, says that a column is. Nothing is guessed about those.
    in_memory
        It is a Python object: its types stand, and advice names no option of a command.
    parts
        For each entry of the index, its run, where the layout itself tells the runs apart.
    no_chain
        Why its rows are not the steps of a chain, where the format says so.
    matrix
        The sparse matrix whose entries it lists, if it does.
    """

    name: str
    cells: pd.DataFrame
    header: list[str] | None
    locate: Callable[[int], str] = lambda row: f"row {row + 1}"
    separator: str = ","
    decimal: str | None = "."
    header_line: int | None = None
    options: ReadOptions = field(default_factory=ReadOptions)
    roles: Mapping[str, Role] = field(default_factory=dict)
    in_memory: bool = False
    parts: Ints | None = None
    no_chain: str | None = None
    matrix: Any = None
    _parsed: dict[str, tuple[Floats, NDArray[np.bool_]]] = field(default_factory=dict, init=False)
    _kinds: dict[str, Kind] = field(default_factory=dict, init=False)
    _timed: dict[str, list[tuple[Floats, bool]]] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return len(self.cells)

    @cached_property
    def columns(self) -> list[str]:
        return self.cells.columns.tolist()

    @cached_property
    def series(self) -> dict[str, pd.Series]:
        """The columns of ``cells``, which builds one anew whenever it is asked."""
        return dict(self.cells.items())

    @cached_property
    def written(self) -> dict[str, str]:
        """Each column's name as the header has it, which may be empty or repeated."""
        return dict(zip(self.columns, map(str.strip, self.header or self.columns), strict=True))

    @cached_property
    def _by_key(self) -> dict[str, list[str]]:
        groups: dict[str, list[str]] = {}
        for name, written in self.written.items():
            groups.setdefault(name_key(written or name), []).append(name)
        return groups

    def place(self, row: int) -> str:
        """Where the row at this position stands in the file."""
        return self.locate(self.cells.index[row])

    def take(self, rows: slice | Ints | NDArray[np.bool_]) -> "Table":
        """The table of these rows."""
        return replace(self, cells=self.cells.iloc[rows])

    def declare(self, roles: Mapping[str, Role]) -> "Table":
        """The table with more that is known of its columns."""
        return replace(self, roles={**self.roles, **roles})

    def with_role(self, role: Role) -> str | None:
        """The last column that was declared to have this role."""
        return next((name for name in reversed([*self.roles]) if self.roles[name] == role), None)

    def notice(self, message: str) -> None:
        warnings.warn(f"{self.name}: {message}", Notice, stacklevel=2)

    def find(self, name: str) -> str | None:
        """The column that has this name, in any case, if there is one."""
        alike = self._by_key.get(name_key(name), [name] if name in self.written else [])
        matches = [column for column in alike if self.written[column] == name] or alike
        if len(matches) > 1:
            raise ValueError(f"{self.name}: more than one column is named {name!r}; rename one")
        return matches[0] if matches else None

    def column(self, name: str) -> str:
        """The column that a user means by a name, or by a number counted from 1."""
        if (found := self.find(name)) is not None:
            return found
        if name.strip() in map(str, range(1, len(self.columns) + 1)):
            return self.columns[int(name) - 1]
        remedy = "" if self.header else "; no header was found, so give a number"
        raise ValueError(self.lacks(name) + (remedy or suggestion(name, self.columns)))

    def lacks(self, name: str) -> str:
        """The message for a column that is not there."""
        return (
            f"{self.name}: there is no column {name!r}; the columns are {listing(self.columns, 60)}"
        )

    def kind(self, name: str) -> Kind:
        """What a column holds. Numbers with a stray word are numbers, and fail when read."""
        if name not in self._kinds:
            self._kinds[name] = self._kind(name)
        return self._kinds[name]

    def _kind(self, name: str) -> Kind:
        column = self.series[name]
        if is_numeric_dtype(column):
            return "empty" if column.array.isna().all() else "number"
        if self.in_memory and column.isna().all():
            return "empty"
        if column.dtype.kind in "mM":
            return "time"
        codes, texts = self._distinct(name, step=1 + len(self) // _SAMPLE_ROWS)
        if all(map(is_missing, texts)):
            codes, texts = self._distinct(name)
        counts = pd.Series(np.bincount(codes, minlength=len(texts)), index=texts)
        counts = counts[[not is_missing(text) for text in texts]]
        if counts.empty:
            return "label" if self.in_memory else "empty"
        alone = self.in_memory and len(self.columns) == 1
        if not alone and counts[counts.index.map(is_time)].sum() > counts.sum() / 2:
            return "time"
        return "label" if self.in_memory or _are_labels(counts) else "number"

    def numbers(self, name: str) -> Floats:
        """A column as finite floats, NaN where missing. Anything else is an error with its line."""
        values, unread = self.numbers_so_far(name)
        kept = self._codes(self.options.keep)
        bad = unread if np.isinf(kept).any() else unread | np.isinf(values)
        if bad.any():
            raise ValueError(self._fault(name, row := int(bad.argmax()), unread[row]))
        if self.roles.get(name) not in ("variable", "weight"):
            self._check_for_a_code(name, values, kept)
        return values

    def _fault(self, name: str, row: int, unread: bool) -> str:
        cell, place = as_text(self.series[name].iloc[row]), self.place(row)
        found = f"{self.name}, {place}: {cell[:60]!r} in column {name!r}"
        remedy = "correct it"
        skip = skipping(place, row, len(self), self.header_line, self.options.skip_last)
        words = [other for other in map(as_text, self.cells.iloc[row]) if is_word(other)]
        if len(cell) <= 200 and not (skip and len(words) == len(self.columns) > 1):
            remedy += f", or pass --missing {shlex.quote(cell)} if it marks a missing value"
        if not unread:
            return f"{found} is not finite; {remedy}; gap takes it as it is with --keep inf"
        if self.kind(name) != "number":
            remedy = "only columns of numbers can be used here"
        elif cell == name:
            remedy = "the header is repeated there, so give each run as a file of its own"
        else:
            remedy += skip
            if row < min(_NEAR_AN_END, len(self) / 2) and self.header_line is not None:
                remedy += f"; if it is a column's name, pass --header {place.split()[-1]}"
            if self.series[name].nunique() <= FEW_LEVELS:
                remedy += "; if it names a state, pass --labels to gap"
        return f"{found} is not a number; {remedy}"

    def _check_for_a_code(self, name: str, values: Floats, kept: Sequence[float]) -> None:
        code = find_code(values, np.isfinite(values) & ~among(values, kept))
        if code is None:
            return
        text = as_text(code.value)
        rows = np.flatnonzero(values == code.value)
        found = (
            f"{text} in column {name!r} lies far from the rest "
            f"({counted(len(rows), 'row')}, first on {self.place(rows[0])})"
        )
        remedy = f"if it marks a missing value, pass --missing {text}"
        if code.sure:
            raise ValueError(f"{self.name}: {found}; {remedy}; if it is data, pass --keep {text}")
        self.notice(f"{found} and is used as a number; {remedy}")

    def numbers_so_far(self, name: str) -> tuple[Floats, NDArray[np.bool_]]:
        """A column as floats, and which cells could not be read."""
        if name not in self._parsed:
            values, unread = self._parse(name)
            if codes := self._codes(self.options.missing):
                values = np.where(among(values, codes), np.nan, values)
            self._parsed[name] = values, unread
        return self._parsed[name]

    def _codes(self, texts: Sequence[str]) -> list[float]:
        """Numbers that the user typed: -99,9 or -99.9, whatever the file has."""
        marks = (self.decimal or ".", ".", ",")
        readings = [[read_number(text, mark) for mark in marks] for text in texts]
        return [code for found in readings for code in [c for c in found if c is not None][:1]]

    def times(self, name: str) -> list[tuple[Floats, bool]]:
        """A column's seconds under each way to read it, and whether they lack a date."""
        if name not in self._timed:
            self._timed[name] = list(written_times(self.series[name]))
        return self._timed[name]

    def labels(self, name: str) -> pd.Categorical:
        """A column as labels, without stray spaces."""
        codes, texts = self._distinct(name)
        labels = [None if text in MISSING_LABELS else normalize("NFKC", text) for text in texts]
        return pd.Categorical(labels).take(codes)

    def frame(self, names: Sequence[str], labels: Collection[str] = ()) -> pd.DataFrame:
        """These columns as ``numbers``, but for those that are ``labels``."""
        return pd.DataFrame(
            {name: self.labels(name) if name in labels else self.numbers(name) for name in names}
        )

    def complete_rows(self, values: pd.DataFrame, fate: str) -> NDArray[np.bool_]:
        """Which rows of ``values`` miss nothing, with a notice of the ``fate`` of the others."""
        missing = values.isna()
        holes = missing.any(axis=1).to_numpy()
        where = listing(list(values.columns[missing.any()]), 5)
        if holes.all():
            raise ValueError(
                f"{self.name}: every row misses a value (in {where}); choose others with --columns"
            )
        if holes.any():
            self.notice(
                f"{holes.sum():,} of {len(self):,} rows miss a value (in {where}, first on "
                f"{self.place(int(holes.argmax()))}); {fate}"
            )
        return ~holes

    def _distinct(self, name: str, step: int = 1) -> tuple[Ints, list[str]]:
        codes, values = pd.factorize(self.series[name].iloc[::step])
        texts = [*map(as_text, values.tolist()), ""]
        texts = ["" if text in self.options.missing else text for text in texts]
        return codes % len(texts), texts

    def _parse(self, name: str) -> tuple[Floats, NDArray[np.bool_]]:
        column = self.series[name]
        if is_numeric_dtype(column) and not is_complex_dtype(column):
            return column.to_numpy(np.float64, na_value=np.nan), np.zeros(len(self), bool)
        points = self.decimal == "." or (self.decimal is None and self.separator == ",")
        if points and (plain := _plain_numbers(column)) is not None:
            return plain, np.zeros(len(self), bool)
        codes, texts = self._distinct(name)
        decimal = self.options.decimal or self._decimal_of(name, codes, texts)
        values = np.array([read_number(text, decimal) for text in texts], dtype=np.float64)
        unread = np.isnan(values)
        unread[unread] = [not is_missing(texts[i]) for i in np.flatnonzero(unread)]
        return values[codes], unread[codes]

    def _decimal_of(self, name: str, codes: Ints, texts: list[str]) -> str:
        """The column's own decimal mark, else the file's. 1,234 alone is never guessed."""
        votes = decimal_votes(texts[:_SAMPLE_ROWS]) or decimal_votes(texts)
        if votes:
            return votes.most_common(1)[0][0]
        if self.decimal:
            return self.decimal
        doubtful = [i for i, t in enumerate(texts) if read_number(t, ".") != read_number(t, ",")]
        # Beside 987, the mark in 1,234 or 1.234 may well divide thousands.
        hundreds = any(re.fullmatch(r"-?\d{3}", text) for text in texts)
        if any("," in texts[i] for i in doubtful):
            settled = self.separator == "," and hundreds
        else:
            settled = self.separator == "," or (self.separator != ";" and not hundreds)
        if settled or not doubtful:
            return "."
        cell, row = texts[doubtful[0]], int(np.argmax(codes == doubtful[0]))
        raise ValueError(
            f"{self.name}, {self.place(row)}: {cell!r} in column {name!r} is ambiguous; pass "
            f"--decimal point if it means {read_number(cell, '.'):g}, "
            f"or --decimal comma if it means {read_number(cell, ','):g}"
        )


def _plain_numbers(column: pd.Series) -> Floats | None:
    """A short cut for text that holds nothing but numbers as Python writes them, and holes."""
    cells = column.to_numpy(object, copy=True)
    cells[pd.Series(cells, dtype=object).isin(MISSING_LABELS)] = "nan"
    try:
        return None if "_" in "".join(cells) else cells.astype(np.float64)
    except (TypeError, ValueError):
        return None


def _are_labels(counts: pd.Series) -> bool:
    """Judge a column by how often each of its texts occurs."""
    numeric = np.array([is_number(t) or bool(_DRESSED_NUMBER.fullmatch(t)) for t in counts.index])
    words = counts[~numeric].sum()
    if numeric.sum() > FEW_LEVELS or any(re.search("[.,]", t) for t in counts.index[numeric]):
        return bool(words > 0.9 * counts.sum())
    return bool(words == counts.sum() or words > max(1, _RARE_WORDS * counts.sum()))
