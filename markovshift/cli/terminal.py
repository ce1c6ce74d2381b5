"""Everything that the commands print.

Results go to standard output; notices, errors and progress go to standard error. Text is never
read as markup, and its control characters are shown rather than obeyed.
"""

import json
import math
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from numbers import Real
from typing import Any

from markovshift.errors import AccuracyError, Notice
from markovshift.tables.printable import printable

BAD_INPUT = 2
_REPORTED = (
    ValueError,
    TypeError,
    OSError,
    ImportError,
    MemoryError,
    NotImplementedError,
    OverflowError,
    AccuracyError,
)


def say(text: object = "") -> None:
    """Print a result."""
    print(printable(str(text)))


def note(text: object) -> None:
    """Print a remark that is no part of the result."""
    print(printable(str(text)), file=sys.stderr)


def print_table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> None:
    """Print aligned columns, floats to four digits. No line is wrapped or cut."""
    body = [list(row) for row in rows]
    lines = [[_cell(value) for value in row] for row in [header, *body]]
    columns = range(len(header))
    widths = [max(len(line[i]) for line in lines) for i in columns]
    numeric = [any(isinstance(row[i], Real) for row in body) for i in columns]
    pads = [str.rjust if right else str.ljust for right in numeric]
    for line in lines:
        print("  ".join(pads[i](line[i], widths[i]) for i in columns).rstrip())


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e4 <= abs(value) < 1e9 else f"{value:.4g}"
    return printable("" if value is None else str(value)).replace("\n", r"\n")


def print_json(result: Mapping[str, Any]) -> None:
    """Print strict JSON: NaN becomes null, and an infinity the string ``"Infinity"``."""
    print(json.dumps(_strict(result), indent=2, allow_nan=False))


def _strict(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else json.dumps(value)
    return value


@contextmanager
def progress_bar(description: str) -> Iterator[Callable[[int, int], None]]:
    """Yield ``update(done, total)``. The bar is drawn on a terminal only, and then wiped."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich import progress
    from rich.console import Console

    with progress.Progress(
        progress.SpinnerColumn(),
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task(printable(description), total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


@contextmanager
def reporting() -> Iterator[None]:
    """Run a command: a warning is one line, and bad input one message and exit status 2."""
    with warnings.catch_warnings():
        warnings.simplefilter("default", Notice)
        warnings.showwarning = lambda message, *_, **__: note(f"note: {message}")
        try:
            yield
            sys.stdout.flush()
        except BrokenPipeError:
            # The reader has what it wanted. Python would complain again as it flushes at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        except _REPORTED as error:
            note(f"error: {_message(error)}")
            raise SystemExit(BAD_INPUT) from None


def _message(error: BaseException) -> str:
    if isinstance(error, MemoryError):
        return f"there is not enough memory for this input. {error}".strip()
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error)
