"""``gap``: the pseudo spectral gap of a chain, a transition matrix or trajectories."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from markovshift.cli import options, outputs
from markovshift.cli.chains import matrix_chain, named_chain, names_chain, refuse_settings
from markovshift.cli.terminal import print_json, progress_bar, say
from markovshift.errors import AccuracyError

if TYPE_CHECKING:
    import pandas as pd

    from markovshift.chains.base import Chain
    from markovshift.gap import Gap
    from markovshift.tables.options import ReadOptions
    from markovshift.tables.table import Table

_COLUMNS_SHOWN = 5


@options.reads_tables
def gap(
    inputs: Annotated[
        list[str],
        typer.Argument(
            metavar="INPUT",
            help="A built-in chain, a chain's TOML file, a transition matrix, or runs of one "
            "chain, a file each. - is standard input.",
        ),
    ],
    columns: options.Columns = None,
    matrix: Annotated[bool, typer.Option("--matrix", help="It is a transition matrix.")] = False,
    discard: Annotated[
        int, typer.Option(min=0, metavar="N", help="Drop the first N steps of each run.")
    ] = 0,
    runs: options.Runs = None,
    labels: Annotated[
        bool, typer.Option("--labels", help="Take every cell as the name of a state.")
    ] = False,
    settings: options.Settings = None,
    json: options.Json = False,
    plot: options.Plot = None,
    *,
    reading: "ReadOptions",
) -> None:
    """Compute or estimate how fast a chain mixes.

    \b
    Examples:
      markovshift gap ar1-slow
      markovshift gap output_*.csv --plot gap.png
      markovshift gap transitions.csv --matrix --json
    """

    outputs.check_output(plot, inputs, outputs.FIGURE_SUFFIXES)
    outputs.check_distinct(inputs)
    named = [source for source in inputs if names_chain(source)]
    if (named or matrix) and (len(inputs) > 1 or columns or discard or runs or labels):
        raise ValueError(
            "a chain or a matrix is given alone: several inputs, --columns, --discard, --runs "
            "and --labels are for trajectories"
        )
    if named:
        _report(named_chain(inputs[0], settings), json, plot)
        return
    from markovshift.cli.inputs import read_tables

    refuse_settings(settings)
    tables = read_tables(inputs, reading)
    if matrix:
        _report(matrix_chain(tables[0]), json, plot)
    else:
        _report(_estimate(tables, options.column_names(columns), runs, labels, discard), json, plot)


def _estimate(
    tables: Sequence["Table"], columns: list[str], runs: str | None, labels: bool, discard: int
) -> "Gap":
    from markovshift.cli.inputs import trajectories
    from markovshift.diagnostics.estimate import estimate_gap
    from markovshift.tables.table import listing

    frames = trajectories(tables, columns, runs, labels)
    with progress_bar("estimating"):
        try:
            return estimate_gap(frames, discrete=labels or None, discard=discard)
        except ValueError as error:
            raise ValueError(f"{listing([table.name for table in tables], 4)}: {error}") from None


def _report(subject: "Chain | Gap", json: bool, plot: Path | None) -> None:
    from markovshift.gap import Gap, slowest_columns

    found = subject if isinstance(subject, Gap) else subject.pseudo_spectral_gap()
    if plot is not None:
        from markovshift.plots.gap import plot_gap
        from markovshift.plots.style import save_figure

        save_figure(plot_gap(subject), plot)
    if json:
        print_json(found.to_dict())
        return
    say(found)
    if not isinstance(subject, Gap) and (facts := _other_facts(subject)):
        say("; ".join(facts))
    if slowest := slowest_columns(found, _COLUMNS_SHOWN):
        say(f"slowest columns: {slowest}")
    if found.summary is not None:
        _say_worst(found.summary)


def _say_worst(summary: "pd.DataFrame") -> None:
    """The columns with the largest R-hat or the least effective sample size, as a table."""
    least = summary[["ess_bulk", "ess_tail"]].min(axis=1)
    place = least.rank(method="first").combine(summary["r_hat"].rank(ascending=False), min)
    worst = summary.iloc[place.fillna(len(place)).argsort(stable=True)[:_COLUMNS_SHOWN]]
    if len(worst) < len(summary):
        say(f"the worst {len(worst)} of {len(summary):,} columns; --json has them all")
    formats = {"ess_bulk": "{:,.0f}", "ess_tail": "{:,.0f}", "r_hat": "{:.3f}", "mcse": "{:.2g}"}
    writers = {name: formats.get(name, "{:.4g}").format for name in summary}
    say(worst.to_string(formatters=writers, na_rep="-"))


def _other_facts(chain: "Chain") -> list[str]:
    """Whichever of these the chain can answer."""
    questions = [
        lambda: f"absolute gap {chain.absolute_spectral_gap():.6g}",
        lambda: f"mixing time {chain.mixing_time():,}".replace("inf", "infinite"),
    ]
    # Reversibility ignores transient states, and would be true of every absorbing chain.
    if "transient-states" not in chain.pseudo_spectral_gap().flags:
        questions.append(lambda: "reversible" if chain.is_reversible else "not reversible")
    facts = []
    for ask in questions:
        with suppress(NotImplementedError, AccuracyError, ValueError):
            facts.append(ask())
    return facts
