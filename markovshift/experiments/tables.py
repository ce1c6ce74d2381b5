"""A result as the tables of a paper: means, rates, and the estimators compared."""

import itertools
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import xarray as xr

from markovshift._checks import check_choice
from markovshift._display import html_table
from markovshift._estimate import Estimate
from markovshift.experiments import markup
from markovshift.experiments.analysis import (
    NO_RATE,
    compare,
    fit_rate,
    mean_over_repeats,
    sizes_swept,
    standard_error,
    theory_beside,
    tidy,
    why_nan,
)
from markovshift.experiments.figure import Wording, read_figure, selected, spec_of
from markovshift.experiments.markup import Block
from markovshift.experiments.results import open_result
from markovshift.experiments.schema import dimension_name
from markovshift.tables.atomic import replacing
from markovshift.tables.write import write_table

Names = str | Sequence[str] | None

PAPER_SUFFIXES = (".tex", ".md")
_MAX_ACROSS = 6  # means with their errors that fit the width of a page
_SHORT = {size: size for size in ("n_source", "n_target", "n_unlabelled")}  # to head a column
_RISKS = ("risk", "prediction_error", "exact_risk")


@dataclass(frozen=True, repr=False)
class _Part:
    """The tables of one variable."""

    name: str
    rows: list[str]
    columns: list[str]
    over: str | None


@dataclass(frozen=True, repr=False)
class ResultTable:
    """What `result_table` returns. It prints as Markdown, and is a table in a notebook."""

    _data: xr.Dataset
    _parts: list[_Part]
    _baseline: str | None
    _labels: Mapping[str, str]
    _tex: bool

    def to_latex(self) -> str:
        """The tables as LaTeX, for ``\\input``; they need the package booktabs."""
        return markup.as_latex(self._blocks(markup.tex_text))

    def to_markdown(self) -> str:
        """The tables as Markdown."""
        return markup.as_markdown(self._blocks(markup.markdown_text))

    def __repr__(self) -> str:
        return self.to_markdown()

    def _repr_html_(self) -> str:
        return "\n".join(
            html_table(caption, [list(map(markup.plain_cell, row)) for row in rows], header, notes)
            for caption, header, rows, _, notes in self._blocks(str)
        )

    def _blocks(self, escape: Any) -> list[Block]:
        written = markup.with_formulas(escape) if self._tex else escape
        words = Wording(self._data, {**_SHORT, **self._labels}, escape, written)
        blocks = []
        for part in self._parts:
            blocks.append(self._means(part, words))
            if part.over:
                blocks.append(self._rates(part, part.over, words))
            if self._is_paired(self._data[part.name]):
                blocks.append(self._comparison(part, words))
        return blocks

    def _means(self, part: _Part, words: Wording) -> Block:
        values = self._data[part.name]
        cells = mean_over_repeats(values), standard_error(values)
        places = list(_places(values, part.columns))
        titles = [
            ", ".join(words.setting(*pair) for pair in place.items()) or words.name(part.name)
            for place in places
        ]
        columns = [
            (t, [c.sel(place) for c in cells]) for t, place in zip(titles, places, strict=True)
        ]
        repeats = values.sizes.get("repeat", 1)
        how = f": mean ± standard error over {repeats:,} repeats" * (repeats > 1)
        caption = self._subject(part, words) + words.plain(f"{how}.")
        return _block(caption, part.rows, columns, why_nan(values), words)

    def _rates(self, part: _Part, over: str, words: Wording) -> Block:
        data, notes = self._data, []
        fit = fit_rate(data, over, variable=part.name)
        columns = [("fitted rate", [fit.rate, fit.standard_error])]
        if fit.rate.isnull().any():
            notes.append(NO_RATE)
        if part.name in _RISKS and over in ("n", "n_source", "n_target"):
            if "rate" not in data:
                notes.append('The theory was not recorded: add "rate" to measure.variables.')
            elif set((theory := theory_beside(data, over)).dims) <= set(fit.rate.dims):
                columns.append(("theory", [theory]))
                notes.append("The theory's rate is that of its bound, at the best bandwidth or k.")
                notes += why_nan(data["rate"]) if theory.isnull().any() else []
                notes += self._other_sample(over)
        rows = [dim for dim in (*part.rows, *part.columns) if dim in fit.rate.dims]
        caption = (
            f"{self._subject(part, words)}: the rate r at which it falls as "
            f"{words.name(over)} to the power {words.plain('−r, ± standard error.')}"
        )
        return _block(caption, rows, columns, notes, words)

    def _other_sample(self, over: str) -> list[str]:
        data, spec = self._data, spec_of(self._data)
        for name in ("n_source", "n_target"):
            sizes = data[name] if name in data.coords else xr.DataArray(spec.get(name, 0))
            if sizes.dims != data[over].dims and sizes.any():
                return [
                    f"Where {name} is above 0, the theory is for both samples growing together."
                ]
        return []

    def _is_paired(self, values: xr.DataArray) -> bool:
        return values.sizes.get("estimator", 1) > 1 and "repeat" in values.dims

    def _comparison(self, part: _Part, words: Wording) -> Block:
        found = compare(self._data, self._baseline, variable=part.name)
        columns = [
            ("difference", [found.difference, found.standard_error]),
            ("ratio", [found.ratio]),
            (words.plain("lower (%)"), [(100 * found.lower).round()]),
            ("p", [xr.apply_ufunc(_two_digits, found.pvalue, vectorize=True)]),
        ]
        rows = [dim for dim in (*part.rows, *part.columns) if dim != "estimator"]
        caption = (
            f"{self._subject(part, words)}: each estimator against "
            f"{words.value(found.attrs['baseline'])}, paired on the same data."
        )
        notes = [
            "The mean difference ± its standard error, the ratio of the means, the share of "
            "repeats with the lower value, and a paired t test, unadjusted for the number of rows."
        ]
        return _block(caption, [*rows, "estimator"], columns, notes, words)

    def _subject(self, part: _Part, words: Wording) -> str:
        """The variable, and each setting that has one value."""
        values = self._data[part.name]
        single = [str(d) for d in values.dims if d not in ("repeat", *part.rows, *part.columns)]
        fixed = ", ".join(words.setting(dim, values[dim].item()) for dim in single)
        name = words.name(part.name)
        name = re.sub(r"^[a-z](?=[a-z]+ )", lambda start: start[0].upper(), name)  # not a symbol
        return f"{name} ({fixed})" if fixed else name


def _two_digits(number: float) -> float:
    return float(f"{number:.2g}")


def _places(values: xr.DataArray, dims: Sequence[str]) -> Iterator[dict[str, Any]]:
    for place in itertools.product(*(values[dim].values.tolist() for dim in dims)):
        yield dict(zip(dims, place, strict=True))


def _block(
    caption: str,
    rows: list[str],
    columns: list[tuple[str, list[xr.DataArray]]],
    notes: list[str],
    words: Wording,
) -> Block:
    """Each column has a title, its values, and perhaps their errors."""
    first = columns[0][1][0]
    keys = [[words.value(v) for v in place.values()] for place in _places(first, rows)]
    cells = [
        map(Estimate, *(a.broadcast_like(first).transpose(*rows, ...).values.flat for a in arrays))
        for _, arrays in columns
    ]
    body = [[*key, *own] for key, *own in zip(keys, *cells, strict=True)]
    header = [*map(words.name, rows), *(title for title, _ in columns)]
    return Block(caption, header, body, len(rows), list(map(words.plain, notes)))


def result_table(
    result: xr.Dataset | str | os.PathLike[str],
    variable: Names = None,
    *,
    rows: Names = None,
    columns: Names = None,
    select: Mapping[str, Any] | None = None,
    over: str | None = None,
    baseline: str | None = None,
    tex: bool | None = None,
) -> ResultTable:
    """Tables for a paper: means with standard errors, rates, and a paired comparison.

    The rates are there if a sample size is swept, and the comparison if there are several
    estimators. Nothing is averaged but the repeats, and a note explains each missing number.

    Parameters
    ----------
    result
        What `run` returned, or its file.
    variable
        A name or several; by default what the result's figure draws first.
    rows, columns
        The dimensions down and across. Any other goes across if only ``rows`` is given, and
        otherwise down. By default the estimators go across.
    select
        The values to keep along some dimensions, in order, as in ``{"n_source": [100, 1000]}``.
    over
        What the rates are fitted against; by default the sample size.
    baseline
        The estimator with which the others are compared; by default the first.
    tex
        Whether ``$…$`` in the spec's ``[figure.labels]`` is a formula; by default as the spec says.

    Returns
    -------
    ResultTable
        With ``to_latex()`` and ``to_markdown()``.

    References
    ----------
    Fear, "Publication quality tables in LaTeX", the manual of booktabs.

    Examples
    --------
    >>> spec = {"source": {"kind": "ar1"}, "sweep": {"source.phi": [0.5, 0.9]}}
    >>> print(ms.result_table(ms.run(spec, n_jobs=1), "gap_source"))
    Pseudo spectral gap of the source.
    <BLANKLINE>
    | source.phi | pseudo spectral gap of the source |
    | :--- | ---: |
    | 0.5 | 0.75 |
    | 0.9 | 0.19 |
    <BLANKLINE>
    """
    whole = result if isinstance(result, xr.Dataset) else open_result(result)
    try:
        figure, (panel, *_) = read_figure(whole, {})
    except ValueError:  # the spec's figure may need what has been cut from the dataset
        figure, (panel, *_) = read_figure(whole, {"slopes": False})
    data = selected(whole, select or {})
    parts = []
    for name in _variables(data, variable) or panel.y:
        down, across = _arranged(data[name], _listed(rows), _listed(columns))
        fitted = name in _RISKS or (name == panel.y[0] and bool(panel.rate_over or panel.slopes))
        size = next(iter(sizes_swept(data[name])), None) if fitted else None
        parts.append(_Part(name, down, across, dimension_name(over) if over else size))
    table = ResultTable(data, parts, baseline, figure.labels, figure.tex if tex is None else tex)
    table.to_markdown()  # a bad `over` or `baseline` is refused here, and not when it is shown
    return table


def _listed(names: Names) -> list[str] | None:
    return None if names is None else [names] if isinstance(names, str) else list(names)


def _variables(data: xr.Dataset, names: Names) -> list[str]:
    numeric = [str(name) for name, values in data.items() if values.dtype.kind == "f"]
    return [check_choice("variable", name, numeric) for name in _listed(names) or ()]


def _arranged(
    values: xr.DataArray, rows: list[str] | None, columns: list[str] | None
) -> tuple[list[str], list[str]]:
    """The dimensions down and across. One of length 1 goes in the caption, unless it is named."""
    dims = [str(dim) for dim in values.dims if dim != "repeat"]
    down, across = (
        [check_choice(f"each of {side}", dimension_name(name), dims) for name in names or ()]
        for side, names in (("rows", rows), ("columns", columns))
    )
    if len({*down, *across}) < len(down + across):
        raise ValueError(f"rows and columns must be different dimensions, got {down + across}")
    rest = [dim for dim in dims if dim not in down + across and values.sizes[dim] > 1]
    if rows is not None and columns is None:
        return down, rest
    if rows is None and columns is None:
        sizes = {values[size].dims[0] for size in sizes_swept(values)}
        narrow = [dim for dim in rest if values.sizes[dim] <= _MAX_ACROSS and dim not in sizes]
        across = ["estimator"] if "estimator" in narrow else narrow[-1:] * (len(rest) > 1)
        rest = sorted(set(rest) - {*across}, key=lambda dim: (dim in sizes, dims.index(dim)))
    return down + rest, across


def export(
    result: xr.Dataset | str | os.PathLike[str],
    path: str | os.PathLike[str] | None,
    variable: Names = None,
    *,
    select: Mapping[str, Any] | None = None,
    **layout: Any,
) -> None:
    """Write a result by the suffix of ``path``, as ``markovshift export`` does.

    Parameters
    ----------
    result
        What `run` returned, or its file.
    path
        ``.tex`` and ``.md`` get the tables of `result_table`. Any other file gets the CSV of
        `tidy`, with a row for each number, and so does standard output for None.
    variable, select, **layout
        As for `result_table`. A CSV takes the first two only.

    Returns
    -------
    None
        An older file is replaced only once the new one is complete.

    References
    ----------
    Fear, "Publication quality tables in LaTeX", the manual of booktabs.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> result = ms.run({"source": ms.AR1(0.5)}, n_jobs=1)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     ms.export(result, file := pathlib.Path(folder, "gap.tex"), "gap_source")
    ...     "$0.75$" in file.read_text()
    True
    """
    file = None if path is None else Path(path)
    if file is not None and (suffix := file.suffix.lower()) in PAPER_SUFFIXES:
        table = result_table(result, variable, select=select, **layout)
        with replacing(file) as draft:
            draft.write_text(table.to_latex() if suffix == ".tex" else table.to_markdown(), "utf-8")
        return
    if given := [key for key, value in layout.items() if value is not None]:
        raise ValueError(f"{given[0]} shapes a .tex or .md table; a CSV has a row for each number")
    data = selected(result if isinstance(result, xr.Dataset) else open_result(result), select or {})
    if names := _variables(data, variable):
        data = data[[name for name in data if str(name).removesuffix("_failure") in names]]
    write_table(tidy(data), file)
