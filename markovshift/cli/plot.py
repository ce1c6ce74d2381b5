"""``markovshift plot`` and ``markovshift export``: what is made from a saved result."""

from pathlib import Path
from typing import Annotated, Any

import typer

from markovshift.cli.options import split_names
from markovshift.cli.outputs import check_output
from markovshift.cli.terminal import say

Result = Annotated[Path, typer.Argument(metavar="RESULT.nc", help="A file that `run` wrote.")]
Tex = Annotated[
    bool | None, typer.Option("--tex/--no-tex", help="Read $...$ in the spec's labels as TeX.")
]


def _names(flag: str, explanation: str) -> Any:
    return typer.Option(flag, metavar="NAMES", help=explanation)


def plot(
    result: Result,
    out: Annotated[
        Path | None,
        typer.Option(
            "--out", "-o", metavar="FILE", help="A PNG, PDF or SVG; RESULT.png by default."
        ),
    ] = None,
    x: Annotated[str | None, typer.Option("--x", help="The dimension across.")] = None,
    y: Annotated[str | None, typer.Option("--y", help="The variable to draw.")] = None,
    hue: Annotated[str | None, typer.Option(help="The dimension told by colour.")] = None,
    size: Annotated[
        str | None, typer.Option(help="one-column, two-column, or inches as in 5 or 5x3.")
    ] = None,
    tex: Tex = None,
) -> None:
    """Redraw a result: its spec's figure, or the one that --x, --y and --hue describe.

    \b
    Example:
      markovshift plot results/quickstart.nc -o quickstart.pdf --size two-column
      markovshift plot results/quickstart.nc --x source_phi --y risk -o phi.png
    """
    from markovshift.experiments.results import open_result
    from markovshift.plots.result import plot_result, save_own_figure
    from markovshift.plots.style import FORMATS, save_figure

    dataset = open_result(result)
    check_output(out, [result], FORMATS)
    given = {"x": x, "y": y, "hue": hue, "size": size and _inches(size), "tex": tex}
    figure = plot_result(dataset, None, **{k: v for k, v in given.items() if v is not None})
    if out:
        save_figure(figure, out)
    say(f"Wrote {out or save_own_figure(figure, result)}")


def _inches(size: str) -> Any:
    try:
        width, *height = map(float, size.split("x"))
    except ValueError:
        return size
    return [width, *height] if height else width


def export(
    result: Result,
    out: Annotated[
        Path | None,
        typer.Option(
            "--out",
            "-o",
            metavar="FILE",
            help="A .csv, .tex or .md; CSV on standard output by default.",
        ),
    ] = None,
    variable: Annotated[list[str] | None, _names("--variable", "The variables to write.")] = None,
    rows: Annotated[list[str] | None, _names("--rows", "The dimensions down the table.")] = None,
    columns: Annotated[list[str] | None, _names("--columns", "The dimensions across it.")] = None,
    select: Annotated[
        list[str] | None,
        typer.Option(metavar="DIMENSION=VALUES", help="Keep these values only; may be repeated."),
    ] = None,
    over: Annotated[
        str | None, typer.Option(help="What rates are fitted against; the sample size by default.")
    ] = None,
    baseline: Annotated[
        str | None, typer.Option(help="The estimator to compare with; the first by default.")
    ] = None,
    tex: Tex = None,
) -> None:
    """Write a result as a tidy CSV, or as tables for a paper.

    A CSV has one row for each number. LaTeX (booktabs) and Markdown get the means with their
    standard errors, the fitted and theoretical rates, and a paired comparison of the estimators.
    Separate several names or values by commas.

    \b
    Example:
      markovshift export results/quickstart.nc -o quickstart.csv
      markovshift export results/quickstart.nc -o risk.tex --rows n_source --select source_phi=0
    """
    from markovshift.experiments import tables

    check_output(out, [result])
    if faulty := [choice for choice in select or () if "=" not in choice]:
        raise ValueError(f"--select takes DIMENSION=VALUES, as in n_source=100, got {faulty[0]!r}")
    kept: dict[str, list[str]] = {}
    for dimension, values in (choice.split("=", 1) for choice in select or ()):
        kept.setdefault(dimension.strip(), []).extend(split_names([values]))
    layout = {"rows": split_names(rows) or None, "columns": split_names(columns) or None}
    names = split_names(variable)
    tables.export(result, out, names, select=kept, over=over, baseline=baseline, tex=tex, **layout)
