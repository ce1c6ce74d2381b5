"""``shift``: how well one sample, or one chain, covers another."""

from typing import TYPE_CHECKING, Annotated

import typer

from markovshift.cli import options, outputs
from markovshift.cli.chains import names_chain
from markovshift.cli.terminal import print_json

if TYPE_CHECKING:
    from markovshift.tables.options import ReadOptions


@options.reads_tables
def shift(
    source: Annotated[
        str,
        typer.Argument(metavar="SOURCE", help="A table in time order, a built-in chain or a TOML."),
    ],
    target: Annotated[str, typer.Argument(metavar="TARGET", help="Another of the same kind.")],
    columns: options.Columns = None,
    runs: options.Runs = None,
    scale: options.Scale = True,
    steps: Annotated[
        float, typer.Option("-n", "--steps", metavar="N", help="How long to simulate each chain.")
    ] = 10_000,
    seed: Annotated[int, typer.Option(min=0, metavar="S", help="The simulation's seed.")] = 0,
    json: options.Json = False,
    plot: options.Plot = None,
    *,
    reading: "ReadOptions",
) -> None:
    """Say how well the source covers the target.

    \b
    Examples:
      markovshift shift summer.csv winter.csv --columns temp,humidity --plot shift.png
      markovshift shift ar1-slow ar1-fast
    """
    from markovshift.tables.read import read_table

    inputs = [source, target]
    outputs.check_output(plot, inputs, outputs.FIGURE_SUFFIXES)
    outputs.check_one_stream(inputs)
    if names_chain(source) != names_chain(target):
        raise ValueError("give two tables or two chains; `markovshift simulate` makes a table")
    from markovshift.cli import comparison

    if not names_chain(source):
        tables = read_table(source, reading), read_table(target, reading)
        found = comparison.of_tables(*tables, options.column_names(columns), runs, scale)
    elif columns or runs:
        raise ValueError("--columns and --runs are for tables, and two chains were given")
    else:
        found = comparison.of_chains(source, target, steps, seed)
    if plot is not None:
        from markovshift.plots.coverage import plot_coverage
        from markovshift.plots.style import save_figure

        save_figure(plot_coverage(found.coverage), plot)
    if json:
        print_json(found.to_dict())
    else:
        found.show()
