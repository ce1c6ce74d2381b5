"""``markovshift plot`` and ``markovshift export``: what is made from a saved result."""

from pathlib import Path
from typing import Annotated

import typer

from markovshift.cli.outputs import check_output
from markovshift.cli.terminal import say

Result = Annotated[Path, typer.Argument(metavar="RESULT.nc", help="A file that `run` wrote.")]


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
) -> None:
    """Redraw a result: its spec's figure, or the one that --x, --y and --hue describe.

    \b
    Example:
      markovshift plot results/quickstart.nc -o quickstart.pdf
      markovshift plot results/quickstart.nc --x source_phi --y risk -o phi.png
    """
    from markovshift.experiments.results import open_result
    from markovshift.plots.result import plot_result
    from markovshift.plots.style import FORMATS, save_figure

    dataset = open_result(result)
    path = out or result.with_suffix(".png")
    check_output(path, [result], FORMATS)
    changes = {key: name for key, name in {"x": x, "y": y, "hue": hue}.items() if name is not None}
    save_figure(plot_result(dataset, None, **changes), path)
    say(f"Wrote {path}")


def export(
    result: Result,
    out: Annotated[
        Path | None,
        typer.Option("--out", "-o", metavar="FILE", help="A CSV file; standard output by default."),
    ] = None,
) -> None:
    """Write a result as a tidy CSV, with one row for each number.

    \b
    Example:
      markovshift export results/quickstart.nc -o quickstart.csv
    """
    from markovshift.experiments.analysis import tidy
    from markovshift.experiments.results import open_result
    from markovshift.tables.write import write_table

    check_output(out, [result])
    write_table(tidy(open_result(result)), out)
