"""A table of text and numbers, written as LaTeX with booktabs or as Markdown. Text stays text."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from markovshift._estimate import Estimate
from markovshift.tables.printable import printable

_DIGITS, _MOST_DIGITS = 4, 6  # of an exact number, and of one with a tiny error
_PLAIN = range(-4, 6)  # the powers of ten that are written without an exponent
_PAGE_ROWS, _PAGE_LETTERS = 40, 90  # of small type, on a page with margins of an inch
_FORMULA = re.compile(r"(?<!\\)(\$.+?(?<!\\)\$)")
_TEX = {
    **{sign: f"\\{sign}" for sign in "#$%&_{}"},
    **{sign: f"{{{sign}}}" for sign in "[]*"},  # after a row's end they would be its options
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "–": "--",
}
_TEX_MATH = {
    **{"−": "-", "±": r"\pm", "≲": "<", "≤": r"\le", "≥": r"\ge", "≈": r"\approx"},
    **{"∞": r"\infty", "×": r"\times", "·": r"\cdot", "√": r"\surd", "∫": r"\int", "′": "'"},
    **{chr(ord("₀") + digit): f"_{digit}" for digit in range(10)},
}
for _letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ":
    _name = unicodedata.name(_letter).split()[-1].lower().replace("lamda", "lambda")
    _TEX_MATH[_letter] = "\\" + (_name.title() if _letter.isupper() else _name)
_TO_TEX = str.maketrans(_TEX | {k: rf"\ensuremath{{{v}}}" for k, v in _TEX_MATH.items()})
# An underscore inside a word means nothing to Markdown.
_MARKDOWN = re.compile(r"[\\`*\[\]<>|$~&#!]|(?<![^\W_])_|_(?![^\W_])")


class Block(NamedTuple):
    """One table. Its text is escaped already; its first ``keys`` columns name the rows."""

    caption: str
    header: list[str]
    rows: list[list[Any]]
    keys: int
    notes: list[str]


def tex_text(text: str) -> str:
    """Text that LaTeX prints as it is."""
    return _one_line(text).translate(_TO_TEX)


def markdown_text(text: str) -> str:
    """Text that Markdown shows as it is."""
    return _MARKDOWN.sub(r"\\\g<0>", _one_line(text))


def _one_line(text: str) -> str:
    return printable(re.sub(r"\s+", " ", text))


def with_formulas(escape: Callable[[str], str]) -> Callable[[str], str]:
    """Escape all but what stands between dollar signs."""

    def partly(text: str) -> str:
        parts = enumerate(_FORMULA.split(_one_line(text)))
        bar = r"\vert "  # the bare sign would end a Markdown cell
        return "".join(
            re.sub(r"(?<!\\)\|", lambda _: bar, p) if i % 2 else escape(p) for i, p in parts
        )

    return partly


def as_latex(blocks: list[Block]) -> str:
    """A floating table for each block, or several where one would run off the page."""
    tables = []
    for caption, header, rows, keys, notes in (page for b in blocks for page in _pages(b)):
        columns = "l" * keys + "r" * (len(header) - keys)
        head, *body = (" & ".join(map(_tex_cell, row)) + r" \\" for row in [header, *rows])
        lines = [r"\begin{table}", r"\centering", rf"\caption{{{caption}}}"]
        lines += [r"\small\setlength{\tabcolsep}{4pt}"]
        lines += [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", head, r"\midrule", *body]
        lines += [r"\bottomrule", r"\end{tabular}"]
        lines += [rf"\par\smallskip{{\footnotesize {note}\par}}" for note in notes]
        tables.append("\n".join([*lines, r"\end{table}"]))
    return "% Needs \\usepackage{booktabs}.\n" + "\n\n".join(tables) + "\n"


def _pages(block: Block) -> Iterator[Block]:
    """Parts that fit a page. Each repeats the header and the columns that name the rows."""
    caption, header, rows, keys, notes = block
    # A command prints about one letter, and the space between columns is as wide as two.
    widths = [
        2 + max(len(re.sub(r"\\[a-zA-Z]+{*|[\\{}$]", "", plain_cell(cell))) for cell in column)
        for column in zip(header, *rows, strict=True)
    ]
    parts = [list(range(keys))]
    for column in range(keys, len(header)):
        if parts[-1][keys:] and sum(widths[i] for i in (*parts[-1], column)) > _PAGE_LETTERS:
            parts.append(list(range(keys)))
        parts[-1].append(column)
    for part in parts:
        head, *body = ([row[i] for i in part] for row in [header, *rows])
        for start in range(0, len(body), _PAGE_ROWS):
            yield Block(caption, head, body[start : start + _PAGE_ROWS], keys, notes)
            caption = f"{block.caption} Continued."


def as_markdown(blocks: list[Block]) -> str:
    """A caption, a pipe table and the notes for each block."""
    parts = []
    for caption, header, rows, keys, notes in blocks:
        rule = [":---"] * keys + ["---:"] * (len(header) - keys)
        lines = (f"| {' | '.join(map(plain_cell, row))} |" for row in [header, rule, *rows])
        parts += [caption, "\n".join(lines), *notes]
    return "\n\n".join(parts) + "\n"


def plain_cell(cell: Any) -> str:
    """A number or an estimate in plain text."""
    if isinstance(cell, str):
        return cell
    numbers, power = _rounded(cell)
    return " ± ".join(f"{number}e{power}" if power else number for number in numbers) or "–"


def _tex_cell(cell: Any) -> str:
    if isinstance(cell, str):
        return cell
    numbers, power = _rounded(cell)
    text = r" \pm ".join(numbers).replace("inf", r"\infty")
    if power:
        text = (f"({text})" if len(numbers) > 1 else text) + rf" \times 10^{{{power}}}"
    return f"${text}$" if text else "--"


def _rounded(cell: Any) -> tuple[list[str], int]:
    """The value and its error to the error's second digit, and the power of ten that they share."""
    value, error = cell if isinstance(cell, Estimate) else (cell, 0.0)
    if not math.isfinite(value):
        return [] if math.isnan(value) else [str(value)], 0
    error = error if math.isfinite(error) else 0.0
    lead = math.floor(math.log10(max(abs(value), error) or 1))
    power = 0 if lead in _PLAIN else lead
    if not error:
        digits = max(_DIGITS, lead - power + 1)
        shown = np.format_float_positional(value / 10.0**power, digits, fractional=False, trim="-")
        return [shown], power
    last = max(math.floor(math.log10(error)) - 1, lead - _MOST_DIGITS + 1)
    numbers = value, max(error, 10.0**last)
    return [f"{number / 10.0**power:z.{max(0, power - last)}f}" for number in numbers], power
